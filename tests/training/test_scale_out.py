import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import DIFFSED, MEAN_TEACHER, ROOT, built, start, train, train_arguments

from sed.training.distributed import DistributedContext
from sed.training.update import Updater

SCRIPT = Path(__file__).with_name("gradients.py")
CASES = {
    "uneven sources": MEAN_TEACHER,
    "set loss": DIFFSED | {"batch": ["train=5", "train_weak=2"], "mixup_rate": 1},
    "noised boxes": DIFFSED | {"decoder": "diffsed_bb", "batch": "train=5"},
    "pretext": {"pretext": "shuffle", "frame_block_seconds": 0.64, "batch": "train=5"},
}


def test_two_processes_give_one_process_gradient(tone_corpus, tmp_path):
    cases = {
        name: train_arguments(tone_corpus, tmp_path, **settings) for name, settings in CASES.items()
    }
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    subprocess.run(
        [*launcher, SCRIPT, json.dumps(cases), tmp_path / "shared.pt"], env=environment, check=True
    )
    gradient = runpy.run_path(str(SCRIPT))["gradient"]
    for name, shared in torch.load(tmp_path / "shared.pt").items():
        alone = gradient(cases[name], DistributedContext(torch.device("cpu")))
        assert len(alone) > 10
        torch.testing.assert_close(
            shared, alone, atol=2e-5, rtol=1e-3, msg=lambda text, name=name: f"{name}: {text}"
        )


def test_train_starts_its_own_processes(tone_corpus, tmp_path):
    process = start(train_arguments(tone_corpus, tmp_path, processes=2, **MEAN_TEACHER))
    said = process.communicate()[1]
    assert process.returncode == 0, said
    assert said.count("Kept the") == 1
    assert (tmp_path / "train/weights.safetensors").exists()


@pytest.mark.parametrize("name", CASES)
def test_bfloat16_gives_nearly_the_float32_loss(tone_corpus, tmp_path, name):
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    losses = []
    for precision in "float32", "bfloat16":
        _, method, batches = built(
            train_arguments(tone_corpus, tmp_path, precision=precision, **CASES[name]),
            DistributedContext(device),
        )
        updater = Updater(method.to(device), DistributedContext(device))
        losses.append(updater.step([batches[0, 0, 1]], 0, 0.5)["loss"])
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.03)


def test_the_fast_path_trains_as_the_plain_one_does(tone_corpus, tmp_path):
    curves = []
    for fast in "true", "false":
        train(tone_corpus, tmp_path / fast, fast=fast, log_steps=1, **MEAN_TEACHER)
        rows = map(json.loads, (tmp_path / fast / "train/history.jsonl").read_text().splitlines())
        curves.append([row["loss"] for row in rows if row["split"] == "train"])
    assert len(curves[0]) == 4
    assert curves[0] == pytest.approx(curves[1], rel=1e-3)
