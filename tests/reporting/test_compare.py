import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.image import imread
from reporting.experiments import CLASSES, report, write_experiment, write_model
from safetensors.numpy import load_file, save_file

from sed.cli.main import run_command
from sed.errors import UserError
from sed.reporting.experiment import short_names

RUNS = {
    "sedt/exp/small_seed1": (0.25, [0.1, 0.2, 0.46, 0.5]),
    "sedt/exp/small_seed2": (0.3, [0.1, 0.2, 0.3, 0.5]),
    "diffsed/exp/small": (0.5, [0.3, 0.6, 0.5, 0.4]),
    "diffsed/exp/twin": (0.5, [0.1, 0.1, 0.2, 0.2]),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("egs")
    for name, (threshold, dev_scores) in RUNS.items():
        write_experiment(root / name, root / "data", threshold=threshold)
        write_model(root / name, CLASSES, dev_scores)
        report(root / name, root / "data")
    return root


@pytest.fixture
def compare(root, monkeypatch, capsys):
    monkeypatch.chdir(root)

    def run(*arguments):
        capsys.readouterr()
        run_command(["compare", *arguments])
        return re.sub(" +", " ", capsys.readouterr().out)

    return run


def test_seeds_are_averaged_and_differences_have_intervals(root, compare):
    one, two, better, _ = (
        json.loads((root / name / "results.json").read_text())["test"]["segment_f1"]
        for name in RUNS
    )
    text = compare(*RUNS, "--columns", "segment_f1", "--out", "table.md")
    assert f"| sedt/small | 2 | {(one + two) / 2:.3f} ± {abs(one - two) / 2**0.5:.3f} |" in text
    gain, low, high = map(
        float, re.search(r"diffsed/small \| (\S+) \[(\S+), (\S+)\]", text).groups()
    )
    assert low < gain < high and gain == pytest.approx(better - (one + two) / 2, abs=1e-3)
    assert "Warning" not in text and "sedt/small" in (root / "table.md").read_text()


def test_the_suffix_of_out_chooses_the_format(root, compare):
    text = compare(*RUNS, "--columns", "segment_f1", "--out", "table.csv")
    first, second, _ = pd.read_csv(root / "table.csv").itertuples()
    assert f"| sedt/small | {first.runs} | {first.mean:.3f} ± {first.std:.3f} |" in text
    assert f"{second.difference:+.3f} [{second.low:+.3f}, {second.high:+.3f}]" in text
    (root / "a_b&c%").symlink_to(root / "diffsed/exp/small")
    compare("a_b&c%", *RUNS, "--columns", "segment_f1", "--out", "table.tex")
    lines = re.sub(" +", " ", (root / "table.tex").read_text()).splitlines()
    assert lines.count(r"\begin{tabular}{lrr}") == 1 and any(r"a\_b\&c\% & 1 &" in x for x in lines)
    assert rf"sedt/small & 2 & {first.mean:.3f} $\pm$ {first.std:.3f} \\" in lines
    with pytest.raises(UserError, match=r"end it in \.md"):
        compare(*RUNS, "--out", "table.docx")


def test_intervals_are_paired(compare):
    text = compare("diffsed/exp/small", "diffsed/exp/twin", "--columns", "event_f1")
    assert "| diffsed/twin | +0.000 [+0.000, +0.000] † |" in text


def test_results_without_corrected_resamples_are_compared(root, compare, tmp_path):
    """As release 0.2.0 stored them."""
    old = shutil.copytree(root / "diffsed/exp/small", tmp_path / "old")
    arrays = load_file(old / "resamples.safetensors")
    save_file({k: v for k, v in arrays.items() if ":" not in k}, old / "resamples.safetensors")
    results = json.loads((old / "results.json").read_text())
    del results["test"]["trivial"], results["test"]["too_small"]
    (old / "results.json").write_text(json.dumps(results))
    text = compare("diffsed/exp/twin", str(old), "sedt/exp/small_seed1", "--columns", "segment_f1")
    assert "old | +0.000 [+0.000, +0.000] |" in text
    assert re.search(r"sedt/small \| -\S+ \[-\S+, \S+\] †", text)


def test_steps_to_converge(root, compare):
    text = compare(*RUNS, "--curves", "curves.png")
    assert "| System | Steps to 0.450 |" in text
    assert "| sedt/small | 350 ± 71 | 400 ± 0 | 0.500 ± 0.000 |" in text
    assert "| diffsed/small | 200 | 200 | 0.600 |" in text
    assert "| diffsed/twin | never | 300 | 0.200 |" in text
    assert imread(root / "curves.png").std() > 0
    with pytest.raises(UserError, match="they have event_f1"):
        compare(*RUNS, "--metric", "psds1")


def test_runs_on_different_files_are_called_out(compare, tmp_path):
    write_experiment(tmp_path / "fewer", tmp_path / "data", clips=6)
    report(tmp_path / "fewer", tmp_path / "data")
    text = compare("diffsed/exp/small", str(tmp_path / "fewer"))
    assert "scored on different test files" in text and "[" not in text


def test_an_unfinished_experiment_names_its_stage(compare):
    with pytest.raises(UserError, match="--stage 7"):
        compare("diffsed/exp/small", "diffsed/exp/absent")


def test_systems_get_the_shortest_names_that_differ():
    paths = [Path("/egs/desed/crnn/exp/small"), Path("/egs/urbansed/crnn/exp/small")]
    assert short_names(paths) == ["desed/crnn/small", "urbansed/crnn/small"]
    assert short_names([Path("/a/exp/x"), Path("/a/x")]) == ["exp/x", "a/x"]


def test_the_dot_on_an_error_rates_curve_is_at_its_lowest(tmp_path):
    dots = {}
    for metric in "event_f1", "event_error_rate":
        write_model(exp := tmp_path / metric, ("owl",), dev_scores=(0.9, 0.1))
        history = exp / "train" / "history.jsonl"
        history.write_text(history.read_text().replace("event_f1", metric))
        (exp / "results.json").write_text('{"test": {"provenance": {"phases": {"train": {}}}}}')
        run_command(["compare", str(exp), "--curves", str(svg := exp / "curves.svg")])
        dots[metric] = float(
            re.search(r'id="best".*?<use [^>]* x="(.*?)"', svg.read_text(), re.S)[1]
        )
    assert dots["event_error_rate"] > dots["event_f1"]
