"""An exported model, ready to find events in any audio."""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sed.errors import UserError
from sed.formats.audio import AudioSource, find_audio, printable
from sed.formats.audio.arrays import ArrayRecording, checked_rate
from sed.formats.audio.samples import ToMono
from sed.formats.text import Report, a_few, refuse
from sed.runtime.archive import Job, run_jobs
from sed.runtime.embedding import Embedder
from sed.runtime.live import Stream
from sed.runtime.outputs import Outputs, as_frames, concatenated
from sed.runtime.pipeline import Plan
from sed.runtime.postprocessing import PostProcessing
from sed.runtime.predictor import Predictor
from sed.runtime.windows import Window

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)
NARROW_SHARE = 0.9  # 44.1 kHz audio lacks next to nothing of what a 48 kHz model hears.

Audio = str | PathLike[str] | Iterable[str | PathLike[str]] | ArrayLike
Threshold = float | Mapping[str, float] | None
AnyJob = TypeVar("AnyJob", bound=Job)


class Detector:
    def __init__(self, predictor: Predictor, postprocessing: PostProcessing) -> None:
        self.predictor, self.postprocessing = predictor, postprocessing
        self.classes = tuple(postprocessing.by_class)
        self.sample_rate = predictor.system.sample_rate
        self._narrow_rates: set[float] = set()

    def detect(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        threshold: Threshold = None,
        on_progress: Callable[[float], object] | None = None,
        *,
        channel: int | None = None,
        on_error: Report = refuse,
    ) -> pd.DataFrame:
        """The events in a file, a folder, a list of those, or samples at `sample_rate`.

        The columns are filename, onset, offset, event_label and confidence. `threshold` replaces
        the model's own, for all classes or for those it names. `channel` counts from 1.
        `on_progress` is told the seconds of each further stretch of audio that is done. With
        `on_error`, a bad file's message goes there, and the other files are done.
        """
        plan, jobs = self.plan(threshold), _jobs(Job, audio, sample_rate, channel)
        good = self._run(plan, jobs, on_progress, on_error)
        return plan.rules.table({job.name: job.events for job in good})

    def scores(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        filtered: bool = False,
        channel: int | None = None,
        on_error: Report = refuse,
    ) -> pd.DataFrame:
        """A row for each frame: filename, onset, offset, and each class's score.

        `filtered` gives them after the model's filters, as the thresholds see them. For a model
        with an event decoder, a frame has the confidence of the best proposal there.
        """
        step, jobs = self.predictor.system.frame_seconds, _jobs(_Kept, audio, sample_rate, channel)

        def frames_of(job: _Kept) -> np.ndarray:
            outputs = job.outputs()
            frames = as_frames(outputs, max(1, math.ceil(job.duration / step - 1e-6)), step)
            is_filtered = filtered and outputs.frames is not None
            return self.postprocessing.filtered(frames, step) if is_filtered else frames

        good = self._run(self.plan(), jobs, None, on_error)
        return _frame_table(good, list(map(frames_of, good)), step, self.classes)

    def embed(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        on_error: Report = refuse,
    ) -> pd.DataFrame:
        """The rows of `scores`, with the frame's embedding in columns named 0, 1, 2 and so on.

        That is the context network's output, which the heads and the decoder are given.
        """
        step, jobs = self.predictor.system.frame_seconds, _jobs(_Kept, audio, sample_rate, channel)
        good = self._run(Plan(Embedder(self.predictor), PostProcessing({})), jobs, None, on_error)
        frames = [as_frames(job.outputs(), 0, step) for job in good]
        return _frame_table(good, frames, step, range(frames[0].shape[1] if frames else 0))

    def outputs(
        self,
        sources: Mapping[str, AudioSource],
        on_progress: Callable[[float], object] | None = None,
    ) -> dict[str, Outputs]:
        """What the network says of each whole recording, before any filter or threshold."""
        jobs = [_Kept(name, source) for name, source in sources.items()]
        return {
            job.name: job.outputs() for job in self._run(self.plan(), jobs, on_progress, refuse)
        }

    def stream(
        self,
        sample_rate: int,
        threshold: Threshold = None,
        *,
        delay: float | None = None,
        channel: int | None = None,
        channels: int = 1,
    ) -> Stream:
        """Detect in live audio, with `push(samples)` and at the end `flush()`.

        At the model's own delay the events are those of the same audio in a file. A shorter `delay`
        costs time and some accuracy. Given the number of `channels`, it allows for mixing them.
        """
        mono = ToMono(checked_rate(sample_rate), self.sample_rate)
        plan = self.plan(threshold, delay, mono.latency(1 if channel else channels))
        self._warn_if_narrow(sample_rate, ["the stream"])
        return Stream(plan, sample_rate, channel)

    def plan(
        self, threshold: Threshold = None, delay: float | None = None, latency: float = 0.0
    ) -> Plan:
        if "detection" not in self.predictor.system.tasks:
            raise UserError("this model names given segments: it was not trained to find events")
        if threshold is not None and not isinstance(threshold, Mapping):
            threshold = dict.fromkeys(self.classes, threshold)
        rules = self.postprocessing.with_thresholds(threshold or {})
        return Plan(self.predictor, rules, delay, latency)

    def warn_of_missing_band(self, jobs: Iterable[Job]) -> None:
        by_rate = defaultdict(list)
        for job in jobs:
            by_rate[job.sample_rate].append(printable(job.name) or "the array")
        for rate, names in by_rate.items():
            self._warn_if_narrow(rate, names)

    def _warn_if_narrow(self, rate: float, names: Sequence[str]) -> None:
        """Once for each rate, so that a loop over files does not fill the screen."""
        if rate < NARROW_SHARE * self.sample_rate and rate not in self._narrow_rates:
            self._narrow_rates.add(rate)
            log.warning(
                "warning: the model listens up to %g kHz, but there is nothing above %g kHz in "
                "%s%s: higher sounds cannot be found there",
                self.sample_rate / 2000,
                rate / 2000,
                f"{len(names)} recordings, " if len(names) > 1 else "",
                a_few(names),
            )

    def _run(
        self,
        plan: Plan,
        jobs: list[AnyJob],
        on_progress: Callable[[float], object] | None,
        on_error: Report,
    ) -> list[AnyJob]:
        """Returns the jobs that went well."""
        told: dict[Job, float] = defaultdict(float)
        with closing(run_jobs(plan, jobs)) as running:
            for job in running:
                if job.done and job.fault:
                    on_error(job.fault)
                elif on_progress and job.heard > told[job]:
                    on_progress(job.heard - told[job])
                    told[job] = job.heard
        good = [job for job in jobs if not job.fault]
        self.warn_of_missing_band(good)
        return good


