"""Label discovery: the files that lie among a user's audio, besides those that the user names."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sed.annotations import DETECTION, EVENT, RANGE, Annotations
from sed.errors import UserError
from sed.formats.audio import AUDIO_SUFFIXES
from sed.formats.labels import LABEL_SUFFIXES, NotLabelsError, ReadOptions
from sed.formats.labels.names import Parts, name_parts, recording_name
from sed.formats.labels.tables import ANNOTATED, is_ranges, ranges_beside
from sed.formats.manifest import written_by_detect
from sed.formats.tables import column_key
from sed.formats.text import Report, read_text
from sed.labels.loader import LabelLoader, OtherAudioError, label_files
from sed.labels.matching import RecordingIndex

log = logging.getLogger(__name__)
# What programs leave beside a recording that cannot hold labels.
NEVER_LABELS = AUDIO_SUFFIXES | {".png", ".jpg", ".jpeg", ".svg", ".pdf", ".md5", ".sha256", ".log"}
NEVER_LABELS |= {".pk", ".pkf", ".sfk", ".asd", ".reapeaks", ".npy", ".pt"}
LOOKALIKES = {f"annotated{suffix}" for suffix in (".csv", ".txt", ".xlsx", ".tsv.txt")}
ANY_STEM = "*"


class LabelSearch(LabelLoader):
    """A file that the user did not name may be anything, so it may be passed over.

    With `options.soft`, the confidences of the tables that the user names are soft labels.
    `faulty` has the recordings whose own label file could not be read.
    """

    index: RecordingIndex
    mend = "keep one, or add --ignore NAME; if each has classes of its own, name both with --labels"

    def __init__(
        self,
        audio: Mapping[str, Path],
        folders: Sequence[Path],
        options: ReadOptions,
        report: Report,
        ignore: Collection[str] = (),
    ) -> None:
        super().__init__(options, RecordingIndex(audio, folders, options.ignores("folder")), report)
        self.folders, self.ignore = folders, ignore
        self.faulty: set[str] = set()
        self._given: Sequence[Path] = ()
        self._detected_in: dict[Path, list[str]] = {}

    def search(self, given: Sequence[Path]) -> Annotations:
        self._given = given
        found: dict[Path, Parts] = {f: () for one in self.folders for f in label_files(one)}
        named: dict[Path, Parts] = {}
        for path in given:
            if not path.exists():
                raise UserError(f"{path}: no such label file")
            named |= self.sites(path, label_files(path) if path.is_dir() else [path])
        beside = [ranges_beside(path) for path in given if path.is_file()]
        files = dict.fromkeys(filter(None, beside), ()) | named | found
        by_detect = written_by_detect(files)
        for file in sorted(filter(self._is_wanted, files)):
            self._try(file, files[file], file in named, file in by_detect, file in found)
        for file in files:
            is_lookalike = file.name.lower() in LOOKALIKES and file not in given
            if is_lookalike and self._is_wanted(file) and self.files.keys() - {file}:
                self.report(
                    f"{file}: if it lists what was listened to, save it as {ANNOTATED}; if it "
                    "holds events, name it with --labels"
                )
        for fault in self.options.unmet():
            self.report(fault)
        return self.annotations(separate=named)

    def _is_wanted(self, file: Path) -> bool:
        return file in self._given or not any(map(file.match, self.ignore))

    def _try(self, file: Path, sites: Parts, named: bool, by_detect: bool, found: bool) -> None:
        owners, faults = self.index.named_after(file, sites), list[str]()
        by_name = file in self._given
        vouched = by_name or (named and len(owners) == 1)
        options = replace(self.options, soft=self.options.soft and vouched)
        try:
            labels = self.read(file, sites, options, faults.append)
            if labels.kind == "unlabelled" and not (labels.kinds[RANGE] or faults):
                raise NotLabelsError(f"{file} has no column of labels: add --columns label=NAME")
        except UserError as raised:
            error = UserError(faults[0]) if faults else raised
            missing, is_elsewhere = self.missing.pop(file, []), isinstance(error, OtherAudioError)
            # To pass over ranges would make negatives of the rest.
            needed = by_name or (is_ranges(file) and (named or found or not is_elsewhere))
            if needed or (len(owners) == 1 and not isinstance(error, NotLabelsError)):
                self.report(str(error))
                self.faulty.update(owners if len(owners) == 1 else self.index.parts)
                return
            self.unread[file] = error
            if missing == [recording_name(file)] and not owners and file.stat().st_size:
                self.missing[file] = missing  # A track whose audio is gone.
            return
        if not by_name and (by_detect or (labels.detected and not vouched)):
            why = "was written by `detect`" if by_detect else "has confidences, as detections do"
            self.unread[file] = UserError(f"{file} {why}: move it away, or use it with --labels")
            rows = labels.of_kind(EVENT, DETECTION)
            self._detected_in[file] = rows["filename"].unique().tolist()
            self.missing.pop(file, None)
            return
        if labels.detected:
            labels = replace(
                labels, notes=[*labels.notes, "every detection is taken for a true event"]
            )
        self.files[file] = labels
        for fault in faults:
            self.report(fault)
        if len(labels.rows) > 1:
            what = "ranges" if labels.kind == "unlabelled" else "labels"
            log.info("%s: %s for %d recordings", file, what, len(labels.rows))

    def _limited_by(self, file: Path) -> Collection[str]:
        """An annotated.tsv holds for each audio folder in which it names a recording.

        If it lies in a part of that folder with all the recordings that it names, it holds there.
        """
        if not is_ranges(file):
            return ()
        paths, named = self.index.paths, defaultdict(list)
        for one in self.files[file].rows:
            named[self.folder_of(one)].append(paths[one])
        limited: list[str] = []
        for folder, own in named.items():
            is_part = folder in file.parent.parents and all(file.parent in p.parents for p in own)
            below = self.index.within(file.parent if is_part else folder)
            limited += (one for one in below if self.folder_of(one) == folder)
        return limited

    def folder_of(self, recording: str) -> Path:
        return next(one for one in self.index.paths[recording].parents if one in self.folders)

    def suspects(self, bare: Sequence[str]) -> dict[str, str]:
        """Those of these recordings that a file may be meant to label, with why it does not."""
        if not bare:
            return {}
        self._note_other_formats(set(bare))
        owned: dict[str, str] = {}
        alike: dict[tuple[Parts, str], str] = {}
        for file in self.missing.keys() & self.files.keys():
            reached = {self.index.parts[one][:-1] for one in self.files[file].rows}
            for name in self.missing[file]:
                reason = f"{file} names {name}, and no recording is called so: respell it"
                *written, stem = name_parts(name)
                if not (namesakes := self.index.by_ending.get((stem,))):
                    alike |= {((), one): reason for one in _stems_like(stem)}
                elif written:  # Its folder may be misspelt, unless the file has that one too.
                    others = (one for one in namesakes if self.index.parts[one][:-1] not in reached)
                    owned |= dict.fromkeys(others, f"{reason}, or add --columns folder=none")
        for file, error in self.unread.items():
            owners = self._detected_in.get(file, self.index.named_after(file))
            owned |= dict.fromkeys(owners, str(error))
            if file not in self._detected_in and not isinstance(error, NotLabelsError):
                scope = self.index.surroundings(file.parent)[0]
                alike |= {(scope, stem): str(error) for stem in self._stems_for(file, error)}
        suspects = {}
        for one in bare:
            *folders, stem = self.index.parts[one]
            scopes = [tuple(folders[:cut]) for cut in range(len(folders) + 1)]
            keys = ((scope, own) for own in (column_key(stem), ANY_STEM) for scope in scopes)
            if reason := owned.get(one) or next(filter(None, map(alike.get, keys)), ""):
                suspects[one] = reason
        return suspects

    def _stems_for(self, file: Path, error: UserError) -> set[str]:
        """A track goes by its name, a faulty table by its words, and any other may mean any."""
        like = _stems_like(recording_name(file))
        if isinstance(error, OtherAudioError):
            return like if error.names == [recording_name(file)] else {ANY_STEM}
        try:
            cells = set(re.split(r"[\t\n;,|\"<>=]", read_text(file)))
        except UserError:
            return {ANY_STEM}
        words = cells.union(*(cell.split() for cell in cells))
        return {column_key(name_parts(word)[-1]) for word in words} | like

    def _note_other_formats(self, bare: Collection[str]) -> None:
        known = NEVER_LABELS.union(LABEL_SUFFIXES)
        folders = [*filter(Path.is_dir, self._given), *self.folders]
        for file in sorted({file for folder in folders for file in folder.rglob("[!.]*.*")}):
            is_other = file.suffix.lower() not in known and file.is_file() and self._is_wanted(file)
            if is_other and any(one in bare for one in self.index.named_after(file)):
                self.unread[file] = NotLabelsError(
                    f"{file} is in a format that is not read: export it, or move it away"
                )


def _stems_like(stem: str) -> set[str]:
    """What a misspelt name may be meant for: the name, and how it starts and ends."""
    name = column_key(stem)
    cuts = (cut for cut in range(1, len(name)) if not name[cut - 1 : cut + 1].isdecimal())
    return {name, *(end for cut in cuts for end in (name[:cut], name[cut:]))}
