"""From outputs to events: a filter and a threshold for each class, which affect no other class."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from sed.config import Decoding
from sed.errors import UserError
from sed.events import CONFIDENCE, event_table, merge_touching
from sed.runtime.boxes import change_point_boxes
from sed.runtime.outputs import CLASS, LEAST_SCORE, OFFSET, ONSET, SCORE, Outputs
from sed.scoring import FrameScores, scores_from_events

# A stream of frame scores is filtered a block at a time, with a margin at either side.
BLOCK_SECONDS = 1800
MARGIN_SECONDS = 120


@dataclass(frozen=True)
class Rule:
    """`median` smooths over `seconds`. `boxes` and `relative_boxes` are cSEBB with that step
    filter, merging at `depth`. A decoder's proposals take only the threshold."""

    threshold: float
    filter: str
    seconds: float
    depth: float = 0.0

    def filtered(self, scores: np.ndarray, frame_seconds: float) -> np.ndarray:
        """One class's (frames,) scores. Boxes come back as flat runs of their confidence."""
        size = max(1, round(self.seconds / frame_seconds))
        if self.filter == "median":
            return median_filter(scores, size, mode="reflect")
        relative, flat = self.filter == "relative_boxes", np.zeros_like(scores)
        for first, stop, mean in change_point_boxes(
            scores, max(1, size // 2), self.depth, relative
        ):
            flat[int(first) : int(stop)] = mean if mean >= LEAST_SCORE else 0
        return flat


def runs_above(scores: np.ndarray, thresholds: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Proposals for the runs in (frames, classes) that pass, each with its highest score."""
    flat = np.pad(scores.T, ((0, 0), (1, 1)), constant_values=-1)
    labels, changes = np.nonzero(np.diff(flat > thresholds[:, None]))
    peaks = np.maximum.reduceat(flat.ravel(), labels * flat.shape[1] + changes + 1)[::2]
    return np.column_stack([times[changes[::2]], times[changes[1::2]], labels[::2], peaks])


@dataclass(frozen=True)
class Detections:
    """A set's post-processed output, from `frames` or from `proposals`."""

    rules: "PostProcessing"
    durations: Mapping[str, float]
    frames: dict[str, FrameScores]
    proposals: dict[str, np.ndarray]

    def above(self, thresholds: np.ndarray) -> pd.DataFrame:
        found = {name: runs_above(s.values, thresholds, s.times) for name, s in self.frames.items()}
        found |= {name: _passing(rows, thresholds) for name, rows in self.proposals.items()}
        return self.rules.table(found)

    @cached_property
    def events(self) -> pd.DataFrame:
        return self.above(self.rules.thresholds)

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """All events, however unsure. A median filter's edges need a threshold, so it keeps its."""
        smoothed = np.array([rule.filter == "median" for rule in self.rules.by_class.values()])
        return self.above(np.where(smoothed & bool(self.frames), self.rules.thresholds, 0))

    @cached_property
    def scores(self) -> dict[str, FrameScores]:
        durations = {name: self.durations[name] for name in self.proposals}
        return self.frames or scores_from_events(
            self.candidates, durations, list(self.rules.by_class)
        )


def _passing(proposals: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return proposals[proposals[:, SCORE] > thresholds[proposals[:, CLASS].astype(int)]]


@dataclass(frozen=True)
class PostProcessing:
    by_class: dict[str, Rule]

    @classmethod
    def fixed(cls, decoding: Decoding, classes: Sequence[str]) -> Self:
        medians = per_class(decoding.median_seconds, classes, "median_seconds")
        return cls({c: Rule(decoding.threshold, "median", medians.get(c, 0.0)) for c in classes})

    def with_thresholds(self, thresholds: Mapping[str, float]) -> Self:
        for label, value in thresholds.items():
            if label not in self.by_class:
                raise UserError(f"the model has no class {label!r}; it has {list(self.by_class)}")
            if not 0 <= value <= 1:
                raise UserError(f"the threshold of {label} is {value}: it must be from 0 to 1")
        rules = self.by_class.items()
        return type(self)(
            {c: replace(r, threshold=thresholds.get(c, r.threshold)) for c, r in rules}
        )

    @property
    def thresholds(self) -> np.ndarray:
        return np.array([rule.threshold for rule in self.by_class.values()])

    def filtered(self, frames: np.ndarray, frame_seconds: float) -> np.ndarray:
        columns = zip(self.by_class.values(), np.ascontiguousarray(frames.T), strict=True)
        return np.column_stack([rule.filtered(column, frame_seconds) for rule, column in columns])

    def apply(
        self, outputs: Mapping[str, Outputs], frame_seconds: float, durations: Mapping[str, float]
    ) -> Detections:
        frames, proposals = {}, {}
        for name, found in outputs.items():
            if found.frames is not None:
                times = np.arange(len(found.frames) + 1) * frame_seconds
                times[-1] = max(durations[name], times[-2] + 1e-3)
                frames[name] = FrameScores(
                    times.round(4), self.filtered(found.frames, frame_seconds)
                )
            elif found.proposals is not None:
                proposals[name] = found.proposals
        return Detections(self, durations, frames, proposals)

    def stream(self, name: str, pieces: Iterable[Outputs], frame_seconds: float) -> pd.DataFrame:
        """One recording's events, in memory that does not grow with its length."""
        found: list[np.ndarray] = []

        def frames() -> Iterator[np.ndarray]:
            for piece in pieces:
                if piece.frames is not None:
                    yield piece.frames
                elif piece.proposals is not None:
                    found.append(_passing(piece.proposals, self.thresholds))

        runs = []
        for first, block, core in _blocks(frames(), frame_seconds):
            scores = self.filtered(block, frame_seconds)[core]
            times = (first + np.arange(len(scores) + 1)) * frame_seconds
            runs.append(runs_above(scores, self.thresholds, times))
        events = self.table({name: np.concatenate(found or runs)})
        return merge_touching(events) if len(runs) > 1 else events

    def table(self, proposals: Mapping[str, np.ndarray]) -> pd.DataFrame:
        ordered = [
            rows[np.lexsort((rows[:, CLASS], rows[:, ONSET]))] for rows in proposals.values()
        ]
        rows = np.concatenate([np.zeros((0, 4)), *ordered])
        columns = {
            "filename": np.repeat(np.array(list(proposals), object), [len(r) for r in ordered]),
            "onset": rows[:, ONSET].round(4),
            "offset": rows[:, OFFSET].round(4),
            "event_label": np.array(list(self.by_class), object)[rows[:, CLASS].astype(int)],
            CONFIDENCE: rows[:, SCORE].round(4),
        }
        return pd.DataFrame(columns).astype(event_table(confidence=True).dtypes)


def _blocks(
    pieces: Iterable[np.ndarray], frame_seconds: float
) -> Iterator[tuple[int, np.ndarray, slice]]:
    """Yield the number of a block's first frame, the block with its margins, and its place."""
    size, margin = round(BLOCK_SECONDS / frame_seconds), round(MARGIN_SECONDS / frame_seconds)
    held: list[np.ndarray] = []
    first = lead = count = 0
    for piece in pieces:
        held.append(piece)
        count += len(piece)
        while count >= lead + size + margin:
            block = np.concatenate(held)
            yield first, block, slice(lead, lead + size)
            held, first, lead = [block[lead + size - margin :]], first + size, margin
            count = len(held[0])
    if held:
        yield first, np.concatenate(held), slice(lead, None)


def per_class(entries: Sequence[str], classes: Sequence[str], option: str) -> dict[str, float]:
    """Read `VALUE` for every class and `CLASS=VALUE` for one, which wins."""
    values: dict[str, float] = {}
    for entry in sorted(entries, key=lambda entry: "=" in entry):
        label, _, value = entry.rpartition("=")
        if label and label not in classes:
            raise UserError(f"{option} names {label!r}; the classes are {list(classes)}")
        try:
            values |= dict.fromkeys([label] if label else classes, float(value))
        except ValueError:
            raise UserError(f"{option} has {entry!r}: write a number, or CLASS=NUMBER") from None
    return values
