"""The other corpora's download scripts, and tools/Makefile."""

import runpy
import shutil
import subprocess
import sys

import pytest
from support import ROOT

from sed.errors import UserError


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["download.py", str(tmp_path), "--mirror", server.url])
    return lambda corpus: runpy.run_path(str(ROOT / f"egs/{corpus}/local/download.py"))["main"]()


def test_epic_sounds_checks_its_lists_and_says_how_to_get_the_audio(run, server, tmp_path):
    server.replies = [(200, {}, b"Too many requests")]
    server.body = b"video_id\nP01_01\n"
    with pytest.raises(UserError, match="could not download"):
        run("epic_sounds")
    assert not list(tmp_path.glob("*.csv"))
    with pytest.raises(UserError, match=r"EPIC_audio\.hdf5"):
        run("epic_sounds")
    assert len(list(tmp_path.glob("*.csv"))) == 4


def test_urbansed_checks_its_archive(run):
    with pytest.raises(UserError, match=r"/zenodo\.org/record/1324404/.*MD5"):
        run("urbansed")


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Run a copy of the Makefile. The Python `new` makes environments whose pip does nothing."""
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    (tmp_path / "tools").mkdir()
    shutil.copy(ROOT / "tools/Makefile", tmp_path / "tools")
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "new").write_text(
        '#!/bin/sh\n[ "$2" = venv ] || exit 0\n[ "$3" != --clear ] || rm -rf venv\n'
        "mkdir -p venv/bin && ln -sf $0 venv/bin/python\n"
    )
    (tmp_path / "new").chmod(0o755)
    return lambda *words: subprocess.run(
        ["make", "-s", *words], cwd=tmp_path / "tools", capture_output=True, text=True
    )


def test_only_an_unfinished_environment_is_cleared(make, tmp_path):
    venv = tmp_path / "tools/venv"
    refused = make("venv", "PYTHON=false")
    assert refused.returncode and "PYTHON=python3.12" in refused.stderr and not venv.exists()
    (venv / "leftover").mkdir(parents=True)
    assert not make("venv", f"PYTHON={tmp_path / 'new'}").returncode
    assert not (venv / "leftover").exists()
    (venv / "torch").mkdir()
    assert not make("--always-make", "venv", "PYTHON=false").returncode
    assert (venv / "torch").exists()


def test_the_gpu_tests_install_nothing_once_the_tools_are_there(make, tmp_path):
    assert "pip install" in make("--dry-run", "test-gpu").stdout
    (tmp_path / "tools/venv").mkdir()
    (tmp_path / "tools/venv/.test-tools").touch()
    commands = make("--dry-run", "test-gpu").stdout
    assert "tests/gpu/run.sh" in commands and "pip" not in commands
