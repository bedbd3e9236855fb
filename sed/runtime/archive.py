"""Many recordings at once: other threads decode them while this one runs the network.

A recording that fills a batch has its batches to itself, and shorter ones share with their
neighbours. Which windows meet in a batch depends on neither the timing nor the number of cores.
"""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from sed.errors import UserError
from sed.formats.audio import AudioSource, Recording
from sed.formats.audio.arrays import ArrayRecording
from sed.runtime.outputs import Outputs
from sed.runtime.pipeline import Pipeline, Plan
from sed.runtime.threads import interleaved
from sed.runtime.windows import Window

GROUP_BYTES = 1 << 23  # Of the files that one thread takes in a row,
GROUP_FILES = 256  # and their number.


class Job:
    """One recording, and what has been found in it."""

    def __init__(self, name: str, source: AudioSource | ArrayRecording) -> None:
        self.name, self.source = name, source
        self.events = np.zeros((0, 4))
        self.fault: str | None = None
        self.done = False
        self.sample_rate = self.duration = 0.0
        self.heard = 0.0
        """The seconds that the network has been through."""
        self._found: list[np.ndarray] = []
        self._pipeline: Pipeline | None = None

    def windows(self, plan: Plan) -> Iterator[Window]:
        """Runs in a decoding thread. It may yield nothing, if the result is known already."""
        source = self.source
        recording = Recording(source) if isinstance(source, AudioSource) else source
        self.sample_rate = recording.sample_rate
        self._pipeline = Pipeline(plan, self.sample_rate)
        return self._pipeline.windows(recording.blocks())

    def take(self, window: Window, outputs: Outputs) -> Outputs:
        """Returns the piece of the recording that the window settles."""
        assert self._pipeline
        piece, events = self._pipeline.take(window, outputs)
        self.heard = (
            window.first_frame * self._pipeline.cutter.system.frame_seconds + window.seconds
        )
        if len(events):
            self._found.append(events)
        if window.last:
            self.duration = self.heard = self._pipeline.mono.seconds
            self.events = np.concatenate([self.events, *self._found])
        return piece

    def end(self) -> None:
        self.done, self._pipeline, self._found = True, None, []


# Windows for the network, and the jobs that are over once it has heard them.
Batch = tuple[list[tuple[Job, Window]], list[Job]]


def run_jobs(plan: Plan, jobs: Sequence[Job]) -> Generator[Job, None, None]:
    """Yield a job whenever it has got further, and once more when it is `done`."""
    with closing(interleaved([_batches(plan, group) for group in _groups(jobs)])) as batches:
        for owned, over in batches:
            found = plan.predictor.predict(window for _, window in owned)
            for (job, _), (window, outputs) in zip(owned, found, strict=True):
                job.take(window, outputs)
                yield job
            for job in over:
                job.end()
                yield job


def _batches(plan: Plan, jobs: Iterable[Job]) -> Iterator[Batch]:
    size = plan.predictor.backend.batch_size
    shared: list[tuple[Job, Window]] = []
    waiting: list[Job] = []
    for job in jobs:
        own, is_long = [], False
        try:
            for window in job.windows(plan):
                own.append((job, window))
                if len(own) == size:
                    yield own, []
                    own, is_long = [], True
        except (UserError, OSError) as error:
            job.fault, own = str(error), []
        if is_long:
            yield own, [job]
            continue
        if len(shared) + len(own) > size:
            yield shared, waiting
            shared, waiting = [], []
        shared += own
        waiting.append(job)
    yield shared, waiting


def _groups(jobs: Sequence[Job]) -> Iterator[list[Job]]:
    group, size = [], 0
    for job in jobs:
        group.append(job)
        size += _bytes_of(job.source.path) if isinstance(job.source, AudioSource) else 0
        if size >= GROUP_BYTES or len(group) == GROUP_FILES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _bytes_of(path: Path) -> int:
    with suppress(OSError):  # Opening it will say what is wrong.
        return path.stat().st_size
    return 0
