"""F-scores: true positives, false positives and false negatives, per recording and class."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from sed.intervals import TIME_TOLERANCE, Intervals, keyed, pairs_in_ranges
from sed.scoring.reference import Reference
from sed.scoring.settings import DEFAULT_COLLAR, Collar


@dataclass(frozen=True)
class Tally:
    """`counts` is (recordings, C, 3). A substitution is a miss and a false alarm counted as one."""

    counts: np.ndarray
    substitutions: np.ndarray | None = None  # (recordings,)


def stack_counts(hits: np.ndarray, detected: np.ndarray, true: np.ndarray) -> np.ndarray:
    return np.stack([hits, detected - hits, true - hits], axis=-1).astype(np.int64)


def f_scores(counts: np.ndarray) -> dict[str, np.ndarray]:
    """From (..., 3) true positives, false positives and false negatives. 0 / 0 is 0."""
    hits, false, missed = np.moveaxis(counts, -1, 0)
    return {
        "f1": 2 * hits / np.maximum(2 * hits + false + missed, 1),
        "precision": hits / np.maximum(hits + false, 1),
        "recall": hits / np.maximum(hits + missed, 1),
    }


def collar_pairs(
    truth: Intervals, found: Intervals, collar: Collar
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the same-class pairs whose onsets and offsets agree."""
    order = np.lexsort((found.onset, found.cell))
    onsets = keyed(found.cell, found.onset)[order]
    margin = collar.seconds + TIME_TOLERANCE
    true, place = pairs_in_ranges(
        np.searchsorted(onsets, keyed(truth.cell, truth.onset - margin)),
        np.searchsorted(onsets, keyed(truth.cell, truth.onset + margin)),
    )
    detected = order[place]
    # No tolerance here: published figures come from sed_eval, which has none.
    offset_collar = np.maximum(collar.seconds, collar.offset_fraction * truth.length[true])
    agree = np.abs(truth.onset[true] - found.onset[detected]) <= collar.seconds
    agree &= np.abs(truth.offset[true] - found.offset[detected]) <= offset_collar
    return true[agree], detected[agree]


def match_events(truth: Intervals, found: Intervals, collar: Collar) -> np.ndarray:
    """For each true event, its detection's row or -1, in a largest one-to-one matching."""
    true, detected = collar_pairs(truth, found, collar)
    graph = csr_array((np.ones(len(true), bool), (true, detected)), (len(truth), len(found)))
    return maximum_bipartite_matching(graph, perm_type="column")


def event_counts(
    reference: Reference, events: pd.DataFrame, collar: Collar = DEFAULT_COLLAR
) -> np.ndarray:
    """True positives, false positives and false negatives under a collar: (recordings, C, 3)."""
    truth, found = reference.spans, reference.encode(events)
    matched = match_events(truth, found, collar) >= 0
    return reference.by_recording(stack_counts(truth.total(matched), found.total(), truth.total()))


def event_tally(truth: Intervals, found: Intervals, collar: Collar) -> Tally:
    partner = match_events(truth, found, collar)
    missed = truth[partner < 0].classless()
    spare = found[np.setdiff1d(np.arange(len(found)), partner)].classless()
    substitutes: dict[int, int] = {}
    taken = set()
    true, detected = collar_pairs(missed, spare, collar)
    for miss, alarm in sorted(zip(true.tolist(), detected.tolist(), strict=True)):
        if miss not in substitutes and alarm not in taken:
            substitutes[miss] = alarm
            taken.add(alarm)
    return Tally(
        stack_counts(truth.total(partner >= 0), found.total(), truth.total()),
        missed[np.array(list(substitutes), int)].total()[:, 0],
    )


def in_segments(spans: Intervals, seconds: float) -> Intervals:
    """The runs of segments in which each class is active; times become segment numbers."""
    first, stop = np.floor(spans.onset / seconds), np.ceil(spans.offset / seconds)
    return replace(spans, onset=first, offset=stop).merge()


def shared_activity(truth: Intervals, found: Intervals) -> np.ndarray:
    """Per recording, the sum over time of the smaller of the two counts of active events."""
    edges = [keyed(s.recording, time) for s in (truth, found) for time in (s.onset, s.offset)]
    moments = np.unique(np.concatenate(edges))
    passed = [np.searchsorted(np.sort(edge), moments, side="right") for edge in edges]
    active = np.minimum(passed[0] - passed[1], passed[2] - passed[3])
    recording = moments.real.astype(int)
    return np.bincount(recording[:-1], active[:-1] * np.diff(moments.imag), truth.shape[0])


def segment_tally(truth: Intervals, found: Intervals, seconds: float) -> Tally:
    truth, found = in_segments(truth, seconds), in_segments(found, seconds)
    true, _, shared = truth.overlaps(found)
    hits = truth[true].total(shared)
    return Tally(
        stack_counts(hits, found.total(found.length), truth.total(truth.length)),
        shared_activity(truth, found) - hits.sum(axis=1),
    )


def add_shares(owner: np.ndarray, shares: np.ndarray, owners: int) -> np.ndarray:
    """Each owner's sum, by pandas: its rounding settles exact ties as psds_eval settles them."""
    return pd.Series(shares).groupby(owner).sum().reindex(range(owners), fill_value=0).to_numpy()


def intersection_verdicts(
    truth: Intervals, found: Intervals, dtc: float, gtc: float
) -> tuple[np.ndarray, np.ndarray]:
    """Which true events are hit, and which detections are false. Both are merged already."""
    detected, true, shared = found.overlaps(truth)
    relevant = add_shares(detected, shared / found.length[detected], len(found)) >= dtc
    true, shared = true[relevant[detected]], shared[relevant[detected]]
    return add_shares(true, shared / truth.length[true], len(truth)) >= gtc, ~relevant


def intersection_tally(truth: Intervals, found: Intervals, dtc: float, gtc: float) -> Tally:
    hit, false = intersection_verdicts(truth, found, dtc, gtc)
    counts = np.stack([truth.total(hit), found.total(false), truth.total(~hit)], axis=-1)
    return Tally(counts.astype(np.int64), np.zeros(truth.shape[0]))


def tagging_tally(present: np.ndarray, tagged: np.ndarray) -> Tally:
    """Both are boolean, (recordings, C)."""
    return Tally(stack_counts((present & tagged).astype(int), tagged, present))
