import logging
import zlib
from pathlib import Path

import numpy as np
import pytest
import soundfile

from sed.cli.main import run_command
from sed.formats.datadir import read_data_folder
from sed.preparation.build import build_sets
from sed.preparation.own.recordings import read_recordings
from sed.preparation.own.sources import Sources

EGS = Path(__file__).resolve().parents[2] / "egs"
TRACK = "0.5\t1\tdog\n"


@pytest.fixture(autouse=True)
def log_everything(caplog):
    caplog.set_level(logging.INFO, "sed")


@pytest.fixture
def clip():
    """Write faint noise of the clip's own, and perhaps a tone from 0.5 to 0.6 s."""

    def write(path, seconds=2.0, rate=2000, hertz=None):
        time = np.arange(int(seconds * rate)) / rate
        seed = zlib.crc32("/".join(path.parts[-3:]).encode())
        samples = 0.01 * np.random.default_rng(seed).standard_normal(len(time))
        if hertz:
            samples += 0.3 * np.sin(2 * np.pi * hertz * time) * (abs(time - 0.55) < 0.05)
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, samples, rate)
        return path

    return write


@pytest.fixture
def sed():
    return lambda *words: run_command([str(word) for word in words])


@pytest.fixture
def stage0(sed, tmp_path):
    """Prepare and check a corpus of egs/, or a recipe given by its path; return the sets."""

    def run(recipe, *options):
        data = tmp_path / "data"
        sed("prepare", "--script", EGS / recipe / "local/prepare.py", "--datadir", data, *options)
        sed("check", data)
        return {scp.parent.name: read_data_folder(scp.parent) for scp in data.glob("*/wav.scp")}

    return run


@pytest.fixture
def read(tmp_path, clip):
    """Write these files, give `dev` and `test` a clip each, and return the sets."""

    def read(files, labels=(), **choices):
        held_out = {
            "valid/v.wav": None,
            "valid/v.txt": TRACK,
            "test/t.wav": None,
            "test/t.txt": TRACK,
        }
        for name, text in (held_out | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                clip(tmp_path / name)
            else:
                (tmp_path / name).write_text(text, encoding="utf-8")
        folders = {role: (tmp_path / role,) for role in ("train", "valid", "test")}
        sources = Sources(**folders, labels=tuple(tmp_path / name for name in labels), **choices)
        return build_sets(read_recordings(sources), tmp_path / "data")

    return read
