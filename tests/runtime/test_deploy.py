"""`export`, the light install, and the graph as docs/deploy.md describes it."""

import json
import re
import shutil
import subprocess
import sys
import textwrap
import tomllib
from importlib import metadata

import numpy as np
import onnx
import pandas as pd
import pytest
import soundfile
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pinned import ARCHITECTURES, seeded_weights
from safetensors.numpy import save_file
from support import RATE, ROOT, export, tones, train, words
from untrained import untrained_model

import sed
from sed.cli.main import run_command
from sed.errors import UserError
from sed.runtime.model_card import model_fingerprint

EVENTS = [(0.5, 1.5, "low"), (1.2, 2.2, "high hum")]


def deploy(model, out, **options):
    run_command(["export", *words(model=model, out=out, **options)])
    return out


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def deployed(tone_model, tmp_path_factory):
    return deploy(tone_model, tmp_path_factory.mktemp("deployed"))


def test_stage_5_keeps_the_graph_up_to_date(tone_corpus, tmp_path):
    train(tone_corpus, tmp_path)
    graph = export(tone_corpus, tmp_path, graph="false") / "model.onnx"
    assert not graph.exists()
    first = (export(tone_corpus, tmp_path, graph="true") / graph.name).read_bytes()
    export(tone_corpus, tmp_path, graph="true", threshold=0.3)
    assert graph.read_bytes() == first
    sed.load(export(tone_corpus, tmp_path, graph="true", temperature=2), backend="onnx")
    assert graph.read_bytes() != first


def test_a_model_of_release_0_2_gets_a_graph_and_keeps_its_files(tmp_path):
    stored = json.loads((ROOT / "tests/stored/version1/architectures/conv.json").read_text())
    (old := tmp_path / "old").mkdir()
    save_file(seeded_weights(stored["tensors"]), old / "model.safetensors")
    (old / "model.json").write_text(json.dumps(stored["card"]))
    before = contents(old)
    with pytest.raises(UserError, match=r"has no graph.*export"):
        sed.load(old, backend="onnx")
    for out in tmp_path / "new", old:
        backend = sed.load(deploy(old, out), backend="onnx").predictor.backend
        assert contents(out).items() > before.items()
    samples = tones([(0.2, 0.6, "low"), (0.5, 0.9, "high hum")], 1, rate=16000)
    found = backend(np.pad(samples, (0, 4480))[None], np.array([13]))
    np.testing.assert_allclose(found.frames, stored["outputs"]["frames"], atol=1e-3)


def test_export_replaces_no_other_model(deployed, tmp_path):
    other = untrained_model(tmp_path / "other")
    before = contents(other)
    with pytest.raises(UserError, match="--force true"):
        deploy(deployed, other)
    for out in deployed.parent, deployed / "inner", other / "model.json":
        with pytest.raises(UserError, match="name a folder"):
            deploy(deployed, out, force="true")
    assert contents(other) == before
    deploy(deployed, other, force="true")
    assert contents(tmp_path / "other.backup1") == before
    assert contents(other) == contents(deployed)


def test_export_puts_the_samplers_settings_in_the_graph(tmp_path):
    model = untrained_model(tmp_path / "model", **ARCHITECTURES["diffsed_bb"])
    with pytest.raises(UserError, match="another folder"):
        deploy(model, model, sampling_steps=1)
    with pytest.raises(UserError, match="up to 64"):
        deploy(model, tmp_path / "out", sampling_steps=1000)
    for _ in range(2):
        out = deploy(model, tmp_path / "out", sampling_steps=1)
    assert sed.load(out, backend="onnx").predictor.decoding.sampling_steps == 1
    with pytest.raises(UserError, match="sampling_steps 1, not 2"):
        sed.load(out, backend="onnx", sampling_steps=2)


