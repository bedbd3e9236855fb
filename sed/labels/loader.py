"""The one loader of labels: it finds the files, and matches their recordings and classes."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from sed.annotations import (
    DETECTION,
    EVENT,
    RANGE,
    STRONG,
    TAG,
    UNJUDGED,
    VERDICTS,
    WEAK,
    Annotations,
    Row,
)
from sed.errors import UserError
from sed.formats.audio import find_files, printable
from sed.formats.labels import LABEL_SUFFIXES, NotLabelsError, ReadOptions, class_name, read_labels
from sed.formats.labels.names import Parts, is_absolute, name_parts, recording_name
from sed.formats.labels.tables import is_ranges, ranges_beside
from sed.formats.text import Report, a_few, read_text, refuse, refuse_undecoded
from sed.labels.classes import match_classes
from sed.labels.matching import RecordingIndex, Recordings, match_recordings

# A spreadsheet's lock file, and the settings that BirdNET leaves among its results.
NO_LABELS = re.compile(r"~\$.*|BirdNET_analysis_params\.csv")


class OtherAudioError(UserError):
    """The file holds labels, but of none of the recordings."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


def load_annotations(
    paths: Sequence[Path],
    options: ReadOptions | None = None,
    recordings: Recordings | None = None,
    classes: Collection[str] = (),
) -> Annotations:
    """All that these label files, or folders of them, say. The first fault is an error.

    With `recordings` the names become their ids, and rows of other audio are left out. Names of
    the given `classes` take their spelling. The notes are sentences for the user.
    """
    options = options or ReadOptions()
    index = recordings and RecordingIndex(recordings, any_folder=options.ignores("folder"))
    loader = LabelLoader(options, index or None)
    for path in dict.fromkeys(paths):
        loader.add(path)
    labels, notes = loader.annotations(classes), []
    if missing := [name for names in loader.missing.values() for name in names]:
        notes.append(f"Left out the rows of {len(missing)} other recordings ({a_few(missing)}).")
    notes += (f"Not taken for labels: {reason}." for reason in loader.unread.values())
    return replace(labels, notes=[*labels.notes, *notes])


def label_files(folder: Path) -> list[Path]:
    """Those that may hold labels, without the files of a recipe in there."""
    files = find_files(folder, LABEL_SUFFIXES)
    recipes = {file.parent for file in files if file.name == "python.txt"} - {folder}
    return [
        file
        for file in files
        if not NO_LABELS.fullmatch(file.name) and recipes.isdisjoint(file.parents)
    ]


