"""Detecting in audio as it arrives. Memory stays flat, however long it runs."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from sed.errors import UserError
from sed.formats.audio import channel_columns, check_finite
from sed.formats.audio.arrays import MOST_CHANNELS, as_block
from sed.formats.audio.samples import BLOCK_FRAMES, ToMono
from sed.runtime.outputs import CLASS, NO_EVENTS, OFFSET, ONSET, SCORE, Outputs, passing
from sed.runtime.postprocessing import ROUNDING, PostProcessing, PostProcessor
from sed.runtime.predictor import Predictor
from sed.runtime.windows import (
    EagerCutter,
    EagerStitcher,
    Stitcher,
    Window,
    WindowCutter,
    hop_frames,
)

if TYPE_CHECKING:
    import pandas as pd

# A quiet box may stay unfinished for hours. None under this share of its threshold is awaited.
QUIET_SHARE = 0.5


class Stream:
    """Made by `Detector.stream`. Times count from the first sample."""

    def __init__(
        self,
        predictor: Predictor,
        rules: PostProcessing,
        sample_rate: float,
        delay: float | None,
        channel: int | None,
        channels: int,
        onsets: bool,
    ) -> None:
        system, step = predictor.system, predictor.system.frame_seconds
        self.predictor, self.rules, self.channel = predictor, rules, channel
        self._mono = ToMono(sample_rate, system.sample_rate)
        self._channels, self._earlier_seconds, self._flushed = 0, 0.0, False
        hop = hop_frames(system, predictor.decoding.window_overlap)
        waiting = system.frames // 2 + hop
        if predictor.decoding.output != "frames":
            # Proposals take no filter, and are paired with those of the next window.
            waiting = hop + (system.frames if rules.merges else (system.frames + hop + 1) // 2)
            bare = {c: replace(r, filter="median", seconds=0) for c, r in rules.by_class.items()}
            rules = replace(rules, by_class=bare)
        if rules.user_parts:
            raise UserError(f"{rules.user_parts[0]} filters whole recordings, so give it files")
        self._post = LivePostProcessor(rules, step, onsets)
        fixed = self._mono.latency(1 if channel else channels) + self._post.lag * step
        # A window waits for a frame more of audio, which shows that it is not the last.
        own = fixed + (waiting - system.frames + 1) * step + system.window_seconds
        self._cutter = WindowCutter(system, hop)
        self._stitcher: Stitcher | EagerStitcher = Stitcher(system)
        if delay is not None and not delay >= own:
            if not delay + ROUNDING >= fixed + step:
                unit = 10 ** (math.floor(math.log10(fixed + step)) - 2)
                least = math.ceil((fixed + step) / unit - 1e-6) * unit
                raise UserError(f"the delay is {delay:g} s: this model needs at least {least:g} s")
            waiting = min(system.frames, int((delay - fixed) / step + 1e-6))
            self._cutter = EagerCutter(system, waiting - waiting // 2)
            self._stitcher, own = EagerStitcher(system, waiting // 2), fixed + waiting * step
        self.delay = own + rules.join_seconds
        """The most seconds of audio between an event's end and the push that returns it."""
        self.onset_delay = own + (rules.min_seconds and rules.min_seconds + rules.join_seconds)
        """The same, between its start and the row that announces it."""

    @property
    def seconds(self) -> float:
        """The audio so far."""
        return self._earlier_seconds + self._mono.seconds

    def push(self, samples: ArrayLike) -> pd.DataFrame:
        """Take (samples,) or (samples, channels), and return the events that have now ended."""
        shape, channels = np.shape(samples), self._channels
        if not channels and len(shape) == 2 and shape[1] <= MOST_CHANNELS:
            channels = shape[1]  # A chunk may have fewer samples than channels.
        return self._table(self.push_block(as_block(samples, channels), self._mono.rate))

    def flush(self) -> pd.DataFrame:
        """End the stream, and return the events that are left."""
        return self._table(self.finish())

    def push_block(self, block: np.ndarray, sample_rate: float) -> np.ndarray:
        """`push` without pandas, for float32 (frames, channels) whose format may change."""
        if self._flushed:
            raise UserError("this stream was flushed: start another with .stream(sample_rate)")
        if not len(block):
            return NO_EVENTS
        columns = channel_columns(self.channel, block.shape[1], "the stream")
        check_finite(block[:, columns], self.seconds, sample_rate, "the stream")
        found = []
        if (sample_rate, block.shape[1]) != (self._mono.rate, self._channels):
            found.append(self._events(self._cutter.push(self._mono.flush())))
            self._earlier_seconds, self._channels = self.seconds, block.shape[1]
            self._mono = ToMono(sample_rate, self._mono.target)
        for start in range(0, len(block), BLOCK_FRAMES):
            samples = self._mono.push(block[start : start + BLOCK_FRAMES, columns])
            found.append(self._events(self._cutter.push(samples)))
        return np.concatenate(found)

    def finish(self) -> np.ndarray:
        """`flush` without pandas."""
        was_open, self._flushed = self.seconds and not self._flushed, True
        if not was_open:
            return NO_EVENTS
        return self._events([*self._cutter.push(self._mono.flush()), self._cutter.flush()])

    def _events(self, windows: list[Window]) -> np.ndarray:
        found = [NO_EVENTS]
        for window, outputs in self.predictor.predict(windows):
            if (piece := self._stitcher.push(window, outputs)).proposals is not None:
                assert isinstance(self._stitcher, Stitcher)
                self._post.expect(self._stitcher.begun(), window.first_frame)
            end = self._cutter.count / self._mono.target if window.last else None
            found.append(self._post.push(piece, end))
        return np.concatenate(found)

    def _table(self, events: np.ndarray) -> pd.DataFrame:
        if not len(events):  # As after most pushes. A copy is many times quicker than a new table.
            return self._empty_table.copy()
        return self.rules.table({"": events}, self.predictor.system.frame_seconds)

    @cached_property
    def _empty_table(self) -> pd.DataFrame:
        return self.rules.table({"": NO_EVENTS}, self.predictor.system.frame_seconds)


