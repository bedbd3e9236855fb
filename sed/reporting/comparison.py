"""Tables over systems: means over seeds, paired differences, and steps to converge."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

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
from sed.reporting.tables import (
    HEADLINES,
    TOO_SMALL,
    TOO_SMALL_KEY,
    Rows,
    markdown_table,
    markdown_text,
    marked,
    title,
)
from sed.scoring.bootstrap import CONFIDENCE_LEVEL, corrected_total, paired_interval


@dataclass(frozen=True)
class Run:
    """`dev` holds the dev metrics of the last phase of training."""

    results: dict[str, dict[str, Any]]
    resamples: Resamples
    dev: dict[str, Series]


Systems = dict[str, list[Run]]


def read_run(exp: Path) -> Run:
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
    return Run(results, read_resamples(exp), dev)


def read_systems(experiments: Sequence[Path]) -> Systems:
    groups: dict[Path, list[Run]] = {}
    # Links are not followed: a link's own name may be the one that its maker wants shown.
    for exp in dict.fromkeys(Path(os.path.normpath(exp.absolute())) for exp in experiments):
        system = exp.parent / re.sub(r"(?<=.)_seed\d+$", "", exp.name)
        groups.setdefault(system, []).append(read_run(exp))
    return dict(zip(short_names(list(groups)), groups.values(), strict=True))


CONVERGED = 0.9  # Of the baseline's best dev score.


def mean_and_spread(values: Sequence[float], digits: int = 3) -> str:
    if not values:
        return "–"
    spread = f" ± {np.std(values, ddof=1):.{digits}f}" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{spread}"


def values_of(runs: Sequence[Run], name: str, metric: str) -> list[float]:
    return [run.results[name][metric] for run in runs if metric in run.results[name]]


def distinct(runs: Sequence[Run], name: str, *keys: str) -> set[Any]:
    """The values that the runs' results have at a path of keys."""
    found: list[Any] = [run.results[name] for run in runs]
    for key in keys:
        found = [value[key] for value in found if key in value]
    return set(found)


def how_tests_differ(runs: Sequence[Run], name: str) -> str | None:
    for key, what in ("recordings", "files"), ("labels", "labels"):
        if len(distinct(runs, name, "provenance", "test_data", key)) > 1:
            return f"different test {what}"
    return None


def stored_draws(runs: Sequence[Run], name: str, metric: str, count: int) -> np.ndarray:
    """The runs as `paired_interval` takes them. All are corrected for bias in the same way."""
    stored = [run.resamples[name] for run in runs]
    rows = [own[metric][: count + 1] for own in stored]
    if all(metric + CORRECTED in own for own in stored):
        corrected = [own[metric + CORRECTED][: count + 1] for own in stored]
    else:  # Release 0.2.0 stored the plain resamples only.
        corrected = [np.append(own[0], corrected_total(own)) for own in rows]
    return np.stack([rows, corrected], axis=1)


def difference(runs: Sequence[Run], baseline: Sequence[Run], name: str, metric: str) -> str:
    own, other = values_of(runs, name, metric), values_of(baseline, name, metric)
    if not own or not other:
        return "–"
    cell, both = f"{np.mean(own) - np.mean(other):+.3f}", [*runs, *baseline]
    count = min(len(run.resamples.get(name, {}).get(metric, ())) for run in both) - 1
    if count >= 1 and not how_tests_differ(both, name):
        draws, figures = stored_draws(both, name, metric, count), runs[0].results[name]
        recordings = figures["protocol"]["recordings"]
        low, high = paired_interval(draws[: len(runs)], draws[len(runs) :], recordings)
        cell += f" [{low:+.3f}, {high:+.3f}]"
    return marked(cell, runs[0].results[name], metric)


def cautions(systems: Systems, name: str) -> list[str]:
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
    owners: dict[str, list[str]] = {}
    for system, own in systems.items():
        for note in dict.fromkeys(n for run in own for n in run.results[name].get("notes", ())):
            owners.setdefault(note, []).append(system)
    return lines + [f"{', '.join(names)}: {note}" for note, names in owners.items()]


def set_blocks(everyone: Systems, name: str, columns: Sequence[str]) -> list[str]:
    scored = {system: [r for r in runs if name in r.results] for system, runs in everyone.items()}
    metrics = [m for m in columns if any(values_of(runs, name, m) for runs in scored.values())]
    titles = [title(metric) for metric in metrics]
    means = [
        [system, str(len(runs)), *(mean_and_spread(values_of(runs, name, m)) for m in metrics)]
        for system, runs in scored.items()
    ]
    blocks = [f"## {markdown_text(name)}", markdown_table([["System", "Runs", *titles], *means])]
    (first, baseline), *others = scored.items()
    if others and baseline:
        rows = [[s, *(difference(runs, baseline, name, m) for m in metrics)] for s, runs in others]
        blocks.append(markdown_table([[f"Difference from {first}", *titles], *rows]))
    if any(TOO_SMALL in table for table in blocks[2:]):
        blocks.append(TOO_SMALL_KEY)
    return blocks + [markdown_text(line) for line in cautions(scored, name)]


def dev_curves(systems: Systems, metric: str) -> dict[str, list[Series]]:
    return {
        s: [run.dev[metric] for run in runs if metric in run.dev] for s, runs in systems.items()
    }


def convergence_rows(curves: dict[str, list[Series]], target: float, metric: str) -> Rows:
    rows = [["System", f"Steps to {target:.3f}", "Best step", f"Best dev {title(metric)}"]]
    for system, runs in curves.items():
        firsts = [min(steps) for run in runs if (steps := [s for s in run if run[s] >= target])]
        reached = mean_and_spread(firsts, 0) if firsts or not runs else "never"
        if 0 < len(firsts) < len(runs):
            reached += f" ({len(firsts)} of {len(runs)} runs)"
        best_step = mean_and_spread([max(run, key=run.__getitem__) for run in runs], 0)
        rows.append([system, reached, best_step, mean_and_spread([max(r.values()) for r in runs])])
    return rows


def comparison_markdown(systems: Systems, metric: str | None, columns: Sequence[str] = ()) -> str:
    """`metric` is the dev metric whose convergence is measured."""
    blocks = [
        "# Comparison",
        "Means over runs, ± their standard deviation. Differences have paired "
        f"{CONFIDENCE_LEVEL:.0%} intervals over recordings and runs; with one run of a system "
        "they leave out the luck of its seed.",
    ]
    for name in dict.fromkeys(n for runs in systems.values() for r in runs for n in r.results):
        blocks += set_blocks(systems, name, columns or HEADLINES)
    if metric and (baseline := next(iter((curves := dev_curves(systems, metric)).values()))):
        target = CONVERGED * float(np.mean([max(run.values()) for run in baseline]))
        blocks += [
            "## Convergence",
            f"The first step of the last phase at which {markdown_text(title(metric))} on dev "
            f"reaches {CONVERGED:.0%} of the first system's best.",
            markdown_table(convergence_rows(curves, target, metric)),
        ]
    return "\n\n".join(blocks) + "\n"
