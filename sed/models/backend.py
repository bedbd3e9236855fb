"""A network as a back end of the detector."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sed.config import Decoding, System
from sed.errors import UserError
from sed.models.encoders.base import Features
from sed.models.heads.transformer import to_edges
from sed.models.network import ModelOutput, Network
from sed.models.weights import load_weights, read_weights
from sed.runtime.outputs import WindowOutputs

BATCH_WINDOWS = {"cpu": 8, "cuda": 32}


class TorchBackend:
    def __init__(self, network: Network, decoding: Decoding) -> None:
        self.network, self.decoding = network.eval(), decoding
        self.precision: Callable[[], AbstractContextManager[object]] = nullcontext
        self.batch_size = BATCH_WINDOWS.get(network.device.type, 8)

    @torch.no_grad()
    def __call__(self, windows: np.ndarray, valid_frames: np.ndarray) -> WindowOutputs:
        return self._run(self.network.features(self._tensor(windows)), valid_frames)

    @torch.no_grad()
    def from_cache(
        self, windows: Sequence[dict[str, np.ndarray]], valid_frames: np.ndarray
    ) -> WindowOutputs:
        stacked = {name: np.stack([window[name] for window in windows]) for name in windows[0]}
        return self._run({k: self._tensor(v).float() for k, v in stacked.items()}, valid_frames)

    @torch.no_grad()
    def embed(self, windows: np.ndarray, valid_frames: np.ndarray) -> np.ndarray:
        features = self.network.features(self._tensor(windows))
        with self.precision():
            memory = self.forward(features, self._tensor(valid_frames)).memory
        return self.network.embeddings(memory).float().cpu().numpy()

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

    def _run(self, features: Features, valid_frames: np.ndarray) -> WindowOutputs:
        with self.precision():
            found = self.probabilities(self.forward(features, self._tensor(valid_frames)))
        return WindowOutputs(**{name: value.float().cpu().numpy() for name, value in found.items()})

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
