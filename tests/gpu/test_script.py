"""tests/gpu/run.sh itself, as far as a CPU can check it."""

import os
import runpy
import shutil
import subprocess

import pytest
import torch
from support import ROOT

from sed.errors import UserError

PYTHON = """#!/usr/bin/env bash
case $* in
    *probe.py) [ -z "${NO_GPU-}" ] && echo 2 || { echo "error: no GPU" >&2; exit 1; } ;;
    *) echo "python $*" ;;
esac
"""


@pytest.fixture
def run_script(tmp_path):
    """In a repository with three recipes, of which b/two fails."""
    for name in "tests/gpu", "utils":
        shutil.copytree(ROOT / name, tmp_path / name)
    scripts = {"bin/python": PYTHON}
    for recipe in "a/one", "b/one", "b/two", "TEMPLATE/one":
        (tmp_path / "egs" / recipe / "conf/paper").mkdir(parents=True)
        scripts[f"egs/{recipe}/run.sh"] = f'#!/bin/sh\necho "{recipe} $*"; [ {recipe} != b/two ]\n'
    (tmp_path / "bin").mkdir()
    for name, text in scripts.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "tests/test_x.py").write_text("torch.cuda." + "is_available()")
    path = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    return lambda **variables: subprocess.run(
        [tmp_path / "tests/gpu/run.sh"],
        env=os.environ | path | variables,
        capture_output=True,
        text=True,
    )


def test_everything_runs_and_a_failure_is_named_at_the_end(run_script):
    result = run_script()
    assert (result.returncode, result.stderr) == (1, "error: these failed: egs/b/two\n")
    assert "tests/test_x.py" in result.stdout
    assert result.stdout.count("--rehearse true") == 3
    assert "speed.py egs/a/one/conf/paper egs/b/one/conf/paper egs/b/two" in result.stdout


def test_without_a_gpu_it_stops_at_once_with_one_line(run_script, monkeypatch):
    result = run_script(NO_GPU="1")
    assert (result.returncode, result.stdout, result.stderr) == (1, "", "error: no GPU\n")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(UserError, match="need a GPU"):
        runpy.run_path(str(ROOT / "tests/gpu/probe.py"))["main"]()
