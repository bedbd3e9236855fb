"""Detections drawn over a spectrogram, for `detect --plot`."""

import io
from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.image import imread

from sed.formats.audio import AudioSource, read_audio
from sed.formats.detections import Detected
from sed.reporting.clips import spectrogram_jpeg

PAGE_SECONDS = 30
MOST_PAGES = 20
TICKS = (500, 2000, 4000, 8000, 16000, 32000, 64000, 128000)  # Hz


def pictures(recording: Detected) -> Iterator[tuple[int, bytes]]:
    """The start and the PNG of each page that has events, or else of the first."""
    pages = sorted({int(event.onset // PAGE_SECONDS) for event in recording.events}) or [0]
    for start in (page * PAGE_SECONDS for page in pages[:MOST_PAGES]):
        yield start, _draw(recording, start, min(start + PAGE_SECONDS, recording.duration))


def _draw(recording: Detected, start: float, stop: float) -> bytes:
    events = [event for event in recording.events if event.onset < stop and event.offset > start]
    labels = sorted({event.event_label for event in events})
    rate = round(2 * recording.highest_hertz)
    samples = read_audio(AudioSource(recording.path, channel=recording.channel), rate, start, stop)
    samples = samples / max(np.abs(samples).max(), 1e-6)
    lanes_height = 0.3 * max(1, len(labels))
    figure = Figure(figsize=(10, 2.8 + lanes_height), layout="constrained")
    sound, lanes = figure.subplots(2, sharex=True, height_ratios=[2, lanes_height])
    image = imread(io.BytesIO(spectrogram_jpeg(samples, rate)), format="jpeg")
    sound.imshow(image, extent=(start, stop, 0, 1), aspect="auto")
    hertz = np.array([tick for tick in TICKS if tick <= rate / 2])
    sound.set_yticks(
        np.log1p(hertz / 700) / np.log1p(rate / 1400), [f"{tick / 1000:g} kHz" for tick in hertz]
    )
    sound.set_title(recording.name, loc="left", parse_math=False)
    for onset, offset, label, _ in events:
        lane = labels.index(label)
        colour = colormaps["Set2"](lane % 8)
        lanes.barh(lane, offset - onset, 0.7, onset, color=colour)
        sound.axvspan(onset, offset, 0.01, 0.99, fill=False, color=colour, linewidth=1.2)
    lanes.set_yticks(range(len(labels)), labels, parse_math=False)
    lanes.set(xlim=(start, stop), ylim=(max(1, len(labels)) - 0.5, -0.5), xlabel="seconds")
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=100)
    return png.getvalue()
