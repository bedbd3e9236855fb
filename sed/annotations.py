"""What label files say of some recordings, whatever their formats."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from operator import attrgetter, eq
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from sed.events import COLUMNS, CONFIDENCE, LIKELY, event_table, merge_touching
from sed.intervals import EVERY_CLASS, Intervals

# The kinds of rows.
STRONG = "strong"  # The recording's events of this class, or of every class, are all listed.
WEAK = "weak"  # So are its tags.
EVENT = "event"  # A confidence makes it a soft label.
DETECTION = "detection"  # A program found it, and its confidence is that program's score.
TAG = "tag"
RANGE = "range"  # It was listened to. A recording with such rows is known only there.
UNKNOWN = "unknown"  # It is marked as unsure.
ACCEPTED, REJECTED, UNJUDGED = VERDICTS = "accepted", "rejected", "unjudged"

Kind = Literal["strong", "weak", "unlabelled"]
NUMBERS = "onset", "offset", CONFIDENCE
# The review page names a save after the page and the listener, and then the time.
SAVE = re.compile(r"(.+)\.(\d{8})-(\d{6})\.verdicts.*")
ROUNDING = 0.01  # Seconds by which a range may fall short of its recording's end.


class Row(NamedTuple):
    """One statement about a recording. A tag, or a verdict on one, has no end."""

    kind: str
    onset: float = 0.0
    offset: float = math.inf
    event_label: str = EVERY_CLASS
    confidence: float = math.nan
    new_label: str = ""  # What a rejected span holds instead.
    file: str = ""
    place: str = ""  # For messages: the file and the row.

    @property
    def is_weak(self) -> bool:
        return self.offset == math.inf and self.kind not in (STRONG, RANGE)


NOTHING_ELSE = Row(RANGE, 0.0, 0.0)  # It holds no time, and so leaves only the other ranges known.


@dataclass(frozen=True)
class Annotations:
    """The rows of each recording, and the tables that follow from them.

    kind: strong labels have `events`, weak ones `tags`, and a list of files or ranges neither.
    scored: there is a column of confidences, which counts where there is no row to show it.
    detected: a program found the events, and no person vouches for them.
    notes: what was left unused, or taken in one of several ways.
    """

    rows: Mapping[str, Sequence[Row]]
    kind: Kind = "strong"
    scored: bool = False
    detected: bool = False
    notes: Sequence[str] = ()

    @classmethod
    def join(cls, parts: Sequence["Annotations"]) -> Self:
        rows: dict[str, list[Row]] = {}
        for part in parts:
            for name, own in part.rows.items():
                rows.setdefault(name, []).extend(own)
        kinds = {part.kind for part in parts}
        kind: Kind = "strong" if STRONG in kinds else "weak" if WEAK in kinds else "unlabelled"
        notes = [note for part in parts for note in part.notes]
        scored, detected = any(one.scored for one in parts), any(one.detected for one in parts)
        return cls(rows, kind, scored, detected, notes)

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Only the recordings in `names`, each under its new name."""
        if len(names) == len(self.rows) and all(map(eq, names, names.values())):
            return self
        rows: dict[str, list[Row]] = {}
        for old, new in names.items():
            rows.setdefault(new, []).extend(self.rows[old])
        return replace(self, rows=rows)

    def relabelled(self, names: Mapping[str, str]) -> Self:
        """With other names for some of the classes."""
        if not (new := {old: name for old, name in names.items() if old != name}):
            return self

        def respelt(row: Row) -> Row:
            label, given = (new.get(one, one) for one in (row.event_label, row.new_label))
            return row._replace(event_label=label, new_label=given)

        rows = {name: list(map(respelt, own)) for name, own in self.rows.items()}
        return replace(self, rows=rows)

    def limited(self, recordings: Iterable[str]) -> Self:
        """With nothing known of these recordings but their ranges and verdicts."""
        nothing = {name: [NOTHING_ELSE] for name in recordings}
        return self.join([self, Annotations(nothing, "unlabelled")]) if nothing else self

    @property
    def recordings(self) -> tuple[str, ...]:
        return tuple(self.rows)

    @cached_property
    def kinds(self) -> Counter[str]:
        """How many rows there are of each kind."""
        return Counter(self._column("kind"))

    @cached_property
    def partial(self) -> bool:
        """Whether the labels leave it open what a recording holds that they do not name."""
        judged = self.kinds[ACCEPTED] or self.kinds[REJECTED]
        return bool(judged) or any(NOTHING_ELSE in own for own in self.rows.values())

    @cached_property
    def labels(self) -> Counter[str]:
        """How often each class is named, if only as absent or unknown."""
        counts = Counter(self._column("event_label"))
        counts.update(self._column("new_label") if self.kinds[REJECTED] else ())
        del counts[EVERY_CLASS]
        return counts

    def classes(self) -> set[str]:
        """Those of which something is said."""
        if not self.kinds[UNJUDGED]:
            return set(self.labels)
        said = self.table[self.table["kind"] != UNJUDGED]
        return {*said["event_label"], *said["new_label"]} - {EVERY_CLASS}

    def _column(self, name: str) -> Iterator[Any]:
        return map(attrgetter(name), chain.from_iterable(self.rows.values()))

    @cached_property
    def table(self) -> pd.DataFrame:
        """Every row, with its `filename`."""
        names = pd.Index(self.rows, dtype=str).repeat(list(map(len, self.rows.values())))
        rows = chain.from_iterable(self.rows.values())
        cells = np.fromiter(chain.from_iterable(rows), object).reshape(-1, len(Row._fields))
        columns = {
            name: pd.Series(own, dtype=float if name in NUMBERS else object)
            for name, own in zip(Row._fields, cells.T, strict=True)
        }
        return pd.DataFrame({"filename": names} | columns, copy=False).astype({"event_label": str})

    def of_kind(self, *kinds: str) -> pd.DataFrame:
        some = any(self.kinds[kind] for kind in kinds)
        return self.table[self.table["kind"].isin(kinds)] if some else self.table[:0]

    @cached_property
    def present(self) -> pd.DataFrame:
        """The rows of `table` that are events or tags, with those that the verdicts make so."""
        rows = self.of_kind(EVENT, DETECTION, TAG)
        if not (self.kinds[ACCEPTED] or self.kinds[REJECTED]):
            return rows
        verdicts = self.verdicts
        given = verdicts[verdicts["new_label"] != ""]
        found = rows, verdicts[verdicts["right"] == 1], given.assign(event_label=given["new_label"])
        return pd.concat(found)[rows.columns].sort_index(kind="stable")

    @cached_property
    def events(self) -> pd.DataFrame | None:
        """The true events, with a `confidence` only if some are soft labels."""
        if self.kind != "strong":
            return None
        rows = self.present.reset_index(drop=True)
        soft = rows[CONFIDENCE].where(rows["kind"] == EVENT).fillna(1.0)
        return rows[COLUMNS].assign(**{CONFIDENCE: soft} if (soft != 1).any() else {})

    @property
    def places(self) -> list[str]:
        """Where each of the `events` was written."""
        return self.present["place"].tolist() if self.kind == "strong" else []

    @cached_property
    def tags(self) -> dict[str, tuple[str, ...]] | None:
        if self.kind != "weak":
            return None
        tags: dict[str, dict[str, None]] = {name: {} for name in self.rows}
        for name, label in zip(self.present["filename"], self.present["event_label"], strict=True):
            tags[name][label] = None
        return {name: tuple(own) for name, own in tags.items()}

    @cached_property
    def detections(self) -> pd.DataFrame:
        """A system's output as any verdicts correct it, with a `confidence` if it has scores."""
        rows = self.present
        if self.kinds[UNJUDGED]:
            open_rows = self._votes[self._votes["kind"] == UNJUDGED]
            rows = pd.concat([rows, open_rows]).sort_index(kind="stable")
        scored = rows[CONFIDENCE].notna().any() if len(rows) else self.scored
        table = rows[[*COLUMNS, CONFIDENCE] if scored else COLUMNS].reset_index(drop=True)
        return table.fillna({CONFIDENCE: 1.0})

    @property
    def verdicts(self) -> pd.DataFrame:
        """A row of `table` for each judged span, with `right`: 1, 0, or NaN if it is disputed."""
        return self._votes[self._votes["kind"] != UNJUDGED]

    @cached_property
    def _votes(self) -> pd.DataFrame:
        """Each table has one vote on a span. The majority counts, and a tie is a dispute."""
        rows = self.of_kind(*VERDICTS).sort_values(["kind", *COLUMNS, "file"])
        spans, first = Intervals.of(rows).widened(), np.arange(len(rows))
        this, that, _ = spans.overlaps(spans)
        slack = rounding_of(spans.length[this])[:, None]
        same = np.isclose(spans.edges[this], spans.edges[that], 0, slack).all(axis=1)
        np.minimum.at(first, this[same], that[same])
        rows = _last_words(rows.assign(span=first))
        votes = (rows["kind"] == ACCEPTED).astype(int) - (rows["kind"] == REJECTED)
        lead = votes.groupby(rows["span"]).transform("sum")
        given = rows["new_label"].where(rows["new_label"] != "").groupby(rows["span"])
        agreed = (lead < 0) & (given.transform("nunique") == 1)
        rows = rows.assign(
            right=(lead > 0).astype(float).where(lead != 0),
            new_label=given.transform("first").where(agreed, ""),
        )
        return rows.drop_duplicates("span").drop(columns="span").sort_index()

    @cached_property
    def disputes(self) -> pd.DataFrame:
        """The spans on which the votes are tied, and the parts of events that are rejected."""
        names, verdicts = (self.recordings, sorted(self.classes())), self.verdicts
        unlikely = (self.present["kind"] == EVENT) & (self.present[CONFIDENCE] <= LIKELY)
        events = Intervals.of(self.present.loc[~unlikely, COLUMNS], *names)
        rejected = Intervals.of(verdicts[verdicts["right"] == 0], *names).merge()
        both = events.intersect(rejected).merge().table()
        return pd.concat([verdicts[verdicts["right"].isna()], both], ignore_index=True)[COLUMNS]

    @property
    def disputed(self) -> int:
        return len(self.disputes) if self.kinds[REJECTED] else 0

    def annotated(
        self, durations: Mapping[str, float], classes: Iterable[str] = ()
    ) -> pd.DataFrame | None:
        """The ranges in which the labels are known, or None if that is everywhere.

        A recording without a duration has no end. `classes` are any that the labels may not name.
        """
        complete = self.of_kind(STRONG, WEAK)
        general = set(complete["filename"][complete["event_label"] == EVERY_CLASS])
        all_listed = len(general) == len(self.rows) or self.kind == "unlabelled"
        if all_listed and not any(self.kinds[kind] for kind in (RANGE, UNKNOWN, *VERDICTS)):
            return None
        every = sorted(self.classes().union(classes))
        ranges = self.of_kind(RANGE)
        whole = complete[~complete["filename"].isin(ranges["filename"])]
        # Where labels cover only some classes, a range of every class is of those.
        covered = complete.loc[~complete["filename"].isin(general), ["filename", "event_label"]]
        narrowed = ranges["filename"].isin(covered["filename"]) & (ranges["event_label"] == "")
        ranges = pd.concat([ranges[~narrowed], ranges.loc[narrowed, COLUMNS[:3]].merge(covered)])
        # An event of another class stays true, and says nothing of the rest of its recording.
        others = self.present[self.present["filename"].isin(covered["filename"])]
        others = others.merge(covered, how="left", indicator=True).query("_merge == 'left_only'")
        judged = pd.concat([self.verdicts, self.present[self.present["kind"].isin(VERDICTS)]])
        known = pd.concat([one[COLUMNS] for one in (whole, ranges, others, judged)])
        if len(unsure := self.of_kind(UNKNOWN, UNJUDGED)) or self.disputed:

            def intervals(*tables: pd.DataFrame) -> Intervals:
                rows = pd.concat([one[COLUMNS] for one in tables])
                return Intervals.of(rows, self.recordings, every)

            holes = intervals(unsure).subtract(intervals(self.present, judged)).table()
            holed = known["filename"].isin([*holes["filename"], *self.disputes["filename"]])
            rest = intervals(known[holed]).subtract(intervals(holes, self.disputes))
            known = pd.concat([known[~holed], rest.table()])
        ends = {name: durations.get(name) or math.inf for name in self.rows}
        return annotated_table(known, ends, every)


