"""Samplers: which windows of a set make up an epoch, and in what order."""

import math
from collections import Counter

import numpy as np
from numpy.typing import ArrayLike

from sed.config import FRACTION, Phase, Settings, setting
from sed.config.parts import Part
from sed.data.sources import Source, Stretch
from sed.events import LIKELY


class Sampler(Part):
    """Each set of the batch has its own. `source.classes_in(window)` gives a window's labels."""

    kind = "sampler"

    class Options(Settings):
        event_share: float = setting(
            0.0, "of a set's windows are placed on an event, for sparse events", within=(0, 0.9)
        )

    def __init__(self, phase: Phase, source: Source) -> None:
        self.source, self.options = source, self.Options.of(phase.options)
        self.windows = list(source.visits)
        """Those that cover the set once, and then those that `event_share` adds."""
        on_events = [
            Stretch(name, 0, duration)
            if phase.system.fits_window(duration := source.store.folder.durations[name])
            else Stretch(name, onset, min(offset, onset + phase.system.window_seconds))
            for name, events in source.events.items()
            for onset, offset, _, confidence in events.tolist()
            if confidence > LIKELY
        ]
        if on_events and not (source.trimmed or source.anywhere):
            share = self.options.event_share
            repeats = math.ceil(share / (1 - share) * len(self.windows) / len(on_events))
            self.windows += [(stretch, 0) for stretch in on_events] * repeats

    def epoch(self, rng: np.random.Generator) -> ArrayLike:
        """Places in `self.windows`, as many in every epoch. Only `rng` may make epochs differ."""
        return rng.permutation(len(self.windows))


class UniformSampler(Sampler):
    name = "uniform"


class BalancedSampler(Sampler):
    """A window is drawn more often the rarer its rarest class. Empty windows keep their share."""

    name = "balanced"

    class Options(Sampler.Options):
        balance: float = setting(
            0.5, "a window weighs its class's count to the minus this power", within=FRACTION
        )

    def __init__(self, phase: Phase, source: Source) -> None:
        super().__init__(phase, source)
        heard = [source.classes_in(window) for window in self.windows]
        counts = Counter(label for labels in heard for label in labels)
        rarest = np.array([min((counts[c] for c in labels), default=0) for labels in heard])
        self.weights = np.ones(len(heard))
        if rarest.any():
            weights = rarest[rarest > 0] ** -float(self.options.balance)
            self.weights[rarest > 0] = weights / weights.mean()

    def epoch(self, rng: np.random.Generator) -> ArrayLike:
        # Systematic resampling: a window comes as often as it weighs, to within one.
        order = rng.permutation(len(self.weights))
        points = np.arange(len(order)) + rng.random()
        return rng.permutation(order[self.weights[order].cumsum()[:-1].searchsorted(points)])
