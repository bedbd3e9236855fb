"""The shapes in which a rate or a weight may rise."""

import math


def ramp(shape: str, progress: float, until: float) -> float:
    """Rises to 1 at `until`."""
    if progress >= until:
        return 1.0
    done = progress / until
    if shape == "sigmoid":
        return 1 / (1 + math.exp(-10 * (done - 0.5)))
    return math.exp(-5 * (1 - done) ** 2) if shape == "exponential" else done
