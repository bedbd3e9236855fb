"""Running a back end over windows, in batches."""

import math
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import islice
from typing import TypeVar

import numpy as np

from sed.config import Decoding, System
from sed.errors import UserError
from sed.formats.audio.samples import has_signal
from sed.runtime.outputs import CLASS, OFFSET, Backend, Outputs, WindowOutputs
from sed.runtime.proposals import fuse, proposals_of
from sed.runtime.windows import Window, cut_windows

Item = TypeVar("Item")


class Predictor:
    columns: list[int] | None = None

    def __init__(self, backend: Backend, system: System, decoding: Decoding) -> None:
        self.backend, self.system, self.decoding = backend, system, decoding
        if decoding.output != "events" and system.frame_head == "none" and not system.tags_only:
            raise UserError(f"output {decoding.output} needs a frame_head: set output to events")
        if decoding.output != "frames" and system.decoder == "none":
            raise UserError(f"output {decoding.output} needs a decoder: set output to frames")

    def select(self, columns: list[int]) -> "Predictor":
        """For some of its classes."""
        chosen = copy(self)
        chosen.columns = columns if self.columns is None else [self.columns[n] for n in columns]
        return chosen

    def windows(self, blocks: Iterable[np.ndarray]) -> Iterator[Window]:
        return cut_windows(blocks, self.system, self.decoding.window_overlap)

    def predict(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Outputs]]:
        for batch in self.batches(windows):
            yield from self.heard(batch, self._run(batch))

    def heard(self, batch: list[Window], found: WindowOutputs) -> Iterator[tuple[Window, Outputs]]:
        """A window with no signal scores zero. A front end would scale its rounding up to noise."""
        interpreted = self.interpret(found, [window.seconds for window in batch])
        for window, outputs in zip(batch, interpreted, strict=True):
            sounds = has_signal(window.samples)
            yield window, outputs if sounds else _nothing_like(outputs)

    def recognise(self, windows: Iterable[Window]) -> np.ndarray:
        """(windows, classes): what each window is, if it is one thing."""
        found = [self._run(batch).recognition for batch in self.batches(windows)]
        return np.concatenate([probs for probs in found if probs is not None])

    def batches(self, items: Iterable[Item]) -> Iterator[list[Item]]:
        remaining = iter(items)
        while batch := list(islice(remaining, self.backend.batch_size)):
            yield batch

    def valid_frames(self, seconds: Sequence[float]) -> np.ndarray:
        counts = [math.ceil(length / self.system.frame_seconds - 1e-6) for length in seconds]
        return np.clip(counts, 1, self.system.frames)

    def interpret(self, found: WindowOutputs, seconds: Sequence[float]) -> list[Outputs]:
        """Each window's frames or proposals, within the `seconds` of audio that it holds."""
        outputs = []
        for n, (length, count) in enumerate(zip(seconds, self.valid_frames(seconds), strict=True)):
            tags, frames = found.tags[n], None if found.frames is None else found.frames[n, :count]
            if self.decoding.output == "frames":
                outputs.append(Outputs(frames, None, tags))
                continue
            assert found.query_probs is not None and found.query_edges is not None
            probs, edges = found.query_probs[n], found.query_edges[n].clip(0, length)
            if self.decoding.output == "fused":
                assert frames is not None
                events = fuse(probs, edges, tags, frames, self.system.frame_seconds, self.decoding)
                events[:, OFFSET] = events[:, OFFSET].clip(max=length)
            else:
                events = proposals_of(probs, edges, tags, self.system.frame_seconds, self.decoding)
            outputs.append(Outputs(None, events, tags))
        return outputs if self.columns is None else [_only(self.columns, one) for one in outputs]

    def inputs(self, windows: Sequence[Window]) -> tuple[np.ndarray, np.ndarray]:
        """What a back end takes: padded samples, and the frames that hold audio."""
        samples = np.zeros((len(windows), self.system.window_samples), np.float32)
        for row, window in zip(samples, windows, strict=True):
            row[: len(window.samples)] = window.samples[: len(row)]
        return samples, self.valid_frames([window.seconds for window in windows])

    def _run(self, windows: Sequence[Window]) -> WindowOutputs:
        return self.backend(*self.inputs(windows))


class Embedder(Predictor):
    """Its outputs have each frame's embedding in the place of the scores, and no classes."""

    def __init__(self, whole: Predictor) -> None:
        self.backend, self.system, self.decoding = whole.backend, whole.system, whole.decoding

    def predict(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Outputs]]:
        for batch in self.batches(windows):
            samples, counts = self.inputs(batch)
            found = self.backend.embed(samples, counts)
            for window, frames, count in zip(batch, found, counts, strict=True):
                yield window, Outputs(frames[:count], None, np.zeros(0))


def _only(columns: list[int], outputs: Outputs) -> Outputs:
    """Classes are dropped after decoding, so that no query falls to its second-best class."""
    frames, proposals, tags = outputs
    if proposals is not None:
        rows, labels = np.nonzero(proposals[:, CLASS, None] == columns)
        proposals = proposals[rows]
        proposals[:, CLASS] = labels
    return Outputs(None if frames is None else frames[:, columns], proposals, tags[columns])


def _nothing_like(outputs: Outputs) -> Outputs:
    frames, proposals, tags = outputs
    return Outputs(
        None if frames is None else np.zeros_like(frames),
        None if proposals is None else proposals[:0],
        np.zeros_like(tags),
    )
