"""Tables over systems: means over seeds, paired differences, and steps to converge."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.files import check_version, read_json
from sed.reporting.experiment import (
    CORRECTED,
    RESULTS_VERSION,
    Resamples,
    Series,
    history_path,
    read_history,
    read_resamples,
    short_names,
)
from sed.reporting.tables import Block, Heading, Rows, best_of, marked, title
from sed.scoring.bootstrap import CONFIDENCE_LEVEL, corrected_total, paired_interval

CONVERGED = 0.9  # Of the baseline's best dev score.


@dataclass(frozen=True)
class ScoredRun:
    """`dev` holds the dev metrics of the last phase of training."""

    results: dict[str, dict[str, Any]]
    resamples: Resamples
    dev: dict[str, Series]


Systems = dict[str, list[ScoredRun]]


def read_run(exp: Path) -> ScoredRun:
    path = exp / "results.json"
    if not path.is_file():
        raise UserError(f"{path} is missing: `./run.sh --stage 7` makes it")
    results = read_json(path)
    if not isinstance(results, dict) or not all(isinstance(r, dict) for r in results.values()):
        raise UserError(f"{path} must map test sets to metrics: `./run.sh --stage 7` rewrites it")
    phases: list[str] = []
    for figures in results.values():
        check_version(path, figures.get("format_version", RESULTS_VERSION), RESULTS_VERSION)
        phases = list(figures.get("provenance", {}).get("phases", ()))
    dev = read_history(history_path(exp, phases[-1]))["dev"] if phases else {}
    return ScoredRun(results, read_resamples(exp), dev)


def read_systems(experiments: Sequence[Path]) -> Systems:
    groups: dict[Path, list[ScoredRun]] = {}
    # Links are not followed: a link's own name may be the one that its maker wants shown.
    for exp in dict.fromkeys(Path(os.path.normpath(exp.absolute())) for exp in experiments):
        system = exp.parent / re.sub(r"(?<=.)_seed\d+$", "", exp.name)
        groups.setdefault(system, []).append(read_run(exp))
    return dict(zip(short_names(list(groups)), groups.values(), strict=True))


def mean_and_spread(values: Sequence[float], digits: int = 3) -> str:
    if not values:
        return "–"
    spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"


def values_of(runs: Sequence[ScoredRun], name: str, metric: str) -> list[float]:
    return [run.results[name][metric] for run in runs if metric in run.results[name]]


def distinct(runs: Sequence[ScoredRun], name: str, *keys: str) -> set[Any]:
    """The values that the runs' results have at a path of keys."""
    found: list[Any] = [run.results[name] for run in runs]
    for key in keys:
        found = [value[key] for value in found if key in value]
    return set(found)


def how_tests_differ(runs: Sequence[ScoredRun], name: str) -> str | None:
    for key, what in ("recordings", "files"), ("labels", "labels"):
        if len(distinct(runs, name, "provenance", "test_data", key)) > 1:
            return f"different test {what}"
    return None


def stored_draws(runs: Sequence[ScoredRun], name: str, metric: str, count: int) -> np.ndarray:
    """The runs as `paired_interval` takes them. All are corrected for bias in the same way."""
    stored = [run.resamples[name] for run in runs]
    rows = [own[metric][: count + 1] for own in stored]
    if all(metric + CORRECTED in own for own in stored):
        corrected = [own[metric + CORRECTED][: count + 1] for own in stored]
    else:  # Release 0.2.0 stored the plain resamples only.
        corrected = [np.append(own[0], corrected_total(own)) for own in rows]
    return np.stack([rows, corrected], axis=1)


def difference(
    runs: Sequence[ScoredRun], baseline: Sequence[ScoredRun], name: str, metric: str
) -> tuple[float, ...]:
    """That of the means, if both have the metric; then its interval, if they can be paired."""
    own, other = values_of(runs, name, metric), values_of(baseline, name, metric)
    if not own or not other:
        return ()
    gain, both = float(np.mean(own) - np.mean(other)), [*runs, *baseline]
    count = min(len(run.resamples.get(name, {}).get(metric, ())) for run in both) - 1
    if count < 1 or how_tests_differ(both, name):
        return (gain,)
    draws, figures = stored_draws(both, name, metric, count), runs[0].results[name]
    recordings = figures["protocol"]["recordings"]
    return gain, *paired_interval(draws[: len(runs)], draws[len(runs) :], recordings)


def difference_cell(
    runs: Sequence[ScoredRun], baseline: Sequence[ScoredRun], name: str, metric: str
) -> str:
    if not (figures := [f"{one:+.3f}" for one in difference(runs, baseline, name, metric)]):
        return "–"
    interval = f" [{figures[1]}, {figures[2]}]" if figures[1:] else ""
    return marked(figures[0] + interval, runs[0].results[name], metric)


