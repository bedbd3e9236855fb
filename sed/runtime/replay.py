"""Keeping a recording's stitched outputs, and finding its events in them at other thresholds."""

import zlib
from typing import NamedTuple

import numpy as np

from sed.cache import digest
from sed.formats.score_cache import ScoreCache
from sed.runtime.outputs import LEAST_SCORE, Outputs
from sed.runtime.pipeline import Plan, ending_by
from sed.runtime.tracking import EventTracker

PART_VALUES = 1 << 16
MANY_CLASSES = 64


class Replayed(NamedTuple):
    sample_rate: float
    duration: float
    events: np.ndarray


class Replay:
    """What the recordings of one run share. `network` stands for all that decides the outputs.

    Values are kept to the last bit. Of a model with many classes, nearly all scores are far below
    any threshold in use, and those are stored as zeros. That changes no event of a median filter.
    """

    def __init__(self, cache: ScoreCache, plan: Plan, network: str) -> None:
        self.cache, self.plan = cache, plan
        self.has_frames = plan.predictor.decoding.output == "frames"
        rules = plan.tracking.rules
        many = self.has_frames and len(rules) > MANY_CLASSES
        thinned = [many and r.filter == "median" and r.threshold >= LEAST_SCORE for r in rules]
        self.floors = LEAST_SCORE * np.array(thinned) if self.has_frames else np.zeros(4)
        self.setup = digest([network, self.floors.tolist()])

    def key(self, file_state: str, channel: int | None) -> str:
        return f"{self.setup} {file_state} {channel}"

    def events(self, key: str) -> Replayed | None:
        """None where the recording is not stored, whole and undamaged."""
        if not (about := self.cache.about(key)):
            return None
        tracker, found, running = EventTracker(self.plan.tracking), [], 0
        try:
            *facts, checksum = about
            sample_rate, duration, end, count, dtype = facts
            for number in range(count):
                content = self.cache.part(key, number)
                running = zlib.crc32(content, running)
                found.append(tracker.push(self._unpacked(content, dtype), number == count - 1))
        except (ValueError, IndexError, TypeError):
            return None
        if _sealed(facts, running) != checksum:
            return None
        self.cache.mark_used(key, about)
        return Replayed(sample_rate, duration, ending_by(np.concatenate(found), end))

    def packed(self, values: np.ndarray) -> bytes:
        """The number of rows, a bit for each value that says if it is kept, and those that are."""
        kept = values >= self.floors
        return len(values).to_bytes(4) + np.packbits(kept).tobytes() + values[kept].tobytes()

    def _unpacked(self, content: bytes, dtype: str) -> Outputs:
        shape = int.from_bytes(content[:4]), len(self.floors)
        size = shape[0] * shape[1]
        bits = np.frombuffer(content, np.uint8, -(-size // 8), 4)
        values = np.zeros(shape, dtype)
        kept = np.unpackbits(bits, count=size).view(bool).reshape(shape)
        values[kept] = np.frombuffer(content[4 + len(bits) :], dtype)
        frames, proposals = (values, None) if self.has_frames else (None, values)
        return Outputs(frames, proposals, np.zeros(0))


class Keeper:
    """Stores one recording's pieces as they come, so memory does not grow with its length."""

    def __init__(self, replay: Replay, key: str) -> None:
        self.replay, self.key = replay, key
        self.held: list[np.ndarray] = []
        self.size = self.count = self.running = 0

    def push(self, piece: Outputs) -> None:
        if self.size >= PART_VALUES:
            self.replay.cache.put(self.key, *self._part())
        values = piece.proposals if piece.frames is None else piece.frames
        assert values is not None
        self.held.append(values)
        self.size += values.size + 1

    def finish(self, sample_rate: float, duration: float, end: float) -> None:
        dtype, part = self.held[0].dtype.str, self._part()
        facts = [sample_rate, duration, end, self.count, dtype]
        self.replay.cache.put(self.key, *part, [*facts, _sealed(facts, self.running)])

    def _part(self) -> tuple[int, bytes]:
        content, self.held, self.size = self.replay.packed(np.concatenate(self.held)), [], 0
        self.count, self.running = self.count + 1, zlib.crc32(content, self.running)
        return self.count - 1, content


def _sealed(facts: list[object], running: int) -> int:
    return zlib.crc32(repr(facts).encode(), running)
