"""Detecting in many files: naming them, skipping what is done, and carrying on past bad ones."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sed.cache import digest, file_identity
from sed.errors import UserError
from sed.formats.audio import AudioSource, Recording, printable
from sed.formats.detections import Detected
from sed.formats.resume_cache import ResumeCache
from sed.progress import progress
from sed.runtime.archive import Job, run_jobs
from sed.runtime.outputs import Outputs
from sed.runtime.pipeline import Plan
from sed.runtime.replay import Keeper, Replay
from sed.runtime.windows import Window

log = logging.getLogger(__name__)


class Reuse(NamedTuple):
    """What may spare a run its work: an output's finished recordings, and the network's outputs.

    `setup` stands for the model and the options: finished recordings of another are not reused.
    """

    ledger: ResumeCache | None = None
    setup: str = ""
    replay: Replay | None = None


class FileJob(Job):
    def __init__(self, name: str, source: AudioSource, reuse: Reuse) -> None:
        super().__init__(name, source)
        self.path, self.channel, self.reuse = source.path, source.channel, reuse
        self.identity, self.recalled, self.replayed = "", False, False
        self._keeper: Keeper | None = None

    def windows(self, plan: Plan) -> Iterator[Window]:
        ledger, _, replay = self.reuse
        if ledger and self.path.is_file():
            self.identity = file_identity(self.path)
            if known := ledger.result(self.name, self._inputs()):
                self.sample_rate, self.duration, events = known
                self.events, self.recalled = np.reshape(events, (-1, 4)), True
                return iter(())
        if replay and self.path.is_file():
            key = replay.key(file_identity(self.path), self.channel)
            if found := replay.events(key):
                (self.sample_rate, self.duration, self.events), self.replayed = found, True
                return iter(())
            self._keeper = Keeper(replay, key)
        return super().windows(plan)

    def take(self, window: Window, outputs: Outputs) -> Outputs:
        piece = super().take(window, outputs)
        if self._keeper and self._pipeline:
            self._keeper.push(piece)
            if window.last:
                self._keeper.finish(self.sample_rate, self.duration, self._pipeline.end)
        return piece

    def end(self) -> None:
        super().end()
        self._keeper = None
        if self.reuse.ledger and not (self.fault or self.recalled):
            result = [self.sample_rate, self.duration, self.events.tolist()]
            self.reuse.ledger.remember(self.name, self._inputs(), result)

    def detected(self, plan: Plan, start: datetime | None = None) -> Detected:
        highest = min(self.sample_rate, plan.predictor.system.sample_rate) / 2
        events = plan.detections(self.events)
        return Detected(
            printable(self.name), self.path, self.duration, highest, events, self.channel, start
        )

    def _inputs(self) -> str:
        return digest([self.reuse.setup, self.identity, self.channel])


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
    if replayed := sum(job.replayed for job in jobs):
        log.info("%d of %d files had their scores in the cache", replayed, len(jobs))


def _expected_duration(path: Path) -> float:
    try:
        return Recording(path).duration
    except (UserError, OSError):  # Its own job reports that.
        return np.inf