def _last_words(rows: pd.DataFrame) -> pd.DataFrame:
    """One listener's saves of a page are one table, in which a later verdict on a span counts."""
    saves = {file: SAVE.fullmatch(Path(file).name) for file in rows["file"].unique()}
    table = rows["file"].map({file: save[1] if save else file for file, save in saves.items()})
    times = {file: int(save[2] + save[3]) if save else 0 for file, save in saves.items()}
    time = rows["file"].map(times).astype(float).where(rows["kind"] != UNJUDGED, 0)
    rows = rows.assign(table=table)[time == time.groupby([table, rows["span"]]).transform("max")]
    return rows.drop_duplicates(["span", "table", "kind", "new_label"]).drop(columns="table")


def rounding_of(lengths: np.ndarray) -> np.ndarray:
    """The seconds by which Raven or a spreadsheet may move the edges of spans of these lengths."""
    return (lengths / 10).clip(1e-5, 0.02)


def annotated_table(
    ranges: pd.DataFrame, durations: Mapping[str, float], classes: Collection[str]
) -> pd.DataFrame | None:
    """The ranges of these recordings and classes, joined. None if they leave nothing out."""
    inside = Intervals.of(ranges[COLUMNS], durations, [*classes, EVERY_CLASS]).inside(durations)
    known = merge_touching(inside.table())
    reaches = known["offset"] >= known["filename"].map(durations).astype(float) - ROUNDING
    whole = known[reaches & (known["onset"] == 0)]
    counts = whole["filename"].value_counts()
    general = whole.loc[whole["event_label"] == EVERY_CLASS, "filename"]
    complete = {*general, *counts.index[counts >= len(classes)]}
    return None if len(complete) == len(durations) else known


def known_ranges(
    annotated: pd.DataFrame | None, durations: Mapping[str, float], classes: Sequence[str]
) -> Intervals:
    """Where each of the classes is known in these recordings. Without a table, all is."""
    ranges = whole_recordings(durations) if annotated is None else annotated
    return Intervals.of(ranges, durations, classes).inside(durations).merge()


def whole_recordings(durations: Mapping[str, float]) -> pd.DataFrame:
    """The annotated table which says that everything is known."""
    return event_table((name, 0.0, end, EVERY_CLASS) for name, end in durations.items())
