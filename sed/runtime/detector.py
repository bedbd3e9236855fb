"""An exported model, ready to find events in any audio."""

from collections.abc import Callable, Iterator, Mapping
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import soxr
from numpy.typing import ArrayLike

from sed.errors import UserError
from sed.formats.audio import stream_audio
from sed.runtime.postprocessing import PostProcessing
from sed.runtime.predictor import Predictor

MOST_CHANNELS = 64


class Detector:
    def __init__(self, predictor: Predictor, postprocessing: PostProcessing) -> None:
        self.predictor, self.postprocessing = predictor, postprocessing
        self.classes = tuple(postprocessing.by_class)
        self.sample_rate = predictor.system.sample_rate

    def detect(
        self,
        audio: str | PathLike[str] | ArrayLike,
        sample_rate: int | None = None,
        threshold: float | Mapping[str, float] | None = None,
        on_progress: Callable[[float], object] | None = None,
    ) -> pd.DataFrame:
        """The events in a file, or in samples at `sample_rate`, with or without a channel axis.

        The columns are filename, onset, offset, event_label and confidence. `threshold` replaces
        the model's own, for all classes or for those it names. `on_progress` is told the seconds
        of each block of audio as it is read.
        """
        if isinstance(audio, str | PathLike):
            name, blocks = str(audio), stream_audio(Path(audio).expanduser(), self.sample_rate)
        else:
            name, blocks = "", iter([self._mono(audio, sample_rate)])
        rules, samples = self.rules_for(threshold), 0

        def counted() -> Iterator[np.ndarray]:
            nonlocal samples
            for block in blocks:
                samples += len(block)
                if on_progress:
                    on_progress(len(block) / self.sample_rate)
                yield block

        pieces = self.predictor.stream(self.predictor.windows(counted()))
        events = rules.stream(name, pieces, self.predictor.system.frame_seconds)
        events["offset"] = events["offset"].clip(upper=round(samples / self.sample_rate, 4))
        return events[events["offset"] > events["onset"]].reset_index(drop=True)

    def rules_for(self, threshold: float | Mapping[str, float] | None) -> PostProcessing:
        if "detection" not in self.predictor.system.tasks:
            raise UserError("this model names given segments: it was not trained to find events")
        if threshold is not None and not isinstance(threshold, Mapping):
            threshold = dict.fromkeys(self.classes, threshold)
        return self.postprocessing.with_thresholds(threshold or {})

    def _mono(self, audio: ArrayLike, sample_rate: int | None) -> np.ndarray:
        try:
            samples = np.asarray(audio)
        except ValueError:  # Such as the pair that soundfile.read returns.
            samples = np.array(None)
        if samples.dtype.kind not in "fiu":
            raise UserError("detect takes one file's path, or an array of samples and sample_rate")
        if samples.dtype in (np.int64, np.uint64):
            raise UserError("64-bit integers have no full scale: give int16, int32 or floats")
        if sample_rate is None or sample_rate <= 0:
            raise UserError("samples need their rate: detect(samples, sample_rate=...)")
        if samples.dtype.kind in "iu":
            limits = np.iinfo(samples.dtype)
            samples = (samples.astype(float) - limits.min) / (limits.max + 1 - limits.min) * 2 - 1
        if samples.ndim == 2 and 0 < min(samples.shape) <= MOST_CHANNELS:
            samples = samples.mean(int(np.argmin(samples.shape)))
        if samples.ndim != 1 or not samples.size or not np.isfinite(samples).all():
            raise UserError(
                "samples must be finite and not empty, with at most a channel axis more"
            )
        return soxr.resample(samples.astype(np.float32), sample_rate, self.sample_rate)
