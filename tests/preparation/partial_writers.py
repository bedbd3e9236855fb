"""Random labels that say only part, as each kind of file holds them.

A writer returns its file, the events and the known ranges, as rows of onset, offset and class.
"""

import json

import pandas as pd
from preparation.label_writers import lines, pick, table

CLASSES, SECONDS = ("owl", "Grünfink", "Dog, barking"), 12
PARTIAL_WRITERS = []


def writer(write):
    PARTIAL_WRITERS.append(write)
    return write


def cells(rows, name=None):
    """The confidence of each (recording, class, second). An empty class stands for them all."""
    rows = (
        rows.to_numpy().tolist() if isinstance(rows, pd.DataFrame) else [(name, *r) for r in rows]
    )
    return {
        (recording, label, second): soft[0] if soft else 1
        for recording, onset, offset, own, *soft in rows
        for label in ([own] if own else CLASSES)
        for second in range(round(onset), round(offset))
    }


def spans(rng, count=4):
    times = sorted(rng.choice(SECONDS, 2 * count, replace=False).astype(float).tolist())
    return [(a, b, pick(rng, *CLASSES)) for a, b in zip(times[::2], times[1::2], strict=True)]


def saved(rng, path, text):
    path.write_bytes(text.encode(pick(rng, "utf-8", "utf-8-sig", "utf-16")))
    return path


def judged(rng):
    """Rows with a verdict and a new class, and what they say."""
    verdicts = [pick(rng, "accept", "reject"), *rng.permutation(["accept", "relabel", ""]).tolist()]
    rows = [
        (a, b, label, round(rng.random(), 2), pick(rng, verdict, verdict.title()), new)
        for (a, b, label), verdict in zip(spans(rng), verdicts, strict=True)
        for new in [CLASSES[CLASSES.index(label) - 1] if verdict == "relabel" else ""]
    ]
    events = [(a, b, new or c) for a, b, c, _, said, new in rows if new or said.lower() == "accept"]
    return rows, events, events + [row[:3] for row in rows if row[4]]


@writer
def review(rng, audio):
    rows, events, known = judged(rng)
    header = "filename", "onset", "offset", "event_label", "confidence", "verdict", "new_label"
    text = table(rng, [header, *((audio.name, *row) for row in rows)])
    return saved(rng, audio.with_name("review.tsv"), text), events, known


@writer
def raven(rng, audio):
    rows, events, known = judged(rng)
    header = "Selection", "Begin Time (s)", "End Time (s)", "Species", "Confidence"
    text = lines([(*header, "Verdict", "New Label"), *((n, *row) for n, row in enumerate(rows))])
    return saved(rng, audio.with_suffix(".Table.1.selections.txt"), text), events, known


@writer
def maestro(rng, audio):
    rows = [(t, t + 1, c, round(rng.random(), 3)) for a, b, c in spans(rng) for t in (a, b - 1)]
    rows = list({row[:3]: row for row in rows}.values())
    return saved(rng, audio.with_suffix(".txt"), lines(rows)), rows, [(0, SECONDS, "")]


@writer
def few_shot(rng, audio):
    classes, rows = CLASSES[rng.integers(2) :], spans(rng)
    marks = [[pick(rng, "POS", "NEG", "UNK") for _ in classes] for _ in rows]
    said = [
        (a, b, label, mark)
        for (a, b, _), own in zip(rows, marks, strict=True)
        for label, mark in zip(classes, own, strict=True)
    ]
    unsure = cells([row[:3] for row in said if row[3] == "UNK"])
    known = [(t, t + 1, c) for c in classes for t in range(SECONDS) if (None, c, t) not in unsure]
    body = ((audio.name, a, b, *own) for (a, b, _), own in zip(rows, marks, strict=True))
    text = table(rng, [("Audiofilename", "Starttime", "Endtime", *classes), *body])
    return (
        saved(rng, audio.with_suffix(".csv"), text),
        [r[:3] for r in said if r[3] == "POS"],
        known,
    )


@writer
def uem(rng, audio):
    events, known = spans(rng), [(a, b, "") for a, b, _ in spans(rng, 2)]
    saved(rng, audio.with_suffix(".uem"), lines(((audio.stem, 1, a, b) for a, b, _ in known), " "))
    rows = (("SPEAKER", audio.stem, 1, a, b - a, "<NA> <NA>", c, "<NA>") for a, b, c in events)
    return saved(rng, audio.with_suffix(".rttm"), lines(rows, " ")), events, known


@writer
def jams(rng, audio):
    events = [(*span, pick(rng, 1, 0.25, 0.75)) for span in spans(rng)]
    data = [{"time": a, "duration": b - a, "value": c, "confidence": p} for a, b, c, p in events]
    [(start, stop, _)] = spans(rng, 1)
    annotation = {"namespace": "tag_open", "time": start, "duration": stop - start, "data": data}
    text = json.dumps({"annotations": [annotation]})
    return saved(rng, audio.with_suffix(".jams"), text), events, [(start, stop, "")]


@writer
def annotated(rng, audio):
    events, known = spans(rng), [(a, b, pick(rng, c, "")) for a, b, c in spans(rng, 3)]
    header = pick(
        rng, ("filename", "onset", "offset", "event_label"), ("File", "Start", "End", "Class")
    )
    name = pick(rng, audio.name, audio.stem)
    saved(rng, audio.with_name("annotated.tsv"), table(rng, [header, *((name, *r) for r in known)]))
    return saved(rng, audio.with_suffix(".txt"), lines(events)), events, known
