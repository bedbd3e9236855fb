"""The one test of whether two recordings are the same. docs/splits.md gives its measured errors."""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.ndimage import maximum_filter1d, median_filter

from sed.formats.audio import AudioSource
from sed.preparation.fingerprints import (
    PAIRS,
    Fingerprint,
    column_seconds,
    decibels,
    try_fingerprint,
)
from sed.progress import progress

MOST_PADDING = 0.5  # Seconds that encoders add.
MOST_DELAY = 0.08  # Seconds, besides the padding.
LEAST_SIGMAS = 6.5  # How far the bits must agree beyond chance.
MOST_EXCESS_DB = 9  # What the worst encodings add to a band.
KEPT_BANDS = 7  # No encoder cuts these off.
MASKED_DB = 16  # So far below the loudest band of the moment, encoders keep little.
QUIET_DB, AUDIBLE_DB = 45, 60  # Below the recording's loudest.
ORDERS, NEIGHBOURS = 96, 4


def find_originals(sources: Iterable[AudioSource], jobs: int = 1) -> dict[AudioSource, AudioSource]:
    """Map each source to the first that is the same recording.

    A long one is read past its start only if another starts alike, or if it starts with silence.
    """
    listed = list(dict.fromkeys(sources))
    with ThreadPoolExecutor(jobs) as pool:
        found = pool.map(partial(try_fingerprint, whole=False), listed)
        heads = list(progress(found, "Fingerprints", total=len(listed), delay=1))
        firsts = group_copies(heads)
        sizes = Counter(firsts)
        unsure = [one for n, one in enumerate(listed) if sizes[firsts[n]] > 1 or not heads[n]]
        firsts = group_copies(list(pool.map(try_fingerprint, unsure)))
    copies = {source: unsure[first] for source, first in zip(unsure, firsts, strict=True)}
    return {source: copies.get(source, source) for source in listed}


def group_copies(fingerprints: Sequence[Fingerprint | None], known: int = 0) -> list[int]:
    """For each recording, the index of the first that is the same as it.

    The first `known` are not compared with each other.
    """
    distinct = list(dict.fromkeys(filter(None, fingerprints)))
    asked = set(fingerprints[known:])
    groups = DisjointSet(distinct)
    for a, b in _sharing_a_waveform(distinct) if len(distinct) > 1 else ():
        first, second = sorted([distinct[a], distinct[b]], key=lambda one: (one.seconds, one.bits))
        if (
            (first in asked or second in asked)
            and not groups.connected(first, second)
            and _have_the_same_pitches(first, second)
            and _have_the_same_sounds(first, second)
        ):
            groups.merge(first, second)
    firsts: dict[Fingerprint, int] = {}
    return [firsts.setdefault(groups[one], n) if one else n for n, one in enumerate(fingerprints)]


def _sharing_a_waveform(prints: Sequence[Fingerprint]) -> set[tuple[int, int]]:
    """When sorted by a random choice of their bits, similar ones are often neighbours."""
    bits = np.array([np.frombuffer(one.bits, np.uint64) for one in prints])
    audible = np.array([np.frombuffer(one.audible, np.uint64) for one in prints])
    seconds = np.array([one.seconds for one in prints])
    unpacked = np.unpackbits(bits.view(np.uint8), axis=1)
    rng = np.random.RandomState(0)  # Its stream is the same in every release of NumPy.
    found: set[tuple[int, int]] = set()
    for _ in range(ORDERS):
        # From one stretch of the spectrum, since an encoder spares some and spoils others.
        chosen = rng.randint(len(PAIRS) - 64) + rng.permutation(64)[:32]
        order = np.argsort(unpacked[:, chosen] @ (1 << np.arange(32)), kind="stable")
        for step in range(1, NEIGHBOURS + 1):
            a, b = order[:-step], order[step:]
            both = audible[a] & audible[b]
            count = np.bitwise_count(both).sum(1)
            errors = np.bitwise_count((bits[a] ^ bits[b]) & both).sum(1)
            # The spectrum of under half a second is too smooth for its bits to be independent.
            sigma = np.sqrt(count / np.minimum(1, 2 * seconds[a]))
            close = count - 2.0 * errors > LEAST_SIGMAS * sigma
            close &= np.abs(seconds[a] - seconds[b]) <= MOST_PADDING
            found.update(zip(np.minimum(a, b)[close], np.maximum(a, b)[close], strict=True))
    return found


