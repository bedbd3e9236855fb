"""A network as a back end of the detector."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sed.config import Decoding, System
from sed.errors import UserError
from sed.models.encoders.base import Features
from sed.models.heads.transformer import to_edges
from sed.models.lora import merged
from sed.models.network import ModelOutput, Network
from sed.models.weights import load_weights, read_weights, snapshot
from sed.runtime.outputs import WindowOutputs

BATCH_WINDOWS = {"cpu": 8, "cuda": 32}
Arrays = dict[str, np.ndarray]
Run = Callable[["TorchBackend", np.ndarray, np.ndarray], Arrays]


class TorchBackend:
    def __init__(self, network: Network, decoding: Decoding) -> None:
        self.network, self.decoding = network.eval(), decoding
        self.precision: Callable[[], AbstractContextManager[object]] = nullcontext
        self.batch_size = BATCH_WINDOWS.get(network.device.type, 8)
        self.short_system = network.system.shortened(decoding.short_frames)

    @cached_property
    def short(self) -> "TorchBackend":
        """The same weights in a network for windows of `short_frames`."""
        assert self.short_system is not None
        with torch.random.fork_rng(devices=[]):
            network = Network(self.short_system, self.network.classes)
        load_weights(network, merged(snapshot(self.network)), "a model with short_frames above 0")
        return TorchBackend(network.to(self.network.device), self.decoding)

    def _by_length(self, run: Run, windows: np.ndarray, valid_frames: np.ndarray) -> Arrays:
        """Each window goes to the network that suits it."""
        if not (self.short_system and (is_short := valid_frames <= self.short_system.frames).any()):
            return run(self, windows, valid_frames)
        samples = windows[is_short, : self.short_system.window_samples]
        found = run(self.short, samples, valid_frames[is_short])
        for name, own in found.items():
            if own.ndim == 3:
                own = np.pad(own, [(0, 0), (0, self.network.system.frames - own.shape[1]), (0, 0)])
            found[name] = np.zeros((len(windows), *own.shape[1:]), own.dtype)
            found[name][is_short] = own
        if not is_short.all():
            for name, own in run(self, windows[~is_short], valid_frames[~is_short]).items():
                found[name][~is_short] = own
        return found

    @torch.no_grad()
    def __call__(self, windows: np.ndarray, valid_frames: np.ndarray) -> WindowOutputs:
        return WindowOutputs(**self._by_length(TorchBackend._scores, windows, valid_frames))

    def _scores(self, windows: np.ndarray, valid_frames: np.ndarray) -> Arrays:
        return self._run(self.network.features(self._tensor(windows)), valid_frames)

    @torch.no_grad()
    def from_cache(
        self, windows: Sequence[dict[str, np.ndarray]], valid_frames: np.ndarray
    ) -> WindowOutputs:
        stacked = {name: np.stack([window[name] for window in windows]) for name in windows[0]}
        features = {name: self._tensor(value).float() for name, value in stacked.items()}
        return WindowOutputs(**self._run(features, valid_frames))

    @torch.no_grad()
    def embed(self, windows: np.ndarray, valid_frames: np.ndarray) -> np.ndarray:
        return self._by_length(TorchBackend._embeddings, windows, valid_frames)["embeddings"]

    def _embeddings(self, windows: np.ndarray, valid_frames: np.ndarray) -> Arrays:
        features = self.network.features(self._tensor(windows))
        with self.precision():
            memory = self.forward(features, self._tensor(valid_frames)).memory
        return {"embeddings": self.network.embeddings(memory).float().cpu().numpy()}

    def forward(self, features: Features, valid_frames: Tensor) -> ModelOutput:
        frames = torch.arange(self.network.system.frames, device=valid_frames.device)
        valid_mask, decoding = frames < valid_frames[:, None], self.decoding
        return self.network(features, valid_mask, decoding.local_hop_seconds, decoding.temperature)

    def probabilities(self, output: ModelOutput) -> dict[str, Tensor]:
        """The fields of `WindowOutputs` that the network gives."""
        system, decoder, decoding = self.network.system, self.network.decoder, self.decoding
        (memory, frames, tag_logits), found = output, {}
        if frames is not None:
            weak_mask = frames.pooled[:, None] if decoding.weak_masking else 1
            found["frames"] = frames.scores * weak_mask
            tag_logits = frames.pooled.logit(1e-7) if tag_logits is None else tag_logits
        if tag_logits is not None:
            found |= {"tags": tag_logits.sigmoid(), "recognition": tag_logits.softmax(-1)}
        if decoder is None or (decoding.output == "frames" and "recognition" not in system.tasks):
            return found
        draws = decoder.sample(memory, decoding)
        probs = torch.cat([draw.logits[-1] for draw in draws], dim=1).softmax(-1)[..., :-1]
        edges = to_edges(torch.cat([draw.spans[-1] for draw in draws], dim=1))
        tag_logits = torch.stack([draw.tag_logits for draw in draws]).mean(0)
        found |= {"query_probs": probs, "query_edges": edges * system.window_seconds}
        found["recognition"] = tag_logits.softmax(-1)
        if decoding.recognise_by == "queries":
            found["recognition"] = probs.amax(1) / probs.amax(1).sum(-1, keepdim=True)
        return found if decoding.output == "frames" else found | {"tags": tag_logits.sigmoid()}

    def _run(self, features: Features, valid_frames: np.ndarray) -> Arrays:
        with self.precision():
            found = self.probabilities(self.forward(features, self._tensor(valid_frames)))
        return {name: value.float().cpu().numpy() for name, value in found.items()}

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.network.device)


def load_network(system: System, classes: Sequence[str], path: Path, device: str | None) -> Network:
    with torch.random.fork_rng(devices=[]):  # Building must not use up the caller's draws.
        network = Network(system, classes)
    load_weights(network, read_weights(path), path)
    try:
        return network.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise UserError(f"cannot use the device {device}: {str(error).splitlines()[0]}") from error