class LabelLoader:
    """Without an index, a recording keeps the first name that a file gives it.

    files: what each file says, under the recordings' ids.
    missing: each file's names that fit no recording.
    unread: the files that were passed over, and why.
    """

    mend = "keep one"  # Of two files that differ.

    def __init__(
        self, options: ReadOptions, index: RecordingIndex | None, report: Report = refuse
    ) -> None:
        self.options, self.index, self.report = options, index, report
        self.files: dict[Path, Annotations] = {}
        self.missing: dict[Path, list[str]] = {}
        self.unread: dict[Path, UserError] = {}
        self._spellings: dict[str, dict[Parts, str]] = {}  # The earlier files' names, by stem.
        self._listed: list[str] = []  # A data folder's classes, which may differ only in case.

    def add(self, path: Path) -> None:
        """A file that the user named, with any ranges beside it, or a folder of files."""
        if not path.exists():
            raise UserError(f"{path}: no such file or folder")
        before = len(self.files) + len(self.missing)
        files = label_files(path) if path.is_dir() else [*filter(None, (path, ranges_beside(path)))]
        for file, folders in sorted(self.sites(path, files).items(), key=lambda p: is_ranges(p[0])):
            try:
                self.files[file] = self.read(file, folders, self.options)
            except (NotLabelsError, OtherAudioError) as error:
                if file == path:
                    raise
                self.unread[file] = error
        if path.is_dir() and before == len(self.files) + len(self.missing):
            raise UserError(f"{path} has no label files: name the folder that has them, or one")

    def sites(self, root: Path, files: Sequence[Path]) -> dict[Path, Parts]:
        """The folders below `root` that count as a part of the names in each file.

        Where some of its subfolders are named as the audio's are, the others are other sites.
        """
        below = {file: file.relative_to(root).parts[:-1] if root.is_dir() else () for file in files}
        if self.index is None:
            return below
        tops = {file: name_parts(own[0]) if own else () for file, own in below.items()}
        mirrors = not self.index.folder_names.isdisjoint(n for own in tops.values() for n in own)
        return tops if mirrors and not self.index.any_folder else dict.fromkeys(files, ())

    def read(
        self, file: Path, sites: Parts, options: ReadOptions, report: Report | None = None
    ) -> Annotations:
        """A file's labels, under the ids of their recordings."""
        report = report or self.report
        if file.name == "events.tsv" and (file.parent / "wav.scp").is_file():
            options = replace(options, soft=True)
            if (listed := file.with_name("classes.txt")).is_file():
                self._listed += map(class_name, read_text(listed).splitlines())
        own_name = recording_name(file)
        labels = read_labels(file, report, recording=own_name, options=options)
        if is_ranges(file) and not labels.kinds[RANGE]:
            raise UserError(f"{file} has no rows: add some")
        if self.index is None:
            return labels.renamed(self._spelt(file, labels, sites))
        names = self._matched(self.index, file, labels, sites, report)
        if missing := [name for name in labels.rows if name not in names]:
            refuse_undecoded(str(file), missing)
            self.missing[file] = missing
        if missing and not names:
            raise OtherAudioError(_of_other_audio(self.index, file, missing, sites), missing)
        return labels.renamed(names)

    def _spelt(self, file: Path, labels: Annotations, folders: Parts) -> dict[str, str]:
        """A name without folders lies in those of its file.

        Ranges and verdicts are about the recordings of other files, so they may shorten a name.
        """
        if not (self.files or folders):
            return {name: name for name in labels.rows}
        for name in next(reversed(self.files.values())).rows if self.files else ():
            self._spellings.setdefault(name_parts(name)[-1], {}).setdefault(name_parts(name), name)
        within = "".join(f"{printable(folder)}/" for folder in folders)
        whole = {name: within * (len(name_parts(name)) == 1) + name for name in labels.rows}
        parts = {name: name_parts(name) for name in whole.values()}
        earlier = {name: self._spellings.get(own[-1], {}) for name, own in parts.items()}
        if is_ranges(file) or (not folders and any(labels.kinds[kind] for kind in VERDICTS)):
            known = dict.fromkeys(name for own in earlier.values() for name in own.values())
            found = match_recordings(parts, known)
        else:
            found = {name: earlier[name].get(own, name) for name, own in parts.items()}
        if is_ranges(file) and self._spellings and not found:
            raise OtherAudioError(f"{file} names none of the labels' recordings")
        return {name: found.get(one, one) for name, one in whole.items()}

    def _matched(
        self, index: RecordingIndex, file: Path, labels: Annotations, sites: Parts, report: Report
    ) -> dict[str, str]:
        own_name, names = recording_name(file), labels.recordings
        if names != (own_name,):
            found = index.match(names, file, sites, report) or index.moved_with(file, names)
            if found:
                return found
        if len(names) != 1 or len(owners := index.named_after(file, sites)) != 1:
            return {}
        # The name inside may date from before the audio was moved. ELAN's may be of a video.
        (name,), (owner,) = names, owners
        moved = is_absolute(name) and index.may_have_moved(owner, file, name)
        linked = file.suffix.lower() == ".eaf" and Path(name).name != index.path(owner).name
        return {name: owner} if name == own_name or moved or linked else {}

    def annotations(
        self, classes: Collection[str] = (), separate: Collection[Path] = ()
    ) -> Annotations:
        """All the files as one. Those in `separate` may label one recording for other classes."""
        parts = self._agreed(separate)
        labels = parts[0] if len(parts) == 1 else Annotations.join(parts)
        labels = labels.limited(one for file in self.files for one in self._limited_by(file))
        names = match_classes(counts := labels.labels, classes or self._listed)
        notes = defaultdict(list)
        for file, own in self.files.items():
            for note in own.notes:
                notes[note].append(file)
        sentences = [f"{a_few(files)}: {note}." for note, files in notes.items()]
        labels = labels.relabelled(names)
        if respelt := sorted(one for one, name in names.items() if one != name and name in counts):
            pairs = (f"{one!r} as {names[one]!r}" for one in respelt)
            sentences.append(f"Names that differ in letter case are one class: {a_few(pairs)}.")
        if labels.disputed:
            first = labels.disputes.iloc[0]
            sentences.append(
                f"{labels.disputed} spans are disputed, and count as unknown (such as "
                f"{first['event_label']} at {first['onset']:g} s of {first['filename']})."
            )
        return replace(labels, notes=sentences)

    def _agreed(self, separate: Collection[Path]) -> list[Annotations]:
        """Files that label one recording in full must agree, and then count once."""
        if len(self.files) == 1:
            return list(self.files.values())
        kept = {file: dict(labels.rows) for file, labels in self.files.items()}
        claims = defaultdict(list)
        for file in sorted(kept, key=lambda file: (self.files[file].kind != "strong", file)):
            for name, rows in kept[file].items():
                if any(row.kind in (STRONG, WEAK) for row in rows):
                    claims[name].append(file)
        conflicts = defaultdict(list)
        for name, (first, *others) in claims.items():
            taken = _heard(kept[first][name]) if others else []
            for file in others:
                heard = _heard(kept[file][name])
                same_kind = self.files[file].kind == self.files[first].kind
                is_separate = first in separate and file in separate
                classes = [{row.event_label for row in rows} for rows in (heard, taken)]
                if _same_events(heard, taken) if same_kind else classes[0] == classes[1]:
                    rows = kept[file][name] if same_kind else ()
                    kept[file][name] = [r for r in rows if r.kind not in (EVENT, DETECTION, TAG)]
                elif same_kind and is_separate and not set.intersection(*classes):
                    taken = sorted(taken + heard, key=_order)
                else:
                    conflicts[first, file].append(name)
        for (one, other), names in conflicts.items():
            self.report(f"{one} and {other} both label {a_few(names)}, and differ: {self.mend}")
        for file, own in kept.items():
            # A detection that nobody judged casts no doubt on another file's labels.
            for name in own if self.files[file].kinds[UNJUDGED] else ():
                if claims.get(name, [file]) != [file]:
                    own[name] = [row for row in own[name] if row.kind != UNJUDGED]
        return [replace(self.files[file], rows=rows) for file, rows in kept.items()]

    def _limited_by(self, file: Path) -> Collection[str]:
        """The recordings that an annotated.tsv holds for: those of the labels beside and below."""
        if not is_ranges(file):
            return ()
        below = (own for one, own in self.files.items() if one.is_relative_to(file.parent))
        return {name: None for own in below for name in own.rows}


