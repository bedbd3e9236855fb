"""A frozen whisper-tiny encoder as a front end: its log-mels, then its hidden states."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sed.config import System
from sed.errors import UserError
from sed.models.attention import EncoderBlock
from sed.models.front_ends import FrontEnd, mel_filters, peak_normalised

WIDTH = 384
MEL_HOP = 160
STATE_HOP = 320
RENAMED = {
    "norm1": "self_attn_layer_norm",
    "norm2": "final_layer_norm",
    "attn.proj": "self_attn.out_proj",
    "mlp.fc1": "fc1",
    "mlp.fc2": "fc2",
}


class WhisperFrontEnd(FrontEnd):
    cached = True

    def __init__(self, system: System) -> None:
        if (
            system.sample_rate != 16000
            or system.hop_samples % STATE_HOP
            or system.window_seconds > 30
        ):
            raise UserError(
                "front_end whisper needs sample_rate 16000, a hop_seconds that is a multiple "
                "of 0.02, and window_seconds up to 30"
            )
        filters = mel_filters(system, 400, 80, "slaney", norm="slaney")
        super().__init__(system, 400, torch.hann_window(400), filters)
        self.rows += WIDTH * len(system.whisper_layers)
        self.conv1 = nn.Conv1d(80, WIDTH, 3, padding=1)
        self.conv2 = nn.Conv1d(WIDTH, WIDTH, 3, stride=2, padding=1)
        self.positions = nn.Parameter(torch.zeros(1500, WIDTH))
        self.blocks = nn.ModuleList(
            EncoderBlock(WIDTH, 6, 1e-5) for _ in range(max(system.whisper_layers))
        )
        self.requires_grad_(False)

    def log_mels(self, waveforms: Tensor) -> Tensor:
        logs = (self.filters @ self.power(waveforms, MEL_HOP)[..., :-1]).clamp_min(1e-10).log10()
        return (logs.maximum(logs.amax((1, 2), keepdim=True) - 8) + 4) / 4

    def states(self, log_mels: Tensor) -> list[Tensor]:
        """Each layer's output, (batch, time, 384). The audio is not padded to Whisper's 30 s."""
        x = F.gelu(self.conv2(F.gelu(self.conv1(log_mels)))).mT
        states = [x + self.positions[: x.shape[1]]]
        for block in self.blocks:
            states.append(block(states[-1]))
        return states[1:]

    def features(self, waveforms: Tensor, jitter: tuple[int, int]) -> Tensor:
        log_mels = self.log_mels(peak_normalised(waveforms))
        states = self.states(log_mels)
        chosen = [F.layer_norm(states[n - 1], [WIDTH]).mT for n in self.system.whisper_layers]
        hop = self.system.hop_samples
        rows = [
            F.avg_pool1d(log_mels, hop // MEL_HOP),
            F.avg_pool1d(torch.cat(chosen, 1), hop // STATE_HOP),
        ]
        return torch.cat(rows, dim=1)

    def load_public(self, published: dict[str, Tensor]) -> None:
        """Take the encoder out of a Hugging Face Whisper checkpoint."""
        given = {name.removeprefix("model.encoder."): value for name, value in published.items()}
        state = {"positions": given["embed_positions.weight"]}
        for kind in "weight", "bias":
            state |= {f"{conv}.{kind}": given[f"{conv}.{kind}"] for conv in ("conv1", "conv2")}
            for n in range(len(self.blocks)):
                given[f"layers.{n}.self_attn.k_proj.bias"] = torch.zeros(WIDTH)  # It has none.
                projections = [given[f"layers.{n}.self_attn.{p}_proj.{kind}"] for p in "qkv"]
                state[f"blocks.{n}.attn.qkv.{kind}"] = torch.cat(projections)
                for ours, theirs in RENAMED.items():
                    state[f"blocks.{n}.{ours}.{kind}"] = given[f"layers.{n}.{theirs}.{kind}"]
        self.load_state_dict(state)
