"""Ranges, and the meaning of labels that say only part, against a grid of whole seconds."""

import itertools

import numpy as np
import pytest

from sed.annotated import known_at, known_ranges, ranges_by_recording, within, without
from sed.events import event_table, likely_events
from sed.formats.labels import Labels, events_and_ranges
from sed.formats.labels.model import Span

NAMES, CLASSES, SECONDS = ("a", "b", "c"), ("jay", "owl"), 12
DURATIONS = dict.fromkeys(NAMES, float(SECONDS))


def drawn(rng, most, labels=(*CLASSES, "")):
    onsets = rng.integers(SECONDS, size=rng.integers(most + 1))
    return [
        (str(rng.choice(NAMES)), int(t), int(t + rng.integers(1, 7)), str(rng.choice(labels)))
        for t in onsets
    ]


def cells(rows):
    rows = rows.to_numpy().tolist() if hasattr(rows, "to_numpy") else rows
    return {
        (name, label, second)
        for name, onset, offset, own, *_ in rows
        for label, second in itertools.product(CLASSES, range(SECONDS))
        if own in ("", label) and onset <= second < offset
    }


@pytest.mark.parametrize("seed", range(12))
def test_the_arithmetic_of_ranges(seed):
    rng = np.random.default_rng(seed)
    annotated, events = event_table(drawn(rng, 6)), event_table(drawn(rng, 8, CLASSES))
    ranges = known_ranges(annotated, DURATIONS, CLASSES)
    assert cells(ranges) == cells(annotated)
    assert (ranges["offset"] - ranges["onset"]).sum() == len(cells(annotated))
    assert cells(within(events, ranges)) == cells(events) & cells(annotated)
    assert cells(without(events, ranges)) == cells(events) - cells(annotated)
    assert cells(annotated) == {
        (name, CLASSES[label], second)
        for name, own in ranges_by_recording(annotated, CLASSES).items()
        for second, label in np.argwhere(known_at(own, np.arange(SECONDS) + 0.5, len(CLASSES)))
    }


@pytest.mark.parametrize("seed", range(25))
def test_what_labels_leave_known(seed):
    rng = np.random.default_rng(seed)
    events = drawn(rng, 5, CLASSES)
    said = {kind: drawn(rng, 2) for kind in ("annotated", "unknown", "rejected")}
    said["accepted"] = events[: rng.integers(3)]
    partial, covered = (tuple(map(str, rng.choice(NAMES, rng.integers(2)))) for _ in range(2))
    labels = Labels(
        NAMES,
        event_table(events),
        partial=partial,
        covers=dict.fromkeys(covered, ("owl",)),
        **{kind: tuple(Span(*row, "") for row in rows) for kind, rows in said.items()},
    )
    limited = {*partial, *(row[0] for row in said["annotated"])}
    base = said["annotated"] + [(name, 0, SECONDS, "") for name in NAMES if name not in limited]
    base = [(*row[:3], row[3] or ("owl" if row[0] in covered else "")) for row in base]
    expected = cells(base) - (cells(said["unknown"]) - cells(events))
    expected |= cells(said["accepted"] + said["rejected"])
    _, annotated = events_and_ranges(labels, DURATIONS, CLASSES)
    assert cells(known_ranges(annotated, DURATIONS, CLASSES)) == expected
    assert (annotated is None) == (len(expected) == len(NAMES) * len(CLASSES) * SECONDS)


def test_soft_labels_are_events_where_they_are_over_a_half():
    grid = [("a", t, t + 1, "owl", soft) for t, soft in enumerate([0.9, 0.6, 0.5, 0.7])]
    found = likely_events(event_table(grid, confidence=True))
    assert found.to_numpy().tolist() == [["a", 0, 2, "owl"], ["a", 3, 4, "owl"]]
