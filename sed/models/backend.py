"""A network as a back end of the detector."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from sed.config import Decoding, System
from sed.errors import UserError
from sed.models.network import Network
from sed.models.spans import to_edges
from sed.models.weights import load_weights
from sed.runtime.backend import WindowOutputs

BATCH_WINDOWS = {"cpu": 8, "cuda": 32}


class TorchBackend:
    def __init__(self, network: Network, decoding: Decoding) -> None:
        self.network, self.decoding = network.eval(), decoding
        self.batch_size = BATCH_WINDOWS.get(network.device.type, 8)

    @torch.no_grad()
    def __call__(self, windows: np.ndarray, valid_frames: np.ndarray) -> WindowOutputs:
        waveforms = torch.from_numpy(windows).to(self.network.device)
        return self._run(self.network.front_end(waveforms), valid_frames)

    @torch.no_grad()
    def from_cache(self, features: Sequence[np.ndarray], valid_frames: np.ndarray) -> WindowOutputs:
        stacked = torch.from_numpy(np.stack(features)).to(self.network.device)
        return self._run(stacked.float(), valid_frames)

    def _run(self, features: Tensor, valid_frames: np.ndarray) -> WindowOutputs:
        network, system, decoding = self.network, self.network.system, self.decoding
        mask = torch.arange(system.frames) < torch.from_numpy(valid_frames)[:, None]
        memory, frames, tag_logits = network(
            features, decoding.local_hop_seconds, mask.to(features.device), decoding.temperature
        )
        found = {}
        if frames is not None:
            found["frames"] = frames.scores * (
                frames.pooled[:, None] if decoding.weak_masking else 1
            )
            tag_logits = frames.pooled.logit(1e-7) if tag_logits is None else tag_logits
            found |= {"tags": tag_logits.sigmoid(), "recognition": tag_logits.softmax(-1)}
        if decoding.output != "frames" or (
            system.decoder != "none" and "recognition" in system.tasks
        ):
            draws = [
                network.queries.sample(network.decoder, memory, decoding, draw)
                for draw in range(1 if system.decoder == "sedt" else decoding.noise_draws)
            ]
            probs = torch.cat([draw.logits[-1] for draw in draws], dim=1).softmax(-1)[..., :-1]
            edges = to_edges(torch.cat([draw.spans[-1] for draw in draws], dim=1))
            tag_logits = torch.stack([draw.tag_logits for draw in draws]).mean(0)
            found |= {"query_probs": probs, "query_edges": edges * system.window_seconds}
            found["recognition"] = tag_logits.softmax(-1)
            if decoding.recognise_by == "queries":
                found["recognition"] = probs.amax(1) / probs.amax(1).sum(-1, keepdim=True)
            if decoding.output != "frames":
                found["tags"] = tag_logits.sigmoid()
        return WindowOutputs(**{name: value.float().cpu().numpy() for name, value in found.items()})


def load_network(system: System, classes: Sequence[str], path: Path, device: str | None) -> Network:
    with torch.random.fork_rng(devices=[]):  # Building must not use up the caller's draws.
        network = Network(system, classes)
    try:
        load_weights(network, load_file(path), path)
    except SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}): copy it again") from error
    try:
        return network.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise UserError(f"cannot use the device {device}: {str(error).splitlines()[0]}") from error
