"""The state that every format's reader fills in."""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sed.errors import UserError
from sed.events import event_table
from sed.formats.detections import FORMULA
from sed.formats.labels.model import Labels, Span, check_label, check_span, class_name
from sed.formats.labels.options import ReadOptions
from sed.formats.text import Report, check_decoded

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
        self.notes: list[str] = []
        self._tags: dict[str, dict[str, None]] = {}  # Every recording, in the file's order.
        self._events: list[tuple[str, float, float, str]] = []
        self._confidences: list[float | None] = []
        self._places: list[str] = []
        self._annotated: list[Span] = []
        self._unknown: list[Span] = []
        self._rejected: list[Span] = []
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
        verdict: bool | None = True,
    ) -> None:
        """An event; with the `verdict` False a rejected span, and with None an unknown one."""
        label, offset = self._class(label) if label or verdict else "", round(offset, 9)
        self.mention(recording)
        if verdict:
            check_span(onset, offset)
            self._events.append((recording, onset, offset, label))
            self._confidences.append(confidence)
            self._places.append(place)
        else:
            spans = self._unknown if verdict is None else self._rejected
            spans.append(Span(recording, onset, offset, label, place))

    def add_tags(self, recording: str, tags: Iterable[str]) -> None:
        self.mention(recording)
        self._tags[recording].update(dict.fromkeys(map(self._class, tags)))

    def add_annotated(self, place: str, recording: str, onset: float, offset: float) -> None:
        check_span(onset, onset if offset == math.inf else offset)
        self._annotated.append(Span(recording, onset, offset, "", place))

    def labels(self, tagged: bool = False, timed: bool = True) -> Labels:
        events, scores = None, self._confidences
        scored = not self.options.ignores("confidence") and scores.count(None) < len(scores)
        if timed and not tagged:
            events = event_table(self._events)
            if scored:
                events["confidence"] = [1.0 if score is None else score for score in scores]
        unsure = scored and scores.count(None) + scores.count(1) < len(scores)
        return Labels(
            tuple(self._tags),
            events,
            {name: tuple(tags) for name, tags in self._tags.items()} if tagged else None,
            tuple(self._places),
            tuple(self._annotated),
            tuple(self._unknown),
            tuple(self._rejected),
            soft=self.soft and unsure,
            detected=self.detected or (unsure and not self.soft),
            notes=tuple(dict.fromkeys(self.notes)),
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
