"""Every key of a config file, as typed records. No torch."""

from sed.config.decoding import Decoding
from sed.config.system import System
from sed.config.training import Augmentation, Losses, Optimisation, Phase, Pretext, Run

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
