"""Mixup (Zhang et al. 2018), among clips with the same kind of labels."""

from collections.abc import Sequence

import numpy as np

from sed.config import FRACTION, POSITIVE, Settings, setting
from sed.data.augmentations.base import Augmentation
from sed.errors import UserError


class Mixup(Augmentation):
    name = "mixup"
    mixes = True

    class Options(Settings):
        mixup_rate: float = setting(0.0, "share of batches that are mixed", within=FRACTION)
        mixup_beta: tuple[float, ...] = setting(
            (10.0, 0.5), "Beta's two parameters", within=POSITIVE
        )

    def draw(self, rng: np.random.Generator, kinds: Sequence[str]) -> np.ndarray:
        if len(self.options.mixup_beta) != 2:
            raise UserError("mixup_beta takes two numbers")
        partner, share = np.arange(len(kinds)), np.ones(len(kinds))
        if rng.random() < self.options.mixup_rate:
            for kind in sorted(set(kinds) - {"trimmed", "unlabelled"}):
                members = np.flatnonzero(np.array(kinds) == kind)
                partner[members] = rng.permutation(members)
                share[members] = rng.beta(*self.options.mixup_beta)
        return np.column_stack([partner, share])
