"""The state that every format's reader fills in."""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from sed.errors import UserError
from sed.events import event_table
from sed.formats.labels.model import SPANS, Labels, Span, check_label, check_span, class_name
from sed.formats.labels.options import ReadOptions
from sed.formats.labels.verdicts import Verdict
from sed.formats.text import FORMULA, Report, check_decoded

UNNAMED = "event"  # The class of a region that was marked and given no text.
SPREADSHEET_ERROR = re.compile(r"#(REF!|N/A|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|SPILL!|##+)")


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
        self._tags: dict[str, dict[str, None]] = {}  # Every recording, in the file's order.
        self._events: list[tuple[str, float, float, str]] = []
        self._confidences: list[float | None] = []
        self._places: list[str] = []
        self._spans: dict[str, list[Span]] = {kind: [] for kind in SPANS}
        self._checked = {name: name for name in classes}

    def own_recording(self) -> str:
        """The recording of a file that names none."""
        if self.recording is None:
            raise UserError(f"{self.path} names no recording: add a column named filename")
        self.mention(self.recording)
        return self.recording

    def mention(self, recording: str) -> None:
        """The file labels this recording, if only as having no events."""
        if recording not in self._tags:
            self._tags[recording] = {}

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
        """An event, or a span with another `verdict`."""
        offset = round(offset, 9)
        self.mention(recording)
        check_span(onset, offset)
        if self.judged or verdict is not True:
            self.add_verdict(place, recording, onset, offset, label, verdict)
        if verdict:
            self._events.append(
                (recording, onset, offset, self._class(label if verdict is True else verdict))
            )
            self._confidences.append(confidence)
            self._places.append(place)

    def add_verdict(
        self, place: str, recording: str, onset: float, offset: float, label: str, verdict: Verdict
    ) -> None:
        span = Span(recording, onset, offset, label and self._class(label), place)
        new = self._class(verdict) if isinstance(verdict, str) else None
        if verdict is True or new == span.event_label:
            self._spans["accepted"].append(span)
            return
        self._spans["unknown" if verdict is None else "rejected"].append(span)
        if new:
            self._spans["relabelled"].append(span._replace(event_label=new))

    def add_tags(self, recording: str, tags: Iterable[str]) -> None:
        self.mention(recording)
        self._tags[recording].update(dict.fromkeys(map(self._class, tags)))

    def add_annotated(
        self, place: str, recording: str, onset: float, offset: float, label: str = ""
    ) -> None:
        self.mention(recording)
        check_span(onset, onset if offset == math.inf else offset)
        span = Span(recording, onset, round(offset, 9), label and self._class(label), place)
        self._spans["annotated"].append(span)

    def labels(self, tagged: bool = False, timed: bool = True) -> Labels:
        events, scores = None, self._confidences
        # What a person has judged is certain, whatever the detector's score was.
        ignored = self.judged or self.options.ignores("confidence")
        scored = not ignored and (scores.count(None) < len(scores) if scores else self.scored)
        if timed and not tagged:
            events = event_table(self._events)
            if scored:
                filled = [1.0 if score is None else score for score in scores]
                events["confidence"] = pd.Series(filled, dtype=float)
        unsure = scored and scores.count(None) + scores.count(1) < len(scores)
        spans: dict[str, Any] = {kind: tuple(own) for kind, own in self._spans.items()}
        covered = tuple(map(self._class, self.covers))
        return Labels(
            tuple(self._tags),
            events,
            {name: tuple(tags) for name, tags in self._tags.items()} if tagged else None,
            tuple(self._places),
            partial=tuple(self._tags) if self.judged else (),
            covers=dict.fromkeys(self._tags, covered) if covered else {},
            soft=self.soft and unsure,
            detected=self.detected or (unsure and not self.soft),
            notes=tuple(dict.fromkeys(self.notes)),
            **spans,
        )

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
