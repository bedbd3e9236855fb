"""Settings of the small preset, chosen from the training data."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sed.events import COLUMNS, event_table
from sed.formats.audio import AudioSource, probe_audio, read_audio
from sed.formats.datadir import DataFolder
from sed.intervals import Intervals
from sed.preparation.sets import known_events, listened

WINDOW_STEP = 0.16  # The encoders' strides divide it.
LONGEST_WINDOW = 10.0
SHORTEST_WINDOW = 0.96
MOST_FRAMES = 256
MOST_QUERIES = 200
EVENTS_HEARD = 200
NARROW_RATE, WIDE_RATE = 16000, 32000
HIGHER_RATES = (48000, 64000, 96000, 128000, 192000, 256000, 384000)  # 10 ms is whole samples.
PASSBAND = 7500 / 16000  # The frequencies that resampling keeps, as a share of the rate.
HIGH_SHARE = 0.1  # Of the sounds must reach higher, to be worth twice the samples.
FFT_SECONDS = 0.016


@dataclass(frozen=True)
class Choice:
    value: Any
    reason: str


def fit_small_preset(train: DataFolder) -> dict[str, Choice]:
    """`train` is the strongly labelled training set, or the weak one where there is none."""
    known = known_events(train)
    events = known if train.events is not None and len(known) else None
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
    # The short spans of verdicts were chosen for their events, and would overstate it.
    stretches = listened(train)
    if train.annotated is not None and len(long := stretches[stretches.length > window / 2]):
        inside = Intervals.of(events, long.recordings).classless().intersect(long)
        filled = inside.length.sum() / long.length.sum()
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
    hertz = pd.DataFrame(
        [
            _energy_quantiles(train.audio[name], rates[name], start, end)
            for name, start, end, _ in heard[COLUMNS].itertuples(index=False)
        ],
        index=heard["event_label"],
        columns=["middle", "top"],
    )
    # Any click reaches far up. Only sounds that lie mostly there are worth more than 32 kHz.
    ultrasonic = hertz["middle"] > PASSBAND * WIDE_RATE
    if which := _worth_keeping(ultrasonic):
        top = hertz["top"][ultrasonic].groupby(level=0).quantile(0.9).max()
        rate = next((r for r in HIGHER_RATES if PASSBAND * r >= top), HIGHER_RATES[-1])
        beyond = ", past what any model keeps" if top > PASSBAND * rate else ""
        where = f"lie mostly above {PASSBAND * WIDE_RATE / 1000:g} kHz"
        return Choice(rate, f"{which} {where}, and reach {top / 1000:.0f} kHz{beyond}")
    high = hertz["top"] > PASSBAND * NARROW_RATE
    reach = f"have over a tenth of their energy above {PASSBAND * NARROW_RATE / 1000:g} kHz"
    if which := _worth_keeping(high):
        return Choice(WIDE_RATE, f"{which} {reach}")
    return Choice(NARROW_RATE, f"{high.mean():.0%} of {len(high)} sounds {reach}")


def _worth_keeping(marked: pd.Series) -> str:
    """Names the marked sounds, if they are many or make up most of one class."""
    if marked.mean() >= HIGH_SHARE:
        return f"{marked.mean():.0%} of {len(marked)} sounds"
    by_class = marked.groupby(level=0).mean()
    return f"most {by_class.idxmax()} events" if by_class.max() > 0.5 else ""


def _energy_quantiles(source: AudioSource, rate: int, onset: float, offset: float) -> np.ndarray:
    """The hertz below which half and nine tenths lie of what a span adds to its surroundings."""
    offset, start = min(offset, onset + LONGEST_WINDOW), max(0.0, onset - 1)
    samples, size = read_audio(source, rate, start, offset + 1), round(FFT_SECONDS * rate)
    frames = np.pad(samples, (0, size - len(samples) % size)).reshape(-1, size)
    power = np.abs(np.fft.rfft(frames * np.hanning(size))) ** 2
    first = min(int((onset - start) * rate / size), len(power) - 1)
    during = power[first : int((offset - start) * rate / size) + 1].mean(axis=0)
    # Steady noise seldom averages three times its median, so its ripple does not count.
    excess = np.maximum(during - 3 * np.median(power, axis=0), 0)
    energy = np.cumsum(excess if excess.any() else during)
    return np.searchsorted(energy, energy[-1] * np.array([0.5, 0.9])) * rate / size
