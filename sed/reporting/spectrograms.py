"""Sound as a picture and as a clip to play, both scaled to it, from infrasound to ultrasound."""

import glob
import io
import logging
import math
import re
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import soundfile
import soxr
from matplotlib.figure import Figure
from matplotlib.image import imsave
from scipy import fft

from sed.errors import UserError
from sed.events import COLUMNS, event_table
from sed.files import atomic_path
from sed.formats.audio import AudioSource, Recording, printable, read_audio
from sed.formats.audio.arrays import ArrayRecording
from sed.formats.audio.samples import ToMono
from sed.formats.detections import Detected, Detection
from sed.formats.text import a_few
from sed.labels.matching import match_recordings
from sed.reporting.figures import COLOURS, drawing, wrapped
from sed.reporting.templates import data_url

log = logging.getLogger(__name__)
WIDTH, HEIGHT = 900, 256  # pixels
COLOUR_MAP = "bone_r"  # Dark on white, which prints.
DYNAMIC_RANGE = 65  # dB
BANDS = 2 ** np.arange(-2, 20, 1 / 3)  # Hz: the lower edges of third octaves.
PROMINENT = 6  # dB
AUDIBLE = (70, 12_000)  # Hz that most ears hear from most loudspeakers.
LOSSLESS_SECONDS = 1.0  # In a shorter clip, MP3's delay and pre-echo would matter.
PAGE_SECONDS, MOST_PAGES = (30, 10, 3, 1, 0.3, 0.1), 20
USUAL_SECONDS, MOST_SECONDS = 60, 600


