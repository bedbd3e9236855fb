"""Detecting in audio as it arrives."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from sed.errors import UserError
from sed.formats.audio import channel_columns, check_finite
from sed.formats.audio.arrays import MOST_CHANNELS, as_block
from sed.formats.audio.samples import BLOCK_FRAMES
from sed.runtime.pipeline import Pipeline, Plan
from sed.runtime.windows import Window

if TYPE_CHECKING:
    import pandas as pd


class Stream:
    """Made by `Detector.stream`. Times count from the first sample."""

    def __init__(self, plan: Plan, sample_rate: float, channel: int | None) -> None:
        self.plan, self.sample_rate, self.channel = plan, sample_rate, channel
        self.delay = plan.delay
        """The most seconds of audio between an event's end and the push that returns it."""
        self._pipeline, self._ended = Pipeline(plan, sample_rate), False
        self._channels: int | None = None

    @property
    def seconds(self) -> float:
        """The audio so far."""
        return self._pipeline.mono.seconds

    def push(self, samples: ArrayLike) -> "pd.DataFrame":
        """Take (samples,) or (samples, channels), and return the events that have now ended."""
        shape, channels = np.shape(samples), self._channels
        if not channels and len(shape) == 2 and shape[1] <= MOST_CHANNELS:
            channels = shape[1]  # A chunk may have fewer samples than channels.
        return self.plan.rules.table({"": self.push_block(as_block(samples, channels))})

    def flush(self) -> "pd.DataFrame":
        """End the stream, and return the events that are left."""
        return self.plan.rules.table({"": self.finish()})

    def push_block(self, block: np.ndarray) -> np.ndarray:
        """`push` without pandas: float32 (frames, channels) to proposals (events, 4)."""
        if self._ended:
            raise UserError("this stream was flushed: start another with .stream(sample_rate)")
        found = [np.zeros((0, 4))]
        if len(block):
            columns = channel_columns(self.channel, block.shape[1], "the stream")
            check_finite(block[:, columns], self.seconds, self.sample_rate, "the stream")
            self._channels = block.shape[1]
            for start in range(0, len(block), BLOCK_FRAMES):
                found += self._events(self._pipeline.push(block[start:][:BLOCK_FRAMES, columns]))
        return np.concatenate(found)

    def finish(self) -> np.ndarray:
        """`flush` without pandas."""
        windows = self._pipeline.flush() if self.seconds and not self._ended else []
        self._ended = True
        return np.concatenate([np.zeros((0, 4)), *self._events(windows)])

    def _events(self, windows: list[Window]) -> list[np.ndarray]:
        return [self._pipeline.take(*pair)[1] for pair in self.plan.predictor.predict(windows)]
