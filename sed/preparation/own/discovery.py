"""Finding the label files of a user's audio, and deciding which labels each recording."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from sed.errors import UserError
from sed.formats.audio import AUDIO_SUFFIXES, find_files, probe_audio
from sed.formats.labels import LABEL_SUFFIXES, Labels, NotLabelsError, ReadOptions, read_labels
from sed.formats.labels.model import SPANS, Span, check_times, grouped_notes, same_events
from sed.formats.labels.names import name_parts, recording_name
from sed.formats.labels.ranges import ANNOTATED, is_ranges, ranges_beside
from sed.formats.resume_cache import written_by_detect
from sed.formats.text import Report, a_few, refuse_undecoded
from sed.preparation.own.found import Found, Said, Unread, stems_in, stems_like
from sed.preparation.own.matching import AudioIndex, Match

log = logging.getLogger(__name__)
GIVEN, NAMED_AFTER, OTHER = range(3)  # A file of an earlier rank overrules those of a later one.
# What programs leave beside a recording that cannot hold labels.
NEVER_LABELS = AUDIO_SUFFIXES | {".png", ".jpg", ".jpeg", ".svg", ".pdf", ".md5", ".sha256", ".log"}
NEVER_LABELS |= {".pk", ".pkf", ".sfk", ".asd", ".reapeaks", ".npy", ".pt"}
LOOKALIKES = (".csv", ".txt", ".xlsx", ".tsv.txt")


@dataclass(eq=False)
class LabelFile:
    path: Path
    rank: int
    owner: Path | None  # The recording that it is named after.
    labels: Labels = field(default_factory=lambda: Labels(()))
    audio: dict[str, Match] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)

    @cached_property
    def spans(self) -> dict[str, list[Span]]:
        """Each recording's events; a tag counts as one of no length."""
        if (tags := self.labels.tags) is None:
            return self.labels.by_recording()
        return {name: [Span(name, 0, 0, tag, "") for tag in tags[name]] for name in tags}

    @cached_property
    def others(self) -> dict[str, list[tuple[str, Span]]]:
        """Each recording's ranges and verdicts, with their fields in `Labels`."""
        others = defaultdict(list)
        for kind in SPANS:
            for span in getattr(self.labels, kind):
                others[span.filename].append((kind, span))
        return others

    @property
    def only_ranges(self) -> bool:
        return self.labels.events is None and self.labels.tags is None

    @property
    def recordings(self) -> list[Path]:
        return [path for match in self.audio.values() for path in match.paths]


Claims = dict[Path, dict[LabelFile, list[str]]]  # The names by which files mean each recording.


