"""What the readers of all formats share: the user's options, and the checks on each row."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from sed.annotations import (
    ACCEPTED,
    DETECTION,
    EVENT,
    RANGE,
    REJECTED,
    TAG,
    UNJUDGED,
    UNKNOWN,
    Annotations,
    Kind,
    Row,
)
from sed.errors import UserError
from sed.events import CONFIDENCE
from sed.formats.text import FORMULA, Report, check_decoded

ROLES = (
    *("filename", "onset", "offset", "duration", "label", "confidence", "verdict", "new_label"),
    *("folder", "channel"),
)
ALIASES = {"file": "filename", "event_label": "label", "start": "onset", "end": "offset"}
NONE = "none"  # The file has no such column, whatever its header suggests.
UNNAMED = "event"  # The class of a region that was marked and given no text.
SPREADSHEET_ERROR = re.compile(r"#(REF!|N/A|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!|##+)")
OFFSET_SLACK = 1.0  # Seconds. The official DESED labels overrun their clips by this much.
# Right, wrong, not judged, or the class that the span holds in place of its own.
Verdict = bool | str | None


class NotLabelsError(UserError):
    """Nothing in the file looks like a label, as in a README or a list of sites."""


@dataclass(frozen=True)
class ReadOptions:
    """`columns` maps roles to names, for each file that has them; `met` collects those roles.

    `soft` says whether a plain table's confidences are soft labels. Where it is None, a table that
    looks like those is refused. `channel` is the one that is listened to.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    soft: bool | None = False
    channel: int | None = None
    met: set[str] = field(default_factory=set, compare=False)

    @classmethod
    def parse(cls, columns: Iterable[str], encoding: str | None) -> "ReadOptions":
        """From words such as `onset=tmin`."""
        named = {}
        for word in columns:
            role, _, name = (part.strip() for part in word.partition("="))
            role = ALIASES.get(role.lower(), role.lower())
            if role not in ROLES or not name:
                raise UserError(
                    f"--columns {word}: expected ROLE=NAME, with a role of {', '.join(ROLES)}"
                )
            named[role] = NONE if name.lower() == NONE else name
        try:
            "".encode(encoding or "utf-8")
        except LookupError as error:
            raise UserError(f"--encoding {encoding}: name one such as cp1252 or gbk") from error
        return cls(named, encoding)

    def ignores(self, role: str) -> bool:
        return self.columns.get(role) == NONE

    def unmet(self) -> list[str]:
        """A fault for each name that none of the files read so far had."""
        return [
            f"--columns {role}={name}: no label file has a column or tier of that name"
            for role, name in self.columns.items()
            if name != NONE and role not in self.met
        ]


