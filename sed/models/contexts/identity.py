"""No context network and no norm either, for a head that was trained on the encoder's frames."""

from sed.config import System
from sed.errors import UserError
from sed.models.contexts.base import NoContext


class IdentityContext(NoContext):
    name = "identity"
    takes_any_width, takes_normalised = True, False

    def __init__(self, system: System, input_width: int, tokens_per_step: int) -> None:
        super().__init__(system, input_width, tokens_per_step)
        if input_width != system.width and not system.tags_only:
            raise UserError(f"context identity needs the encoder's width: set width {input_width}")
