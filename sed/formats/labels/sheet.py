"""The columns of a label table: which plays each role, and which are left unused."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from sed.errors import UserError
from sed.formats.labels.model import Labels
from sed.formats.labels.names import has_audio_suffix
from sed.formats.labels.reading import Reading, unguarded
from sed.formats.labels.verdicts import (
    AWAITING,
    NEW_LABEL,
    RELABEL,
    VERDICT,
    Verdict,
    read_verdicts,
)
from sed.formats.numbers import decimal_mark, is_number, parse_number, parse_seconds, plain_numbers
from sed.formats.tables import Cells, column_key, find_column
from sed.formats.text import a_few

# The usual names of each column, best first.
FILE = (
    *("filename", "file", "audio file", "audio filename", "sound file", "sound files", "wav file"),
    *("fname", "file path", "path", "audio path", "recording", "recording id", "clip", "audio"),
    *("wav", "file id", "clip id", "video id", "begin file", "notated path", "segment id"),
)
ONSET = (
    *("onset", "start", "begin", "from", "onset time", "start time", "begin time", "t start"),
    *("tmin", "xmin"),
)
OFFSET = (
    *("offset", "end", "stop", "to", "offset time", "end time", "stop time", "t end"),
    *("tmax", "xmax"),
)
DURATION = ("duration", "length", "dur")
LABEL = (
    *("event label", "label", "class", "class name", "event", "species", "annotation", "category"),
    *("sound event", "event type", "call type", "common name", "tag", "sound", "type"),
)
TAGS = ("event labels", "labels", "tags", "classes")
CONFIDENCES = ("confidence", "score", "probability", "prob", "conf", "confidence score")
HEADINGS = (*FILE, *ONSET, *OFFSET, *DURATION, *LABEL, *TAGS, *CONFIDENCES)
MILLISECONDS = ("ms", "msec", "milliseconds")
OTHER_UNIT = re.compile(r"(?<![a-z])(samples?|frames?|min(ute)?s?|hours?)\)?$", re.IGNORECASE)
FILE_LIKE = re.compile("file|clip|record(ing)?(id|name)?$|video|audio|wav|ytid|path|^name$|^id$")
NOTHING = frozenset(("", "nan", "na", "n/a", "#n/a", "null", "none", "-"))
TOTALS = ("total", "sum", "grandtotal")


class Sheet:
    def __init__(self, reading: Reading, cells: Cells) -> None:
        self.reading, self.path, self.rows = reading, reading.path, cells.rows
        self.columns = cells.columns
        self.chosen = {}  # By the user.
        for role, name in reading.options.columns.items():
            column = name if name in self.columns else find_column(self.columns, [name])
            if column and not reading.options.ignores(role):
                self.chosen[role] = column
        reading.options.met.update(self.chosen)
        self.taken = set(self.chosen.values())

    def __getitem__(self, column: str) -> Sequence[str]:
        return self.columns[column]

    def has(self, *names: str) -> bool:
        return find_column(self.columns, names) is not None

    def take(self, role: str, names: Sequence[str]) -> str | None:
        """The column that the user chose for the role, or else the first of `names`."""
        if role in self.chosen:
            return self.chosen[role]
        free = [column for column in self.columns if column not in self.taken]
        if role in ("onset", "offset", "duration"):
            names = [*names, *(f"{name} {unit}" for name in names for unit in MILLISECONDS)]
        if column := find_column(free, names):
            self.taken.add(column)
        return None if self.reading.options.ignores(role) else column

    def unused(self) -> list[str]:
        return [one for one, cells in self.columns.items() if one not in self.taken and any(cells)]

    def lacking(self, *roles: str) -> str:
        """The message for a table that has no column for these roles."""
        return _lacking(self.path, self.columns, roles) + (
            f", or add --columns {' '.join(f'{role}=NAME' for role in roles)}"
        )

    def file_column(self, names: Sequence[str] = FILE) -> str | None:
        """Under any name, a column of audio files counts."""
        if (column := self.take("filename", names)) or self.reading.options.ignores("filename"):
            return column
        for column in self.unused():
            if all(map(has_audio_suffix, filter(None, self[column]))):
                self.taken.add(column)
                return column
        return None

    def recordings(self, column: str | None) -> list[str]:
        """Each row's recording. Take the columns of the other roles first."""
        reading = self.reading
        if column is None:
            ids = (one for one in self.unused() if FILE_LIKE.search(column_key(one)))
            several = any(self.is_text(one) and len(set(self[one])) > 1 for one in ids)
            if reading.recording is None or (several and not reading.options.ignores("filename")):
                raise UserError(self.lacking("filename") + " (or filename=none)" * several)
        if column is None or (reading.recording and not any(self[column])):
            return [reading.own_recording()] * len(self.rows)
        names = {cell: unguarded(cell) for cell in set(self[column])}
        suffixed = any(map(has_audio_suffix, names))
        strays = {
            one for one in names if not one or (suffixed and column_key(one) in ("", *TOTALS))
        }
        for row, cell in zip(self.rows, self[column], strict=True) if strays else ():
            if cell in strays:
                fault = (
                    f"{cell!r} is no recording; delete the row"
                    if cell
                    else "no file name; fill it in on every row"
                )
                reading.report(f"{self.path}, row {row}: {fault}")
        return ["" if cell in strays else names[cell] for cell in self[column]]

    def clock(self, *columns: str) -> Callable[[str, int], float]:
        """The function that gives the seconds in a column of these, at an index."""
        mark = decimal_mark(cell for column in columns for cell in self[column])
        per_second = {}
        for column in columns:
            if found := OTHER_UNIT.search(column):
                raise UserError(f"{self.path}: {column!r} counts {found[1]}; give it in seconds")
            in_milliseconds = re.search(r"(?<![a-z.])(ms|msecs?|milliseconds?)\W*$", column.lower())
            per_second[column] = 1000 if in_milliseconds or column.endswith("Ms") else 1
        plain = {column: plain_numbers(self[column]) for column in columns if mark == "."}

        def seconds(column: str, index: int) -> float:
            number = plain[column][index] if plain else None
            return (number or parse_seconds(self[column][index], mark)) / per_second[column]

        return seconds

    def confidences(self, blank: float | None = None) -> Sequence[float | None]:
        """Each row's, or None. A row that has only a recording's name needs none."""
        column = self.take("confidence", CONFIDENCES)
        self.reading.scored = column is not None
        if column is None or not any(map(is_number, self[column])):
            self.taken.discard(column or "")  # Words such as `high` are a note.
            return [None] * len(self.rows)
        scores = plain_numbers(self[column])
        blank = 1.0 if self.reading.soft or self.reading.judged else blank
        for index in [index for index, score in enumerate(scores) if score is None]:
            cell, filled = self[column][index], (one[index] for one in self.columns.values())
            try:
                may_be_blank = not cell and (blank or sum(map(bool, filled)) < 3)
                scores[index] = blank if may_be_blank else parse_number(cell)
            except ValueError as error:
                self.reading.report(f"{self.path}, row {self.rows[index]}: {error}")
        return scores

    def verdicts(self) -> Sequence[Verdict]:
        """Each row's. Without a verdict column all are accepted.

        Verdicts say nothing of the rest of a recording. A column that merely approves of all the
        rows, which no detector found, is a second look at complete labels.
        """
        verdicts: list[bool | None] = [True] * len(self.rows)
        if self.reading.options.ignores("verdict"):
            return verdicts
        new, named = self.take("new_label", NEW_LABEL), self.take("verdict", [VERDICT])
        scored = self.has(*CONFIDENCES)
        columns = [named] if named else self.unused()
        # A detector's table to which the column was added, and in which nothing is judged yet.
        blank = [one for one, cells in self.columns.items() if scored and not any(cells)]
        awaiting = [] if named else [one for one in blank if AWAITING.fullmatch(column_key(one))]
        found = []
        for column in *columns, *awaiting:
            if said := read_verdicts(column, self[column], certain=column in (named, *awaiting)):
                found.append(column)
                self._note_unclear(column, said)
                verdicts = [one and other for one, other in zip(verdicts, said, strict=True)]
        self.taken.update(found)
        self.reading.judged = bool(named or (found and (scored or not all(verdicts))))
        if found:
            return self._relabelled(verdicts, self[found[0]], new)
        self.taken.discard(new or "")
        return verdicts

    def _note_unclear(self, column: str, said: Sequence[bool | None]) -> None:
        words = {cell for cell, one in zip(self[column], said, strict=True) if cell and one is None}
        if words:
            self.reading.notes.append(
                f"rows with {a_few(map(repr, sorted(words)))} under {column!r} count as not judged"
            )

    def _relabelled(
        self, verdicts: Sequence[bool | None], words: Sequence[str], column: str | None
    ) -> list[Verdict]:
        cells = self[column] if column else [""] * len(words)
        names = ["" if cell.lower() in NOTHING else cell for cell in cells]
        for row, word, name in zip(self.rows, words, names, strict=True):
            if not name and column_key(word) in RELABEL:
                self.reading.report(
                    f"{self.path}, row {row}: {word!r} needs the right class, under new_label"
                )
        return [name or verdict for name, verdict in zip(names, verdicts, strict=True)]

    def is_text(self, column: str) -> bool:
        return not all(map(is_number, filter(None, self[column][:100])))

    def labels(self, tagged: bool = False, timed: bool = True) -> Labels:
        if unused := self.unused():
            self.reading.notes.append(f"unused columns: {a_few(map(repr, unused), 8)}")
        return self.reading.labels(tagged, timed)


def require_column(path: Path, columns: Iterable[str], names: Sequence[str]) -> str:
    if column := find_column(columns, names):
        return column
    raise UserError(_lacking(path, columns, [names[0].replace(" ", "_")]))


def _lacking(path: Path, columns: Iterable[str], roles: Sequence[str]) -> str:
    return (
        f"{path} has no column {' or '.join(map(repr, roles))} in its header "
        f"({a_few((repr(column[:40]) for column in columns), 12)}): rename one"
    )
