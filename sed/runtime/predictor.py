"""Running a network over windows, in batches."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from sed.config import Decoding
from sed.data.store import padded
from sed.errors import UserError
from sed.models import fast_path
from sed.models.network import Heard, Network
from sed.models.spans import to_edges
from sed.runtime.fusion import fuse
from sed.runtime.outputs import OFFSET, Outputs
from sed.runtime.proposals import proposals_of
from sed.runtime.stitching import stitch
from sed.runtime.windows import Window, cut_windows

BATCH_WINDOWS = {"cpu": 8, "cuda": 32}


class Predictor:
    def __init__(self, network: Network, decoding: Decoding) -> None:
        self.network, self.system, self.decoding = network.eval(), network.system, decoding
        if decoding.output != "events" and self.system.frame_head == "none":
            raise UserError(f"output {decoding.output} needs a frame_head: set output to events")
        if decoding.output != "frames" and self.system.decoder == "none":
            raise UserError(f"output {decoding.output} needs a decoder: set output to frames")

    def windows(self, blocks: Iterable[np.ndarray]) -> Iterator[Window]:
        return cut_windows(blocks, self.system, self.decoding.window_overlap)

    def stream(self, windows: Iterable[Window]) -> Iterator[Outputs]:
        """One recording's outputs, piece by piece."""
        return stitch(self.predict(windows), self.system)

    def predict(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Outputs]]:
        for batch in self._batches(windows):
            yield from zip(batch, self._detect(batch), strict=True)

    @torch.no_grad()
    def recognise(self, windows: Iterable[Window]) -> np.ndarray:
        """(windows, classes): what each window is, if it is one thing."""
        chances = []
        for batch in self._batches(windows):
            heard = self._hear(batch)
            if self.system.decoder == "none":
                found = self._tag_logits(heard).softmax(-1)
            else:
                by_query, _, tag_logits = self._sample(heard.memory)
                found = tag_logits.softmax(-1)
                if self.decoding.recognise_by == "queries":
                    found = by_query.amax(1) / by_query.amax(1).sum(-1, keepdim=True)
            chances.append(found.cpu().numpy())
        return np.concatenate(chances)

    def _batches(self, windows: Iterable[Window]) -> Iterator[list[Window]]:
        size = BATCH_WINDOWS.get(self.network.device.type, 8) if fast_path.enabled else 1
        remaining = iter(windows)
        while batch := list(islice(remaining, size)):
            yield batch

    def _frames_in(self, window: Window) -> int:
        return min(
            self.system.frames, max(1, math.ceil(window.seconds / self.system.frame_seconds - 1e-6))
        )

    def _hear(self, windows: Sequence[Window]) -> Heard:
        device, length = self.network.device, self.system.window_samples
        fresh = [padded(window.content, length) for window in windows if window.content.ndim == 1]
        computed = iter(
            self.network.front_end(torch.from_numpy(np.stack(fresh)).to(device)) if fresh else ()
        )
        features = [
            next(computed)
            if w.content.ndim == 1
            else torch.from_numpy(w.content).to(device).float()
            for w in windows
        ]
        counts = torch.tensor([self._frames_in(window) for window in windows])
        heard = (torch.arange(self.system.frames) < counts[:, None]).to(device)
        return self.network(
            torch.stack(features), self.decoding.local_hop_seconds, heard, self.decoding.temperature
        )

    @staticmethod
    def _tag_logits(heard: Heard) -> Tensor:
        if heard.tag_logits is not None:
            return heard.tag_logits
        assert heard.frames is not None
        return heard.frames.pooled.logit(1e-7)

    def _sample(self, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """All draws' class probabilities and edges in seconds, and their mean tagging logits."""
        network = self.network
        draws = [
            network.queries.sample(network.decoder, memory, self.decoding, draw)
            for draw in range(1 if self.system.decoder == "sedt" else self.decoding.noise_draws)
        ]
        chances = torch.cat([draw.logits[-1] for draw in draws], dim=1).softmax(-1)[..., :-1]
        edges = to_edges(torch.cat([draw.spans[-1] for draw in draws], dim=1))
        tag_logits = torch.stack([draw.tag_logits for draw in draws]).mean(0)
        return chances, edges * self.system.window_seconds, tag_logits

    @torch.no_grad()
    def _detect(self, windows: Sequence[Window]) -> list[Outputs]:
        heard, decoding = self._hear(windows), self.decoding
        if heard.frames is not None:
            masking = heard.frames.pooled[:, None] if decoding.weak_masking else 1
            frames = (heard.frames.scores * masking).cpu().numpy()
        if decoding.output == "frames":
            tags = self._tag_logits(heard).sigmoid().cpu().numpy()
            return [
                Outputs(frames[n, : self._frames_in(w)], None, tags[n])
                for n, w in enumerate(windows)
            ]
        by_query, spans, tag_logits = self._sample(heard.memory)
        chances, edges, tags = (x.cpu().numpy() for x in (by_query, spans, tag_logits.sigmoid()))
        outputs = []
        for n, window in enumerate(windows):
            inside = edges[n].clip(0, window.seconds)
            if decoding.output == "fused":
                scores, step = frames[n, : self._frames_in(window)], self.system.frame_seconds
                found = fuse(chances[n], inside, tags[n], scores, step, decoding)
                found[:, OFFSET] = found[:, OFFSET].clip(max=window.seconds)
            else:
                found = proposals_of(chances[n], inside, tags[n], decoding)
            outputs.append(Outputs(None, found, tags[n]))
        return outputs