class Sound(NamedTuple):
    """A stretch of a recording, from `start` seconds, at the recording's own rate."""

    samples: np.ndarray
    rate: int
    start: float

    @property
    def stop(self) -> float:
        return self.start + len(self.samples) / self.rate

    def between(self, start: float, stop: float) -> "Sound":
        first, last = (max(round((time - self.start) * self.rate), 0) for time in (start, stop))
        first = min(first, len(self.samples) - 1)
        samples = self.samples[first : max(last, first + 1)]
        return Sound(samples, self.rate, self.start + first / self.rate)

    def power(self, seconds: float, overlap: int, padding: int = 1) -> np.ndarray:
        """(frames, bins), with windows of that length. The frames span the sound evenly."""
        size = 2 * fft.next_fast_len(max(round(seconds * self.rate / 2), 8), real=True)
        samples = np.pad(self.samples - self.samples.mean(), size // 2)
        count = math.ceil(overlap * len(self.samples) / size)
        centres = ((np.arange(count) + 0.5) * len(self.samples) / count).astype(int)
        frames = np.lib.stride_tricks.sliding_window_view(samples, size)[centres]
        return np.abs(fft.rfft(frames * np.hanning(size).astype("float32"), padding * size)) ** 2


def prominence(sound: Sound, spans: np.ndarray) -> np.ndarray:
    """By how many dB each of `BANDS` stands out within the (onset, offset) `spans`: (2, bands).

    The first row is over the quieter moments. The second is over the neighbouring bands, for
    a tone that never stops and has much of the power, as a faint mains hum has not.
    """
    longest = min(np.median(np.diff(spans)), (sound.stop - sound.start) / 4)
    short = 512 / sound.rate
    # A long window reaches low frequencies, and a short one sees the pauses in a train of pulses.
    windows = {min(longest, window) for window in (max(0.5, short), short)}
    return np.max([_prominence(sound, spans, window) for window in windows], axis=0)


def _prominence(sound: Sound, spans: np.ndarray, window: float) -> np.ndarray:
    seconds, found = sound.stop - sound.start, np.zeros((2, len(BANDS)))
    power = sound.power(window, overlap=2)
    times = sound.start + (np.arange(len(power)) + 0.5) * seconds / len(power)
    inside = (times[:, None] >= spans[:, 0]) & (times[:, None] <= spans[:, 1])
    hertz = np.linspace(0, sound.rate / 2, power.shape[1])
    bands, firsts, widths = np.unique(
        np.searchsorted(BANDS, hertz[4:-1], "right") - 1, return_index=True, return_counts=True
    )
    if not (inside.any() and power.any()):
        return found
    levels = np.add.reduceat(power[:, 4:-1], firsts, axis=1) / widths
    levels += 1e-6 * levels.mean(axis=0).max() + 1e-30  # What a codec has cut off is no contrast.
    within = levels[inside.any(axis=1)].mean(axis=0)
    chance = 1 + 3 / widths  # A narrow band of noise is so far above its lower quartile.
    neighbours = np.lib.stride_tricks.sliding_window_view(np.pad(within, 3, "edge"), 7)
    ratios = within / chance / [np.quantile(levels, 0.25, axis=0), np.median(neighbours, axis=1)]
    ratios[1] *= within * widths > within @ widths / 3
    found[:, bands] = 10 * np.log10(ratios.clip(1))
    return found


def pitch_of(prominences: Sequence[np.ndarray], rate: float) -> float:
    """The frequency around which some sounds of one kind lie, in Hz."""
    for levels in np.mean(prominences, axis=0) if len(prominences) else ():
        if levels.max() >= PROMINENT:
            weights = (levels - 0.75 * levels.max()).clip(0).cumsum()
            return float(BANDS[np.searchsorted(weights, weights[-1] / 2)]) * 2 ** (1 / 6)
    return min(1000, rate / 8)


def audible_speed(pitch: float) -> float:
    """1, or the power of 2 that takes a hum up to about 150 Hz, or ultrasound down to 4 kHz."""
    if AUDIBLE[0] <= pitch <= AUDIBLE[1]:
        return 1.0
    return 2.0 ** round(math.log2((150 if pitch < AUDIBLE[0] else 4000) / pitch))


def _height(hertz: Any, rate: int, pitch: float) -> Any:
    """From 0 to 1. As on the mel scale it is linear below a knee, here the sound's pitch."""
    return np.log1p(hertz / pitch) / np.log1p(rate / 2 / pitch)


def spectrogram(sound: Sound, pitch: float, height: int = HEIGHT) -> np.ndarray:
    """Levels from 0 to 1, (height, up to WIDTH), with every frequency that the recording has."""
    seconds = sound.stop - sound.start
    window = min(math.sqrt(seconds / pitch) / 2.5, seconds / 3)  # As sharp in time as in pitch.
    power = sound.power(window, int(np.clip(WIDTH * window / seconds, 2, 8)), padding=2)
    columns = np.linspace(0, len(power), min(WIDTH, len(power)), endpoint=False).astype(int)
    heights = _height(np.linspace(0, sound.rate / 2, power.shape[1]), sound.rate, pitch)
    rows = np.interp(np.arange(height) / height, heights, np.arange(len(heights))).round()
    pooled = np.maximum.reduceat(np.maximum.reduceat(power, rows.astype(int), axis=1), columns)
    level = 10 * np.log10(pooled.T + 1e-20)
    floor = max(level.max() - DYNAMIC_RANGE, np.median(level) - 3)
    return ((level - floor) / max(level.max() - floor, 25)).clip(0)


def frequency_ticks(rate: int, pitch: float) -> dict[str, float]:
    """Round frequencies that have room for their text, and their heights."""
    ticks = {"0": 0.0}
    for hertz in (digit * 10**power for power in range(7) for digit in (1, 2, 5)):
        if max(ticks.values()) + 0.12 <= (height := float(_height(hertz, rate, pitch))) <= 1:
            ticks[f"{hertz} Hz" if hertz < 1000 else f"{hertz // 1000} kHz"] = height
    return ticks


def time_ticks(start: float, stop: float) -> dict[str, float]:
    """Up to five round times, and their places from 0 to 1."""
    power = math.floor(math.log10((stop - start) / 4.5))
    step = next(s for d in (1, 2, 5, 10) if (s := d * 10.0**power) >= (stop - start) / 4.5)
    digits = max(0, -math.floor(math.log10(step) + 1e-9))
    times = step * np.arange(math.ceil(start / step), math.floor(stop / step) + 1)
    return {f"{time:.{digits}f} s": (time - start) / (stop - start) for time in times.tolist()}


def clip(sound: Sound, pitch: float, speed: float, height: int = HEIGHT) -> dict[str, Any]:
    """What a page needs to show a sound, and to play it `speed` times as fast as it was."""
    levels = spectrogram(sound, pitch, height)
    imsave(image := io.BytesIO(), levels, 0, 1, COLOUR_MAP, format="jpeg", origin="lower")
    played = 16_000 if sound.rate * speed <= 16_000 else 32_000
    samples = soxr.resample(sound.samples - sound.samples.mean(), sound.rate * speed, played)
    samples = 0.9 * samples / np.abs(samples).max(initial=1e-4)
    form = "WAV" if len(samples) < LOSSLESS_SECONDS * played else "MP3"
    soundfile.write(audio := io.BytesIO(), samples, played, format=form)
    return {
        "start": sound.start,
        "stop": sound.stop,
        "speed": speed,
        "image": data_url(image.getvalue(), "image/jpeg"),
        "sound": data_url(audio.getvalue(), "audio/wav" if form == "WAV" else "audio/mpeg"),
        "frequencies": list(frequency_ticks(sound.rate, pitch).items()),
        "times": list(time_ticks(sound.start, sound.stop).items()),
    }


class Picture(Figure):
    """A notebook shows it by itself. A plain figure shows only once pyplot has been set up."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png", dpi=130)
        return png.getvalue()


def draw(sound: Sound, events: Iterable[Detection], title: str) -> Picture:
    events = [event for event in events if event.onset < sound.stop and event.offset > sound.start]
    labels = sorted({event.event_label for event in events})
    spans = np.array([(event.onset, event.offset) for event in events])
    pitch = pitch_of([prominence(sound, spans)] if events else [], sound.rate)
    with drawing([title, *labels]) as written:
        names = [wrapped(written[label], 22) for label in labels]
        height = 0.3 + sum(0.16 * (name.count("\n") + 1.7) for name in names)
        figure = Picture(figsize=(8, 2.8 + height), layout="constrained")
        above, lanes = figure.subplots(2, sharex=True, height_ratios=[2.2, height])
        where: dict[str, Any] = {"extent": (sound.start, sound.stop, 0, 1), "origin": "lower"}
        above.imshow(spectrogram(sound, pitch), COLOUR_MAP, vmin=0, vmax=1, aspect="auto", **where)
        ticks = frequency_ticks(sound.rate, pitch)
        above.set_yticks(list(ticks.values()), list(ticks))
        above.set_title(wrapped(written[title], 70), loc="left")
        for event in events:
            lane = labels.index(event.event_label)
            colour, length = COLOURS[lane % len(COLOURS)], event.offset - event.onset
            lanes.barh(lane, length, 0.7, event.onset, color=colour, edgecolor=colour, lw=0.4)
            above.axvspan(event.onset, event.offset, 0.01, 0.99, fill=False, color=colour, lw=0.8)
        lanes.set_yticks(range(len(labels)), names)
        lanes.set(xlim=(sound.start, sound.stop), ylim=(max(1, len(labels)) - 0.5, -0.5))
        lanes.set_xlabel("Seconds")
        lanes.ticklabel_format(axis="x", useOffset=False)
    return figure


def write_pictures(recording: Detected, stem: Path) -> None:
    """A picture of each page that has events, or else of the first, in place of earlier runs'."""
    usual = np.median([event.offset - event.onset for event in recording.events] or [1])
    seconds = next((one for one in PAGE_SECONDS if one <= 200 * usual), PAGE_SECONDS[-1])
    pages = set[int]()
    for event in recording.events:
        first = int(event.onset / seconds)
        pages.update([first], range(first, math.ceil(event.offset / seconds))[:MOST_PAGES])
    source = AudioSource(recording.path, channel=recording.channel)
    rate, written = round(2 * recording.highest_hertz), set()
    for start in (round(page * seconds, 1) for page in sorted(pages)[:MOST_PAGES] or [0]):
        if len(samples := read_audio(source, rate, start, start + seconds)):
            picture = draw(Sound(samples, rate, start), recording.events, recording.name)
            written.add(path := stem.with_name(f"{stem.name}.{start}s.png"))
            with atomic_path(path) as partial:
                partial.write_bytes(picture._repr_png_())
    for path in set(stem.parent.glob(f"{glob.escape(stem.name)}.*s.png")) - written:
        if re.fullmatch(r"\.\d+(\.\d)?s\.png", path.name.removeprefix(stem.name)):
            path.unlink()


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
    return draw(Sound(samples, rate, start), found, (name + part).strip())


def _rows_of(name: str, events: pd.DataFrame) -> pd.DataFrame:
    """The table may be of many recordings. An array has no name to pick its own by."""
    if not (isinstance(events, pd.DataFrame) and set(COLUMNS[1:]) <= set(events)):
        raise UserError("the events must be a DataFrame with onset, offset and event_label")
    names = list(events["filename"].unique()) if "filename" in events else []
    if names in ([], [""]) or (len(names) == 1 and not name):
        return events
    if not name:
        raise UserError(f"the events are of several recordings ({a_few(names)}): pick one's rows")
    if not (own := match_recordings([name], names)):
        log.warning("warning: no event is of %s; they are of %s", name, a_few(names))
    return events[events["filename"].isin(list(own.values()))]
