import re
import runpy
import shutil
import tempfile

import pytest
import torch
import yaml
from support import ROOT, TINY, words

from sed.cli.main import run_command
from sed.errors import UserError


def write_recipe(corpus, **phases):
    """Of a corpus that is not downloaded yet. Returns its preset."""
    template = ROOT / "egs/TEMPLATE" / ("crnn" if "train" in phases else "jitter")
    shutil.copytree(template, corpus / "method", ignore=shutil.ignore_patterns("conf"))
    preset = corpus / "method/conf/paper"
    preset.mkdir(parents=True)
    for name, settings in {"common": TINY, "decode": {"threshold": 0.5}, **phases}.items():
        (preset / f"{name}.yaml").write_text(yaml.safe_dump(settings))
    (corpus / "local").mkdir()
    (corpus / "local/prepare.py").write_text("CLASSES = 'a', 'b'\n")
    return preset


def command(preset, root, **options):
    places = {"exp": root / "exp", "datadir": root / "data", "dumpdir": root / "dump"}
    local = preset.parents[2] / "local"
    return [
        "rehearse",
        *words(preset=preset, local=local, test_sets="dev", ngpu=0, **places | options),
    ]


def test_a_rehearsal_takes_every_stage_reports_and_keeps_nothing(
    tmp_path, monkeypatch, capsys, caplog
):
    finetune = {"init": "adapt", "valid_pattern": "real", "batch": ["train=2", "train_weak=2"]}
    skipped = {"max_steps": 0}
    preset = write_recipe(tmp_path, pretrain=skipped, adapt=skipped, finetune=finetune)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = set(tmp_path.rglob("*"))
    shared = f"--train_args=--share {tmp_path / 'shared'} --finetune.max_steps 1000000000"
    run_command([*command(preset, tmp_path), shared])
    printed = capsys.readouterr().out
    assert set(tmp_path.rglob("*")) == before
    assert "Device: the CPU" in printed
    assert "pretrain: no steps" in printed
    assert re.search(r"finetune: float32, the real batch, .* days for 1,000,000,000 steps", printed)
    assert "0.12 GB an hour for the dump" in printed  # At 8 kHz, in float32.
    assert "The rehearsal passed" in printed
    assert re.search("No GPU is in use.*--preset small", caplog.text)


def test_a_rehearsal_meets_a_mistake_in_the_last_stages(tmp_path):
    preset = write_recipe(tmp_path, train={"max_steps": 0})
    with pytest.raises(UserError, match="needs a decoder"):
        run_command([*command(preset, tmp_path), "--decode_args=--output events"])


def test_the_preflight_stops_at_missing_weights(tmp_path):
    settings = {"front_end": "whisper", "sample_rate": 16000, "pretrained": "/no/such/file.pt"}
    with pytest.raises(UserError, match="/no/such/file"):
        run_command(command(write_recipe(tmp_path, train=settings), tmp_path, preflight="true"))


def test_the_speed_test_of_gpus_runs_on_a_cpu(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    runpy.run_path(str(ROOT / "tests/gpu/speed.py"))["main"](
        [write_recipe(tmp_path, train={"lr": 0.1})]
    )
    assert re.search(r"method: \d.* s in eager float32.* times as fast", capsys.readouterr().out)
