"""Finding and reading the label files of a user's audio, whatever program wrote them."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sed.errors import UserError
from sed.events import COLUMNS, CONFIDENCE
from sed.formats.audio import find_files
from sed.formats.labels import HEADINGS, Labels, read_labels
from sed.formats.resume_cache import written_by_detect
from sed.formats.tables import column_key
from sed.formats.text import Report, a_few, read_text
from sed.formats.tracks import read_audacity, read_jams, read_raven, read_rttm
from sed.preparation.own.matching import AudioIndex

log = logging.getLogger(__name__)
SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
LABEL_SUFFIXES = (".txt", ".lab", ".tsv", ".csv", ".jams", ".rttm", *SHEETS)
# What people and programs add to a recording's name when they name its label file.
ADDITION = re.compile(r"(\.Table\.\d+)?\.selections$|[ ._-](labels?|annotations?)$", re.IGNORECASE)
HEADING_KEYS = frozenset(map(column_key, HEADINGS))
PlacedEvent = tuple[float, float, str, str]  # onset, offset, label, where it was written


@dataclass
class Found:
    """The labels of each audio file, and the names that match none, by the file that has them."""

    events: dict[Path, list[PlacedEvent]] = field(default_factory=dict)
    tags: dict[Path, set[str]] = field(default_factory=dict)
    gone: dict[Path, list[str]] = field(default_factory=lambda: defaultdict(list))
    covers: dict[Path, list[Path]] = field(default_factory=lambda: defaultdict(list))
    orphans: list[Path] = field(default_factory=list)  # Tracks whose audio is gone.
    unreadable: set[Path] = field(default_factory=set)  # Audio whose label file has a fault.
    unused: list[str] = field(default_factory=list)  # Why files were not taken for labels.

    def __contains__(self, audio: Path) -> bool:
        return audio in self.events or audio in self.tags or audio in self.unreadable


class LabelFinder:
    def __init__(self, index: AudioIndex, report: Report) -> None:
        self.index, self.report, self.found = index, report, Found()

    def search(self, given: Sequence[Path], audio_folders: Iterable[Path]) -> Found:
        """`given` files win over those named after a recording, and those over other tables."""
        for path in given:
            if not path.exists():
                raise UserError(f"{path}: no such label file")
        named = [
            file for path in given for file in (_label_files(path) if path.is_dir() else [path])
        ]
        nearby = [file for folder in audio_folders for file in _label_files(folder)]
        owners = {file: self._owner(file) for file in [*named, *nearby]}
        meant = {*given, *(file for file in named if owners[file])}
        self._read_all({file: owners[file] for file in named}, certain=meant)
        others = {file: owners[file] for file in sorted(owners.keys() - named)}
        self._read_all({file: owner for file, owner in others.items() if owner}, certain=set())
        if not all(audio in self.found for audio in self.index.ids):
            self._read_all({file: None for file in others if not others[file]}, certain=set())
        self.found.orphans = [file for file in owners if not owners[file] and _is_track(file)]
        return self.found

    def _owner(self, file: Path) -> Path | None:
        """The one recording that a label file is named after."""
        for name in file.stem, ADDITION.sub("", file.stem):
            paths = self.index.candidates(name, file.parent)[1]
            if file.parent in self.index.folders:  # Its audio is here, or gone.
                paths = [path for path in paths if path.parent == file.parent]
            if len(paths) > 1:  # As in labels/site/a.txt for audio/site/a.wav.
                paths = self.index.candidates(f"{file.parent.name}/{name}", file.parent)[1] or paths
            if len(paths) == 1:
                return paths[0]
            if paths:
                self.report(f"{file} may label {a_few(paths)}: give them different names")
        return None

    def _read_all(self, owners: dict[Path, Path | None], certain: set[Path]) -> None:
        settled = {audio for audio in self.index.ids if audio in self.found}
        claims: dict[tuple[Path, str], Path] = {}
        for file, owner in owners.items():
            if owner in settled:
                continue
            if owner and (rival := claims.setdefault((owner, file.name), file)) != file:
                self.report(f"{rival} and {file} both seem to label {owner}: remove one")
                continue
            faults: list[str] = []
            try:
                labels = _read_any(file, owner.name if owner else None, faults.append)
                if file not in certain:
                    _refuse_detections(file, labels)
                self._add(file, owner, labels, settled)
            except UserError as error:
                if not (owner or file in certain):
                    self.found.unused.append(str(error))
                    continue
                faults.append(str(error))
                self.found.unreadable.update([owner] if owner else self.index.ids)
            for fault in faults:
                self.report(fault)

    def _add(self, file: Path, owner: Path | None, labels: Labels, settled: set[Path]) -> None:
        if labels.events is None and labels.tags is None:
            raise UserError(f"{file} has no column of labels: name one event_label")
        if owner and labels.recordings == (owner.name,):
            audio: dict[str, Path | None] = {owner.name: owner}
        else:
            audio = self.index.match(labels.recordings, file, self.report)
            if not (count := sum(path is not None for path in audio.values())) and audio:
                raise UserError(
                    f"{file}: found 0 of its {len(audio)} recordings ({a_few(audio)}) "
                    "in the audio folders; check the names and the folders"
                )
            log.info("%s: labels for %d recordings", file, count)
        self.found.gone[file] += [name for name, path in audio.items() if path is None]
        fresh = {name: path for name, path in audio.items() if path and path not in settled}
        self.found.covers[file] += filter(None, audio.values())
        for name, path in fresh.items():
            if labels.tags is None:
                self.found.events.setdefault(path, [])
            else:
                self.found.tags.setdefault(path, set()).update(labels.tags[name])
        if labels.events is not None:
            rows = labels.events[COLUMNS].itertuples(index=False)
            for (name, onset, offset, label), place in zip(rows, labels.places, strict=True):
                if name in fresh:
                    self.found.events[fresh[name]].append((onset, offset, label, place))


def _label_files(folder: Path) -> list[Path]:
    """Without `detect`'s output, a spreadsheet's lock files, or the tables of a recipe in there."""
    files = find_files(folder, LABEL_SUFFIXES)
    if detections := written_by_detect(files):
        log.info("%s: passed over %d files that `detect` wrote", folder, len(detections))
        files = [file for file in files if file not in detections]
    recipes = {file.parent for file in files if file.name == "python.txt"} - {folder}
    return [
        file
        for file in files
        if not file.name.startswith("~$") and recipes.isdisjoint(file.parents)
    ]


def _read_any(file: Path, recording: str | None, report: Report) -> Labels:
    suffix = file.suffix.lower()
    if suffix == ".rttm":
        return read_rttm(file, recording, report)
    if suffix in SHEETS:
        return read_labels(file, report, recording=recording)
    top = read_text(file).lstrip()[:2000]
    if re.search(r"selection.*begin time|begin time.*selection", top, re.IGNORECASE):
        return read_raven(file, recording, report)
    if suffix != ".jams" and _has_header(top):
        return read_labels(file, report, recording=recording)
    if recording is None:
        raise UserError(
            f"{file} has no header, and is not named after a recording: rename it, "
            f"or start it with the header {' '.join(COLUMNS)}"
        )
    return (read_jams if suffix == ".jams" else read_audacity)(file, recording, report)


def _is_track(file: Path) -> bool:
    """Whether the file can only be the labels of one recording."""
    if file.suffix.lower() in (".txt", ".lab"):
        with file.open("rb") as text:
            return bool(re.match(rb"[\d.,]+\t[\d.,]+\t", text.read(100)))
    return file.suffix.lower() == ".jams"


def _has_header(text: str) -> bool:
    worded = (line for line in text.split("\n") if not re.match(r'[\s"]*-?[\d.,:]+\W+\d', line))
    cells = (cell for line in worded for cell in re.split(r"[\t;,|]", line) + line.split())
    return not HEADING_KEYS.isdisjoint(map(column_key, cells))


def _refuse_detections(file: Path, labels: Labels) -> None:
    header = "" if file.suffix.lower() in SHEETS else read_text(file).partition("\n")[0]
    headings = map(column_key, re.split(r"[\t;,|]", header))
    if CONFIDENCE in headings or (labels.events is not None and CONFIDENCE in labels.events):
        raise UserError(
            f"{file} has confidences, as detections do: move it away, or use it with --labels"
        )