class Reading:
    """One file being read. `recording` is what it labels, unless it names recordings itself."""

    def __init__(
        self,
        path: Path,
        report: Report,
        classes: Collection[str],
        recording: str | None,
        options: ReadOptions,
    ) -> None:
        self.path, self.report, self.classes = path, report, classes
        self.recording, self.options = recording, options
        self.soft = self.detected = False
        self.scored = False  # It has a place for confidences, which counts if it has no events.
        self.judged = False  # The rows are verdicts, and say nothing of the rest of a recording.
        self.covers: tuple[str, ...] = ()  # The only classes that the file speaks of, if any.
        self.notes: list[str] = []
        self._file, self._unscored = str(path), options.ignores("confidence")
        self._rows: dict[str, list[Row]] = {}
        self._checked = {name: name for name in classes}

    def own_recording(self) -> str:
        """The recording of a file that names none."""
        if self.recording is None:
            raise UserError(f"{self.path} names no recording: add a column named filename")
        self.mention(self.recording)
        return self.recording

    def mention(self, recording: str) -> list[Row]:
        """The file labels this recording, if only as having no events."""
        return self._rows.setdefault(recording, [])

    @contextmanager
    def at(self, where: str) -> Iterator[str]:
        """Yield the place; a ValueError becomes a fault there."""
        place = f"{self.path}, {where}"
        try:
            yield place
        except ValueError as error:
            self.report(f"{place}: {error}")

    @contextmanager
    def laid_out_as(self, name: str) -> Iterator[None]:
        """Where a document lacks what its format promises, say so."""
        try:
            yield
        except (LookupError, TypeError, AttributeError, ValueError, StopIteration) as error:
            raise UserError(
                f"{self.path} is not laid out as {name} ({error!r}): export it again"
            ) from error

    def add(
        self,
        place: str,
        recording: str,
        onset: float,
        offset: float,
        label: str,
        confidence: float | None = None,
        verdict: Verdict = True,
    ) -> None:
        """An event, or a span with another `verdict`. Without an end, it is a tag."""
        rows = self._rows.get(recording) or self.mention(recording)
        # The sum of an onset and a duration is rounded, but a point stays one.
        offset = onset if -1e-9 < offset - onset < 1e-9 else round(offset, 9)
        if not 0 <= onset <= offset < math.inf:
            check_span(onset, onset if offset == math.inf else offset)
        score = math.nan if confidence is None or self._unscored else confidence
        if label or verdict is not None:
            label = self._checked.get(label) or self._class(label)
        new = ""
        if self.judged:
            new = self._class(verdict) if isinstance(verdict, str) else ""
            is_right = verdict is True or (new and new.casefold() == label.casefold())
            kind = UNJUDGED if verdict is None else ACCEPTED if is_right else REJECTED
            new = "" if is_right else new
        elif verdict is None:
            kind = UNKNOWN
        elif offset == math.inf:
            kind = TAG
        elif self.soft or (score is math.nan and not self.detected):
            kind = EVENT
        else:
            kind = DETECTION
        # Not `Row(...)`, which would take a tenth of the time of reading a long table.
        rows.append(tuple.__new__(Row, (kind, onset, offset, label, score, new, self._file, place)))

    def add_row(
        self, kind: str, place: str, recording: str, onset: float, offset: float, label: str = ""
    ) -> None:
        """A stretch that is no event. An empty label means every class."""
        rows, offset = self.mention(recording), max(round(offset, 9), min(onset, offset))
        check_span(onset, onset if offset == math.inf else offset)
        label = label and self._class(label)
        rows.append(Row(kind, onset, offset, label, file=self._file, place=place))

    def labels(self, kind: Kind = "strong") -> Annotations:
        rows = self._rows
        unsure = (
            r for own in rows.values() for r in own if r.kind == DETECTION and r.confidence != 1
        )
        detected = self.detected or any(unsure)
        if kind != "unlabelled" and not self.judged:
            covered = [
                Row(kind, event_label=one and self._class(one)) for one in self.covers or [""]
            ]
            for own in rows.values():
                own += covered
        notes = tuple(dict.fromkeys(self.notes))
        return Annotations(rows, kind, self.scored and not self._unscored, detected, notes)

    def _class(self, text: str) -> str:
        if text not in self._checked:
            name = unguarded(class_name(text))
            check_label(name)
            check_decoded(name)
            if SPREADSHEET_ERROR.fullmatch(name):
                raise ValueError(f"the label {name} is a spreadsheet's error; retype it")
            if name.startswith('"') and name.count('"') % 2:
                raise ValueError(f"the label is {name[:40]!r}; check its quotation marks")
            self._checked[text] = name
        return self._checked[text]


def unguarded(cell: str) -> str:
    """Without the apostrophe by which `detect` keeps a spreadsheet from running the cell."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell


def one_line(text: str) -> str:
    """The text of an editor's box, in which Enter makes a line break."""
    return re.sub(r"\s*[\t\n\r]\s*", " ", text).strip()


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
        raise ValueError(_past_the_end(onset, duration))


def _past_the_end(onset: float, duration: float) -> str:
    return (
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


def overruns(events: pd.DataFrame, durations: Mapping[str, float]) -> pd.Series:
    """By how many seconds events end after their audio, for those where that is suspicious."""
    seconds = events["offset"] - events["filename"].map(durations).astype(float)
    return seconds[seconds > OFFSET_SLACK + 1e-6]


def check_times(
    rows: pd.DataFrame, places: Iterable[str], durations: Mapping[str, float], report: Report
) -> None:
    """Report the rows that begin after their recording's end, and soft labels out of range."""
    places, ends = list(places), rows["filename"].map(durations).to_numpy(float)
    for row in (rows["onset"].to_numpy() > ends).nonzero()[0]:
        report(f"{places[row]}: {_past_the_end(rows['onset'].iloc[row], ends[row])}")
    for row in (
        (~rows[CONFIDENCE].between(0, 1)).to_numpy().nonzero()[0] if CONFIDENCE in rows else ()
    ):
        report(
            f"{places[row]}: the confidence {rows[CONFIDENCE].iloc[row]:g} is not between 0 and 1; "
            "mend it, or add --columns confidence=none"
        )


def check_annotations(labels: Annotations, durations: Mapping[str, float], report: Report) -> None:
    ranges = labels.of_kind(RANGE, REJECTED)
    check_times(ranges[["filename", "onset"]], ranges["place"], durations, report)
    if labels.events is not None:
        check_times(labels.events, labels.places, durations, report)
