"""Agreement with psds_eval, sed_eval and sed_scores_eval."""

import json
import subprocess

import numpy as np
import pandas as pd
import pytest
from scoring.cases import OFFICIAL_PYTHON, ROOT, needs_official, random_case, write_case

from sed.cli.main import run_command
from sed.scoring import evaluate, events_from_scores

SEEDS = range(12)
# One process for all the cases, since the tools take seconds to import.
DRIVER = """import json, sys, official_score
print(json.dumps([official_score.score(options) for options in json.load(sys.stdin)]))"""


@pytest.fixture(scope="module")
def both_sides(tmp_path_factory):
    ours, jobs = [], []
    for seed in SEEDS:
        reference, scores = random_case(
            seed, levels=[4, 8, 1000][seed % 3], seconds=[300.0, 30.0][seed % 2]
        )
        points = [events_from_scores(scores, reference.classes, t) for t in (0.25, 0.5, 0.65)]
        # Touching and overlapping detections too, which F-scores take as given.
        extra = points[2][::3].assign(onset=lambda e: e["offset"], offset=lambda e: e["onset"] + 1)
        events = pd.concat([points[1], points[2][::4], extra])
        folder = tmp_path_factory.mktemp("case")
        jobs.append(write_case(folder, reference, events, scores, points))
        exact, sampled = (
            evaluate(reference, events, scores, operating_points=given) for given in ((), points)
        )
        ours.append({"sed_eval": exact, "sed_scores_eval": exact, "psds_eval": sampled})
    printed = subprocess.check_output(
        [OFFICIAL_PYTHON, "-c", DRIVER], input=json.dumps(jobs).encode(), cwd=ROOT / "utils"
    )
    return ours, json.loads(printed)


@needs_official
def test_random_cases_agree_with_every_tool(both_sides):
    compared = []
    for seed, ours, theirs in zip(SEEDS, *both_sides, strict=True):
        del theirs["sed_scores_eval"]["seconds_in_memory"]
        for tool, figures in theirs.items():
            assert "error" not in figures
            for metric, value in figures.items():
                assert ours[tool][metric] == pytest.approx(value, abs=1e-6), (seed, tool, metric)
                compared.append(value)
    assert len(compared) == 12 * len(SEEDS)
    assert len(np.unique(compared)) > 100  # The cases are not trivial.


def test_a_real_system_gets_the_official_figures(real_labels, tmp_path, capsys):
    system, labels = real_labels / "desed_crnn_detections", real_labels / "desed"
    subprocess.run(["tar", "-xf", system / "operating_points.tar.xz", "-C", tmp_path], check=True)
    options = {
        "ref": labels / "validation.tsv",
        "durations": labels / "validation_durations.tsv",
        "events": system / "predictions0.5.csv",
        "operating-points": tmp_path / "predictions_operating_points",
    }
    run_command(["score", "--json", *(f"--{name}={path}" for name, path in options.items())])
    results = json.loads(capsys.readouterr().out)
    official = {
        "psds1": 0.33446856,
        "psds2": 0.52810003,
        "event_f1": 0.39872816,
        "event_f1_micro": 0.40950106,
        "segment_f1": 0.69352556,
        "segment_f1_micro": 0.75465781,
        "event_error_rate_micro": 1.02911932,
        "segment_error_rate_micro": 0.37519637,
    }
    assert {name: results[name] for name in official} == pytest.approx(official, abs=1e-7)
    assert results["protocol"]["psds_kind"] == "50 operating points"