class LivePostProcessor(PostProcessor):
    """Returns each event once nothing can join it any more, and with `onsets` as it begins."""

    def __init__(self, rules: PostProcessing, frame_seconds: float, onsets: bool) -> None:
        super().__init__(rules, frame_seconds)
        self.pending, self.proposals, self.frame = NO_EVENTS, NO_EVENTS, 0
        patience = 2 * self.boxes.reach + 1 if self.boxes else 0
        self.alarms = Alarms(patience) if onsets else None
        reaches = [median.reach for _, median in self.medians]
        self.lag = max(*reaches, self.boxes.reach + onsets if self.boxes else 0, 0)
        """The frames that must follow an edge before the filters can tell of it."""

    def expect(self, proposals: np.ndarray, frame: int) -> None:
        """A decoder's `proposals` that have begun. Any others will begin at `frame` or later."""
        self.proposals, self.frame = proposals, frame

    def push(self, piece: Outputs, end: float | None = None) -> np.ndarray:
        rules = self.rules
        self.frame += 0 if piece.frames is None else len(piece.frames)
        events = np.concatenate([self.pending, self._passing(piece, end is not None)])
        joins = rules.merges or piece.frames is not None
        events = rules.joined(events) if joins else events
        unfinished, earliest = self._unfinished(piece) if end is None else (NO_EVENTS, None)
        waits = np.zeros(len(events), bool)
        if joins and earliest is not None:
            reach = events[:, OFFSET] + rules.join_seconds + ROUNDING
            waits = reach >= earliest[events[:, CLASS].astype(int)]
        self.pending, ended = events[waits], self._finished(events[~waits], end or math.inf)
        if not self.alarms:
            return ended
        begun = np.concatenate([self.pending, unfinished])
        begun = rules.long_enough(rules.joined(begun) if joins else begun)
        if rules.merges and self.medians and piece.frames is not None:
            # A class with a longer filter may yet show that the event began earlier.
            begun = begun[begun[:, ONSET] < min(one.done for _, one in self.medians) * self.step]
        return self.alarms.rows(begun, ended, self.frame, end is not None)

    def _unfinished(self, piece: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """The boxes or proposals that pass so far, and when each class's next run can begin."""
        rules, held = self.rules, self.proposals
        starts = np.full(len(rules.by_class), self.frame * self.step)
        for columns, median in self.medians if piece.frames is not None else ():
            starts[columns] = median.done * self.step
        if self.boxes:
            boxes, frames = self.boxes.unfinished()
            held, starts[self.boxed] = self._in_seconds(boxes, self.boxed), frames * self.step
        loud = held[held[:, SCORE] > QUIET_SHARE * rules.thresholds[held[:, CLASS].astype(int)]]
        np.minimum.at(starts, loud[:, CLASS].astype(int), loud[:, ONSET])
        return rules.renamed(passing(held, rules.thresholds)), -rules.pooled(-starts)


class Alarms:
    """Gives each onset a row without an offset, and later one row that closes it.

    That is its event, or where that came to nothing, a row without a confidence. A box's mean dips
    as it ends, so an onset is given up only after `patience` frames in which it has not passed.
    """

    def __init__(self, patience: int) -> None:
        self.patience = patience
        self.open: dict[tuple[float, float], tuple[float, int]] = {}
        """By class and onset: how far it reached when it last passed, and at which frame."""

    def rows(self, begun: np.ndarray, ended: np.ndarray, frame: int, last: bool) -> np.ndarray:
        """`begun` has the unfinished events that pass at `frame`."""
        opened = []
        for onset, offset, label, score in [*ended.tolist(), *begun.tolist()]:
            if (label, onset) not in self.open:
                opened.append((onset, math.nan, label, score))
            self.open[label, onset] = offset, frame
        for onset, _, label, _ in ended.tolist():
            self.open.pop((label, onset), None)
        passes = {(label, onset) for onset, _, label, _ in begun.tolist()}
        replaced, withdrawn = {label for _, _, label, _ in opened}, []
        for label, onset in self.open.keys() - passes:
            offset, passed = self.open[label, onset]
            if last or label in replaced or frame - passed > self.patience:
                withdrawn.append((onset, offset, label, math.nan))
                del self.open[label, onset]
        return np.array([*withdrawn, *opened, *ended.tolist()]).reshape(-1, 4)
