"""LoRA (Hu et al. 2022): a frozen linear layer learns an update of low rank."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sed.errors import UserError
from sed.models.encoders.base import Encoder

TOP_BLOCKS = 4


class LowRankLinear(nn.Module):
    """Its matrix is weight + lora_up·lora_down / rank."""

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self.lora_down = nn.Linear(linear.in_features, rank).weight
        self.lora_up = nn.Parameter(torch.zeros(linear.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        low = F.linear(x, self.lora_down) / len(self.lora_down)
        return F.linear(x, self.weight, self.bias) + F.linear(low, self.lora_up)


def add_lora(encoder: Encoder, rank: int) -> None:
    """Freeze all but what follows the blocks, and adapt the last blocks' linear layers."""
    places = [
        (parent, name, child)
        for block in encoder.stack()[-TOP_BLOCKS:]
        for parent in block.modules()
        for name, child in parent.named_children()
        if isinstance(child, nn.Linear)
    ]
    if not places:
        raise UserError(
            f"encoder {encoder.system.encoder} has no transformer blocks: set lora_rank 0"
        )
    above = set(encoder.top_parameters()) - set(encoder.stack().parameters())
    for weight in set(encoder.parameters()) - above:
        weight.requires_grad_(False)
    for parent, name, linear in places:
        setattr(parent, name, LowRankLinear(linear, rank))


def merged(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """With each low-rank update added to its matrix, so that the plain network takes them."""
    result = dict(weights)
    for layer in (name.removesuffix("lora_up") for name in weights if name.endswith(".lora_up")):
        up, down = result.pop(f"{layer}lora_up"), result.pop(f"{layer}lora_down")
        result[f"{layer}weight"] = weights[f"{layer}weight"] + up @ down / len(down)
    return result
