"""What a label file says, whatever its format."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from sed.errors import UserError
from sed.events import COLUMNS, CONFIDENCE, event_table
from sed.formats.text import Report, a_few

OFFSET_SLACK = 1.0  # Seconds. The official DESED labels overrun their clips by this much.
SPANS = ("annotated", "unknown", "accepted", "rejected", "relabelled")  # Fields of `Labels`.


class NotLabelsError(UserError):
    """Nothing in the file looks like a label, as in a README or a list of sites."""


class Span(NamedTuple):
    """An empty `event_label` means every class, and an infinite offset the recording's end."""

    filename: str
    onset: float
    offset: float
    event_label: str
    place: str
    confidence: float = 1.0


@dataclass(frozen=True)
class Labels:
    """Strong labels have `events`, weak ones `tags`, and a plain list of files neither.

    places: where each event was written, for messages.
    annotated: what was listened for, and where. A recording without such a span is wholly known,
        unless it is `partial`.
    partial: recordings of which nothing is known but their annotated spans and their verdicts.
    covers: for some recordings, the only classes that their labels speak of.
    unknown: spans that are marked as unsure, or that nobody has judged.
    accepted, rejected: spans that were judged to hold their class, and not to.
    relabelled: rejected spans again, under the class that they do hold. These and the accepted
        ones are among the events too.
    soft: the events' confidences are degrees of presence, and not a detector's scores.
    detected: a program found the events, and no person vouches for them.
    notes: what was left unused or taken in one of several ways; each follows the file's name.
    """

    recordings: tuple[str, ...]
    events: pd.DataFrame | None = None
    tags: dict[str, tuple[str, ...]] | None = None
    places: tuple[str, ...] = ()
    annotated: tuple[Span, ...] = ()
    partial: tuple[str, ...] = ()
    covers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    unknown: tuple[Span, ...] = ()
    accepted: tuple[Span, ...] = ()
    rejected: tuple[Span, ...] = ()
    relabelled: tuple[Span, ...] = ()
    soft: bool = False
    detected: bool = False
    notes: tuple[str, ...] = ()

    def classes(self) -> set[str]:
        """Every class that is named, if only as absent or unknown."""
        named = {span.event_label for kind in SPANS for span in getattr(self, kind)} - {""}
        heard = () if self.events is None else self.events["event_label"].unique()
        return named.union(heard, *(self.tags or {}).values(), *self.covers.values())

    def by_recording(self) -> dict[str, list[Span]]:
        spans: dict[str, list[Span]] = {name: [] for name in self.recordings}
        if self.events is not None:
            columns = [*(self.events[one].tolist() for one in COLUMNS), self.places]
            if self.soft and CONFIDENCE in self.events:
                columns.append(self.events[CONFIDENCE].tolist())
            for row in zip(*columns, strict=True):
                spans[row[0]].append(Span(*row))
        return spans

    def renamed(self, names: Mapping[str, str]) -> "Labels":
        """With other names for some of the recordings."""
        new = {name: names.get(name, name) for name in self.recordings}
        if all(name == other for name, other in new.items()):
            return self

        moved: dict[str, Any] = {
            kind: tuple(span._replace(filename=new[span.filename]) for span in getattr(self, kind))
            for kind in SPANS
        }
        events = self.events
        return replace(
            self,
            recordings=tuple(dict.fromkeys(new.values())),
            events=None if events is None else events.assign(filename=events["filename"].map(new)),
            tags=self.tags and {new[name]: tags for name, tags in self.tags.items()},
            partial=tuple(new[name] for name in self.partial),
            covers={new[name]: classes for name, classes in self.covers.items()},
            **moved,
        )


def same_events(these: Sequence[Span], those: Sequence[Span]) -> bool:
    """Whether two files agree on a recording, but for the order and the rounding of times."""
    pairs = (
        sorted((s.event_label, s.onset, s.offset, s.confidence) for s in spans)
        for spans in (these, those)
    )
    return len(these) == len(those) and all(
        a[0] == b[0] and max(abs(a[1] - b[1]), abs(a[2] - b[2]), abs(a[3] - b[3])) < 0.01
        for a, b in zip(*pairs, strict=True)
    )


