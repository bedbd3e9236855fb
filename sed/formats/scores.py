"""Frame scores, and sed_scores_eval's folder of tables: `onset`, `offset`, a column per class."""

import hashlib
import io
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, chain
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.files import atomic_path
from sed.formats.labels import OFFSET, ONSET, require_column
from sed.formats.numbers import decimal_mark, parse_number, parse_seconds
from sed.formats.tables import read_table
from sed.formats.text import a_few, check_readable

LONGEST_NAME = 180  # Bytes; leaves room under the usual 255 for the name of a partial file.
UNSAFE_IN_NAMES = re.compile(r'^\.|[%/\\:*?"<>|\x00-\x1f]')
LARGEST_GAP = 1e-4  # Seconds between frames that rounding can explain.
BATCH_BYTES = 1 << 22


@dataclass(frozen=True)
class FrameScores:
    """`values[t, c]` is class c's score from `times[t]` to `times[t + 1]`: (T, C) and (T + 1,)."""

    times: np.ndarray
    values: np.ndarray


Table = tuple[FrameScores, list[str]]  # One recording's scores, and the class of each column.


def score_table_name(recording: str) -> str:
    """`x.wav` gives `x.tsv`, as in DCASE. Every id gets a flat, visible name of its own."""
    stem = recording.removesuffix(".wav") or recording
    name = UNSAFE_IN_NAMES.sub(lambda found: f"%{ord(found[0]):02X}", stem)
    if stem == recording:
        name += "%"  # Sets `x` apart from `x.wav`; no escaped text ends so.
    if len(name.encode()) > LONGEST_NAME:
        name = f"{name[:40]}%%{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return f"{name}.tsv"


def write_score_table(path: Path, scores: FrameScores, classes: Sequence[str]) -> None:
    times = np.round(scores.times.astype(float), 6)
    frames = pd.DataFrame({"onset": times[:-1], "offset": times[1:]})
    table = pd.concat([frames, pd.DataFrame(scores.values, columns=list(classes))], axis=1)
    with atomic_path(path) as partial:
        table.to_csv(partial, sep="\t", index=False, lineterminator="\n")


def find_score_tables(folder: Path, recordings: Sequence[str]) -> dict[str, Path]:
    """Each recording's table, under our name for it or, as other systems write it, its stem."""
    if not folder.is_dir():
        raise UserError(f"{folder}: no such folder; it should hold a score table per recording")
    present = {path.name for path in folder.iterdir()}
    tables = {}
    for recording in recordings:
        stem = PurePosixPath(recording).stem
        names = score_table_name(recording), f"{recording}.tsv", f"{stem}.tsv"
        if name := next((name for name in names if name in present), None):
            tables[recording] = folder / name
    if absent := [score_table_name(name) for name in recordings if name not in tables]:
        raise UserError(
            f"{folder} lacks the tables of {len(absent)} of {len(recordings)} recordings "
            f"({a_few(absent)}): write them, or take those recordings out of the reference"
        )
    for path, uses in Counter(tables.values()).items():
        if uses > 1:
            own = a_few(score_table_name(name) for name in tables if tables[name] == path)
            raise UserError(f"{path} fits {uses} recordings: write one for each, as {own}")
    return tables