def test_int8_is_calibrated_on_the_recipes_dev_and_scored(deployed, tone_corpus, tmp_path, capsys):
    model = shutil.copytree(deployed, tmp_path / "jitter/exp/small/model")
    with pytest.raises(UserError, match="--datadir"):
        deploy(model, tmp_path / "int8", int8="true")
    (tmp_path / "data").symlink_to(tone_corpus / "data")
    small = deploy(model, tmp_path / "int8", int8="true")
    before, after = re.search(r"segment_f1 +(\S+) +(\S+)", capsys.readouterr().out).groups()
    assert float(before) > 0.8 and float(after) == pytest.approx(float(before), abs=0.05)
    assert model_fingerprint(small, with_graph=True) != model_fingerprint(model, with_graph=True)
    graph = onnx.load(small / "model.onnx").graph  # ONNX Runtime Web takes scales of matrices only.
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    stored = {n.output[0]: shapes.get(n.input[0]) for n in graph.node if "Dequantize" in n.op_type}
    products = [node for node in graph.node if node.op_type in ("MatMul", "Gemm")]
    assert {len(stored[node.input[1]]) for node in products if stored.get(node.input[1])} == {2}
    exact, rounded = (sed.load(m, "cpu").scores(tones(EVENTS, 4), RATE) for m in (model, small))
    assert 1e-5 < (exact["low"] - rounded["low"]).abs().max() < 0.2


def test_the_documented_lines_give_the_detectors_scores(deployed, tmp_path, monkeypatch):
    page = (ROOT / "docs/deploy.md").read_text()
    (code,) = (b for b in re.findall(r"```python\n(.*?)```", page, re.S) if "onnxruntime" in b)
    assert len([line for line in code.splitlines() if line]) <= 10
    shutil.copytree(deployed, tmp_path / "model")
    soundfile.write(tmp_path / "clip.wav", tones(EVENTS, 2.3), RATE)
    monkeypatch.chdir(tmp_path)
    exec(code, found := {})
    expected = sed.load("model", backend="torch").scores("clip.wav")
    np.testing.assert_allclose(found["scores"], expected[["low", "high hum"]], atol=1e-3)


def absent_from_the_light_install():
    """The modules of all distributions but the light group's, and those that they need."""
    groups = tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"]
    wanted, light = list(map(Requirement, groups["light"])), {"sed-recipes"}
    while wanted:
        one = wanted.pop()
        name = canonicalize_name(one.name)
        if name not in light and (not one.marker or one.marker.evaluate({"extra": ""})):
            light.add(name)
            wanted += map(Requirement, metadata.requires(name) or ())
    homes = metadata.packages_distributions().items()
    return [module for module, names in homes if not light & set(map(canonicalize_name, names))]


def test_the_light_commands_need_only_the_light_dependencies(deployed, tmp_path):
    absent = absent_from_the_light_install()
    assert {"torch", "numba", "onnx"} <= set(absent)
    soundfile.write(tmp_path / "a.flac", samples := tones(EVENTS, 3), RATE)
    shutil.copy(tmp_path / "a.flac", tmp_path / "20240501_060000.flac")
    reference = pd.DataFrame(EVENTS, columns=["onset", "offset", "event_label"])
    reference.assign(filename="a.flac").to_csv(tmp_path / "ref.tsv", sep="\t", index=False)
    (tmp_path / "durations.tsv").write_text("filename\tduration\na.flac\t3\n")
    program = f"""
        import sys
        sys.modules.update(dict.fromkeys(set({absent}) - set(sys.modules)))
        import sed, sed.cli.main as cli
        model = sys.argv[1]
        cli.run_command(["detect", "--model", model, "a.flac", "--out", "file.tsv"])
        cli.run_command(["detect", "--model", model, "-", "--sample_rate={RATE}", "--out=pipe.tsv"])
        assert len(sed.load(model).scores("a.flac", filtered=True))
        assert len(sed.load(model).embed("a.flac"))
        cli.run_command(["detect", "--model", model, "20240501_060000.flac", "--out", "dated.tsv"])
        cli.run_command(["summarise", "dated.tsv", "--out", "summary.tsv"])
        cli.run_command("score --ref ref.tsv --events file.tsv --durations durations.tsv".split())
        sys.argv[1:] = ["export", "--model", model, "--out", "again"]
        cli.main()"""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program), deployed],
        input=(samples * 2**15).astype("<i2").tobytes(),
        capture_output=True,
        cwd=tmp_path,
    )
    assert re.search(rb"error: this needs .* light install leaves out\n$", done.stderr)
    assert b"Traceback" not in done.stderr and b"psds1" in done.stdout.lower()
    assert list(pd.read_csv(tmp_path / "summary.tsv", sep="\t")["count"]) == [1, 1]
    for name in "file.tsv", "pipe.tsv":
        found = pd.read_csv(tmp_path / name, sep="\t")
        assert list(found["event_label"]) == ["low", "high hum"]
