"""Detecting in many files: naming them, skipping what is done, and carrying on past bad ones."""

import logging
import os
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from sed.errors import UserError
from sed.formats.audio import AUDIO_SUFFIXES, AudioSource, Recording, find_files, printable
from sed.formats.detections import Detected
from sed.formats.files import digest
from sed.formats.freshness import file_identity
from sed.formats.resume_cache import ResumeCache
from sed.formats.text import a_few
from sed.progress import progress
from sed.runtime.archive import Job, run_jobs
from sed.runtime.pipeline import Plan
from sed.runtime.windows import Window

log = logging.getLogger(__name__)


def name_recordings(inputs: Sequence[Path]) -> dict[str, Path]:
    """Each file under its name within its input, or where those clash, its longer path."""
    found: dict[Path, str] = {}
    for given in inputs:
        whole = Path(os.path.normpath(given.absolute()))
        if not given.is_dir():
            found.setdefault(whole, given.name)
            continue
        for path in _audio_in(whole):
            found.setdefault(path, "/".join(path.parts[len(whole.parts) :]))
    if max(Counter(found.values()).values()) > 1:
        root = os.path.commonpath(list(found))
        return {path.relative_to(root).as_posix(): path for path in found}
    return {name: path for path, name in found.items()}


def _audio_in(folder: Path) -> list[Path]:
    audio, others = [], Counter[str]()
    for path in find_files(folder):
        if (suffix := path.suffix.lower()) in AUDIO_SUFFIXES:
            audio.append(path)
        else:
            others[suffix or "no suffix"] += 1
    if not audio:
        raise UserError(f"{folder} holds no audio files")
    if others:
        kinds = a_few((f"{count} with {suffix}" for suffix, count in others.most_common()), 6)
        log.info("Passed over files in %s that are not named as audio: %s", folder, kinds)
    return audio


class FileJob(Job):
    """`setup` stands for the model and the options: results of another are not reused."""

    def __init__(
        self, name: str, source: AudioSource, setup: str, cache: ResumeCache | None
    ) -> None:
        super().__init__(name, source)
        self.path, self.channel, self.setup, self.cache = source.path, source.channel, setup, cache
        self.identity, self.recalled = "", False

    def windows(self, plan: Plan) -> Iterator[Window]:
        if self.cache and self.path.is_file():
            self.identity = file_identity(self.path)
            if known := self.cache.result(self._key()):
                self.sample_rate, self.duration, events = known
                self.events, self.recalled = np.reshape(events, (-1, 4)), True
                return iter(())
        return super().windows(plan)

    def end(self) -> None:
        super().end()
        if self.cache and not (self.fault or self.recalled):
            self.cache.remember(
                self._key(), [self.sample_rate, self.duration, self.events.tolist()]
            )

    def detected(self, plan: Plan) -> Detected:
        highest = min(self.sample_rate, plan.predictor.system.sample_rate) / 2
        events = plan.detections(self.events)
        return Detected(
            printable(self.name), self.path, self.duration, highest, events, self.channel
        )

    def _key(self) -> str:
        return digest([self.setup, self.name, self.identity, self.channel])


def detect_files(plan: Plan, jobs: Sequence[FileJob]) -> Generator[FileJob, None, None]:
    """Yield each job that goes well as soon as it is done, which need not be in order."""
    durations: dict[Job, float] = {}  # Of the long recordings that are under way.
    shape, finished = "{l_bar}{bar}| {elapsed}<{remaining}", 0
    with (
        progress(None, "Detecting", total=len(jobs), bar_format=shape) as bar,
        closing(run_jobs(plan, jobs)) as running,
    ):
        for job in running:
            assert isinstance(job, FileJob)
            if job.done:
                finished += 1
                durations.pop(job, None)
                if not job.fault:
                    yield job
            elif not (bar.disable or job.duration or job in durations):
                durations[job] = _expected_duration(job.path)
            under_way = sum(min(0.99, one.heard / whole) for one, whole in durations.items())
            bar.update(finished + under_way - bar.n)
    if recalled := sum(job.recalled for job in jobs):
        log.info("%d of %d files were done already: skipped", recalled, len(jobs))


def _expected_duration(path: Path) -> float:
    try:
        return Recording(path).duration
    except (UserError, OSError):  # Its own job reports that.
        return np.inf
