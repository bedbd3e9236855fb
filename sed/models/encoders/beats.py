"""BEATs (Chen et al. 2023), read frame by frame as Schmid et al. (2025) do."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sed.config import System
from sed.errors import UserError
from sed.models.attention import attend, split_heads
from sed.models.audioset import BEATS
from sed.models.encoders.base import Features
from sed.models.encoders.strong import HOP, HOPS_PER_STEP, StrongEncoder
from sed.models.mels import kaldi_filters
from sed.models.time import averaged, to_length

WIDTH, HEADS, DEPTH = 768, 12, 12
PATCH = 16
DROPOUT = 0.1
SKIP_GAIN = 24**0.25  # DeepNorm's α for twelve layers.


class GatedAttention(nn.Module):
    """Each query scales the relative position bias by a gate of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(WIDTH, WIDTH) for _ in range(4)
        )
        self.grep_linear = nn.Linear(WIDTH // HEADS, 8)
        self.grep_a = nn.Parameter(torch.ones(1, HEADS, 1, 1))

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        """`x` is (batch, tokens, width), and `bias` is (heads, tokens, tokens)."""
        q, k, v = (split_heads(one(x), HEADS) for one in (self.q_proj, self.k_proj, self.v_proj))
        a, b = self.grep_linear(q).unflatten(-1, (2, 4)).sum(-1).sigmoid().chunk(2, -1)
        gate = a * (b * self.grep_a - 1) + 2
        return self.out_proj(attend(q, k, v, gate * bias, DROPOUT * self.training))


class BeatsLayer(nn.Module):
    compilable = True

    def __init__(self) -> None:
        super().__init__()
        self.self_attn, self.dropout = GatedAttention(), nn.Dropout(DROPOUT)
        self.fc1, self.fc2 = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        x = self.self_attn_layer_norm(SKIP_GAIN * x + self.dropout(self.self_attn(x, bias)))
        return self.final_layer_norm(SKIP_GAIN * x + self.dropout(self.fc2(F.gelu(self.fc1(x)))))


class Beats(StrongEncoder):
    """Its tokens run through the bands of each 160 ms in turn, and a frame is about two of them.

    They are not averaged over frequency, since training taught it to tell time by that order.
    """

    name = "beats"
    width, mel_bands = WIDTH, 128
    published, prefix = BEATS, "model.model."
    window: Tensor
    filters: Tensor

    def __init__(self, system: System) -> None:
        super().__init__(system)
        if system.window_seconds > 30:  # Its position bias grows with the square of the length.
            raise UserError("beats takes window_seconds up to 30")
        povey = torch.hann_window(400, periodic=False) ** 0.85
        self.register_buffer("window", povey, persistent=False)
        self.register_buffer("filters", kaldi_filters(16000, 512, 128, 20, 8000), persistent=False)
        self.patch_embedding = nn.Conv2d(1, 512, PATCH, PATCH, bias=False)
        self.layer_norm, self.post_extract_proj = nn.LayerNorm(512), nn.Linear(512, WIDTH)
        self.pos_conv = nn.Conv1d(WIDTH, WIDTH, 128, padding=64, groups=16)
        self.input_norm, self.dropout = nn.LayerNorm(WIDTH), nn.Dropout(DROPOUT)
        self.position_bias = nn.Embedding(320, HEADS)
        self.layers = nn.ModuleList(BeatsLayer() for _ in range(DEPTH))

    def features(self, waveforms: Tensor) -> Features:
        """Kaldi's filter bank. torchaudio's takes one clip at a time."""
        frames = (32768 * waveforms).unfold(1, len(self.window), HOP)
        frames = frames - frames.mean(-1, keepdim=True)
        frames = frames - 0.97 * torch.cat([frames[..., :1], frames[..., :-1]], -1)
        energy = torch.view_as_real(torch.fft.rfft(frames * self.window, 512)).square().sum(-1)
        logs = (self.filters @ energy.mT).clamp_min(torch.finfo(torch.float32).eps).log()
        return {"mels": (logs - 15.41663) / (2 * 6.55582)}

    def forward(self, features: Features, valid_mask: Tensor) -> Tensor:
        hops = features["mels"].shape[-1] + 2  # Kaldi's frames stop short of the ends.
        nearest = max(1, (hops + PATCH // 2 - 1) // PATCH) * PATCH
        patches = self.patch_embedding(to_length(features["mels"], nearest).mT[:, None])
        x = self.dropout(self.post_extract_proj(self.layer_norm(patches.flatten(2).mT)))
        x = self.dropout(self.input_norm(x + F.gelu(self.pos_conv(x.mT)[..., :-1]).mT))
        bias = self.position_bias(_buckets(x.shape[1], x.device)).permute(2, 0, 1)
        for layer in self.layers:
            x = layer(x, bias)
        return averaged(x, hops // HOPS_PER_STEP)

    def top_parameters(self) -> list[nn.Parameter]:
        return list(self.layers[-4:].parameters())

    def converted(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        state = {}
        for name, value in tensors.items():
            name = name.replace("encoder.layer_norm", "input_norm").removeprefix("encoder.")
            name = name.replace("parametrizations.weight.original0", "weight_g")
            name = name.replace("parametrizations.weight.original1", "weight_v")
            if "relative_attention_bias" in name:  # One table, listed under every layer.
                name = "position_bias.weight"
            state[name.replace("pos_conv.0", "pos_conv")] = value
        length, direction = state.pop("pos_conv.weight_g"), state.pop("pos_conv.weight_v")
        norm = torch.linalg.vector_norm(direction, dim=(0, 1), keepdim=True)
        return state | {"pos_conv.weight": length * direction / norm}


def _buckets(tokens: int, device: torch.device) -> Tensor:
    """(queries, keys). Each direction has 80 exact distances, then 80 on a log scale up to 800."""
    places = torch.arange(tokens, device=device)
    offsets = places - places[:, None]
    distances = offsets.abs()
    far = 80 + (80 * (distances.clamp_min(80) / 80).log10()).long()
    return 160 * (offsets > 0) + torch.where(distances < 80, distances, far.clamp_max(159))