def _order(row: Row) -> tuple[str, float, float]:
    return row.event_label, row.onset, row.offset


def _heard(rows: Sequence[Row]) -> list[Row]:
    """The events or tags, in a form that two files share if they agree."""
    heard = (
        row._replace(
            event_label=row.event_label.casefold(),
            offset=0.0 if row.kind == TAG else row.offset,
            confidence=row.confidence if row.kind == EVENT and row.confidence < 1 else 1.0,
        )
        for row in rows
        if row.kind in (EVENT, DETECTION, TAG)
    )
    return sorted(set(heard) if any(row.kind == TAG for row in rows) else heard, key=_order)


def _same_events(these: Sequence[Row], those: Sequence[Row]) -> bool:
    """But for the rounding of times."""
    return len(these) == len(those) and all(
        a.event_label == b.event_label
        and max(abs(a.onset - b.onset), abs(a.offset - b.offset), abs(a.confidence - b.confidence))
        < 0.01
        for a, b in zip(these, those, strict=True)
    )


def _of_other_audio(index: RecordingIndex, file: Path, names: Sequence[str], sites: Parts) -> str:
    owners = index.named_after(file, sites)
    if names == [recording_name(file)] and owners:
        return f"{file} may label {a_few(owners)}: give them different names"
    mend = "check the names and the folders"
    if any(name_parts(name)[-1:] in index.by_ending for name in names):
        mend = (
            "files of those names lie in other folders: if these are the same recordings, add "
            "--columns folder=none"
        )
    elif names == [recording_name(file)]:
        return (
            f"{file} names no recording, and is not named after one: rename it, or give it a "
            "column named filename"
        )
    elif len(owners) == 1:
        mend = f"if it labels {owners[0]} all the same, add --columns filename=none"
    return f"{file}: found 0 of its {len(names)} recordings ({a_few(names)}) in the audio; {mend}"
