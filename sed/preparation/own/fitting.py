"""Settings of the small preset, chosen from the training data."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sed.events import COLUMNS, event_table
from sed.formats.audio import AudioSource, probe_audio, read_audio
from sed.formats.datadir import DataFolder

WINDOW_STEP = 0.16  # The encoders' strides divide it.
LONGEST_WINDOW = 10.0
SHORTEST_WINDOW = 0.96
MOST_FRAMES = 256
MOST_QUERIES = 200
EVENTS_HEARD = 200
WIDE_RATE, NARROW_RATE = 32000, 16000
NARROW_HERTZ = 7500  # What 16 kHz audio keeps.
HIGH_SHARE = 0.1  # Of the sounds must reach higher, to be worth twice the samples.
FFT = 512


@dataclass(frozen=True)
class Choice:
    value: float | bool | str
    reason: str


def fit_small_preset(train: DataFolder) -> dict[str, Choice]:
    """`train` is the strongly labelled training set, or the weak one where there is none."""
    events = train.events if train.events is not None and len(train.events) else None
    frame = _frame_seconds(events)
    window = _window_seconds(train, float(frame.value))
    choices = {
        "sample_rate": _sample_rate(train, events),
        "frame_seconds": frame,
        "hop_seconds": Choice(float(frame.value) / 2, "half a frame"),
        "window_seconds": window,
        "remove_background": _remove_background(train, events, float(window.value)),
    }
    if events is not None:
        choices["num_queries"] = _num_queries(events, float(window.value))
    return choices


def _lengths(events: pd.DataFrame) -> pd.Series:
    return events["offset"] - events["onset"]


def _frame_seconds(events: pd.DataFrame | None) -> Choice:
    if events is None:
        return Choice(0.08, "tags give no times to fit")
    median = _lengths(events).median()
    frame = 0.02 if median < 0.25 else 0.04 if median < 0.75 else 0.08
    return Choice(frame, f"the median event lasts {median:.3g} s")


def _window_seconds(train: DataFolder, frame: float) -> Choice:
    usual = float(np.quantile(list(train.durations.values()), 0.9))
    limits = {
        "the longest that the small models take": LONGEST_WINDOW,
        f"{MOST_FRAMES} frames": MOST_FRAMES * frame,
        f"most recordings last {usual:.3g} s or less": max(usual, SHORTEST_WINDOW),
    }
    reason = min(limits, key=limits.__getitem__)
    rounded = round(math.ceil(limits[reason] / WINDOW_STEP - 1e-6) * WINDOW_STEP, 2)
    return Choice(min(rounded, LONGEST_WINDOW), reason)


def _remove_background(train: DataFolder, events: pd.DataFrame | None, window: float) -> Choice:
    """Taking each band's median away would erase a sound that fills half of a window."""
    if events is None:
        return Choice(False, "tags do not say how long the sounds last")
    lengths = _lengths(events)
    filled = lengths.sum() / sum(train.durations.values())
    longest = lengths.groupby(events["event_label"]).median()
    if longest.max() > window / 4:
        return Choice(False, f"{longest.idxmax()} usually lasts {longest.max():.3g} s")
    return Choice(bool(filled < 0.5), f"events fill {min(filled, 1):.0%} of the time")


def _num_queries(events: pd.DataFrame, window: float) -> Choice:
    busy = math.ceil(events.groupby(["filename", events["onset"] // window]).size().quantile(0.95))
    queries = min(MOST_QUERIES, max(20, 10 * math.ceil(2 * busy / 10)))
    return Choice(queries, f"95% of the windows with events have {busy} or fewer")


def _sample_rate(train: DataFolder, events: pd.DataFrame | None) -> Choice:
    if events is None:
        events = event_table((name, 0.0, end, "") for name, end in train.durations.items())
    per_class = max(5, EVENTS_HEARD // events["event_label"].nunique())
    heard = events.sample(frac=1, random_state=0).groupby("event_label").head(per_class)
    rates = {name: probe_audio(train.audio[name]).sample_rate for name in set(heard["filename"])}
    if max(rates.values()) <= NARROW_RATE:
        return Choice(NARROW_RATE, f"the audio is sampled at {max(rates.values())} Hz or less")
    high = pd.Series(
        [
            rates[name] > NARROW_RATE and _share_above_narrow(train.audio[name], start, end) > 0.1
            for name, start, end, _ in heard[COLUMNS].itertuples(index=False)
        ],
        index=heard["event_label"],
    )
    reach = f"have over a tenth of their energy above {NARROW_HERTZ / 1000:g} kHz"
    by_class = high.groupby(level=0).mean()
    if high.mean() < HIGH_SHARE and by_class.max() > 0.5:
        return Choice(WIDE_RATE, f"most {by_class.idxmax()} events {reach}")
    rate = WIDE_RATE if high.mean() >= HIGH_SHARE else NARROW_RATE
    return Choice(rate, f"{high.mean():.0%} of {len(high)} sounds {reach}")


def _share_above_narrow(source: AudioSource, onset: float, offset: float) -> float:
    """Of the energy by which a span exceeds the quiet moments around it."""
    offset, start = min(offset, onset + LONGEST_WINDOW), max(0.0, onset - 1)
    samples = read_audio(source, WIDE_RATE, start, offset + 1)
    frames = np.pad(samples, (0, FFT - len(samples) % FFT)).reshape(-1, FFT)
    power = np.abs(np.fft.rfft(frames * np.hanning(FFT))) ** 2
    first = min(int((onset - start) * WIDE_RATE / FFT), len(power) - 1)
    during = power[first : int((offset - start) * WIDE_RATE / FFT) + 1].mean(axis=0)
    # Steady noise seldom averages three times its median, so its ripple does not count.
    excess = np.maximum(during - 3 * np.median(power, axis=0), 0)
    energy = excess if excess.any() else during
    above = np.fft.rfftfreq(FFT, 1 / WIDE_RATE) > NARROW_HERTZ
    return float(energy[above].sum() / max(energy.sum(), 1e-20))