class _Kept(Job):
    """A job that keeps the network's outputs."""

    pieces: list[Outputs]

    def windows(self, plan: Plan) -> Iterator[Window]:
        self.pieces = []
        return super().windows(plan)

    def take(self, window: Window, outputs: Outputs) -> Outputs:
        self.pieces.append(piece := super().take(window, outputs))
        return piece

    def outputs(self) -> Outputs:
        """The whole recording's. The pieces are let go."""
        pieces, self.pieces = self.pieces, []
        return concatenated(pieces)


def _frame_table(
    jobs: Sequence[Job], frames: Sequence[np.ndarray], step: float, columns: Sequence[object]
) -> pd.DataFrame:
    """Each job's (frames, columns), after its name and their times."""
    import pandas as pd

    names, edges = [], [np.zeros((0, 2))]
    for job, own in zip(jobs, frames, strict=True):
        times = np.append(np.arange(len(own)) * step, job.duration).round(4)
        names += [job.name] * len(own)
        edges.append(np.column_stack([times[:-1], times[1:]]))
    places = pd.DataFrame(np.concatenate(edges), columns=["onset", "offset"])
    places.insert(0, "filename", pd.Series(names, dtype=str))
    values = np.concatenate([np.zeros((0, len(columns)), np.float32), *frames])
    return pd.concat([places, pd.DataFrame(values, columns=list(columns), copy=False)], axis=1)


def _jobs(
    kind: type[AnyJob], audio: Any, sample_rate: int | None, channel: int | None
) -> list[AnyJob]:
    """A file is named as it was given, and one in a folder by its path through that folder."""
    given: Any = [audio] if isinstance(audio, str | PathLike) else audio
    given = list(given) if isinstance(given, Iterator) else given
    if not _names_files(given):
        return [kind("", ArrayRecording(given, sample_rate, channel))]
    paths: dict[str, Path] = {}
    for one in given:
        if not (path := Path(one).expanduser()).is_dir():
            paths[str(one)] = path
        elif files := find_audio(path):
            paths |= {str(Path(one, file.relative_to(path))): file for file in files}
        else:
            raise UserError(f"{one} holds no audio files")
    return [kind(printable(n), AudioSource(path, channel=channel)) for n, path in paths.items()]


def _names_files(given: Any) -> bool:
    """An empty list names no files, but an empty array is one of samples."""
    if isinstance(given, np.ndarray) and given.dtype.kind not in "OU":
        return False
    return isinstance(given, Iterable) and all(isinstance(one, str | PathLike) for one in given)
