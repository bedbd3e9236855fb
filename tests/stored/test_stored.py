"""What a release stored must open in every later one. Never regenerate a version's folder."""

import json
import shlex
import shutil
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pinned
import pytest
import torch
from safetensors.numpy import save_file
from support import (
    RATE,
    ROOT,
    configs,
    random_clips,
    resolved,
    tones,
    train,
    write_set,
)

import sed
from sed.cli.main import run_command
from sed.errors import UserError
from sed.experiment.phase import PhaseRecord
from sed.models.weights import write_weights

VERSIONS = sorted(Path(__file__).parent.glob("version*"))
FIRST = VERSIONS[0]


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


def test_a_model_of_version_1_finds_the_same_events(tmp_path):
    found = detections(rebuilt_model(FIRST, tmp_path)).drop(columns="filename")
    expected = pd.read_csv(FIRST / "events.tsv", sep="\t")
    assert len(expected) > 2
    pd.testing.assert_frame_equal(found, expected, atol=2e-3, check_dtype=False)


def test_a_phase_of_version_1_keeps_its_settings():
    stored = json.loads((FIRST / "phase.json").read_text())
    record = PhaseRecord.read(FIRST)
    expected = stored["settings"] | {"front_end": [stored["settings"]["front_end"]]}
    assert {key: record.settings[key] for key in expected} == expected
    assert record.result == stored["result"]


@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_a_stored_recipe_keeps_its_phase_and_its_events(version, tmp_path, monkeypatch, caplog):
    """`new` wrote it, and `commands.txt` is what its own copy of utils/ ran."""
    write_set(tmp_path / "source/train", random_clips(24, 0))
    shutil.copy(tmp_path / "source/train/events.tsv", tmp_path / "audio")
    recipe = shutil.copytree(version / "recipe", tmp_path / "recipe")
    monkeypatch.chdir(recipe / "diffsed")
    weights = Path("exp/small/train/weights.safetensors")
    seeded = pinned.seeded_weights(json.loads((recipe / "tensors.json").read_text()))
    if version == FIRST:
        save_file(seeded, weights)
    else:
        write_weights(weights, {name: torch.from_numpy(value) for name, value in seeded.items()})
    caplog.set_level("INFO", "sed")
    for command in map(shlex.split, (recipe / "commands.txt").read_text().splitlines()):
        run_command(command + ["--graph=false"] * (command[0] == "tune"))
    assert "train is trained and its inputs are unchanged" in caplog.text

    shutil.copy(weights, recipe / "model.safetensors")  # Beside the model.json of that release.
    expected = pd.read_csv(recipe / "events.tsv", sep="\t")
    names = expected["filename"].unique()
    model = sed.load(recipe, "cpu")
    detected = [model.detect(tmp_path / "audio" / name).assign(filename=name) for name in names]
    decoded = pd.read_csv("exp/small/decode/test/events.tsv", sep="\t")
    for found in decoded, pd.concat(detected, ignore_index=True):
        pd.testing.assert_frame_equal(found, expected, atol=5e-3, check_dtype=False)


def stored_model(name, folder):
    stored = json.loads((FIRST / "architectures" / f"{name}.json").read_text())
    save_file(pinned.seeded_weights(stored["tensors"]), folder / "model.safetensors")
    (folder / "model.json").write_text(json.dumps(stored["card"]))
    return stored


@pytest.mark.parametrize("name", pinned.ARCHITECTURES)
@pytest.mark.filterwarnings("ignore:At least one mel")
def test_every_architecture_of_version_1_gives_its_outputs(name, tmp_path):
    expected = stored_model(name, tmp_path)["outputs"]
    predictor = sed.load(tmp_path, "cpu").predictor
    system = predictor.system
    samples = tones([(0.2, 0.6, "low"), (0.5, 0.9, "high hum")], 1, rate=system.sample_rate)
    window = np.pad(samples, (0, system.window_samples - len(samples)))
    found = predictor.backend(window[None], predictor.valid_frames([1.0]))
    for field, values in expected.items():
        np.testing.assert_allclose(getattr(found, field), values, atol=2e-4)
    (tmp_path / "model.safetensors").unlink()


@pytest.mark.parametrize("place", [[], ["system"], ["decoding"], ["postprocessing", "low"]])
def test_a_model_with_a_key_of_a_later_release_is_refused(place, tmp_path):
    card = inner = stored_model("conv", tmp_path)["card"]
    for key in place:
        inner = inner[key]
    inner["novelty"] = 1
    (tmp_path / "model.json").write_text(json.dumps(card))
    with pytest.raises(UserError, match=r"novelty.*upgrade"):
        sed.load(tmp_path)


@pytest.mark.parametrize("name", pinned.METHODS)
def test_a_checkpoint_of_version_1_resumes(name, tone_corpus, tmp_path):
    settings = pinned.METHODS[name] | {"checkpoint_steps": 2}
    expected = (weights := train(tone_corpus, tmp_path, **settings)).read_bytes()
    for path in weights, weights.with_name("checkpoint-000000004.pt"):
        path.unlink()
    state = torch.load(path := weights.with_name("checkpoint-000000002.pt"))
    names = json.loads((FIRST / "checkpoints.json").read_text())[name]
    # The mask token came first, and all other tensors have kept their places.
    values = sorted(state["method"].items(), key=lambda item: "mask_token" not in item[0])
    state["method"] = dict(zip(names, (value for _, value in values), strict=True))
    torch.save(state | {"format_version": 1}, path)
    assert train(tone_corpus, tmp_path, **settings).read_bytes() == expected


def test_the_paper_presets_have_the_settings_of_release_0_2():
    presets = json.loads((FIRST / "presets.json").read_text())
    defaults, changed = presets.pop("defaults"), set()
    for name, own in presets.items():
        preset, _, phase = name.rpartition("/")
        before = defaults | own | {"front_end": [(defaults | own)["front_end"]]}
        groups = resolved(configs(ROOT / "egs" / preset, phase))
        now = {key: value for group in groups for key, value in group.as_json().items()}
        changed |= {(name, key) for key in before.keys() & now.keys() if before[key] != now[key]}
    # The paper presets with PaSST validate less, which costs less.
    cheaper = {"local_hop_seconds", "validations"}
    # These were mended, to agree with the DCASE baseline's code and with DiffSED's text.
    changed = {(name, key) for name, key in changed if key != "clean_estimate"}
    changed -= {(name, "front_end") for name in presets if "/crnn/" in name}
    changed -= {("urbansed/crnn/conf/paper/train", "tune")}  # It became CRNN-CWin.
    assert {(name, key) for name, key in changed if key not in cheaper} == set()
