"""Which audio file a label file means by a name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sed.formats.labels.names import Parts, is_absolute, name_parts, recording_name
from sed.formats.text import Report, a_few


class Match(NamedTuple):
    """`ignored` counts the name's folders that the paths lack.

    `far` says that they lie outside the label file's own part of the folder tree.
    """

    paths: Sequence[Path]
    ignored: int = 0
    far: bool = False


class AudioIndex:
    """Finds files by the end of their paths, in any letter case, with any audio suffix or none."""

    def __init__(self, ids: dict[Path, str]) -> None:
        self.ids = ids
        self.parts = {path: name_parts(path.as_posix()) for path in ids}
        self.by_folder: dict[Path, dict[str, list[Path]]] = {}
        self.by_ending: dict[Parts, list[Path]] = defaultdict(list)
        self.by_ancestor: dict[tuple[Path, str], list[Path]] = defaultdict(list)
        self.by_folder_name: dict[tuple[str, str], list[Path]] = defaultdict(list)
        for path, parts in self.parts.items():
            self.by_folder.setdefault(path.parent, {}).setdefault(parts[-1], []).append(path)
            for ancestor in path.parents:
                self.by_ancestor[ancestor, parts[-1]].append(path)
            for folder in set(parts[:-1]):
                self.by_folder_name[folder, parts[-1]].append(path)
            for start in range(len(parts)):
                self.by_ending[parts[start:]].append(path)
        self.ancestors = {ancestor for ancestor, _ in self.by_ancestor}
        self.folder_names = {folder for folder, _ in self.by_folder_name}
        self.surroundings = cache(self._surroundings)
        self.nearby = cache(self._nearby)

    def named_after(self, file: Path) -> Sequence[Path]:
        """The recordings that a label file may be named after, as in `dawn.checked.txt`."""
        name = recording_name(file)
        for stem in file.stem, name, re.sub(r"(\.[^\W\d_]+)+$", "", name):
            if file.parent in self.by_folder:  # Its audio is here, or gone.
                paths = self._likeliest(self._beside(stem, file.parent), stem)
            else:
                paths = self.nearby(stem, *self.surroundings(file.parent))
            if paths:
                return paths
        return []

    def match(self, names: Iterable[str], file: Path, report: Report) -> dict[str, Match]:
        """Each name's audio, none where it is gone. Unclear names are reported and left out."""
        found = {name: self._candidates(name, file.parent) for name in names}
        named_fully = {
            match.paths[0]
            for name, match in found.items()
            if len(match.paths) == 1 and not match.ignored and _folders(name)
        }
        matched: dict[str, Match] = {}
        claims: dict[Path, str] = {}
        for name, match in found.items():
            paths, ignored, far = match
            if len(paths) > 1 and not far:
                report(f"{file}: {name} may be {a_few(paths)}; write its folder and suffix too")
            elif len(paths) != 1 or (ignored and paths[0] in named_fully):
                matched[name] = Match([])
            elif ignored and _folders(claims.setdefault(paths[0], name)) != _folders(name):
                report(f"{file}: {claims[paths[0]]} and {name} may both be {paths[0]}; mend one")
            else:
                matched[name] = match
        return matched | dict.fromkeys(self._strays(matched), Match([]))

    def _strays(self, matched: dict[str, Match]) -> list[str]:
        """Names that reach a folder only because their own audio is gone.

        Such a folder has namesakes of recordings that the same table finds elsewhere.
        """
        homes = {
            name_parts(name): one.paths[0].parent for name, one in matched.items() if one.paths
        }
        places = {(parts[:-1], home) for parts, home in homes.items()}
        foreign = {
            (written, home)
            for written, home in (places if len(places) > 1 else ())
            if any(homes.get((*written, stem), home) != home for stem in self.by_folder[home])
        }
        return [
            name
            for name, one in matched.items()
            if one.paths and (_folders(name), one.paths[0].parent) in foreign
        ]

    def _candidates(self, name: str, folder: Path) -> Match:
        if (exact := folder / name.replace("\\", "/")) in self.ids:
            return Match([exact])
        parts, (scope, hints) = name_parts(name), self.surroundings(folder)
        for ignored in range(len(parts)):
            if ignored < len(parts) - 1:
                paths: Sequence[Path] = self.by_ending.get(parts[ignored:], [])
                near: Sequence[Path] = [one for one in paths if self._is_near(one, scope, ())]
            else:
                paths = self.by_ending.get(parts[-1:], [])
                last = re.split(r"[/\\]", name)[-1] if ignored else name
                near = self._beside(last, folder) or self.nearby(last, scope, hints)
            found = near or paths
            if ignored:
                found = [one for one in found if self._may_lack(one, name, len(parts) - ignored)]
            if found:
                return Match(self._likeliest(found, name), ignored, far=not near)
        return Match([])

    def _may_lack(self, path: Path, name: str, shared: int) -> bool:
        """`audio/a.wav` may be `a.wav`, but `site2/a.wav` is not `site1/a.wav`."""
        unmatched = name_parts(name)[-shared - 1]
        if unmatched in self.folder_names and unmatched not in self.parts[path]:
            return False
        return is_absolute(name) or self.ids[path].count("/") < shared

    def _beside(self, name: str, folder: Path) -> Sequence[Path]:
        return self.by_folder.get(folder, {}).get(name_parts(name)[-1], [])

    def _surroundings(self, folder: Path) -> tuple[Path, Parts]:
        """The nearest folder with audio in or below it, and the audio's folders named from there.

        For `labels/site1` beside `audio/site1`, these are their parent and `site1`.
        """
        scope = next((one for one in (folder, *folder.parents) if one in self.ancestors), folder)
        below = name_parts(folder.relative_to(scope).as_posix())
        return scope, tuple(part for part in below if part in self.folder_names)

    def _nearby(self, name: str, scope: Path, hints: Parts) -> Sequence[Path]:
        stem = name_parts(name)[-1]
        pools = [self.by_ancestor.get((scope, stem), [])]
        pools += (self.by_folder_name.get((hint, stem), []) for hint in hints)
        for pool in self.by_ending.get((*hints, stem), []) if hints else [], min(pools, key=len):
            if near := [path for path in pool if self._is_near(path, scope, hints)]:
                return self._likeliest(near, name)
        return []

    def _is_near(self, path: Path, scope: Path, hints: Parts) -> bool:
        within = path.parts[: len(scope.parts)] == scope.parts
        return within and all(hint in self.parts[path] for hint in hints)

    def _likeliest(self, paths: Sequence[Path], name: str) -> Sequence[Path]:
        written = re.split(r"[/\\]", name)
        for test in (
            lambda path: written[-1] in (path.name, path.stem),
            lambda path: self.ids[path].count("/") + 1 == len(written),
        ):
            if len(paths) > 1:
                paths = [path for path in paths if test(path)] or paths
        return paths


def _folders(name: str) -> Parts:
    return name_parts(name)[:-1]
