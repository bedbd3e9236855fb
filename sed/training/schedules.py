"""Schedules, as functions of progress: 0 at the first step, 1 at the planned last and after it."""

import math

from sed.config import Optimisation
from sed.config.ramps import ramp


def rate_factor(settings: Optimisation, progress: float) -> float:
    rise = ramp(settings.warmup_shape, progress, settings.warmup)
    if settings.warmup_shape == "linear":
        rise = settings.warmup_from + (1 - settings.warmup_from) * rise
    if progress >= settings.final_from and settings.final_from < 1:
        return rise * settings.final_to
    if progress < settings.decay_from or settings.decay_from == 1:
        return rise
    done, last = (progress - settings.decay_from) / (1 - settings.decay_from), settings.decay_to
    if settings.decay_shape == "gaussian":
        return rise * last ** (done**2)  # exp(-k·u²), with k = -ln(last)
    if settings.decay_shape == "step":
        return rise * last
    return rise * (last + (1 - last) * (1 + math.cos(math.pi * done)) / 2)


def evenly_spaced(step: int, times: int, planned_steps: int) -> bool:
    """Whether `step` ends one of `times` equal parts of the plan, or of its continuation."""
    return step * times // planned_steps > (step - 1) * times // planned_steps
