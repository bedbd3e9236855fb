"""What a release stored must open in every later one. Never regenerate a version's folder."""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from support import RATE, tones

import sed
from sed.experiment.record import PhaseRecord

VERSIONS = sorted(Path(__file__).parent.glob("version*"))


def rebuilt_model(version, folder):
    """The repository holds no weights, so these are drawn from the stored tensors' names."""
    weights = {}
    for name, shape in json.loads((version / "tensors.json").read_text()).items():
        values = 0.2 * np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        positive = name.endswith("running_var") or (len(shape) == 1 and name.endswith("weight"))
        weights[name] = np.array(1 + values**2 if positive else values, np.float32)
    save_file(weights, folder / "model.safetensors")
    shutil.copy(version / "model.json", folder)
    return folder


def detections(model):
    return sed.load(model, "cpu").detect(tones([(0.5, 1.5, "low")], 4), sample_rate=RATE)


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_a_stored_model_finds_the_same_events(version, tmp_path):
    found = detections(rebuilt_model(version, tmp_path)).drop(columns="filename")
    expected = pd.read_csv(version / "events.tsv", sep="\t")
    assert len(expected) > 2
    pd.testing.assert_frame_equal(found, expected, atol=2e-3, check_dtype=False)


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_a_stored_phase_keeps_its_settings(version):
    stored = json.loads((version / "phase.json").read_text())
    record = PhaseRecord.read(version)
    assert stored["settings"].items() <= record.settings.items()
    assert record.result == stored["result"]
