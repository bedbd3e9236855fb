"""Every key of a config file, as typed records. No torch."""

from sed.settings.decoding import Decoding
from sed.settings.system import System
from sed.settings.training import Augmentation, Losses, Optimisation, Phase, Pretext, Run

__all__ = [
    "Augmentation",
    "Decoding",
    "Losses",
    "Optimisation",
    "Phase",
    "Pretext",
    "Run",
    "System",
]
