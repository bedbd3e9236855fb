"""Which recording a label file means by a name.

A name may leave out leading folders and the suffix, and differ in letter case. The folders that it
does give must be the recording's own, so that one site's labels never reach another site's audio.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sed.formats.labels.names import (
    Parts,
    has_audio_suffix,
    is_absolute,
    name_parts,
    recording_name,
)
from sed.formats.text import Report, a_few

Recordings = Mapping[str, Path] | Collection[str]  # Ids, with their audio where that is known.
RECORDERS_FOLDER = re.compile(r"data\d?|[\d_-]+")  # Every site may have one of this name.
COMPARED = 1 << 20  # Bytes that tell a copy from another recording of the same size.


class Fit(NamedTuple):
    """`dropped` counts the name's leading folders that the recordings lack."""

    ids: Sequence[str]
    dropped: int = 0


def match_recordings(
    names: Iterable[str], recordings: Recordings, any_folder: bool = False
) -> dict[str, str]:
    """The recording that each name means. A name that fits none, or several, is left out."""
    names = list(names)
    if all(name in recordings for name in names):
        return {name: name for name in names}
    return RecordingIndex(recordings, any_folder=any_folder).match(names)


class RecordingIndex:
    """`roots` are the folders that hold the audio, where the ids do not start from those.

    With `any_folder`, the folders of a name only choose among namesakes.
    """

    def __init__(
        self, recordings: Recordings, roots: Collection[Path] = (), any_folder: bool = False
    ) -> None:
        given = recordings.items() if isinstance(recordings, Mapping) else ()
        self.paths = {one: path for one, path in given if isinstance(path, Path)}
        self.any_folder = any_folder
        self.parts: dict[str, Parts] = {}
        self.depth: dict[str, int] = {}  # How many of the parts lie below the recording's root.
        self.by_ending: dict[Parts, list[str]] = defaultdict(list)
        # By stem, the recordings below a folder's path, and those below any folder of a name.
        self.below: dict[tuple[Parts | str, str], list[str]] = defaultdict(list)
        starts = {_whole(root) for root in roots}
        for one in recordings:
            parts = _whole(self.paths[one]) if one in self.paths else name_parts(one)
            root = next((n for n in range(len(parts), 0, -1) if parts[:n] in starts), None)
            self.parts[one] = parts
            self.depth[one] = len(name_parts(one)) if root is None else len(parts) - root
            for cut in range(len(parts)):
                self.by_ending[parts[cut:]].append(one)
                self.below[parts[:cut], parts[-1]].append(one)
            for folder in set(parts[:-1]):
                self.below[folder, parts[-1]].append(one)
        self.folders = {parts[:-1] for parts in self.parts.values()}
        self.ancestors = {folder for folder, _ in self.below}
        self.folder_names = {name for folder in self.folders for name in folder}
        self.uploaded = {_as_uploaded(parts[-1]): parts[-1] for parts in self.parts.values()}
        self.audio_in, self.twins_of = cache(_audio_in), cache(_twins_of)

    def surroundings(self, folder: Path) -> tuple[Parts, Parts]:
        """The nearest folder with audio in or below it, and the audio's folders named from there.

        For `labels/site1` beside `audio/site1`, these are their parent and `site1`.
        """
        parts = _whole(folder)
        cut = next(n for n in range(len(parts), -1, -1) if parts[:n] in self.ancestors or not n)
        return parts[:cut], tuple(part for part in parts[cut:] if part in self.folder_names)

    def within(self, folder: Path) -> list[str]:
        return self._in_scope(self.parts, _whole(folder))

    def named_after(self, file: Path, sites: Parts = ()) -> Sequence[str]:
        """The recordings that a label file may be named after, as in `dawn.checked.txt`."""
        name, (scope, hints) = recording_name(file), self.surroundings(file.parent)
        for stem in dict.fromkeys((file.stem, name, re.sub(r"(\.[^\W\d_]+)+$", "", name))):
            ids = self._near(self._fit(stem, file.parent).ids, scope, (*hints, *sites))
            if _whole(file.parent) in self.folders:  # Its audio is here, or gone.
                ids = [one for one in ids if self.parts[one][:-1] == scope]
            if ids := [one for one in ids if not self._has_twin(one, file)]:
                return self._likeliest(ids, stem)
        return []

    def match(
        self,
        names: Collection[str],
        file: Path | None = None,
        sites: Parts = (),
        report: Report = lambda fault: None,
    ) -> dict[str, str]:
        """The recording of each name that has one. `report` hears of those that are unclear.

        Of several namesakes, the one nearest to the label `file` is meant. `sites` are folders
        that a name without any stands in.
        """
        scope, hints = self.surroundings(file.parent) if file else ((), ())
        hints = (*hints, *sites)
        if not hints and all(name in self.parts for name in names):
            return {name: name for name in names if not self._has_twin(name, file, name)}
        fits = {name: self._fit(name, file and file.parent) for name in names}
        bare = {name for name in names if len(name_parts(name)) == 1}
        near = {
            name: self._near(fit.ids, scope, hints if name in bare else ())
            for name, fit in fits.items()
        }
        # Where folders share their names, a name that is not found nearby has lost its audio.
        stays_near = hints or any(
            0 < len(near[name]) < len(self.by_ending.get(name_parts(name), ())) for name in bare
        )
        meant = {}
        for name, fit in fits.items():
            ids = near[name] or ([] if name in bare and stays_near else fit.ids)
            if len(ids := self._likeliest(ids, name)) > 1 and near[name]:
                report(f"{file}: {name} may be {a_few(ids)}; write its folder and suffix too")
            elif len(ids) == 1 and not self._has_twin(ids[0], file, name, fit.dropped):
                meant[name] = ids[0]
        return self._unrivalled(meant, fits, lambda fault: report(f"{file}: {fault}"))

    def moved_with(self, file: Path, names: Collection[str]) -> dict[str, str]:
        """The recordings of a table that lies among them, and names their former folder."""
        here, written = _whole(file.parent), {name_parts(name)[:-1] for name in names}
        for cut in range(1, 1 + min(map(len, written), default=0)):
            if len({folders[:cut] for folders in written}) > 1:
                break
            found = {n: self.by_ending.get((*here, *name_parts(n)[cut:]), ()) for n in names}
            meant = {
                name: ids[0]
                for name, ids in found.items()
                if len(ids) == 1 and self.may_have_moved(ids[0], file, name)
            }
            if meant:
                return meant
        return {}

    def may_have_moved(self, one: str, file: Path, name: str) -> bool:
        """Whether `name` leads nowhere now, and has no other site's folder."""
        *folders, stem = name_parts(name)
        own, former = self.parts[one], (file.parent / name.replace("\\", "/")).parent
        if stem != own[-1] or stem in self.audio_in(former):
            return False
        strange = self.folder_names.intersection(folders).difference(own)
        return not (strange or self._has_twin(one, file, name, len(folders)))

    def _has_twin(self, one: str, file: Path | None, name: str = "", dropped: int = 0) -> bool:
        """Whether the label file's folders, or the name's, lead to other audio of that name.

        `labels/marsh/a.txt` is not about `audio/wood/a.wav` where there is an `audio/marsh/a.wav`.
        """
        if self.any_folder or one not in self.paths or not (file or dropped):
            return False
        written = [part for part in re.split(r"[/\\]", name) if part not in ("", ".", "..")]
        sites = (*(file.absolute().parts[1:-1] if file else ()), *written[:dropped])
        path, stem = self.paths[one], self.parts[one][-1]
        twins = self.twins_of(path.parent, sites, len(written[dropped:-1]))
        others = filter(None, (self.audio_in(twin).get(stem) for twin in twins))
        return not all(_is_copy(other, path) for other in others)

    def _fit(self, name: str, folder: Path | None) -> Fit:
        *folders, stem = (part for part in name_parts(name) if part != ".." or name == "..")
        if (stem,) not in self.by_ending:
            stem = self.uploaded.get(stem, stem)
        parts = (*folders, stem)
        if self.paths and (folder or is_absolute(name)):
            where = Path(os.path.normpath((folder or Path()) / name.replace("\\", "/")))
            if here := self.by_ending.get((*_whole(where)[:-1], stem)):
                return Fit(here)
            if not self.any_folder and (other := self.audio_in(where.parent).get(stem)):
                namesakes = self.by_ending.get((stem,), ())
                return Fit([one for one in namesakes if _is_copy(other, self.paths[one])])
        for dropped in range(len(parts)):
            ids = self.by_ending.get(parts[dropped:], [])
            if dropped and not self.any_folder:
                ids = [one for one in ids if self._may_differ(one, name, parts, dropped)]
            if ids:
                return Fit(ids, dropped)
        return Fit([])

    def _may_differ(self, one: str, name: str, parts: Parts, dropped: int) -> bool:
        """Whether the name's leading folders say nothing against the recording's.

        That is so where those are unknown, and for the roots of full paths on two computers.
        """
        own, shared = self.parts[one], parts[dropped:-1]
        if len(shared) + 1 == len(own):
            return True
        if not (shared and is_absolute(name) and (one in self.paths or is_absolute(one))):
            return False
        if parts[dropped - 1] in self.folder_names and parts[dropped - 1] not in own:
            return False
        inner = 0 if is_absolute(one) and self.depth[one] == len(own) else self.depth[one] - 1
        telling = len(shared) > inner or not all(map(RECORDERS_FOLDER.fullmatch, shared))
        return len(shared) >= inner and telling

    def _near(self, ids: Sequence[str], scope: Parts, hints: Parts) -> Sequence[str]:
        if not ids or not (scope or hints):
            return ids
        stem = self.parts[ids[0]][-1]
        if len(ids) == len(self.by_ending[stem,]):  # Spare a look at each of many namesakes.
            pools = [self.below.get((folder, stem), []) for folder in hints]
            pools.append(self.below.get((scope, stem), []))
            hinted = self.by_ending.get((*hints, stem), []) if hints else []
            ids = self._in_scope(hinted, scope) or min(pools, key=len)
        return [one for one in self._in_scope(ids, scope) if set(hints) <= set(self.parts[one])]

    def _in_scope(self, ids: Iterable[str], scope: Parts) -> list[str]:
        return [one for one in ids if self.parts[one][: len(scope)] == scope]

    def _likeliest(self, ids: Sequence[str], name: str) -> Sequence[str]:
        """Of several, the one with that very file name, and then with as many folders."""
        written = re.split(r"[/\\]", name)
        for is_meant in (
            lambda one: written[-1] in (self.path(one).name, self.path(one).stem),
            lambda one: self.depth[one] == len(written),
        ):
            if len(ids) > 1:
                ids = list(filter(is_meant, ids)) or ids
        return ids

    def path(self, one: str) -> Path:
        return self.paths.get(one) or Path(one)

    def _unrivalled(
        self, meant: dict[str, str], fits: Mapping[str, Fit], report: Report
    ) -> dict[str, str]:
        """Two names in one file are two recordings, and two folders are two folders.

        Where both reach the same one, the closer has it.
        """
        claims: dict[Hashable, list[tuple[tuple[float, ...], str]]] = defaultdict(list)
        for name, one in meant.items():
            parts, dropped, path = name_parts(name), fits[name].dropped, self.path(one)
            distance = 1 / (len(parts) - dropped) if dropped else 0
            suffixes = {Path(n).suffix.lower() for n in (name, path.name) if has_audio_suffix(n)}
            respelt = parts[-1] != self.parts[one][-1]
            claims[one].append(((distance, respelt, len(suffixes) > 1), name))
            if one in self.paths and is_absolute(name) and not self.any_folder:
                claims[self.parts[one][:-1]].append(((distance,), name))
        lost: set[str] = set()
        for target, rivals in claims.items():
            best = min(rivals)[0]
            closest = {name_parts(name)[:-1]: name for rank, name in rivals if rank == best}
            lost.update(name for rank, name in rivals if rank != best)
            if len(closest) > 1 and (best[0] or target in self.parts):
                one, other, *_ = closest.values()
                what = meant[one] if target in self.parts else f"in the folder of {meant[one]}"
                mend = "" if target in self.parts else ", or add --columns folder=none"
                report(f"{one} and {other} may both be {what}; keep the rows of one folder{mend}")
                lost.update(name for _, name in rivals)
        return {name: one for name, one in meant.items() if name not in lost}


def _whole(path: Path) -> Parts:
    return name_parts(os.path.abspath(path))  # noqa: PTH100 (keeps links)


def _as_uploaded(stem: str) -> str:
    """As a web server such as Label Studio's stores it."""
    return re.sub(r"[^-\w.]", "", stem.replace(" ", "_"))


def _audio_in(folder: Path) -> dict[str, Path]:
    try:
        files = [file for file in folder.iterdir() if has_audio_suffix(file.name)]
    except (OSError, ValueError):
        return {}
    return {name_parts(file.name)[-1]: file for file in files}


def _twins_of(folder: Path, sites: Parts, kept: int) -> list[Path]:
    """The folders whose paths have one of `sites` in one place, but not in the last `kept`."""
    parts = folder.absolute().parts
    twins = (
        Path(*parts[:place], site, *parts[place + 1 :])
        for site in set(sites).difference(parts)
        for place in range(1, len(parts) - kept)
    )
    return list(filter(os.path.isdir, twins))


def _is_copy(one: Path, other: Path) -> bool:
    try:
        with one.open("rb") as first, other.open("rb") as second:
            same_size = one.stat().st_size == other.stat().st_size
            return same_size and first.read(COMPARED) == second.read(COMPARED)
    except OSError:
        return False
