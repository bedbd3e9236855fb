"""Running a back end over windows, in batches."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import numpy as np

from sed.config import Decoding, System
from sed.errors import UserError
from sed.formats.audio.samples import has_signal
from sed.runtime.outputs import OFFSET, Backend, Outputs, WindowOutputs
from sed.runtime.proposals import fuse, proposals_of
from sed.runtime.windows import Window, cut_windows

Item = TypeVar("Item")


class Predictor:
    def __init__(self, backend: Backend, system: System, decoding: Decoding) -> None:
        self.backend, self.system, self.decoding = backend, system, decoding
        if decoding.output != "events" and system.frame_head == "none" and not system.tags_only:
            raise UserError(f"output {decoding.output} needs a frame_head: set output to events")
        if decoding.output != "frames" and system.decoder == "none":
            raise UserError(f"output {decoding.output} needs a decoder: set output to frames")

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
                events = proposals_of(probs, edges, tags, self.decoding)
            outputs.append(Outputs(None, events, tags))
        return outputs

    def inputs(self, windows: Sequence[Window]) -> tuple[np.ndarray, np.ndarray]:
        """What a back end takes: padded samples, and the frames that hold audio."""
        samples = np.zeros((len(windows), self.system.window_samples), np.float32)
        for row, window in zip(samples, windows, strict=True):
            row[: len(window.samples)] = window.samples[: len(row)]
        return samples, self.valid_frames([window.seconds for window in windows])

    def _run(self, windows: Sequence[Window]) -> WindowOutputs:
        return self.backend(*self.inputs(windows))


def _nothing_like(outputs: Outputs) -> Outputs:
    frames, proposals, tags = outputs
    return Outputs(
        None if frames is None else np.zeros_like(frames),
        None if proposals is None else proposals[:0],
        np.zeros_like(tags),
    )
