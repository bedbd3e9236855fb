"""An example as the page shows it: a spectrogram, sound to play, and lanes of events."""

import io
from typing import Any

import numpy as np
import pandas as pd
import soundfile
from matplotlib.image import imsave

from sed.errors import UserError
from sed.events import CONFIDENCE
from sed.formats.audio import AudioSource, probe_audio, read_audio
from sed.formats.datadir import DataFolder
from sed.reporting.mistakes import Example

WIDTH, HEIGHT = 900, 128  # pixels
DYNAMIC_RANGE = 70  # dB
MOST_LANES = 12
MOST_BARS = 300


def spectrogram_jpeg(samples: np.ndarray, rate: int, height: int = HEIGHT) -> bytes:
    """Power in dB, on a mel axis from 0 Hz to half the rate."""
    size = round(0.032 * rate)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(samples, size // 2), size)
    frames = windows[np.linspace(0, len(windows) - 1, WIDTH).astype(int)] * np.hanning(size)
    power = np.abs(np.fft.rfft(frames, 2 * size)) ** 2
    hertz = 700 * np.expm1(np.linspace(0, np.log1p(rate / 2 / 700), height, endpoint=False))
    bands = np.maximum.reduceat(power, (hertz / rate * 2 * size).astype(int), axis=1)
    level = 10 * np.log10(bands.T + 1e-12)
    top = max(level.max(), -30)
    image = io.BytesIO()
    imsave(image, level, top - DYNAMIC_RANGE, top, "magma", format="jpeg", origin="lower")
    return image.getvalue()


def media(
    source: AudioSource, start: float, stop: float, slow: int = 1, height: int = HEIGHT
) -> dict[str, Any]:
    """A spectrogram, and sound that plays `slow` times slower, as ultrasound must."""
    try:
        played = 16_000 if probe_audio(source).sample_rate <= 16_000 * slow else 32_000
        rate = played * slow
        samples = read_audio(source, rate, start, stop)
    except (UserError, OSError) as error:  # The scores stand without the sound.
        return {"fault": str(error)}
    samples = np.pad(
        samples, (0, max(round((stop - start) * rate), 1, len(samples)) - len(samples))
    )
    sound = io.BytesIO()
    audible = 0.9 * samples / max(np.abs(samples).max(), 0.03)
    soundfile.write(sound, audible, played, format="MP3")
    image = spectrogram_jpeg(audible, played, height)
    return {"image": image, "sound": sound.getvalue(), "rate": rate}


def _place(onset: float, offset: float, example: Example) -> dict[str, float]:
    """The edges as percentages of the width."""
    seconds = example.stop - example.start
    return {
        "left": 100 * max(onset - example.start, 0) / seconds,
        "right": 100 * max(example.stop - offset, 0) / seconds,
    }


def _in_view(spans: pd.DataFrame, example: Example) -> list[dict[str, Any]]:
    seen = spans[(spans["offset"] >= example.start) & (spans["onset"] <= example.stop)]
    return seen.head(MOST_BARS).to_dict("records")


def known_ranges(data: DataFolder, example: Example, label: str) -> list[dict[str, float]] | None:
    """None where all is known."""
    if (ranges := data.annotated) is None or data.events is None:
        return None
    own = (ranges["filename"] == example.recording) & ranges["event_label"].isin(["", label])
    return [_place(one["onset"], one["offset"], example) for one in _in_view(ranges[own], example)]


def bars(events: pd.DataFrame, example: Example, side: str) -> list[dict[str, Any]]:
    return [
        {
            "side": side,
            **_place(event["onset"], event["offset"], example),
            "confidence": event.get(CONFIDENCE),
            **{key: event[key] for key in ("event_label", "onset", "offset", "matched")},
        }
        for event in _in_view(events, example)
    ]


def clip_view(example: Example, data: DataFolder) -> dict[str, Any]:
    lanes: dict[str, list[dict[str, Any]]] = {}
    for bar in bars(example.truth, example, "true") + bars(example.found, example, "found"):
        lanes.setdefault(bar["event_label"], []).append(bar)
    return {
        "example": example,
        "lanes": list(lanes.items())[:MOST_LANES],
        "known": {label: known_ranges(data, example, label) for label in list(lanes)[:MOST_LANES]},
        "hidden_lanes": max(len(lanes) - MOST_LANES, 0),
        "ticks": np.linspace(example.start, example.stop, 6),
        **media(data.audio[example.recording], example.start, example.stop),
    }
