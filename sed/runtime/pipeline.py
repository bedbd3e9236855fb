"""One recording's way from samples to events. Files, arrays and live streams all take it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from sed.errors import UserError
from sed.formats.audio.samples import ToMono
from sed.formats.detections import Detection
from sed.runtime.outputs import OFFSET, ONSET, Outputs, in_order
from sed.runtime.postprocessing import PostProcessing
from sed.runtime.predictor import Predictor
from sed.runtime.tracking import EventTracker, Tracking
from sed.runtime.windows import (
    EagerCutter,
    EagerStitcher,
    Stitcher,
    Window,
    WindowCutter,
    hop_frames,
)


class Plan:
    """A model with its thresholds, and how soon after their ends it tells of events.

    `delay` is the most seconds of audio that may pass until then, and `latency` the part of them
    that resampling takes. Below the model's own delay, windows come more often.
    """

    def __init__(
        self,
        predictor: Predictor,
        rules: PostProcessing,
        delay: float | None = None,
        latency: float = 0.0,
    ) -> None:
        self.predictor, self.rules, self.classes = predictor, rules, list(rules.by_class)
        system, step = predictor.system, predictor.system.frame_seconds
        self.hop = hop_frames(system, predictor.decoding.window_overlap)
        if predictor.decoding.output == "frames":
            waiting = system.frames // 2 + self.hop
        else:  # Proposals are joined with the next window's, and take no filter.
            waiting = (system.frames + self.hop + 1) // 2 + self.hop
            bare = {c: replace(r, filter="median", seconds=0) for c, r in rules.by_class.items()}
            rules = PostProcessing(bare)
        self.tracking, self.lookahead = Tracking(rules, step), None
        fixed = latency + self.tracking.lag * step
        # A window waits for a frame more of audio, which shows that it is not the last.
        self.delay = fixed + (waiting - system.frames + 1) * step + system.window_seconds
        if delay is not None and not delay >= self.delay:
            if not delay + 1e-9 >= fixed + step:
                least = math.ceil(100 * (fixed + step) - 1e-6) / 100
                raise UserError(f"the delay is {delay:g} s: this model needs at least {least:g} s")
            waiting = min(system.frames, int((delay - fixed) / step + 1e-6))
            self.hop, self.lookahead = waiting - waiting // 2, waiting // 2
            self.delay = fixed + waiting * step

    def detections(self, events: np.ndarray) -> list[Detection]:
        return [
            Detection(onset, offset, self.classes[int(label)], confidence)
            for onset, offset, label, confidence in in_order(events).round(4).tolist()
        ]


class Pipeline:
    """`push` and `flush` make windows. The network's outputs for them go to `take`, in order.

    The two halves share nothing until the last window, so each may have a thread of its own.
    """

    def __init__(self, plan: Plan, sample_rate: float) -> None:
        system, lookahead = plan.predictor.system, plan.lookahead
        self.mono = ToMono(sample_rate, system.sample_rate)
        self.cutter = (WindowCutter if lookahead is None else EagerCutter)(system, plan.hop)
        self.stitcher = Stitcher(system) if lookahead is None else EagerStitcher(system, lookahead)
        self.tracker = EventTracker(plan.tracking)

    def push(self, block: np.ndarray) -> list[Window]:
        """`block` is (frames, channels)."""
        return self.cutter.push(self.mono.push(block))

    def flush(self) -> list[Window]:
        return [*self.cutter.push(self.mono.flush()), self.cutter.flush()]

    def windows(self, blocks: Iterable[np.ndarray]) -> Iterator[Window]:
        for block in blocks:
            yield from self.push(block)
        yield from self.flush()

    def take(self, window: Window, outputs: Outputs) -> tuple[Outputs, np.ndarray]:
        """The piece of the recording that is now settled, and the (events, 4) that have ended."""
        piece = self.stitcher.push(window, outputs)
        events = self.tracker.push(piece, window.last)
        return piece, ending_by(events, self.end if window.last else math.inf)

    @property
    def end(self) -> float:
        """Of the resampled audio, once it has been flushed."""
        return round(self.cutter.count / self.mono.target, 4)


def ending_by(events: np.ndarray, end: float) -> np.ndarray:
    """Cut at `end`, and without those that are too short to be written."""
    if not len(events):
        return events
    events[:, OFFSET] = np.minimum(events[:, OFFSET], end)
    return events[events[:, OFFSET].round(4) > events[:, ONSET].round(4)]
