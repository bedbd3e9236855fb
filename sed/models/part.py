"""What the parts of a network have in common."""

from torch import nn

from sed.config import System
from sed.config.parts import Part


class NetworkPart(Part, nn.Module):
    class_layers: tuple[str, ...] = ()
    """Its layers that have a row for each class, which fine-tuning onto new classes rearranges."""

    def __init__(self, system: System) -> None:
        super().__init__()
        self.system, self.options = system, self.Options.of(system.options)
