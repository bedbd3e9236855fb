"""The clips that a table lists, and which of them are on disk or known to be missing."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

import soundfile

from sed.errors import UserError
from sed.formats.files import move_aside, remove_partials, write_text
from sed.formats.labels import read_labels

log = logging.getLogger(__name__)
NAME = re.compile(r"Y([\w-]{11,})_(\d+\.?\d*)_(\d+\.?\d*)\.wav", re.ASCII)
# A clip that ends with its video is up to a second shorter than its name says, also officially.
SLACK_SECONDS = 1.1


@dataclass(frozen=True)
class Clip:
    name: str
    video: str
    start: float
    stop: float
    last_onset: float

    def is_whole(self, path: Path) -> bool:
        """Whether the file is long enough for the clip's name and for its labels."""
        seconds = wav_seconds(path)
        return seconds > 0 and seconds >= max(
            self.stop - self.start - SLACK_SECONDS, self.last_onset
        )


def wav_seconds(path: Path) -> float:
    """0 for a file that is absent or unreadable."""
    try:
        return soundfile.info(path).duration
    except soundfile.LibsndfileError:
        return 0.0


def read_clips(table: Path) -> list[Clip]:
    """The clips of a table whose files are named `Y<video>_<start>_<stop>.wav`."""
    labels = read_labels(table)
    onsets = {} if labels.events is None else labels.events.groupby("filename")["onset"].max()
    clips = []
    for name in labels.recordings:
        if not (found := NAME.fullmatch(name)):
            raise UserError(f"{table}: {name!r} is not named like Y<video>_<start>_<stop>.wav")
        clips.append(Clip(name, found[1], float(found[2]), float(found[3]), onsets.get(name, 0)))
    if not clips:
        raise UserError(f"{table} lists no clips")
    return clips


class ClipSet:
    """A set's download. Its whole state is the clips in `folder` and the list of missing ones."""

    def __init__(self, name: str, clips: list[Clip], folder: Path, missing_list: Path) -> None:
        self.name, self.clips, self.folder, self.missing_list = name, clips, folder, missing_list
        text = missing_list.read_text(encoding="utf-8") if missing_list.exists() else ""
        self.missing = dict(line.partition("\t")[::2] for line in text.splitlines()[1:])
        self.present: set[Clip] = set()
        remove_partials(folder)
        for clip in clips:
            if clip.is_whole(path := folder / clip.name):
                self.present.add(clip)
            elif path.exists():
                log.info("%s is short or damaged: moved to %s", path, move_aside(path).name)

    def pending(self, count: int | None = None) -> list[Clip]:
        """Those of the first `count` clips that are neither here nor known to be missing."""
        absent = (clip for clip in self.clips[:count] if clip not in self.present)
        return [clip for clip in absent if clip.name not in self.missing]

    def mark_missing(self, clip: Clip, reason: object) -> None:
        self.missing[clip.name] = str(reason)
        rows = [("filename", "reason"), *self.missing.items()]
        write_text(self.missing_list, "".join(f"{name}\t{why}\n" for name, why in rows))

    def summary(self) -> str:
        here, pending = len(self.present), len(self.pending())
        missing = len(self.clips) - here - pending
        return (
            f"{self.name}: {here} of {len(self.clips)} clips are here"
            + (f", {missing} are missing (see {self.missing_list})" if missing else "")
            + (f", {pending} are still to fetch" if pending else "")
        )