def _have_the_same_pitches(first: Fingerprint, second: Fingerprint) -> bool:
    """A filter changes the spectrum broadly, and another sound makes peaks in it."""
    a, b = decibels(first.spectrum), decibels(second.spectrum)
    peaks = np.abs(a - b - median_filter(a - b, 15, mode="nearest"))
    return bool(peaks[np.maximum(a, b) > -12].max() <= MOST_EXCESS_DB)


@lru_cache(maxsize=2**14)  # Stage 0 asks when it splits, and again when it checks.
def _have_the_same_sounds(short: Fingerprint, long: Fingerprint) -> bool:
    bands = min(short.bands, long.bands)
    a, b = (_Spectrogram(one, bands) for one in (short, long))
    padding = long.seconds - short.seconds
    delays = np.r_[0, np.arange(-MOST_DELAY, padding + MOST_DELAY + 0.01, 0.02)]
    delay = delays[_errors(a, b, delays, a.audible).argmin()]
    # Other stretches of the same kind of noise are alike too, but no more so when aligned.
    around = delay + 3 * a.column * np.array([0, -1, 1])
    error, *by_chance = _errors(a, b, around, a.background)
    if error > 0.8 * min(by_chance):
        return False
    gaps = a.levels - b.at(a.times + delay)
    gaps -= (gain := np.median(gaps[a.audible]))
    # The top bands may be cut off. They then differ all the time, and the next is cut in part.
    cut = np.quantile(np.abs(gaps), 0.25, axis=0) > 1.5
    while bands > KEPT_BANDS and cut[bands - 1 : bands + 1].any():
        bands -= 1
    reach = 1 if delay or error > 0.05 else 0  # A faithful copy is given no slack in time.
    ours = (a.levels - gain - b.ceiling(a.times + delay, reach))[:, :bands]
    theirs = (b.levels + gain - a.ceiling(b.times - delay, reach))[:, :bands]
    return bool(max(ours.max(), theirs.max()) <= min(MOST_EXCESS_DB, 3 + 10 * error))


class _Spectrogram:
    def __init__(self, fingerprint: Fingerprint, bands: int) -> None:
        self.levels = decibels(fingerprint.spectrogram).reshape(-1, fingerprint.bands)[:, :bands]
        self.column = column_seconds(fingerprint.seconds)
        self.times = (np.arange(len(self.levels)) + 0.5) * self.column
        kept = np.where(np.arange(bands) < KEPT_BANDS, self.levels, -np.inf)
        self.audible = kept >= kept.max() - AUDIBLE_DB
        # The quietest third of the columns, away from the edges of sounds and of the recording.
        loudness = maximum_filter1d(kept.max(1), 3, mode="constant")
        loudness[~self.audible.any(1)] = np.inf
        quiet = loudness <= np.quantile(loudness[np.isfinite(loudness)], 1 / 3)
        self.background = self.audible & quiet[:, None]

    def at(self, times: np.ndarray) -> np.ndarray:
        """(*times, bands), interpolated."""
        place = np.clip(times / self.column - 0.5, 0, len(self.levels) - 1)
        before, after = self.levels[place.astype(int)], self.levels[np.ceil(place).astype(int)]
        return before + (after - before) * (place % 1)[..., None]

    def ceiling(self, times: np.ndarray, reach: int) -> np.ndarray:
        """(times, bands): how loud a copy may be without holding another sound."""
        loudest = maximum_filter1d(self.levels.max(1, keepdims=True), 5, axis=0)
        floor = np.maximum(loudest - MASKED_DB, self.levels.max() - QUIET_DB)
        nearby = np.maximum(maximum_filter1d(self.levels, 1 + 2 * reach, axis=0), floor)
        return nearby[np.clip((times / self.column).astype(int), 0, len(nearby) - 1)]


def _errors(a: _Spectrogram, b: _Spectrogram, delays: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The typical difference in decibels at each delay of `b`, whatever the gain."""
    gaps = (a.levels - b.at(a.times + delays[:, None]))[:, cells]
    return np.abs(gaps - np.median(gaps, axis=1, keepdims=True)).clip(max=2).mean(1)