def read_score_folder(
    folder: Path, recordings: Sequence[str], classes: Sequence[str] | None = None
) -> tuple[dict[str, FrameScores], list[str]]:
    """The recordings' scores and their classes: those given, or else the first table's."""
    paths = find_score_tables(Path(folder), recordings)
    batches: dict[int, list[Path]] = {}
    for path, end in zip(paths.values(), accumulate(map(_size, paths.values())), strict=True):
        batches.setdefault(end // BATCH_BYTES, []).append(path)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        read = chain.from_iterable(pool.map(_read_tables, batches.values()))
        tables = dict(zip(paths, read, strict=True))
    scores = {}
    for recording, (table, columns) in tables.items():
        classes = columns if classes is None else classes
        if columns != list(classes):
            if differing := sorted(set(columns) ^ set(classes)):
                raise UserError(
                    f"{paths[recording]}, row 1: its classes differ from the others' in "
                    f"{a_few(differing)}; give every table the same columns"
                )
            table = FrameScores(table.times, table.values[:, [columns.index(c) for c in classes]])
        scores[recording] = table
    return scores, list(classes or ())


def _size(path: Path) -> int:
    check_readable(path)
    return path.stat().st_size


def _read_tables(paths: Sequence[Path]) -> list[Table]:
    """Tables as programs write them hold millions of numbers, so pandas reads several in one call.

    What it cannot take goes to the reader of people's tables, which names the row of any fault.
    """
    if plain := _read_plain_tables(paths):
        return plain
    return [(_read_plain_tables([path]) or [_read_any_table(path)])[0] for path in paths]


def _read_plain_tables(paths: Sequence[Path]) -> list[Table] | None:
    headers, _, bodies = zip(*(path.read_bytes().partition(b"\n") for path in paths), strict=True)
    lines = [b"%b\n" % body.rstrip(b"\r\n") for body in (headers[0], *bodies)]
    ends = np.cumsum([body.count(b"\n") for body in lines[1:]])
    try:
        text = io.BytesIO(b"".join(lines))
        table = pd.read_csv(text, sep="\t", na_filter=False, low_memory=False)
        names, cells = table.columns.tolist(), table.to_numpy(float)
    except ValueError:
        return None
    plain = names[:2] == ["onset", "offset"] and isinstance(table.index, pd.RangeIndex)
    renamed = any(n != n.strip() or n.startswith("Unnamed: ") or n[-2:] == ".1" for n in names)
    alike = len(set(headers)) == 1 and len(cells) == ends[-1]
    if not (plain and alike and np.isfinite(cells).all()) or renamed:
        return None
    return [
        (_frame_scores(path, own, range(2, len(own) + 2)), names[2:])
        for path, own in zip(paths, np.split(cells, ends[:-1]), strict=True)
    ]


def _read_any_table(path: Path) -> Table:
    text = read_table(path, (*ONSET, *OFFSET))
    times = [require_column(path, text, wanted) for wanted in (ONSET, OFFSET)]
    classes = [name for name in text.columns if name not in times]
    cells = _numbers(path, text, times, classes)
    return _frame_scores(path, cells, text.index), classes


def read_probabilities(
    path: Path, key: str, names: Sequence[str], classes: Sequence[str]
) -> np.ndarray:
    """From a table with a `key` column and a column per class, the rows of `names`: (N, C)."""
    table = read_table(path, (key,))
    if absent := [column for column in (key, *classes) if column not in table]:
        raise UserError(f"{path} has no column {a_few(absent)}: `./run.sh --stage 6` rewrites it")
    rows: Mapping[str, int] = {name: place for place, name in enumerate(table[key])}
    if absent := [name for name in names if name not in rows]:
        raise UserError(f"{path} has no row for {a_few(absent)}: `./run.sh --stage 6` rewrites it")
    return _numbers(path, table, [], classes)[[rows[name] for name in names]]


def _numbers(
    path: Path, table: pd.DataFrame, times: Sequence[str], scores: Sequence[str]
) -> np.ndarray:
    texts = table[[*times, *scores]].to_numpy()
    mark = decimal_mark(texts[:100].flat)
    parsers = [parse_seconds] * len(times) + [parse_number] * len(scores)
    numbers = np.empty(texts.shape)
    for place, (row, cells) in enumerate(zip(table.index, texts, strict=True)):
        try:
            numbers[place] = [parse(cell, mark) for parse, cell in zip(parsers, cells, strict=True)]
        except ValueError as error:
            raise UserError(f"{path}, row {row}: {error}; every cell needs one") from error
    return numbers


def _frame_scores(path: Path, cells: np.ndarray, rows: Sequence[int]) -> FrameScores:
    if not len(cells) or cells.shape[1] < 3:
        raise UserError(f"{path} has no scores: it needs a row per frame and a column per class")
    times = np.append(cells[:, 0], cells[-1, 1])
    faulty = (np.diff(times) < 0) | (np.abs(times[1:] - cells[:, 1]) > LARGEST_GAP)
    if faulty.any():
        raise UserError(
            f"{path}, row {rows[int(faulty.argmax())]}: frames must be in order, "
            "each ending where the next begins; sort them, and fill any gap"
        )
    return FrameScores(times, cells[:, 2:])
