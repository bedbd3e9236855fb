"""Spectrograms with events drawn over them, for `detect --plot` and `sed.plot`."""

import io
import logging
import math
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.image import imread

from sed.errors import UserError
from sed.events import COLUMNS, event_table
from sed.files import atomic_path
from sed.formats.audio import AudioSource, Recording, printable, read_audio
from sed.formats.audio.arrays import ArrayRecording
from sed.formats.audio.samples import ToMono
from sed.formats.detections import Detected, Detection
from sed.formats.labels.names import match_names
from sed.formats.text import a_few
from sed.reporting.clips import spectrogram_jpeg

PAGE_SECONDS = 30
MOST_PAGES = 20
TICKS = (500, 2000, 4000, 8000, 16000, 32000, 64000, 128000)  # Hz


class Picture(Figure):
    """A notebook shows it by itself. A plain figure shows only once pyplot has been set up."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png", dpi=100)
        return png.getvalue()


def write_pictures(recording: Detected, stem: Path) -> None:
    for start, png in pictures(recording):
        with atomic_path(stem.with_name(f"{stem.name}.{start}s.png")) as partial:
            partial.write_bytes(png)


def pictures(recording: Detected) -> Iterator[tuple[int, bytes]]:
    """The start and the PNG of each page that has events, or else of the first."""
    pages = sorted({int(event.onset // PAGE_SECONDS) for event in recording.events}) or [0]
    source = AudioSource(recording.path, channel=recording.channel)
    rate = round(2 * recording.highest_hertz)
    for start in (page * PAGE_SECONDS for page in pages[:MOST_PAGES]):
        stop = min(start + PAGE_SECONDS, recording.duration)
        samples = read_audio(source, rate, start, stop)
        yield start, draw(samples, rate, start, stop, recording.events, recording.name)._repr_png_()


def draw(
    samples: np.ndarray,
    rate: int,
    start: float,
    stop: float,
    events: Iterable[Detection],
    title: str,
) -> Picture:
    """`samples` are the recording's from `start` to `stop`."""
    events = [event for event in events if event.onset < stop and event.offset > start]
    labels = sorted({event.event_label for event in events})
    samples = samples / max(np.abs(samples).max(), 1e-6)
    lanes_height = 0.3 * max(1, len(labels))
    figure = Picture(figsize=(10, 2.8 + lanes_height), layout="constrained")
    sound, lanes = figure.subplots(2, sharex=True, height_ratios=[2, lanes_height])
    image = imread(io.BytesIO(spectrogram_jpeg(samples, rate)), format="jpeg")
    sound.imshow(image, extent=(start, stop, 0, 1), aspect="auto")
    hertz = np.array([tick for tick in TICKS if tick <= rate / 2])
    sound.set_yticks(
        np.log1p(hertz / 700) / np.log1p(rate / 1400), [f"{tick / 1000:g} kHz" for tick in hertz]
    )
    sound.set_title(title, loc="left", parse_math=False)
    for onset, offset, label, _ in events:
        lane = labels.index(label)
        colour = colormaps["Set2"](lane % 8)
        lanes.barh(lane, offset - onset, 0.7, onset, color=colour)
        sound.axvspan(onset, offset, 0.01, 0.99, fill=False, color=colour, linewidth=1.2)
    lanes.set_yticks(range(len(labels)), labels, parse_math=False)
    lanes.set(xlim=(start, stop), ylim=(max(1, len(labels)) - 0.5, -0.5), xlabel="seconds")
    return figure


log = logging.getLogger(__name__)
USUAL_SECONDS, MOST_SECONDS = 60, 600


def plot(
    audio: Any,
    events: pd.DataFrame | None,
    sample_rate: int | None,
    start: float,
    stop: float | None,
    channel: int | None,
) -> Picture:
    recording: Recording | ArrayRecording
    if isinstance(audio, str | PathLike):
        name = printable(Path(audio))
        recording = Recording(AudioSource(Path(audio).expanduser(), channel=channel))
    else:
        name, recording = "", ArrayRecording(audio, sample_rate, channel)
    rate, duration = round(recording.sample_rate), recording.duration
    stop = min(start + USUAL_SECONDS if stop is None else stop, duration)
    if not (start >= 0 and 1 / rate <= stop - start <= MOST_SECONDS):
        raise UserError(
            f"cannot plot {start:g} s to {stop:g} s: "
            f"choose up to {MOST_SECONDS} s of the recording's {duration:g} s"
        )
    mono = ToMono(rate, rate)
    samples = np.concatenate([*map(mono.push, recording.blocks(start, stop)), mono.flush()])
    rows = _rows_of(name, event_table() if events is None else events)[COLUMNS[1:]].to_numpy()
    found = [Detection(onset, offset, str(label), math.nan) for onset, offset, label in rows]
    part = f" ({start:g} s to {stop:g} s of {duration:g} s)" * (stop - start < duration)
    return draw(samples, rate, start, stop, found, (name + part).strip())


def _rows_of(name: str, events: pd.DataFrame) -> pd.DataFrame:
    """The table may be of many recordings. An array has no name to pick its own by."""
    if not (isinstance(events, pd.DataFrame) and set(COLUMNS[1:]) <= set(events)):
        raise UserError("the events must be a DataFrame with onset, offset and event_label")
    names = list(events["filename"].unique()) if "filename" in events else []
    if names in ([], [""]) or (len(names) == 1 and not name):
        return events
    if not name:
        raise UserError(f"the events are of several recordings ({a_few(names)}): pick one's rows")
    if not (own := match_names([name], names)):
        log.warning("warning: no event is of %s; they are of %s", name, a_few(names))
    return events[events["filename"].isin(list(own.values()))]
