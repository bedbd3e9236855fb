"""From outputs to events: each class's filter and threshold, and then the user's joins and names.

Events are arrays (events, 4), with the columns of `outputs`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sed.config import Decoding
from sed.config.parts import part_class
from sed.errors import UserError
from sed.formats.detections import Detection
from sed.intervals import runs_above, touching
from sed.labels.classes import find_class, named_class
from sed.runtime.filters import Boxes, Median, WholeRecording
from sed.runtime.outputs import (
    CLASS,
    NO_EVENTS,
    OFFSET,
    ONSET,
    SCORE,
    Outputs,
    in_order,
    passing,
    time_decimals,
)

# `detect` needs only the rules, so what whole sets need is imported where it is used.
if TYPE_CHECKING:
    import pandas as pd

    from sed.formats.scores import FrameScores

BLOCK_VALUES = 1 << 15  # Scores that are filtered in one call.
ROUNDING = 1e-9  # Of times in float64.


@dataclass(frozen=True)
class Rule:
    """`median` smooths over `seconds`. `boxes` and `relative_boxes` are cSEBB with that step
    filter, merging at `depth`. `module:Class` is a user's `Filter`, with its `options`. A decoder's
    proposals take only the threshold."""

    threshold: float
    filter: str
    seconds: float
    depth: float = 0.0
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def boxes(self) -> bool:
        return self.filter in ("boxes", "relative_boxes")

    def frame_filter(self, frame_seconds: float, compiled: bool = False) -> Median | WholeRecording:
        if self.filter == "median":
            return Median(self.size(frame_seconds), compiled)
        return WholeRecording(part_class(self.filter, "filter")(self.options, frame_seconds))

    def size(self, frame_seconds: float) -> int:
        return max(1, round(self.seconds / frame_seconds))

    def box_settings(self, frame_seconds: float) -> tuple[int, float, bool]:
        half = max(1, self.size(frame_seconds) // 2)
        return half, float(self.depth), self.filter == "relative_boxes"

    def filtered(self, scores: np.ndarray, frame_seconds: float) -> np.ndarray:
        """(frames, columns), each on its own. Boxes come back as flat runs of their confidence."""
        columns = scores.reshape(len(scores), -1)
        if not self.boxes:
            return self.frame_filter(frame_seconds, True).push(columns, True).reshape(scores.shape)
        flat, step = [], max(1, 8 * BLOCK_VALUES // len(scores))
        for some in np.split(columns, range(step, columns.shape[1], step), axis=1):
            settings = np.tile(self.box_settings(frame_seconds), (some.shape[1], 1))
            boxes = Boxes(settings, compiled=True).push(some, last=True)
            edges = (boxes[:, :2] + len(some) * boxes[:, [CLASS]]).astype(int)
            values = np.zeros(2 * len(boxes) + 1, scores.dtype)
            values[1::2] = boxes[:, SCORE]
            flat.append(values.repeat(np.diff(np.concatenate([[0], edges.ravel(), [some.size]]))))
        return np.concatenate(flat).reshape(-1, len(scores)).T.reshape(scores.shape)


@dataclass(frozen=True)
class PostProcessing:
    by_class: dict[str, Rule]
    names: Mapping[str, str] = field(default_factory=dict)
    """The user's class for any of the model's. Where several are one, their events are merged."""
    join_seconds: float = 0.0
    """Events of a class that are up to this far apart become one."""
    min_seconds: float = 0.0
    """Events that are shorter even then are dropped."""

    def __post_init__(self) -> None:
        for name in "join_seconds", "min_seconds":
            if not 0 <= (value := getattr(self, name)) < math.inf:
                raise UserError(f"{name} is {value}: it must be 0 or more")

    @classmethod
    def fixed(cls, decoding: Decoding, classes: Sequence[str]) -> Self:
        if (name := decoding.postprocessing) != "median":
            options = part_class(name, "filter").Options.of(decoding.options).as_json()
            return cls(dict.fromkeys(classes, Rule(decoding.threshold, name, 0, 0, options)))
        medians = per_class(decoding.median_seconds, classes, "median_seconds")
        return cls({c: Rule(decoding.threshold, "median", medians.get(c, 0.0)) for c in classes})

    def with_thresholds(self, thresholds: Mapping[str, float]) -> Self:
        """A user's class sets all of the model's that stand for it."""
        rules = dict(self.by_class)
        for name, value in thresholds.items():
            if not 0 <= value <= 1:
                raise UserError(f"the threshold of {name} is {value}: it must be from 0 to 1")
            ours = find_class(name, self.members)
            for label in self.members[ours] if ours else [named_class(name, rules)]:
                rules[label] = replace(rules[label], threshold=value)
        return replace(self, by_class=rules)

    @cached_property
    def members(self) -> dict[str, list[str]]:
        """The model's classes behind each of the user's."""
        members: dict[str, list[str]] = {}
        for label in self.by_class:
            members.setdefault(self.names.get(label, label), []).append(label)
        return members

    @cached_property
    def classes(self) -> list[str]:
        """Under the user's names. Finished events are numbered by these."""
        return list(self.members)

    @cached_property
    def numbers(self) -> np.ndarray:
        """Each of the model's classes' place in `classes`."""
        places = {name: number for number, name in enumerate(self.classes)}
        return np.array([places[self.names.get(label, label)] for label in self.by_class], int)

    @property
    def user_parts(self) -> list[str]:
        return sorted({rule.filter for rule in self.by_class.values() if ":" in rule.filter})

    @property
    def merges(self) -> bool:
        return bool(self.join_seconds) or len(self.classes) < len(self.by_class)

    @cached_property
    def thresholds(self) -> np.ndarray:
        return np.array([rule.threshold for rule in self.by_class.values()])

    @cached_property
    def class_thresholds(self) -> dict[str, float | None]:
        """By the user's names. None where the model's classes behind one have different ones."""
        found = ({self.by_class[c].threshold for c in own} for own in self.members.values())
        pairs = zip(self.classes, found, strict=True)
        return {name: float(min(own)) if len(own) == 1 else None for name, own in pairs}

    @cached_property
    def filters(self) -> dict[Rule, np.ndarray]:
        """The columns of each distinct filter."""
        alike = defaultdict(list)
        for column, rule in enumerate(self.by_class.values()):
            alike[replace(rule, threshold=0)].append(column)
        return {rule: np.array(columns) for rule, columns in alike.items()}

    def filtered(self, frames: np.ndarray, frame_seconds: float) -> np.ndarray:
        """(frames, ..., classes) of whole recordings, as the thresholds see them."""
        if len(self.filters) == 1:
            return next(iter(self.filters)).filtered(frames, frame_seconds)
        filtered = np.empty_like(frames)
        for rule, columns in self.filters.items():
            filtered[..., columns] = rule.filtered(frames[..., columns], frame_seconds)
        return filtered

    def pooled(self, scores: np.ndarray) -> np.ndarray:
        """From (..., the model's classes) to the highest for each of the user's."""
        if len(self.classes) == len(self.by_class):
            return scores
        order = np.argsort(self.numbers, kind="stable")
        firsts = np.searchsorted(self.numbers[order], np.arange(len(self.classes)))
        return np.maximum.reduceat(scores[..., order], firsts, axis=-1)

    def renamed(self, events: np.ndarray) -> np.ndarray:
        """With the numbers of the user's classes."""
        events = events.copy()
        events[:, CLASS] = self.numbers[events[:, CLASS].astype(int)]
        return events

    def joined(self, events: np.ndarray) -> np.ndarray:
        """A class's events that touch, or nearly, become one with their highest confidence."""
        if len(events) < 2:
            return events
        reach = events[:, OFFSET] + self.join_seconds + ROUNDING
        order, first = touching(events[:, CLASS], events[:, ONSET], reach)
        joined = np.maximum.reduceat(events[order], first)
        joined[:, ONSET] = events[order[first], ONSET]
        return joined

    def long_enough(self, events: np.ndarray) -> np.ndarray:
        return events[events[:, OFFSET] - events[:, ONSET] >= self.min_seconds - ROUNDING]

    def apply(
        self, outputs: Mapping[str, Outputs], frame_seconds: float, durations: Mapping[str, float]
    ) -> Detections:
        """For whole sets. Short recordings of one length are filtered side by side."""
        from sed.formats.scores import FrameScores

        raw = {name: found.frames for name, found in outputs.items() if found.frames is not None}
        alike, frames, decimals = defaultdict(list), {}, time_decimals(frame_seconds)
        for name, own in raw.items():
            alike[own.shape].append(name)
        for shape, names in alike.items():
            step = max(1, BLOCK_VALUES // math.prod(shape))
            for some in (names[first : first + step] for first in range(0, len(names), step)):
                block = self.filtered(np.stack([raw[name] for name in some], 1), frame_seconds)
                for name, own in zip(some, np.ascontiguousarray(block.swapaxes(0, 1)), strict=True):
                    times = np.arange(len(own) + 1) * frame_seconds
                    times[-1] = max(durations[name], times[-2] + 10 ** (1 - decimals))
                    frames[name] = FrameScores(times.round(decimals), own)
        rest = {name: one.proposals for name, one in outputs.items() if one.proposals is not None}
        return Detections(self, frame_seconds, durations, {n: frames[n] for n in raw}, rest)

    def rows(self, events: np.ndarray, frame_seconds: float) -> list[Detection]:
        """As they are written, without pandas."""
        events = in_order(events)
        times = events[:, :CLASS].round(time_decimals(frame_seconds)).tolist()
        rest = events[:, CLASS:].round(4).tolist()
        return [
            Detection(onset, offset, self.classes[int(label)], confidence)
            for (onset, offset), (label, confidence) in zip(times, rest, strict=True)
        ]

    def table(self, events: Mapping[str, np.ndarray], frame_seconds: float) -> pd.DataFrame:
        import pandas as pd

        from sed.events import CONFIDENCE, event_table

        ordered, decimals = list(map(in_order, events.values())), time_decimals(frame_seconds)
        rows = np.concatenate([NO_EVENTS, *ordered])
        columns = {
            "filename": np.repeat(np.array(list(events), object), [len(r) for r in ordered]),
            "onset": rows[:, ONSET].round(decimals),
            "offset": rows[:, OFFSET].round(decimals),
            "event_label": np.array(self.classes, object)[rows[:, CLASS].astype(int)],
            CONFIDENCE: rows[:, SCORE].round(4),
        }
        return pd.DataFrame(columns).astype(event_table(confidence=True).dtypes)


class PostProcessor:
    """One recording's outputs to its events. Any pieces give the same, and one may be all."""

    def __init__(self, rules: PostProcessing, frame_seconds: float) -> None:
        self.rules, self.step = rules, frame_seconds
        self.medians: list[tuple[np.ndarray, Median | WholeRecording]] = []
        boxed = {}
        for rule, columns in rules.filters.items():
            if not rule.boxes:
                self.medians.append((columns, rule.frame_filter(frame_seconds)))
            else:
                boxed.update(dict.fromkeys(columns, rule.box_settings(frame_seconds)))
        self.boxed = np.array(list(boxed))
        self.boxes = Boxes(np.array(list(boxed.values()))) if boxed else None
        self.found: list[np.ndarray] = []
        self._frames: list[np.ndarray] = []
        self._waiting = 0

    def push(self, piece: Outputs, end: float | None = None) -> np.ndarray:
        """The last piece comes with the recording's `end`, and returns its events."""
        if piece.frames is not None:  # Few, large calls are quicker.
            self._frames.append(piece.frames)
            self._waiting += piece.frames.size
            if end is None and self._waiting < BLOCK_VALUES:
                return NO_EVENTS
            piece = piece._replace(frames=np.concatenate(self._frames))
            self._frames, self._waiting = [], 0
        self.found.append(self._passing(piece, end is not None))
        if end is None:
            return NO_EVENTS
        events = np.concatenate(self.found)
        joins = self.rules.merges or piece.frames is not None
        return self._finished(self.rules.joined(events) if joins else events, end)

    def _passing(self, piece: Outputs, last: bool) -> np.ndarray:
        """What is above the thresholds. A run of frames is cut where the piece ends."""
        thresholds, runs = self.rules.thresholds, [NO_EVENTS]
        if piece.frames is None:
            assert piece.proposals is not None
            return self.rules.renamed(passing(piece.proposals, thresholds))
        for columns, median in self.medians:
            first, floors = median.done, thresholds[columns]
            if ((smooth := median.push(piece.frames[:, columns], last, floors)) > floors).any():
                own = runs_above(smooth, floors, np.arange(first, median.done + 1))
                runs.append(self._in_seconds(own, columns))
        if self.boxes:
            own = self._in_seconds(self.boxes.push(piece.frames[:, self.boxed], last), self.boxed)
            runs.append(passing(own, thresholds))
        return self.rules.renamed(np.concatenate(runs))

    def _in_seconds(self, runs: np.ndarray, columns: np.ndarray) -> np.ndarray:
        runs[:, CLASS] = columns[runs[:, CLASS].astype(int)]
        runs[:, :CLASS] *= self.step
        return runs

    def _finished(self, events: np.ndarray, end: float = math.inf) -> np.ndarray:
        """Cut at `end`, and without those that are too short to be wanted, or to be written."""
        events[:, OFFSET] = np.minimum(events[:, OFFSET], end)
        onsets, offsets = events[:, :CLASS].round(time_decimals(self.step)).T
        return self.rules.long_enough(events[offsets > onsets])


@dataclass(frozen=True)
class Detections:
    """A set's filtered `frames`, or its `proposals`, which can be tried at any thresholds."""

    rules: PostProcessing
    frame_seconds: float
    durations: Mapping[str, float]
    frames: dict[str, FrameScores]
    proposals: dict[str, np.ndarray]

    def above(self, thresholds: np.ndarray) -> pd.DataFrame:
        rules = self.rules
        found = {name: runs_above(s.values, thresholds, s.times) for name, s in self.frames.items()}
        found |= {name: passing(rows, thresholds) for name, rows in self.proposals.items()}
        if rules.merges:
            found = {name: rules.joined(rules.renamed(rows)) for name, rows in found.items()}
        if rules.min_seconds:
            found = {name: rules.long_enough(rows) for name, rows in found.items()}
        return rules.table(found, self.frame_seconds)

    @cached_property
    def events(self) -> pd.DataFrame:
        return self.above(self.rules.thresholds)

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """All events, however unsure. A median filter's edges need a threshold, so it keeps its."""
        if self.rules.merges:  # The unsure ones would run together.
            return self.events
        smoothed = np.array([not rule.boxes for rule in self.rules.by_class.values()])
        return self.above(np.where(smoothed & bool(self.frames), self.rules.thresholds, 0))

    @cached_property
    def scores(self) -> dict[str, FrameScores]:
        """Of the user's classes."""
        from sed.formats.scores import FrameScores
        from sed.scoring.tracks import scores_from_events

        rules = self.rules
        if self.frames:
            return {n: FrameScores(s.times, rules.pooled(s.values)) for n, s in self.frames.items()}
        found = {name: rules.renamed(rows) for name, rows in self.proposals.items()}
        durations = {name: self.durations[name] for name in found}
        return scores_from_events(rules.table(found, self.frame_seconds), durations, rules.classes)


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