def warnings_about(systems: Systems, name: str) -> list[str]:
    runs = [run for own in systems.values() for run in own]
    lines = []
    if what := how_tests_differ(runs, name):
        sizes = {s: distinct(own, name, "protocol", "recordings") for s, own in systems.items()}
        counts = "; ".join(f"{s}: {' or '.join(map(str, sorted(n)))}" for s, n in sizes.items())
        lines.append(
            f"Warning: these runs were scored on {what} (recordings of {counts}), so their "
            "figures are not comparable, and unlike runs get no interval."
        )
    if len(kinds := distinct(runs, name, "protocol", "psds_kind")) > 1:
        lines.append(f"Warning: the kinds of PSDS differ: {'; '.join(sorted(kinds))}.")
    if len(collars := distinct(runs, name, "protocol", "collar", "seconds")) > 1:
        lines.append(f"Warning: the collars differ: {' s, '.join(map(str, sorted(collars)))} s.")
    owners: dict[str, list[str]] = {}
    for system, own in systems.items():
        for note in dict.fromkeys(n for run in own for n in run.results[name].get("notes", ())):
            owners.setdefault(note, []).append(system)
    return lines + [f"{', '.join(names)}: {note}" for note, names in owners.items()]


def by_set(systems: Systems) -> dict[str, Systems]:
    """For each test set, the runs that were scored on it."""
    names = dict.fromkeys(n for runs in systems.values() for run in runs for n in run.results)
    return {
        name: {system: [r for r in runs if name in r.results] for system, runs in systems.items()}
        for name in names
    }


def set_blocks(scored: Systems, name: str, columns: Sequence[str]) -> list[Block]:
    metrics = [m for m in columns if any(values_of(runs, name, m) for runs in scored.values())]
    titles = [title(metric) for metric in metrics]
    means = [
        [system, str(len(runs)), *(mean_and_spread(values_of(runs, name, m)) for m in metrics)]
        for system, runs in scored.items()
    ]
    blocks: list[Block] = [Heading(name), [["System", "Runs", *titles], *means]]
    (first, baseline), *others = scored.items()
    if others and baseline:
        rows = [
            [s, *(difference_cell(runs, baseline, name, m) for m in metrics)] for s, runs in others
        ]
        blocks.append([[f"Difference from {first}", *titles], *rows])
    return [*blocks, *warnings_about(scored, name)]


def comparison_table(systems: Systems, columns: Sequence[str]) -> pd.DataFrame:
    """The means and the differences as numbers, a row for each set, system and metric."""
    rows = []
    for name, scored in by_set(systems).items():
        baseline = next(iter(scored.values()))
        for (system, runs), metric in product(scored.items(), columns):
            if values := values_of(runs, name, metric):
                gain = () if runs is baseline else difference(runs, baseline, name, metric)
                rows.append(
                    {"set": name, "system": system, "metric": metric, "runs": len(values)}
                    | {"mean": np.mean(values), "std": pd.Series(values).std()}
                    | dict(zip_longest(("difference", "low", "high"), gain))
                )
    return pd.DataFrame(rows)


def dev_curves(systems: Systems, metric: str) -> dict[str, list[Series]]:
    return {
        s: [run.dev[metric] for run in runs if metric in run.dev] for s, runs in systems.items()
    }


def convergence_rows(curves: dict[str, list[Series]], target: float, metric: str) -> Rows:
    rows = [["System", f"Steps to {target:.3f}", "Best step", f"Best dev {title(metric)}"]]
    best = best_of(metric)
    for system, runs in curves.items():
        there = ([s for s in run if best(run[s], target) == run[s]] for run in runs)
        firsts = [min(steps) for steps in there if steps]
        reached = mean_and_spread(firsts, 0) if firsts or not runs else "never"
        if 0 < len(firsts) < len(runs):
            reached += f" ({len(firsts)} of {len(runs)} runs)"
        best_step = mean_and_spread([best(run, key=run.__getitem__) for run in runs], 0)
        rows.append([system, reached, best_step, mean_and_spread([best(r.values()) for r in runs])])
    return rows


def comparison(systems: Systems, metric: str | None, columns: Sequence[str]) -> list[Block]:
    """`metric` is the dev metric whose convergence is measured."""
    blocks: list[Block] = [
        Heading("Comparison", 1),
        "Means over runs, ± their standard deviation. Differences have paired "
        f"{CONFIDENCE_LEVEL:.0%} intervals over recordings and runs; with one run of a system "
        "they leave out the variance across seeds.",
    ]
    for name, scored in by_set(systems).items():
        blocks += set_blocks(scored, name, columns)
    if metric and (baseline := next(iter((curves := dev_curves(systems, metric)).values()))):
        best = best_of(metric)
        share = CONVERGED if best is max else 2 - CONVERGED
        target = share * float(np.mean([best(run.values()) for run in baseline]))
        blocks += [
            Heading("Convergence"),
            f"The first step of the last phase at which {title(metric)} on dev reaches "
            f"{share:.0%} of the first system's best.",
            convergence_rows(curves, target, metric),
        ]
    return blocks
