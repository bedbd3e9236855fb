"""The scale of a set's sounds, in time and in frequency, and the analysis that suits it."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sed.events import COLUMNS, event_table
from sed.formats.audio import AudioSource, probe_audio, read_audio
from sed.formats.datadir import DataFolder
from sed.preparation.sets import known_events
from sed.preparation.spectra import span_spectra

USUAL_COLLAR = 0.2
FRAMES_IN_COLLAR = 2.5
COLLARS = np.outer(10.0 ** np.arange(-3, 2), [1, 2, 5]).ravel().round(3)
CLOSE_SHARE = 0.1  # Of the events may be nearer to the next than the frames can show.
FEWEST_FRAMES, USUAL_FRAMES, MOST_FRAMES = 16, 128, 256

RATES = 250 * 2 ** np.arange(12)  # Up to 512 kHz.
NARROW_RATE, WIDE_RATE = 16000, 32000
PASSBAND = 7500 / 16000  # The frequencies that resampling keeps, as a share of the rate.
EVENTS_HEARD = 200
FAINT_PARTS = 4  # Overtones and attacks reach this many times as high as the bulk of a sound.


class Choice(NamedTuple):
    value: Any
    reason: str


class Timing(NamedTuple):
    """Quantiles over all events, which a rare class cannot move."""

    length: float
    """The median event's."""
    gap: float
    """`CLOSE_SHARE` of the events are followed by another of their class within this."""

    @classmethod
    def of(cls, train: DataFolder) -> "Timing | None":
        if train.events is None or (events := known_events(train)).empty:
            return None
        events = events.sort_values("onset")
        gaps = events.groupby(["filename", "event_label"])["onset"].shift(-1) - events["offset"]
        gap = np.quantile(gaps.where(gaps > 0, math.inf), CLOSE_SHARE, method="higher")
        return cls(float((events["offset"] - events["onset"]).median()), float(gap))


def fit_collar(timing: Timing | None) -> Choice:
    """The field's 0.2 s, unless that would pass a wrong event, or is a trifle beside the events."""
    if timing is None:
        return Choice(USUAL_COLLAR, "tags give no times to fit")
    reason = f"the median event lasts {timing.length:.3g} s"
    seconds = min(USUAL_COLLAR, timing.length / 2, 1.5 * timing.gap)
    if seconds == 1.5 * timing.gap:
        reason += f", and a tenth have the next within {timing.gap:.3g} s"
    seconds = max(seconds, timing.length / 20)
    return Choice(float(COLLARS[np.abs(np.log(COLLARS / seconds)).argmin()]), reason)


def fit_frames(train: DataFolder, collar: float, rate: int) -> dict[str, Choice]:
    hop = max(1, round(collar / FRAMES_IN_COLLAR / 2 * rate)) / rate
    frame, frames, reason = 2 * hop, USUAL_FRAMES, f"{USUAL_FRAMES} frames"
    median, usual = np.quantile(list(train.durations.values()), [0.5, 0.9])
    # Clips of one length are worth taking whole, since their features are then computed once.
    if usual <= frame * (MOST_FRAMES if usual < 1.25 * median else USUAL_FRAMES):
        frames = max(FEWEST_FRAMES, 4 * math.ceil(usual / frame / 4 - 1e-6))
        reason = f"most recordings last {usual:.3g} s or less"
    return {
        "frame_seconds": Choice(frame, "two fifths of the collar"),
        "hop_seconds": Choice(hop, "half a frame"),
        "window_seconds": Choice(round(frames * frame, 9), reason),
    }


def fit_band(train: DataFolder) -> dict[str, Choice]:
    """From what some events of each class add to their surroundings."""
    events = known_events(train)
    if events.empty:
        events = event_table((name, 0.0, end, "") for name, end in train.durations.items())
    per_class = max(5, EVENTS_HEARD // events["event_label"].nunique())
    heard = events.sample(frac=1, random_state=0).groupby("event_label").head(per_class)
    rates = {name: probe_audio(train.audio[name]).sample_rate for name in set(heard["filename"])}
    hertz = pd.DataFrame(
        [
            _energy_quantiles(train.audio[name], rates[name], onset, offset)
            for name, onset, offset, _ in heard[COLUMNS].itertuples(index=False)
        ],
        index=heard["event_label"],
        columns=["bottom", "middle", "top"],
    )
    bottom, top = -_reach(-hertz["bottom"]), _reach(hertz["top"])
    # Any click reaches far up. Only sounds that lie mostly there are worth more than 32 kHz.
    ultrasonic = _reach(hertz["middle"]) > PASSBAND * WIDE_RATE
    needed = top if ultrasonic else min(top, PASSBAND * WIDE_RATE)
    needed = max(needed, min(FAINT_PARTS * top, PASSBAND * NARROW_RATE))
    if (recorded := max(rates.values())) < NARROW_RATE:
        needed = min(needed, 0.4 * recorded)
    rate = int(RATES[np.searchsorted(PASSBAND * RATES[:-1], needed)])
    high = PASSBAND * min(rate, recorded)
    where = f"the sounds lie from {bottom:.0f} to {top:.0f} Hz"
    if ultrasonic and top > PASSBAND * rate:
        where += ", past what any model keeps"
    return {
        "sample_rate": Choice(rate, where),
        "low_hertz": Choice(round(min(bottom / FAINT_PARTS, high / 8)), where),
        "high_hertz": Choice(math.floor(high), "the highest that the audio and this rate keep"),
    }


def _reach(hertz: pd.Series) -> float:
    """What nine tenths of all sounds stay below, and half of those of each class."""
    return float(max(hertz.quantile(0.9), hertz.groupby(level=0).median().max()))


def _energy_quantiles(source: AudioSource, rate: int, onset: float, offset: float) -> np.ndarray:
    """The hertz below which lie 10% of a span's energy, and 50 and 90% of what it adds."""
    seconds = min(offset - onset, 2**20 / rate)  # That much shows the pitch of any sound.
    start = max(0.0, onset - 2 * seconds)
    samples = read_audio(source, rate, start, onset + 3 * seconds)
    spectra = span_spectra(samples, int((onset - start) * rate), round(seconds * rate))
    whole, added = np.cumsum(spectra, axis=1)
    bins = (
        np.searchsorted(whole, 0.1 * whole[-1]),
        *np.searchsorted(added, np.array([0.5, 0.9]) * added[-1]),
    )
    return np.array(bins) * rate / 2 / (len(whole) - 1)
