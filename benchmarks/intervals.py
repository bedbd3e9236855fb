"""Count how often the 95% intervals hold the true value, on simulated test sets.

  tools/venv/bin/python benchmarks/intervals.py

The true value is the score, over the classes that a test set has, on a very large set of the same
kind. Two systems are simulated, so that the paired intervals of `compare` are counted too.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from sed.reporting.figures import heights_at
from sed.reporting.tables import document, title
from sed.scoring import Reference, Settings
from sed.scoring.bootstrap import paired_interval
from sed.scoring.evaluation import add_candidates, fill_scorecard
from sed.scoring.scorecard import Scorecard

METRICS = ("psds1", "psds2", "event_f1", "segment_f1", "tagging_f1", "tagging_map", "detection_map")
SUBJECTS = ONE, PAIR = "One system", "The difference of two systems"
KINDS = 10  # Class c behaves like class c + 10, so ten classes give every class's true value.
SECONDS = 10.0
HANDICAPS = (0.0, 0.5)  # Of the two systems, on the logit of finding an event.


@dataclass(frozen=True)
class World:
    """Alike classes have 80% of their events found, and nothing else is detected.

    Varied ones differ in how common they are, in how many events are found and in their false
    positives; some clips are harder than others, for every class at once.
    """

    clips: int
    events: float  # For each class, on average.
    varied: bool

    def draw(self, random: np.random.Generator, classes: int, scale: int = 1) -> list[pd.DataFrame]:
        """The reference events, and then each system's detections."""
        kind, clips = np.arange(classes) % KINDS, self.clips * scale
        common = 2 ** (self.varied * np.linspace(-1.5, 1.5, KINDS)[kind * 3 % KINDS])
        skill = logit(0.8) + self.varied * np.linspace(-1.5, 1.5, KINDS)[kind]
        hardness = self.varied * random.normal(0, 0.7, clips)

        def scattered(counts: np.ndarray, chances: np.ndarray | None = None) -> pd.DataFrame:
            labels = np.repeat(np.arange(classes), random.poisson(counts * scale))
            onsets = 2.0 * random.integers(int(SECONDS / 2), size=len(labels))
            names = random.choice(clips, len(labels), p=chances)
            return pd.DataFrame(
                {"filename": names, "onset": onsets, "offset": onsets + 1, "event_label": labels}
            )

        truth = scattered(self.events * common / common.mean()).drop_duplicates()
        alarms = self.varied * self.events * np.linspace(0.1, 1.5, KINDS)[kind * 7 % KINDS]
        false = scattered(alarms, np.exp(hardness) / np.exp(hardness).sum())
        ease = skill[truth["event_label"]] - hardness[truth["filename"]]
        shared_luck, tables = random.logistic(size=len(truth)), [truth]
        for handicap in HANDICAPS:
            luck = np.where(
                random.random(len(truth)) < 0.3, random.logistic(size=len(truth)), shared_luck
            )
            found = truth[ease + luck > handicap]
            tables.append(
                pd.concat(
                    own.assign(confidence=expit(random.normal(mean, size=len(own))))
                    for own, mean in ((found, 1.0), (false, -0.5))
                )
            )
        return tables

    def scorecards(
        self, seed: int, classes: int, resamples: int, scale: int = 1
    ) -> list[Scorecard]:
        truth, *systems = self.draw(np.random.default_rng(seed), classes, scale)
        durations = dict.fromkeys(range(self.clips * scale), SECONDS)
        reference = Reference(truth, durations, range(classes))
        cards = [Scorecard(len(durations), reference.classes, resamples) for _ in systems]
        for card, events in zip(cards, systems, strict=True):
            fill_scorecard(card, reference, Settings(), events)
            add_candidates(card, reference, events, ())
        return cards


CASES = (  # Each world, with the numbers of classes to try.
    (World(clips=200, events=10, varied=False), (10, 40, 400)),
    (World(clips=200, events=10, varied=True), (10, 40, 400)),
    (World(clips=200, events=3, varied=True), (10, 40, 400)),
    (World(clips=30, events=10, varied=True), (10,)),
    (World(clips=1000, events=100, varied=True), (10,)),
)


def true_value(large: Scorecard, metric: str, kinds: np.ndarray) -> float:
    """The large set's score over classes of these kinds."""
    if metric not in large.rocs:
        return float(large.per_class[metric][kinds].mean())
    roc = large.rocs[metric]
    rates = (np.arange(1000) + 0.5) * roc.settings.max_efpr / 1000
    heights = np.array([heights_at(c.curve(roc.settings.max_efpr), rates) for c in roc.classes])
    effective = heights[kinds].mean(axis=0) - roc.settings.alpha_st * heights[kinds].std(axis=0)
    return float(effective.clip(0).mean())


def trials(
    world: World, large: list[Scorecard], classes: int, count: int, resamples: int
) -> dict[tuple[str, str], np.ndarray]:
    """By subject and metric, (count, 4): lower end, true value, estimate and upper end."""
    outcomes = defaultdict(list)
    for seed in range(1, count + 1):
        cards = world.scorecards(seed, classes, resamples)
        kinds = np.flatnonzero(cards[0].per_class["events"]) % KINDS
        for metric in METRICS:
            true = [true_value(card, metric, kinds) for card in large]
            runs = [card.draws(metric)[None] for card in cards]
            estimates = [card.values[metric][0] for card in cards]
            low, high = cards[0].intervals[metric]
            outcomes[ONE, metric].append([low, true[0], estimates[0], high])
            low, high = paired_interval(runs[0], runs[1], world.clips)
            gains = true[0] - true[1], estimates[0] - estimates[1]
            outcomes[PAIR, metric].append([low, *gains, high])
    return {key: np.array(rows) for key, rows in outcomes.items()}


def large_set(world: World, events: int) -> list[Scorecard]:
    """With about so many events of each kind."""
    return world.scorecards(0, KINDS, 0, round(events / world.events))


def coverage(outcomes: np.ndarray) -> float:
    low, true, _, high = outcomes.T
    return float(np.mean((low <= true) & (true <= high)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100, help="sets a row; half at 400 classes")
    parser.add_argument("--resamples", type=int, default=200)
    options = parser.parse_args()
    tables = defaultdict(list)
    for world, sizes in CASES:
        large = large_set(world, min(round(5000 * world.events), 50_000))
        for classes in sizes:
            count = options.trials // 2 if classes > 100 else options.trials
            outcomes = trials(world, large, classes, count, options.resamples)
            case = [
                classes,
                "varied" if world.varied else "alike",
                world.events,
                world.clips,
                count,
            ]
            for heading in SUBJECTS:
                shares = [f"{coverage(outcomes[heading, metric]):.0%}" for metric in METRICS]
                tables[heading].append([*map(str, case), *shares])
            for low, _, estimate, high in (own.T for own in outcomes.values()):
                if ((estimate < low) | (estimate > high)).any():
                    raise SystemExit(f"error: an interval lacks its estimate in {world}")
    header = ["Classes", "Kind", "Events a class", "Clips", "Sets", *map(title, METRICS)]
    for heading, rows in tables.items():
        print(document([heading, [header, *rows]], ".md"), end="\n\n")


if __name__ == "__main__":
    main()
