"""Detections drawn over a spectrogram, for `detect --plot` and `sed.plot`."""

import io
from collections.abc import Iterable, Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.image import imread

from sed.formats.audio import AudioSource, read_audio
from sed.formats.detections import Detected, Detection
from sed.reporting.clips import spectrogram_jpeg

PAGE_SECONDS = 30
MOST_PAGES = 20
TICKS = (500, 2000, 4000, 8000, 16000, 32000, 64000, 128000)  # Hz


class Picture(Figure):
    """A notebook shows it by itself. A plain figure shows only once pyplot has been set up."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png", dpi=100)
        return png.getvalue()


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
