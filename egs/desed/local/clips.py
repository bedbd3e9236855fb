"""Fetching AudioSet's clips at a pace that YouTube allows, without taking refusals for losses."""

import logging
import random
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from prepare import wav_seconds
from tqdm import tqdm
from youtube import Failure, Gone, Throttled, YtDlp, cut

from sed.errors import UserError
from sed.files import atomic_path, move_aside, remove_partials, write_text
from sed.formats.labels import read_labels

log = logging.getLogger("sed.download")
NAME = re.compile(r"Y([\w-]{11,})_(\d+\.?\d*)_(\d+\.?\d*)\.wav", re.ASCII)
# A clip that ends with its video is up to a second shorter than its name says, also officially.
SLACK_SECONDS = 1.1
TRIES = 4  # of a clip, in one run
FAILURES_IN_A_ROW = 10  # after which we test whether YouTube serves us at all
PAUSES = (25, 50, 100, 200, 400, 800)  # in requests not made; a block lasts up to an hour
UNEXPLAINED_SHARE = 0.01  # More failures than this are not the videos' own.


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


class _TooShort(Exception):
    pass


class Fetcher:
    """A blocked client may be told that any video is unavailable. So a failure is blamed on its
    video only once another video has arrived after it.

    `served` names videos that are known to exist. `bar` counts the clips that are settled.
    """

    def __init__(
        self, yt_dlp: YtDlp, videos_per_hour: float, scratch: Path, served: list[str], bar: tqdm
    ) -> None:
        self.yt_dlp, self.scratch, self.served, self.bar = yt_dlp, scratch, served, bar
        self.interval = 3600 / videos_per_hour
        self.next_request = 0.0
        self.pauses = iter(PAUSES)

    def fetch(self, clip_set: ClipSet, count: int | None = None) -> None:
        """Try for the set's first `count` clips. Throttled ones stay pending."""
        self.bar.set_postfix_str(f"now {clip_set.name}", refresh=False)
        failures: dict[Clip, Failure] = {}
        for _ in range(TRIES):
            failures = dict(self._try_each(clip_set, clip_set.pending(count)))
        unexplained = {clip: why for clip, why in failures.items() if type(why) is Failure}
        if len(unexplained) <= UNEXPLAINED_SHARE * len(clip_set.clips):
            for clip, why in unexplained.items():
                self._give_up(clip_set, clip, why)
        if left := clip_set.pending(count):
            log.warning("%s: %d clips failed (%s)", clip_set.name, len(left), failures[left[0]])

    def _try_each(self, clip_set: ClipSet, clips: list[Clip]) -> Iterator[tuple[Clip, Failure]]:
        """Yield the clips that are to be tried again, and why."""
        in_doubt: dict[Clip, Failure] = {}
        for clip in clips:
            refusal = None
            try:
                self._fetch_clip(clip_set, clip)
            except Failure as failure:
                in_doubt[clip] = failure
                if isinstance(failure, Throttled):
                    refusal = failure
                elif len(in_doubt) < FAILURES_IN_A_ROW and clip != clips[-1]:
                    continue
                elif not self._is_serving():
                    refusal = Throttled(str(failure))
            for failed, why in in_doubt.items():
                if isinstance(why, Gone) and not refusal:
                    self._give_up(clip_set, failed, why)
                else:
                    yield failed, refusal or why
            in_doubt.clear()
            if refusal:
                self._wait_out(refusal)

    def _fetch_clip(self, clip_set: ClipSet, clip: Clip) -> None:
        try:
            with (
                self._audio(clip.video) as audio,
                atomic_path(clip_set.folder / clip.name) as partial,
            ):
                cut(audio, clip.start, clip.stop, partial)
                if not clip.is_whole(partial):
                    raise _TooShort
        except _TooShort:
            self._give_up(clip_set, clip, "The video ends before the clip does")
        else:
            clip_set.present.add(clip)
            self.bar.update()
        self.served.append(clip.video)

    def _give_up(self, clip_set: ClipSet, clip: Clip, reason: object) -> None:
        clip_set.mark_missing(clip, reason)
        self.bar.update()

    @contextmanager
    def _audio(self, video: str) -> Iterator[Path]:
        time.sleep(max(0, self.next_request - time.monotonic()))
        self.next_request = time.monotonic() + self.interval
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            audio = self.yt_dlp.fetch_audio(video, Path(folder))
            self.pauses = iter(PAUSES)
            yield audio

    def _is_serving(self) -> bool:
        if not self.served:
            return False
        try:
            with self._audio(random.choice(self.served)):
                return True
        except Failure:
            return False

    def _wait_out(self, refusal: Failure) -> None:
        mend = "update yt-dlp" if self.yt_dlp.cookies else "give --cookies FILE, or update yt-dlp"
        for pause in self.pauses:
            seconds = pause * self.interval
            log.warning(
                "YouTube refuses (%s). Waiting %.0f min; if this goes on, %s",
                *(refusal, seconds / 60, mend),
            )
            time.sleep(seconds)
            if not self.served or self._is_serving():
                return
        raise UserError(f"YouTube keeps refusing ({refusal}): run again later to resume, or {mend}")
