"""Finished experiments, grouped into systems whose runs differ only in their seed."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sed.errors import UserError
from sed.formats.files import check_version, read_json
from sed.reporting.experiment import RESULTS_VERSION, Series, history_path, read_history
from sed.reporting.resamples import Resamples, read_resamples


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


def short_names(paths: Sequence[Path]) -> list[str]:
    """The fewest last parts of the paths that tell them all apart, without `exp` if possible."""
    whole = [path.parts for path in paths]
    brief = [(*parts[:-2], parts[-1]) if parts[-2:-1] == ("exp",) else parts for parts in whole]
    # A recipe's tag says little without its method.
    least = 2 if brief != whole else 1
    candidates = (
        [Path(*parts[-count:]).as_posix() for parts in spelling]
        for spelling in (brief, whole)
        for count in range(least, max(map(len, whole)) + 1)
    )
    return next(names for names in candidates if len(set(names)) == len(names))


def read_systems(experiments: Sequence[Path]) -> Systems:
    groups: dict[Path, list[Run]] = {}
    # Links are not followed: a link's own name may be the one that its maker wants shown.
    for exp in dict.fromkeys(Path(os.path.normpath(exp.absolute())) for exp in experiments):
        system = exp.parent / re.sub(r"(?<=.)_seed\d+$", "", exp.name)
        groups.setdefault(system, []).append(read_run(exp))
    return dict(zip(short_names(list(groups)), groups.values(), strict=True))
