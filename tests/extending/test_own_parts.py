"""The examples of docs/extending.md, in a recipe outside the checkout."""

import json
import re
import shutil
import subprocess
import sys

import pytest
from support import PITCHES, ROOT, random_clips, write_set

PAGE = (ROOT / "docs/extending.md").read_text()
EXAMPLES = dict(re.findall(r"```python\n# (local/\w+\.py)\n(.*?)```", PAGE, re.S))
TRAIN_ARGS = """--encoder my_encoder:LearnedFilters --filters 24 --sample_rate 8000
    --pretrain.pretext my_pretext:Reverse --reverse_seconds 0.4
    --finetune.objectives auto my_loss:Smoothness=0.5
    --width 32 --context_layers 1 --batch train=8 --max_steps 2 --validations 1
    --finetune.max_steps 150 --ema 0.9"""


def run(*command, cwd):
    return subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)


def test_the_examples_are_short():
    assert len(EXAMPLES) == 5
    assert max(len(code.splitlines()) for code in EXAMPLES.values()) < 40


def test_an_encoder_a_pretext_and_a_loss_train_export_and_detect(tmp_path):
    sed = [sys.executable, "-m", "sed"]
    write_set(tmp_path / "data/train", clips := random_clips(24, 0))
    shutil.copy(tmp_path / "data/train/events.tsv", tmp_path / "audio")
    assert run(*sed, "new", "own", "--train", "audio", cwd=tmp_path).returncode == 0
    for name, code in EXAMPLES.items():
        (tmp_path / "own" / name).write_text(code)
    method = tmp_path / "own/jitter"
    shown = run(*sed, "train", "--encoder", "my_encoder:LearnedFilters", "--help", cwd=method)
    assert "filters in the bank (default: 64)" in shown.stdout

    done = run("./run.sh", "--nj", 1, "--stop_stage", 5, "--train_args", TRAIN_ARGS, cwd=method)
    assert done.returncode == 0, done.stderr
    for phase, term in ("pretrain", "reverse"), ("finetune", "smoothness"):
        history = (method / "exp/small" / phase / "history.jsonl").read_text()
        assert json.loads(history.splitlines()[0])[term] > 0

    assert [path.name for path in method.glob("exp/small/model/code/*")] == ["my_encoder.py"]
    for name, stage in ("local/my_loss.py", 4), ("local/my_encoder.py", 5):
        (tmp_path / "own" / name).write_text(f"{EXAMPLES[name]}\nEDITED = True\n")
        refused = run("./run.sh", "--stage", stage, "--train_args", TRAIN_ARGS, cwd=method)
        assert refused.returncode and re.search("the code of .* changed", refused.stderr)

    model = shutil.move(method / "exp/small/model", tmp_path / "model")
    shutil.rmtree(tmp_path / "own")
    for graph in model.glob("*.onnx"):  # With its graph the model needs no code.
        graph.unlink()
    number = next(n for n, events in enumerate(clips) if len(events) == len(PITCHES))
    detect = [*sed, "detect", "--model", model, f"audio/train {number}é.wav"]
    refused = run(*detect, cwd=tmp_path)
    assert refused.returncode == 1
    assert "my_encoder:LearnedFilters" in refused.stderr
    assert not list(model.rglob("__pycache__"))
    rows = [
        row.split("\t")
        for row in run(*detect, "--trust_code", "true", cwd=tmp_path).stdout.splitlines()[1:]
    ]
    found = sorted((label, float(onset)) for _, onset, _, label, _ in rows)
    expected = sorted((label, onset) for onset, _, label in clips[number])
    assert found == [(label, pytest.approx(onset, abs=0.2)) for label, onset in expected]
