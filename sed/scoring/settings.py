"""What counts as a correct detection. Times are in seconds."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Collar:
    """Onsets may differ by `seconds`; offsets by that, or by a fraction of the event's length."""

    seconds: float = 0.2
    offset_fraction: float = 0.2


@dataclass(frozen=True)
class PsdsSettings:
    """The parameters of Bilen et al. (2020), under their names. `max_efpr` is per hour."""

    dtc: float = 0.7
    gtc: float = 0.7
    cttc: float = 0.3
    alpha_ct: float = 0.0
    alpha_st: float = 1.0
    max_efpr: float = 100.0


PSDS1 = PsdsSettings()
PSDS2 = PsdsSettings(dtc=0.1, gtc=0.1, cttc=0.3, alpha_ct=0.5)
DEFAULT_COLLAR = Collar()
DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class Settings:
    """F-scores count what is above `threshold`: by default scores above 0.5, or every event."""

    collar: Collar = DEFAULT_COLLAR
    segment_length: float = 1.0
    intersection_dtc: float = 0.5
    intersection_gtc: float = 0.5
    threshold: float | None = None
    psds: dict[str, PsdsSettings] = field(default_factory=lambda: {"psds1": PSDS1, "psds2": PSDS2})