class LabelFinder:
    """With `options.soft`, the confidences of tables that the user names are soft labels."""

    def __init__(self, index: AudioIndex, options: ReadOptions, report: Report) -> None:
        self.index, self.options, self.report, self.found = index, options, report, Found()
        self.notes: dict[Path, list[str]] = defaultdict(list)
        self.rivals: dict[tuple[Path, Path], list[Path]] = defaultdict(list)
        self.failed: list[tuple[LabelFile, str]] = []  # Files that are named after a recording.

    def search(self, given: Sequence[Path], audio_folders: Sequence[Path]) -> Found:
        for path in given:
            if not path.exists():
                raise UserError(f"{path}: no such label file")
        named = {
            file for path in given for file in (_label_files(path) if path.is_dir() else [path])
        }
        paths = sorted(named.union(*map(_label_files, audio_folders)))
        by_detect = written_by_detect(paths)
        read = (self._read(path, path in named, path in given, path in by_detect) for path in paths)
        files = list(filter(None, read))
        beside = {ranges_beside(path) for path in given if path.is_file()}.difference(paths)
        files += filter(None, map(self._read_beside, sorted(filter(None, beside))))
        self._refuse_lookalikes(files, given)
        self._assign(files)
        for file in files:
            if is_ranges(file.path):
                self._limit(file, audio_folders)
        if not all(audio in self.found for audio in self.index.ids):
            self._note_other_formats([*filter(Path.is_dir, given), *audio_folders])
        for fault in self.options.unmet():
            self.report(fault)
        for note in grouped_notes(self.notes):
            log.warning("warning: %s", note)
        return self.found

    def _read(self, path: Path, given: bool, by_name: bool, by_detect: bool) -> LabelFile | None:
        """The file, if it labels some recording. `by_name`: --labels names this very file."""
        owners = self.index.named_after(path)
        owner = owners[0] if len(owners) == 1 else None
        file = LabelFile(path, GIVEN if given else NAMED_AFTER if owner else OTHER, owner)
        own_name = owner.name if owner else recording_name(path)
        vouched = by_name or bool(given and owner)
        by_name = by_name or is_ranges(path)  # To pass it over would make negatives of the rest.
        options = replace(self.options, soft=self.options.soft and vouched)
        try:
            labels = read_labels(path, file.faults.append, (), own_name, options)
            file.labels = labels
            if is_ranges(path) and not labels.annotated:
                raise UserError(file.faults[0] if file.faults else f"{path} has no rows: add some")
            if file.only_ranges and not labels.annotated:
                raise NotLabelsError(f"{path} has no column of labels: add --columns label=NAME")
            if not self._find_audio(file, own_name):
                self._orphan(file, owners, by_name)
                return None
        except UserError as error:
            if by_name:
                self.report(str(error))
                self.found.faulty.update([owner] if owner else self.index.ids)
            elif isinstance(error, NotLabelsError):
                self.found.others[path] = str(error)
                self.found.unread += [Unread(str(error), [owner])] if owner else []
            elif owner:
                self.failed.append((file, str(error)))
            else:
                scope = self.index.surroundings(path.parent)[0]
                # A faultless table whose names all fail to match may be of any recording.
                stems = partial(stems_in, path) if file.faults or not file.audio else set
                self.found.unread.append(Unread(str(error), below=scope, stems=stems))
            return None
        if not by_name and (by_detect or (labels.detected and not vouched)):
            why = "was written by `detect`" if by_detect else "has confidences, as detections do"
            eventful = [
                one for n, match in file.audio.items() if file.spans[n] for one in match.paths
            ]
            reason = f"{path} {why}: move it away, or use it with --labels"
            self.found.unread.append(Unread(reason, eventful))
            return None
        return file

    def _read_beside(self, path: Path) -> LabelFile | None:
        """Ranges that lie beside a file of --labels, unless they are of other audio."""
        names = read_labels(path, lambda fault: None, (), None, self.options).recordings
        matches = self.index.match(names, path, lambda fault: None)
        if names and len(matches) == len(names) and not any(one.paths for one in matches.values()):
            self.notes[path].append("unused, since it names none of the recordings")
            return None
        return self._read(path, given=True, by_name=True, by_detect=False)

    def _limit(self, file: LabelFile, audio_folders: Sequence[Path]) -> None:
        """An annotated.tsv holds for each audio folder in which it names a recording.

        If it lies in a part of that folder with all the recordings that it names, it holds there.
        """
        named = defaultdict(list)
        for audio in file.recordings:
            named[next(one for one in audio.parents if one in audio_folders)].append(audio)
        home = file.path.parent
        for folder, paths in named.items():
            is_part = folder in home.parents and all(home in path.parents for path in paths)
            nested = {one for one in audio_folders if folder in one.parents}
            for below, stems in self.index.by_folder.items():
                above = {below, *below.parents}
                if (home if is_part else folder) in above and nested.isdisjoint(above):
                    self.found.limited.update(*stems.values())

    def _refuse_lookalikes(self, files: Sequence[LabelFile], given: Sequence[Path]) -> None:
        """Beside other labels, an annotated.csv is likelier to hold ranges than events."""
        folders = {file.path.parent for file in files}.union(self.index.by_folder)
        for path in sorted(one / f"annotated{end}" for one in folders for end in LOOKALIKES):
            if path not in given and path.is_file() and any(one.path != path for one in files):
                self.report(
                    f"{path}: if it lists what was listened to, save it as {ANNOTATED}; if it "
                    "holds events, name it with --labels"
                )

    def _find_audio(self, file: LabelFile, own_name: str) -> bool:
        """False for a file that names no recording and is named after none."""
        names = file.labels.recordings
        if names == (own_name,) and file.owner:
            file.audio = {own_name: Match([file.owner])}
            return True
        if names == (own_name,):
            return False
        file.audio = self.index.match(names, file.path, file.faults.append)
        is_namesake = len(names) == 1 and name_parts(names[0])[-1] == name_parts(own_name)[-1]
        if file.owner and is_namesake and not file.recordings:  # Its folder has been renamed.
            file.audio = {names[0]: Match([file.owner])}
        gone = [name for name, match in file.audio.items() if not match.paths]
        refuse_undecoded(str(file.path), gone)
        if file.faults and not file.recordings:
            raise UserError(file.faults[0])
        if gone and not file.recordings:
            mend = "check the names and the folders"
            if file.owner:
                mend = f"if it labels {own_name} all the same, add --columns filename=none"
            raise UserError(
                f"{file.path}: found 0 of its {len(gone)} recordings ({a_few(gone)}) "
                f"in the audio folders; {mend}"
            )
        if len(names) > 1:
            what = "ranges" if file.only_ranges else "labels"
            log.info("%s: %s for %d recordings", file.path, what, len(file.recordings))
        return True

    def _orphan(self, file: LabelFile, owners: Sequence[Path], by_name: bool) -> None:
        path = file.path
        reason = (
            f"{path} may label {a_few(owners)}: give them different names"
            if owners
            else f"{path} names no recording, and is not named after one: rename it, or give it "
            "a column named filename"
        )
        if by_name:
            raise UserError(reason)
        # Beside other audio it is of this folder. In a folder of labels it may be of any.
        below = path.parent if path.parent in self.index.by_folder else Path(path.anchor)
        self.found.unread.append(Unread(reason, below=below, stems=partial(stems_like, path)))
        if file.labels.places and not owners and not file.labels.detected:
            self.found.orphans.append(path)

    def _assign(self, files: Sequence[LabelFile]) -> None:
        claims: Claims = defaultdict(lambda: defaultdict(list))
        verdicts: Claims = defaultdict(lambda: defaultdict(list))
        # Ranges and verdicts hold whichever file has the events.
        used = {file for file in files if file.only_ranges or file.labels.partial}
        for file in files:
            self.found.covers[file.path] += file.recordings
            for name, match in file.audio.items():
                if not match.paths:
                    self.found.gone[file.path].append(name)
                elif file.only_ranges:
                    self.found.ranges[match.paths[0]] += (span for _, span in file.others[name])
                else:
                    (verdicts if file in used else claims)[match.paths[0]][file].append(name)
        ranks = {}
        for audio, claimants in claims.items():
            winners = self._winners(claimants)
            self._take(audio, {file: claimants[file] for file in winners})
            used.update(winners)
            ranks[audio] = winners[0].rank
        for audio, judges in verdicts.items():
            self._add_verdicts(audio, judges)
        _say_how_taken([file for file in files if file in used])
        for (one, other), disputed in self.rivals.items():
            self.report(
                f"{one} and {other} both label {a_few(disputed)}, and differ: keep one, or if each "
                "has classes of its own, name both with --labels"
            )
        for file in files:
            if file in used:
                self._check(file)
        for file, reason in self.failed:
            if file.owner and ranks.get(file.owner, OTHER) > file.rank:
                self.report(reason)
                self.found.faulty.add(file.owner)
            else:
                self.found.unread.append(Unread(reason))

    def _winners(self, claimants: dict[LabelFile, list[str]]) -> list[LabelFile]:
        """Near files win over far ones, then an earlier rank, and then times over tags."""
        standings = {
            file: (file.audio[names[0]].far, file.rank, file.labels.events is None)
            for file, names in claimants.items()
        }
        best = min(standings.values())
        for file, standing in standings.items():
            if standing[0] > best[0]:  # It meant a namesake that is gone.
                self.found.gone[file.path] += claimants[file]
            elif standing > best:
                self.notes[file.path].append("unused for recordings that a preferred file labels")
        return [file for file, standing in standings.items() if standing == best]

    def _take(self, audio: Path, files: dict[LabelFile, list[str]]) -> None:
        """Files of one standing must agree, unless the user gave each for classes of its own."""
        first = next(iter(files))
        taken: list[Span] = []
        for file, names in files.items():
            spans = [span for name in names for span in file.spans[name]]
            if file is not first and same_events(spans, taken):
                continue
            shared = {span.event_label for span in spans} & {span.event_label for span in taken}
            if file is not first and (shared or file.rank != GIVEN):
                self.rivals[first.path, file.path].append(audio)
            taken += spans
        said = self.found.said[audio] = Said(first.labels.events is not None, True, taken)
        covers = [file.labels.covers.get(name) for file, names in files.items() for name in names]
        said.covers = set().union(*filter(None, covers)) if all(covers) else None
        for file, names in files.items():
            self._add_others(audio, file, names)

    def _add_verdicts(self, audio: Path, files: dict[LabelFile, list[str]]) -> None:
        """They add up, and add to any other labels. Those with times win over tags."""
        self.found.judged.add(audio)
        for file, names in sorted(files.items(), key=lambda pair: pair[0].labels.events is None):
            timed, said = file.labels.events is not None, self.found.said.get(audio)
            kinds = {kind for name in names for kind, _ in file.others[name]}
            if kinds <= {"unknown"} and not self.found.ranges.get(audio):
                continue
            if said and said.timed != timed:
                self.notes[file.path].append("where a recording has times, its tags are unused")
                if said.timed:
                    continue
            if said is None or said.timed != timed:
                said = self.found.said[audio] = Said(timed)
            said.approved += (span for name in names for span in file.spans[name])
            self._add_others(audio, file, names)

    def _add_others(self, audio: Path, file: LabelFile, names: Sequence[str]) -> None:
        said = self.found.said[audio]
        for kind, span in (pair for name in names for pair in file.others[name]):
            # A detection that nobody judged casts no doubt on another file's labels.
            if not (kind == "unknown" and file.labels.partial and said.complete):
                (self.found.ranges[audio] if kind == "annotated" else said.spans[kind]).append(span)

    def _check(self, file: LabelFile) -> None:
        self.notes[file.path] += file.labels.notes
        if file.labels.detected:
            self.notes[file.path].append("every detection is taken for a true event")
        durations = {}
        for name in file.others.keys() & file.audio.keys():
            with suppress(UserError):  # Reported with the rest of the audio.
                for path in file.audio[name].paths if file.others[name] else ():
                    durations[name] = probe_audio(path).duration
        check_times(replace(file.labels, events=None), durations, file.faults.append)
        for fault in file.faults:
            self.report(fault)

    def _note_other_formats(self, folders: Sequence[Path]) -> None:
        known = NEVER_LABELS.union(LABEL_SUFFIXES)
        for file in sorted({file for folder in folders for file in folder.rglob("[!.]*.*")}):
            if file.suffix.lower() in known or not file.is_file():
                continue
            if owners := [one for one in self.index.named_after(file)[:2] if one not in self.found]:
                reason = f"{file} is in a format that is not read: export it, or move it away"
                self.found.unread.append(Unread(reason, owners))


def _say_how_taken(files: Sequence[LabelFile]) -> None:
    if soft := [file.path for file in files if file.labels.soft]:
        log.info(
            "%s: the confidences are taken as soft labels. If every row is a true event, add "
            "--columns confidence=none",
            a_few(soft),
        )
    if judges := [file for file in files if file.labels.partial]:
        kinds = "accepted", "rejected", "relabelled", "unknown"
        log.info(
            "%s: %d rows are accepted, %d rejected (%d of them relabelled) and %d not judged. "
            "Verdicts say nothing of the rest of a recording",
            a_few(file.path for file in judges),
            *(sum(len(getattr(file.labels, kind)) for file in judges) for kind in kinds),
        )


def _label_files(folder: Path) -> list[Path]:
    """Without a spreadsheet's lock files, or the files of a recipe in there."""
    files = find_files(folder, LABEL_SUFFIXES)
    recipes = {file.parent for file in files if file.name == "python.txt"} - {folder}
    return [
        file
        for file in files
        if not file.name.startswith("~$") and recipes.isdisjoint(file.parents)
    ]
