"""Ranges, and the meaning of labels that say only part, against a grid of whole seconds."""

import itertools

import numpy as np
import pytest

from sed import annotations
from sed.annotations import Annotations, Row, known_ranges
from sed.events import event_table, likely_events
from sed.intervals import Intervals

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
def test_the_arithmetic_of_intervals(seed):
    rng = np.random.default_rng(seed)
    annotated, table = event_table(drawn(rng, 6)), event_table(drawn(rng, 8, CLASSES))
    ranges, events = (
        known_ranges(annotated, DURATIONS, CLASSES),
        Intervals.of(table, NAMES, CLASSES),
    )
    assert cells(ranges.table()) == cells(annotated)
    assert ranges.length.sum() == len(cells(annotated))
    assert cells(events.merge().table()) == cells(table)
    assert cells(events.intersect(ranges).table()) == cells(table) & cells(annotated)
    assert cells(events.subtract(ranges).table()) == cells(table) - cells(annotated)


@pytest.mark.parametrize("seed", range(25))
def test_what_labels_leave_known(seed):
    rng = np.random.default_rng(seed)
    said = {kind: drawn(rng, 2) for kind in (annotations.RANGE, annotations.UNKNOWN)}
    for kind in annotations.EVENT, annotations.ACCEPTED, annotations.REJECTED:
        said[kind] = drawn(rng, 3, CLASSES)
    ranges, unknown, events, accepted, rejected = said.values()
    covers = {name: str(rng.choice(["", "owl", "nothing"])) for name in NAMES}
    rows = {name: [Row("strong", event_label=c)] * (c != "nothing") for name, c in covers.items()}
    for kind, own in said.items():
        for name, *row in own:
            rows[name].append(Row(kind, *row))
    limited = {row[0] for row in ranges}
    base = ranges + [
        (n, 0, SECONDS, "") for n in NAMES if n not in limited and covers[n] != "nothing"
    ]
    base = [(*row[:3], row[3] or ("owl" if covers[row[0]] == "owl" else "")) for row in base]
    uncovered = [row for row in events if covers[row[0]] == "owl" and row[3] != "owl"]
    expected = cells(base + uncovered) - (cells(unknown) - cells(events))
    expected |= cells(accepted + rejected)
    expected -= cells(accepted + events) & cells(rejected)
    annotated = Annotations(rows).annotated(DURATIONS, CLASSES)
    assert cells(known_ranges(annotated, DURATIONS, CLASSES).table()) == expected
    assert (annotated is None) == (len(expected) == len(NAMES) * len(CLASSES) * SECONDS)


def test_soft_labels_are_events_where_they_are_over_a_half():
    grid = [("a", t, t + 1, "owl", soft) for t, soft in enumerate([0.9, 0.6, 0.5, 0.7])]
    found = likely_events(event_table(grid, confidence=True))
    assert found.to_numpy().tolist() == [["a", 0, 2, "owl"], ["a", 3, 4, "owl"]]
