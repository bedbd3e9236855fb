"""The encoder of whisper-tiny (Radford et al. 2022), a speech model."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sed.config import Settings, System, setting
from sed.download.weights import hub_file
from sed.errors import UserError
from sed.models.attention import EncoderBlock
from sed.models.encoders.base import Encoder, Features, read_tensors
from sed.models.front_ends.base import peak_normalised
from sed.models.mels import MelSpectrogram, mel_filters

WIDTH = 384
RENAMED = {
    "norm1": "self_attn_layer_norm",
    "norm2": "final_layer_norm",
    "attn.proj": "self_attn.out_proj",
    "mlp.fc1": "fc1",
    "mlp.fc2": "fc2",
}


class Whisper(Encoder):
    """A frame is the chosen layers' outputs, side by side. The audio is not padded to 30 s."""

    name = "whisper"
    defaults = {"sample_rate": 16000}
    mel_bands, step_seconds = 80, 0.02
    published = hub_file("openai/whisper-tiny", "model.safetensors", "Apache 2.0")

    class Options(Settings):
        whisper_layers: tuple[int, ...] = setting((2, 4), "the layers to read", within=(1, 4))

    def __init__(self, system: System) -> None:
        super().__init__(system)
        if system.window_seconds > 30:
            raise UserError("whisper takes window_seconds up to 30")
        self.width = WIDTH * len(self.options.whisper_layers)
        filters = mel_filters(16000, 400, 80, "slaney", norm="slaney")
        self.mels = MelSpectrogram(400, 160, torch.hann_window(400), filters)
        self.conv1 = nn.Conv1d(80, WIDTH, 3, padding=1)
        self.conv2 = nn.Conv1d(WIDTH, WIDTH, 3, stride=2, padding=1)
        self.positions = nn.Parameter(torch.zeros(1500, WIDTH))
        self.blocks = nn.ModuleList(
            EncoderBlock(WIDTH, 6, 1e-5) for _ in range(max(self.options.whisper_layers))
        )

    def features(self, waveforms: Tensor) -> Features:
        logs = self.mels(peak_normalised(waveforms, self.system))[..., :-1].clamp_min(1e-10).log10()
        return {"mels": (logs.maximum(logs.amax((1, 2), keepdim=True) - 8) + 4) / 4}

    def forward(self, features: Features, valid_mask: Tensor) -> Tensor:
        x = F.gelu(self.conv2(F.gelu(self.conv1(features["mels"])))).mT
        states = [x + self.positions[: x.shape[1]]]
        for block in self.blocks:
            states.append(block(states[-1]))
        return torch.cat([F.layer_norm(states[n], [WIDTH]) for n in self.options.whisper_layers], 2)

    def load_published(self, path: Path) -> None:
        """Take the encoder out of a Hugging Face Whisper checkpoint."""
        given = {k.removeprefix("model.encoder."): v for k, v in read_tensors(path).items()}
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