def grouped_notes(notes: Mapping[Path, Sequence[str]]) -> list[str]:
    """Each note once, after the files that it is about."""
    files = defaultdict(list)
    for file, own in notes.items():
        for note in own:
            files[note].append(file)
    return [f"{a_few(paths)}: {note}" for note, paths in files.items()]


def join_labels(parts: Sequence[Labels]) -> Labels:
    """The strong labels of several files as one. Events without a confidence are certain."""
    soft = any(part.soft for part in parts)
    # Beside soft labels, a detector's scores would be taken for more of them.
    tables = [
        part.events[COLUMNS] if soft and not part.soft else part.events
        for part in parts
        if part.events is not None
    ]
    events = pd.concat([one for one in tables if len(one)] or tables[:1] or [event_table()])
    spans: dict[str, Any] = {
        kind: tuple(span for part in parts for span in getattr(part, kind)) for kind in SPANS
    }
    # Verdicts take nothing away from a recording that another file labels in full.
    covers: dict[str, tuple[str, ...] | None] = {}
    for part in parts:
        for name in set(part.recordings if part.events is not None else ()) - set(part.partial):
            known, own = covers.get(name, ()), part.covers.get(name)
            covers[name] = None if known is None or own is None else tuple({*known, *own})
    return Labels(
        tuple(dict.fromkeys(name for part in parts for name in part.recordings)),
        events.fillna({CONFIDENCE: 1.0}).reset_index(drop=True),
        places=tuple(place for part in parts for place in part.places),
        partial=tuple(name for part in parts for name in part.partial if name not in covers),
        covers={name: classes for name, classes in covers.items() if classes},
        soft=soft,
        detected=any(part.detected for part in parts),
        **spans,
    )


def class_name(text: str) -> str:
    """One spelling for names that look the same: composed accents and ordinary spaces."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def check_span(onset: float, offset: float, duration: float = math.inf) -> None:
    """Raise a ValueError that says why this is no stretch of a recording of that duration.

    An offset may pass the audio's end, as official labels do. An onset may not.
    """
    if not math.isfinite(onset + offset):
        raise ValueError("a time is not a number; give both in seconds")
    if onset < 0:
        raise ValueError(f"the onset {onset:g} is negative; count from the recording's start")
    if offset < onset:
        raise ValueError(f"the offset {offset:g} is before the onset {onset:g}; swap or mend them")
    if onset > duration:
        raise ValueError(
            f"the onset {onset:g} is past the end of its recording ({duration:g} s); "
            "times are seconds from the recording's start"
        )


def check_event(onset: float, offset: float, label: str, duration: float = math.inf) -> None:
    """Raise a ValueError that says why this cannot be an event."""
    check_span(onset, offset, duration)
    check_label(label)


def check_label(label: str) -> None:
    if not label:
        raise ValueError("the event has no label; name its class, or delete it")
    if "\n" in label or "\t" in label or "\0" in label:
        raise ValueError(f"the label {label[:40]!r} holds a tab or a line break; remove that")


def check_times(labels: Labels, durations: Mapping[str, float], report: Report) -> None:
    """Report the events and ranges that begin after their recording's end, and bad soft labels."""
    for span in (*labels.annotated, *labels.rejected):
        try:
            check_span(span.onset, span.onset, durations.get(span.filename, math.inf))
        except ValueError as error:
            report(f"{span.place}: {error}")
    if (events := labels.events) is None:
        return
    if labels.soft and CONFIDENCE in events:
        for row in (~events[CONFIDENCE].between(0, 1)).to_numpy().nonzero()[0]:
            report(
                f"{labels.places[row]}: the confidence {events[CONFIDENCE].iloc[row]:g} is not "
                "between 0 and 1; mend it, or add --columns confidence=none"
            )
    ends = events["filename"].map(durations).to_numpy(float)
    for row in (events["onset"].to_numpy() > ends).nonzero()[0]:
        try:
            check_span(events["onset"].iloc[row], events["offset"].iloc[row], ends[row])
        except ValueError as error:
            report(f"{labels.places[row]}: {error}")


def overruns(events: pd.DataFrame, durations: Mapping[str, float]) -> pd.Series:
    """By how many seconds events end after their audio, for those where that is suspicious."""
    seconds = events["offset"] - events["filename"].map(durations).astype(float)
    return seconds[seconds > OFFSET_SLACK + 1e-6]
