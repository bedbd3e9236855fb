"""Label files without their audio: one file, or a folder with a file for each recording."""

from dataclasses import replace
from pathlib import Path

from sed.errors import UserError
from sed.formats.audio import find_files, printable
from sed.formats.labels.model import (
    Labels,
    NotLabelsError,
    Span,
    grouped_notes,
    join_labels,
    same_events,
)
from sed.formats.labels.names import match_names, name_parts, recording_name
from sed.formats.labels.options import ReadOptions
from sed.formats.labels.ranges import is_ranges, limited_by, ranges_beside
from sed.formats.labels.recognition import LABEL_SUFFIXES, read_labels


def read_label_files(path: Path, options: ReadOptions, notes: list[str]) -> Labels:
    """A file that names no recording labels the one that it is named after.

    An annotated.tsv holds for the label files beside and below it. A data folder's confidences
    are soft labels.
    """
    if path.name == "events.tsv" and (path.parent / "wav.scp").is_file():
        options = replace(options, soft=True)
    if path.is_dir():
        parts = _read_folder(path, options, notes)
    else:
        files, name = filter(None, (path, ranges_beside(path))), recording_name(path)
        parts = {file: read_labels(file, recording=name, options=options) for file in files}
    notes += (f"{note}." for note in grouped_notes({f: one.notes for f, one in parts.items()}))
    ranges = {file: parts.pop(file) for file in list(parts) if is_ranges(file) and len(parts) > 1}
    labels = next(iter(parts.values())) if len(parts) == 1 else _joined(parts)
    for file, table in ranges.items():
        below = [part for one, part in parts.items() if one.is_relative_to(file.parent)]
        own = match_names({name for part in below for name in part.recordings}, labels.recordings)
        if limited := limited_by(labels, table, own.values()):
            labels = limited
        else:
            notes.append(f"{file} names none of the recordings of {path.name}, and is not used.")
    return labels


def _read_folder(folder: Path, options: ReadOptions, notes: list[str]) -> dict[Path, Labels]:
    parts = {}
    for file in find_files(folder, LABEL_SUFFIXES):
        try:
            labels = read_labels(file, recording=recording_name(file), options=options)
        except NotLabelsError as error:
            notes.append(f"Not taken for labels: {error}.")
            continue
        within = printable(file.parent.relative_to(folder).as_posix())
        bare = [name for name in labels.recordings if len(name_parts(name)) == 1 and within != "."]
        parts[file] = labels.renamed({name: f"{within}/{name}" for name in bare})
    if not parts:
        raise UserError(f"{folder} has no label files: name the folder that has them, or one file")
    return parts


def _joined(parts: dict[Path, Labels]) -> Labels:
    """Two files for one recording must agree, as Scaper's .jams and .txt do."""
    first: dict[tuple[str, ...], tuple[Path, list[Span]]] = {}
    names: dict[tuple[str, ...], str] = {}
    kept = []
    for file, labels in parts.items():
        if labels.events is None and not labels.annotated:
            raise UserError(f"{file} has no times: name it alone, or move it out of the folder")
        repeats = []
        competes = labels.events is not None and not labels.partial  # Verdicts add up.
        for name, spans in labels.by_recording().items() if competes else ():
            rival, theirs = first.setdefault(name_parts(name), (file, spans))
            if rival != file:
                repeats.append(name)
                if not same_events(spans, theirs):
                    raise UserError(f"{rival} and {file} both label {name}, and differ: keep one")
        if len(repeats) not in (0, len(labels.recordings)):
            raise UserError(f"{file} repeats another file's labels of {repeats[0]}: keep one")
        if not repeats:
            usual = {name: names.setdefault(name_parts(name), name) for name in labels.recordings}
            kept.append(labels.renamed(usual))
    return join_labels(kept)
