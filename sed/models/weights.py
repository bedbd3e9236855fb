"""Carrying weights from one network to another, strictly."""

from collections.abc import Sequence

from torch import Tensor, nn

from sed.errors import UserError
from sed.models.network import Network

ENCODER_PARTS = ("front_end.", "encoder.", "tap.")
# Their first dimension runs over the classes.
CLASS_LAYERS = (
    "frame_head.classify.",
    "frame_head.attention.",
    "tagger.",
    "decoder.classify.",
    "decoder.tag.",
    "queries.label.",
)


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    return {k: v.detach().to("cpu", copy=True).contiguous() for k, v in module.state_dict().items()}


def load_weights(
    network: Network, weights: dict[str, Tensor], origin: object, parts: tuple[str, ...] = ("",)
) -> None:
    """Load the tensors whose names start with one of `parts`. Every one of them must fit."""
    state = network.state_dict()
    wanted = {name: value.shape for name, value in state.items() if name.startswith(parts)}
    given = {name: value.shape for name, value in weights.items() if name.startswith(parts)}
    if misfits := sorted({name for name, _ in wanted.items() ^ given.items()}):
        raise UserError(
            f"the weights in {origin} are another network's ({len(misfits)} tensors differ, such "
            f"as {misfits[0]}): give every phase the same network settings"
        )
    network.load_state_dict(state | {name: weights[name] for name in wanted})


def onto_new_classes(
    weights: dict[str, Tensor], old_classes: Sequence[str], network: Network
) -> dict[str, Tensor]:
    """A class that keeps its name keeps its row. The others get `network`'s fresh ones."""
    result = dict(weights)
    for name, fresh in snapshot(network).items():
        if name.startswith(CLASS_LAYERS):
            for row, label in enumerate(network.classes):
                if label in old_classes:
                    fresh[row] = weights[name][old_classes.index(label)]
            if len(fresh) > len(network.classes):  # The decoder's "no event".
                fresh[-1] = weights[name][-1]
            result[name] = fresh
    return result
