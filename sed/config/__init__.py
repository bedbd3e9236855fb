"""Settings, the parts that they name, and the files that hold them. No torch."""

from sed.config.decoding import Decoding
from sed.config.fields import FRACTION, POSITIVE, Settings, setting
from sed.config.system import System
from sed.config.training import Curriculum, Optimisation, Phase, Run

ALL_GROUPS = (System, Optimisation, Curriculum, Decoding, Run)

__all__ = [
    "ALL_GROUPS",
    "FRACTION",
    "POSITIVE",
    "Curriculum",
    "Decoding",
    "Optimisation",
    "Phase",
    "Run",
    "Settings",
    "System",
    "setting",
]
