"""The base of the context networks, and the two that do nothing."""

from torch import Tensor

from sed.config import POSITIVE, Settings, System, setting
from sed.errors import UserError
from sed.models.part import NetworkPart


class Context(NetworkPart):
    """`forward` takes (batch, tokens, input_width) to (batch, tokens, width)."""

    kind = "context"
    reads_grid = False
    """Whether it takes the encoder's tokens as they are, and not one for each frame."""
    takes_any_width = False
    """If not, the encoder's tokens are projected to `width`."""
    takes_normalised = True
    """Whether they pass through a layer norm."""
    tags_clips = False
    """Whether `encode` gives a token for the whole clip, which the frame head turns into tags."""

    def __init__(self, system: System, input_width: int, tokens_per_step: int) -> None:
        super().__init__(system)
        self.input_width, self.tokens_per_step = input_width, tokens_per_step

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """The output, and any token for the whole clip, (batch, width)."""
        return self(x), None


class LayeredContext(Context):
    class Options(Settings):
        context_layers: int = setting(2, "depth of the context network", within=POSITIVE)


class NoContext(Context):
    name = "none"

    def forward(self, x: Tensor) -> Tensor:
        return x


class IdentityContext(NoContext):
    """Not even a layer norm, for a head that was trained on the encoder's frames."""

    name = "identity"
    takes_any_width, takes_normalised = True, False

    def __init__(self, system: System, input_width: int, tokens_per_step: int) -> None:
        super().__init__(system, input_width, tokens_per_step)
        if input_width != system.width and not system.tags_only:
            raise UserError(f"context identity needs the encoder's width: set width {input_width}")
