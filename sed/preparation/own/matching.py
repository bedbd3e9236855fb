"""Which audio file a label file means by a name."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath

from sed.formats.audio import AUDIO_SUFFIXES
from sed.formats.text import Report, a_few

Parts = tuple[str, ...]


class AudioIndex:
    """Finds files by the end of their paths, in any letter case, with any audio suffix or none."""

    def __init__(self, ids: dict[Path, str]) -> None:
        self.ids = ids
        self.folders = {path.parent for path in ids}
        self.by_ending: dict[Parts, list[Path]] = defaultdict(list)
        self.by_ancestor: dict[tuple[Path, str], list[Path]] = defaultdict(list)
        self.by_folder: dict[tuple[Path, str], list[Path]] = defaultdict(list)
        for path in ids:
            parts = _parts(path.parts)
            self.by_folder[path.parent, parts[-1]].append(path)
            for ancestor in path.parents:
                self.by_ancestor[ancestor, parts[-1]].append(path)
            for start in range(len(parts)):
                self.by_ending[parts[start:]].append(path)

    def candidates(self, name: str, folder: Path) -> tuple[int, list[Path]]:
        """The files that a label file in `folder` may mean, and how many parts were ignored."""
        written = PureWindowsPath(name)  # It takes either slash.
        if (exact := folder / written.as_posix()) in self.ids:
            return 0, [exact]
        parts = _parts(written.parts or ("",))
        if len(parts) == 1:
            around = (self.by_ancestor.get((one, parts[0])) for one in (folder, *folder.parents))
            nearest = self.by_folder.get((folder, parts[0])) or next(filter(None, around), [])
            return 0, self._likeliest(nearest, written, folder)
        for ignored in range(len(parts)):
            found = self.by_ending.get(parts[ignored:], [])
            if ignored and not written.anchor:
                # `site2/a.wav` is not `site1/a.wav`, but `audio/a.wav` may be `a.wav`.
                found = [path for path in found if self.ids[path].count("/") < len(parts) - ignored]
            if found:
                return ignored, self._likeliest(found, written, folder)
        return 0, []

    def match(self, names: Iterable[str], file: Path, report: Report) -> dict[str, Path | None]:
        """Each name's audio, or None where it is gone. Unclear names are reported and left out."""
        found = {name: self.candidates(name, file.parent) for name in names}
        named_fully = {
            paths[0]
            for name, (ignored, paths) in found.items()
            if len(paths) == 1 and not ignored and _folders(name)
        }
        matched: dict[str, Path | None] = {}
        claims: dict[Path, str] = {}
        for name, (ignored, paths) in found.items():
            if len(paths) > 1:
                report(f"{file}: {name} may be {a_few(paths)}; write its folder and suffix too")
            elif not paths or (ignored and paths[0] in named_fully):
                matched[name] = None
            elif ignored and _folders(claims.setdefault(paths[0], name)) != _folders(name):
                report(f"{file}: {claims[paths[0]]} and {name} may both be {paths[0]}; mend one")
            else:
                matched[name] = paths[0]
        return matched

    def _likeliest(self, paths: list[Path], written: PureWindowsPath, folder: Path) -> list[Path]:
        for test in (
            lambda path: path.is_relative_to(folder),
            lambda path: written.name in (path.name, path.stem),
            lambda path: self.ids[path].count("/") + 1 == len(written.parts),
        ):
            if len(paths) > 1:
                paths = [path for path in paths if test(path)] or paths
        return paths


def _parts(parts: Sequence[str]) -> Parts:
    # macOS spells accents in file names otherwise than people type them.
    *folders, name = (unicodedata.normalize("NFKC", part).casefold() for part in parts)
    stem, dot, suffix = name.rpartition(".")
    return (*folders, stem if dot + suffix in AUDIO_SUFFIXES else name)


def _folders(name: str) -> Parts:
    return _parts(PureWindowsPath(name).parts)[:-1]
