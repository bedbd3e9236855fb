"""From outputs to events: a filter and a threshold for each class, which affect no other class."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from sed.config import Decoding
from sed.errors import UserError
from sed.formats.class_map import named_class
from sed.intervals import runs_above
from sed.runtime.outputs import CLASS, OFFSET, ONSET, SCORE, Outputs, in_order, passing

# `detect` needs only the rules, so what whole sets need is imported where it is used.
if TYPE_CHECKING:
    import pandas as pd

    from sed.formats.scores import FrameScores

SIDE_BY_SIDE = 1 << 15  # Scores that are filtered in one call.


@dataclass(frozen=True)
class Rule:
    """`median` smooths over `seconds`. `boxes` and `relative_boxes` are cSEBB with that step
    filter, merging at `depth`. A decoder's proposals take only the threshold."""

    threshold: float
    filter: str
    seconds: float
    depth: float = 0.0

    @property
    def relative(self) -> bool:
        return self.filter == "relative_boxes"

    def size(self, frame_seconds: float) -> int:
        return max(1, round(self.seconds / frame_seconds))

    def filtered(self, scores: np.ndarray, frame_seconds: float) -> np.ndarray:
        """(frames, columns), each on its own. Boxes come back as flat runs of their confidence."""
        size, columns = self.size(frame_seconds), scores.reshape(len(scores), -1)
        if self.filter != "median":
            from sed.runtime.compiled_boxes import flat_boxes

            boxes = flat_boxes(columns, max(1, size // 2), self.depth, self.relative)
            return boxes.reshape(scores.shape)
        from scipy.ndimage import median_filter

        # End to end, the columns take SciPy's quick path for one dimension.
        mirrored = np.pad(columns.T, ((0, 0), (size // 2, size // 2)), "symmetric")
        smooth = median_filter(mirrored.ravel(), size).reshape(mirrored.shape)
        return smooth[:, size // 2 :][:, : len(scores)].T.reshape(scores.shape)


@dataclass(frozen=True)
class Detections:
    """A set's post-processed output, from `frames` or from `proposals`."""

    rules: PostProcessing
    durations: Mapping[str, float]
    frames: dict[str, FrameScores]
    proposals: dict[str, np.ndarray]

    def above(self, thresholds: np.ndarray) -> pd.DataFrame:
        found = {name: runs_above(s.values, thresholds, s.times) for name, s in self.frames.items()}
        found |= {name: passing(rows, thresholds) for name, rows in self.proposals.items()}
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
        from sed.scoring.tracks import scores_from_events

        durations = {name: self.durations[name] for name in self.proposals}
        return self.frames or scores_from_events(
            self.candidates, durations, list(self.rules.by_class)
        )


@dataclass(frozen=True)
class PostProcessing:
    by_class: dict[str, Rule]

    @classmethod
    def fixed(cls, decoding: Decoding, classes: Sequence[str]) -> Self:
        medians = per_class(decoding.median_seconds, classes, "median_seconds")
        return cls({c: Rule(decoding.threshold, "median", medians.get(c, 0.0)) for c in classes})

    def with_thresholds(self, thresholds: Mapping[str, float]) -> Self:
        thresholds = {named_class(name, self.by_class): v for name, v in thresholds.items()}
        for label, value in thresholds.items():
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
        """(frames, ..., classes)"""
        if len(self._alike) == 1:
            return next(iter(self._alike)).filtered(frames, frame_seconds)
        filtered = np.empty_like(frames)
        for rule, columns in self._alike.items():
            filtered[..., columns] = rule.filtered(frames[..., columns], frame_seconds)
        return filtered

    def _all_filtered(
        self, frames: Mapping[str, np.ndarray], frame_seconds: float
    ) -> dict[str, np.ndarray]:
        """Short recordings of one length go side by side, which saves most of the calls."""
        alike, filtered = defaultdict(list), dict[str, np.ndarray]()
        for name, own in frames.items():
            alike[own.shape].append(name)
        for shape, names in alike.items():
            step = max(1, SIDE_BY_SIDE // math.prod(shape))
            for some in (names[first : first + step] for first in range(0, len(names), step)):
                block = self.filtered(np.stack([frames[name] for name in some], 1), frame_seconds)
                filtered.update(zip(some, np.ascontiguousarray(block.swapaxes(0, 1)), strict=True))
        return filtered

    @cached_property
    def _alike(self) -> dict[Rule, list[int]]:
        """The classes of each distinct filter."""
        alike = defaultdict(list)
        for column, rule in enumerate(self.by_class.values()):
            alike[replace(rule, threshold=0)].append(column)
        return alike

    def apply(
        self, outputs: Mapping[str, Outputs], frame_seconds: float, durations: Mapping[str, float]
    ) -> Detections:
        from sed.formats.scores import FrameScores

        raw = {name: found.frames for name, found in outputs.items() if found.frames is not None}
        filtered, frames, proposals = self._all_filtered(raw, frame_seconds), {}, {}
        for name, found in outputs.items():
            if found.frames is not None:
                times = np.arange(len(found.frames) + 1) * frame_seconds
                times[-1] = max(durations[name], times[-2] + 1e-3)
                frames[name] = FrameScores(times.round(4), filtered[name])
            elif found.proposals is not None:
                proposals[name] = found.proposals
        return Detections(self, durations, frames, proposals)

    def table(self, proposals: Mapping[str, np.ndarray]) -> pd.DataFrame:
        import pandas as pd

        from sed.events import CONFIDENCE, event_table

        ordered = [in_order(rows) for rows in proposals.values()]
        rows = np.concatenate([np.zeros((0, 4)), *ordered])
        columns = {
            "filename": np.repeat(np.array(list(proposals), object), [len(r) for r in ordered]),
            "onset": rows[:, ONSET].round(4),
            "offset": rows[:, OFFSET].round(4),
            "event_label": np.array(list(self.by_class), object)[rows[:, CLASS].astype(int)],
            CONFIDENCE: rows[:, SCORE].round(4),
        }
        return pd.DataFrame(columns).astype(event_table(confidence=True).dtypes)


def per_class(entries: Sequence[str], classes: Sequence[str], option: str) -> dict[str, float]:
    """Read `VALUE` for every class and `CLASS=VALUE` for one, which wins."""
    values: dict[str, float] = {}
    for entry in sorted(entries, key=lambda entry: "=" in entry):
        label, _, value = entry.rpartition("=")
        try:
            values |= dict.fromkeys(
                [named_class(label, classes)] if label else classes, float(value)
            )
        except UserError as error:
            raise UserError(f"{option}: {error}") from None
        except ValueError:
            raise UserError(f"{option} has {entry!r}: write a number, or CLASS=NUMBER") from None
    return values
