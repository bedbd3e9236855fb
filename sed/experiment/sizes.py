"""How large a corpus is: as its recipe states before the download, or as its data folders are."""

import re
import runpy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml

from sed.config import System
from sed.errors import UserError
from sed.experiment.sets import RECOGNITION_VIEWS
from sed.formats.datadir import read_data_folder


@dataclass(frozen=True)
class Recordings:
    """Recordings of one set and about one length."""

    set: str
    labels: str
    """`strong`, `weak` or `unlabelled`."""
    count: int
    seconds: float
    """The length of each."""
    segments: int = 0
    """In all of them together."""
    segment_seconds: Sequence[float] = (0,)
    """A fair sample of the segments' lengths."""
    example: str = ""
    """One of their ids, for `valid_pattern`."""
    hdf5_rate: int | None = None
    """At this rate they are read in place, and not dumped."""

    def windows(self, system: System, overlap: float) -> float:
        if system.fits_window(self.seconds):
            return self.count
        spare = self.seconds / system.window_seconds - 1
        return self.count * (1 + spare / max(1 - overlap, 1 / system.frames))

    def segment_views(self, system: System) -> float:
        long = np.greater(self.segment_seconds, system.window_seconds)
        return self.segments * np.where(long, RECOGNITION_VIEWS, 1).mean()


@dataclass(frozen=True)
class CorpusSize:
    classes: tuple[str, ...]
    recordings: list[Recordings]
    download_bytes: float = 0

    def of_set(self, name: str, pattern: str = "") -> list[Recordings]:
        own = [some for some in self.recordings if some.set == name]
        if not own:
            names = ", ".join(dict.fromkeys(some.set for some in self.recordings))
            raise UserError(f"the corpus has no set named {name}, only {names}")
        return [some for some in own if re.search(pattern, some.example)]

    def dump_bytes(self, sample_rate: int) -> float:
        dumped = (some for some in self.recordings if some.hdf5_rate != sample_rate)
        return 4 * sample_rate * sum(some.count * some.seconds for some in dumped)


def stated_size(local: Path) -> CorpusSize | None:
    """From a corpus's local/sizes.yaml, and the CLASSES of its prepare.py."""
    if not (path := local / "sizes.yaml").exists():
        return None
    try:
        stated = yaml.safe_load(path.read_text(encoding="utf-8-sig"))
        recordings = [Recordings(**row) for row in stated["recordings"]]
        classes = tuple(runpy.run_path(str(local / "prepare.py"))["CLASSES"])
        return CorpusSize(classes, recordings, 1e9 * stated["download_gb"])
    except (yaml.YAMLError, KeyError, TypeError) as error:
        cause = " ".join(str(error).split())
        raise UserError(
            f"{path} needs download_gb and recordings, and prepare.py CLASSES ({cause}): "
            "see docs/gpus.md"
        ) from error


def measured_size(datadir: Path) -> CorpusSize | None:
    folders = [read_data_folder(path.parent) for path in sorted(datadir.glob("[!.]*/wav.scp"))]
    recordings = []
    for folder in folders:
        by_recording = () if folder.segments is None else folder.segments.groupby("filename")
        lengths = {name: list(own["offset"] - own["onset"]) for name, own in by_recording}
        recordings += [
            Recordings(
                folder.path.name,
                folder.kind,
                count=1,
                seconds=folder.durations[name],
                segments=len(lengths.get(name, ())),
                segment_seconds=lengths.get(name, (0,)),
                example=name,
                hdf5_rate=source.hdf5_rate,
            )
            for name, source in folder.audio.items()
        ]
    return CorpusSize(folders[0].classes, recordings) if folders else None
