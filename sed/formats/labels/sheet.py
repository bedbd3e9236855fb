"""The columns of a label table: which plays each role, and which are left unused."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from pathlib import Path

from sed.annotations import Annotations, Kind
from sed.errors import UserError
from sed.formats.labels.names import has_audio_suffix
from sed.formats.labels.reading import Reading, Verdict, unguarded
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
SITE = ("folder", "directory", "dir", "site", "station", "recorder", "deployment")
FILE_LIKE = re.compile("file|clip|record(ing)?(id|name)?$|video|audio|wav|ytid|path|^name$|^id$")
NOTHING = frozenset(("", "nan", "na", "n/a", "#n/a", "null", "none", "-"))
REMARK = re.compile(
    r"notes?|comments?|remarks?|analyst|annotator|observer|reviewe[rd]|checked|quality|site|date",
    re.I,
)
TOTALS = ("total", "sum", "grandtotal")

NEW_LABEL = (
    *("new label", "new class", "corrected label", "correct label", "new species", "manual id"),
)
RELABEL = ("relabel", "relabeled", "relabelled")
RIGHT = ("present", "accept", "accepted", "correct", "valid", "confirmed", "tp", "pos", "positive")
WRONG = ("notpresent", "absent", "reject", "rejected", "incorrect", "invalid", "wrong", "fp", "neg")
JUDGEMENTS: dict[str, Verdict] = dict.fromkeys((*RIGHT, "truepositive"), True)
JUDGEMENTS |= dict.fromkeys((*WRONG, *RELABEL, "negative", "falsepositive"), False)
ANSWERS = dict.fromkeys(("yes", "y", "true", "t", "ok"), True)
ANSWERS |= dict.fromkeys(("no", "n", "false", "f"), False)
FLAGS = {"1": True, "1.0": True, "0": False, "0.0": False, "-1": False}
NOT_JUDGED = ("", "noid", "notreviewed", "unreviewed", "unchecked", "unknown", "unsure", "unk")
# The names of columns that may hold verdicts. Under the latter, `yes` rejects a row.
APPROVING = re.compile(
    "(is|manual(ly)?|human)?(valid(ated)?|verified|correct|presen(t|ce)|accept(ed)?|confirmed"
    "|approved|truepositive|decision|keep|ok|tp|true|real|good|use|include|qc)"
    "|validation|verification|.+verdict|verdict.+"
)
DISAPPROVING = re.compile(
    "(is)?(reject(ed)?|falsepos(itive)?|fp|absent|excluded?|deleted?|discard|invalid|incorrect)"
)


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

    def recordings(self, column: str | None, folders: Sequence[str] = ()) -> list[str]:
        """Each row's recording, with its folder. Take the columns of the other roles first."""
        reading, folder = self.reading, self.take("folder", folders)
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
        found = ["" if cell in strays else names[cell] for cell in self[column]]
        if folder:
            return [f"{a}/{b}" if a and b else b for a, b in zip(self[folder], found, strict=True)]
        self._refuse_unnamed_sites(found)
        return found

    def _refuse_unnamed_sites(self, names: Sequence[str]) -> None:
        """One name at two sites is two recordings."""
        if self.reading.options.ignores("folder") or not (site := find_column(self.unused(), SITE)):
            return
        pairs = {(name, cell.casefold()) for name, cell in zip(names, self[site], strict=True)}
        counts = Counter(name for name, cell in pairs if name and cell)
        if twice := sorted(name for name in counts if counts[name] > 1):
            raise UserError(
                f"{self.path}: {twice[0]} has several values under {site!r}. If those are the "
                f"audio's folders, add --columns folder={shlex.quote(site)}; if not, folder=none"
            )

    def on_other_channels(
        self, usual: Sequence[str] = (), first: int = 1, selections: Sequence[str] = ()
    ) -> list[bool]:
        """The rows marked on another channel than the one in use, which may or may not hear them.

        The table counts channels from `first`. Rows of one of the `selections` are one event.
        """
        column, used = self.take("channel", usual), self.reading.options.channel
        if not (column and used):
            return [False] * len(self.rows)
        wanted = str(used - 1 + first)
        rows = list(zip_longest(selections, self[column]))
        here = {number for number, channel in rows if number and channel == wanted}
        elsewhere = [channel not in ("", wanted) and number not in here for number, channel in rows]
        if any(elsewhere):
            self.reading.notes.append(
                f"events on other channels than {used} count as unknown; if they hold for every "
                "channel, add --columns channel=none"
            )
        return elsewhere

    def clock(self, *columns: str) -> Callable[[str, int], float]:
        """The function that gives the seconds in a column of these, at an index."""
        mark = decimal_mark(cell for column in columns for cell in self[column])
        per_second = {}
        for column in columns:
            if (found := OTHER_UNIT.search(column)) and column_key(column) not in ONSET:
                raise UserError(f"{self.path}: {column!r} counts {found[1]}; give it in seconds")
            in_milliseconds = re.search(r"(?<![a-z.])(ms|msecs?|milliseconds?)\W*$", column.lower())
            per_second[column] = 1000 if in_milliseconds or column.endswith("Ms") else 1
        plain = {column: plain_numbers(self[column]) for column in columns if mark == "."}

        def seconds(column: str, index: int) -> float:
            number = plain[column][index] if plain else None
            if number is None:
                number = parse_seconds(self[column][index], mark)
            return number / per_second[column]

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
        """Each row's. They stand under `verdict`, or as a second class beside a detector's."""
        ignores, accepted = self.reading.options.ignores, [True] * len(self.rows)
        if ignores("verdict"):
            return accepted
        column, new = self.take("verdict", ["verdict"]), self.take("new_label", NEW_LABEL)
        if not (column or (new and (self.has(*CONFIDENCES) or "new_label" in self.chosen))):
            self.taken.discard(new or "")
            self._refuse_unnamed_verdicts()
            return accepted
        self.reading.judged = True
        names = ["" if cell.lower() in NOTHING else cell for cell in self[new]] if new else None
        if not column:
            words = JUDGEMENTS | ANSWERS | dict.fromkeys(NOT_JUDGED) | {"noise": False}
            return [words.get(column_key(name), name) for name in names or ()]
        said = _judgements(column, self[column])
        if unclear := {c for c, one in zip(self[column], said, strict=True) if c and one is None}:
            shown = a_few(map(repr, sorted(unclear)))
            self.reading.notes.append(f"rows with {shown} under {column!r} count as not judged")
        names = names or [""] * len(said)
        for row, word, name in zip(self.rows, self[column], names, strict=True):
            if not name and column_key(word) in RELABEL:
                self.reading.report(
                    f"{self.path}, row {row}: {word!r} needs the right class, under new_label"
                )
        return [name or verdict for name, verdict in zip(names, said, strict=True)]

    def _refuse_unnamed_verdicts(self) -> None:
        """To pass over a column of verdicts would make true events of the rejected rows."""
        scored = self.has(*CONFIDENCES)
        for column in (one for one in self.columns if one not in self.taken):
            key, cells = column_key(column), set(self[column])
            plain = JUDGEMENTS | (ANSWERS if re.fullmatch(r"column\d+", key) else {})
            worded = any(cells) and all(column_key(cell) in plain for cell in cells if cell)
            if not (worded or APPROVING.fullmatch(key) or DISAPPROVING.fullmatch(key)):
                continue
            said = _judgements(column, list(cells))
            judges = any(one is not None for one in said) or (scored and cells == {""})
            if judges and (scored or not all(said)):
                name = shlex.quote(column.removeprefix("column "))
                raise UserError(
                    f"{self.path}: if {column!r} says which rows are right, add --columns "
                    f"verdict={name}; if every row is, add --columns verdict=none"
                )

    def refuse_unnamed_corrections(self, label: str) -> None:
        """A column that repeats a detector's class in some of the rows may hold a listener's."""
        options = self.reading.options
        if self.reading.judged or options.ignores("verdict") or options.ignores("new_label"):
            return
        for column in self.unused():
            if not (self.reading.scored or find_column([column], NEW_LABEL)):
                continue
            pairs = set(zip(self[column], self[label], strict=True))
            repeats = {a.casefold() == b.casefold() for a, b in pairs if b}
            if len(repeats) > 1 and not find_column([column], ["Scientific name", "Species code"]):
                raise UserError(
                    f"{self.path}: if {column!r} holds the classes that a listener gave, add "
                    f"--columns new_label={shlex.quote(column)}; if not, --columns new_label=none"
                )

    def is_text(self, column: str) -> bool:
        return not all(map(is_number, filter(None, self[column][:100])))

    def labels(self, kind: Kind = "strong") -> Annotations:
        if unused := self.unused():
            self.reading.notes.append(f"unused columns: {a_few(map(repr, unused), 8)}")
        return self.reading.labels(kind)


def _judgements(column: str, cells: Sequence[str]) -> list[Verdict]:
    """Each cell of a column of verdicts as right, wrong or not judged."""
    answers = ANSWERS | FLAGS
    if DISAPPROVING.fullmatch(column_key(column)):
        answers = {word: not yes for word, yes in answers.items()} | {"x": False, "": True}
    words = JUDGEMENTS | answers
    return [words.get(cell if cell in FLAGS else column_key(cell) or cell) for cell in cells]


def require_column(path: Path, columns: Iterable[str], names: Sequence[str]) -> str:
    if column := find_column(columns, names):
        return column
    raise UserError(_lacking(path, columns, [names[0].replace(" ", "_")]))


def _lacking(path: Path, columns: Iterable[str], roles: Sequence[str]) -> str:
    return (
        f"{path} has no column {' or '.join(map(repr, roles))} in its header "
        f"({a_few((repr(column[:40]) for column in columns), 12)}): rename one"
    )
