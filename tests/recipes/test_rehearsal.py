import re
import runpy
import shutil
import tempfile
from types import SimpleNamespace

import pytest
import torch
import yaml
from support import MEAN_TEACHER, ROOT, TINY, built, train, train_arguments, words
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from sed.cli.main import parse_command, run_command
from sed.cli.trial import Recipe
from sed.errors import UserError
from sed.experiment.building import build_validator, open_stores
from sed.experiment.sizes import measured_size

PAPER = [path for path in sorted(ROOT.glob("egs/*/*/conf/paper")) if "TEMPLATE" not in path.parts]
SIZES = {
    "download_gb": 3,
    "recordings": [
        {"set": "train", "labels": "strong", "count": 1000, "seconds": 25},
        {"set": "dev", "labels": "strong", "count": 100, "seconds": 2.5, "example": "real"},
        {"set": "test", "labels": "strong", "count": 100, "seconds": 2.5},
    ],
}


def write_preset(corpus, **phases):
    preset = corpus / "method/conf/paper"
    preset.mkdir(parents=True)
    for name, settings in {"common": TINY, "decode": {"threshold": 0.5}, **phases}.items():
        (preset / f"{name}.yaml").write_text(yaml.safe_dump(settings))
    (corpus / "local").mkdir()
    (corpus / "local/sizes.yaml").write_text(yaml.safe_dump(SIZES))
    (corpus / "local/prepare.py").write_text("CLASSES = 'a', 'b'\n")
    return preset


def command(preset, root, **options):
    places = {"exp": root / "exp", "datadir": root / "data", "dumpdir": root / "dump"}
    local = preset.parents[2] / "local"
    return [
        "rehearse",
        *words(preset=preset, local=local, test_sets="dev", ngpu=0, **places | options),
    ]


def costs_of(preset, scratch, **options):
    recipe = Recipe(parse_command(command(preset, scratch, **options)))
    # Earlier rounds repeat the last one's settings, and counting a large network takes seconds.
    recipe.jobs = {name: job for name, job in recipe.jobs.items() if not name.startswith("round")}
    return recipe.costs(recipe.corpus_size(scratch), scratch)


def test_a_rehearsal_takes_every_phase_reports_and_keeps_nothing(tmp_path, monkeypatch, capsys):
    pretrain = {"pretext": "shuffle", "frame_block_seconds": 0.64}
    finetune = {"init": "pretrain", "max_steps": 10**8, "valid_pattern": "real"}
    preset = write_preset(tmp_path, pretrain=pretrain, finetune=finetune)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    before = set(tmp_path.rglob("*"))
    shared = f"--train_args=--share {tmp_path / 'shared'} --finetune.max_steps 1000000000"
    run_command([*command(preset, tmp_path), shared])
    printed, said = capsys.readouterr()
    assert set(tmp_path.rglob("*")) == before
    assert "Device: the CPU" in printed
    assert re.search(r"pretrain: float32, the real batch, peak memory \d.* for 4 steps", printed)
    assert re.search(r"finetune: .* days for 1,000,000,000 steps", printed)
    assert "3.0 for the download, 0.8 for the dump" in printed  # 25,500 s at 8 kHz, in float32.
    assert "The rehearsal passed" in printed
    assert re.search("No GPU is in use.* at least .*--preset small", said)


def test_a_rehearsal_meets_a_mistake_in_the_last_stages(tmp_path):
    preset = write_preset(tmp_path, train={"max_steps": 0})
    with pytest.raises(UserError, match="needs a decoder"):
        run_command([*command(preset, tmp_path), "--decode_args=--output events"])


def test_the_preflight_warns_of_the_disk_and_stops_at_missing_weights(
    tmp_path, monkeypatch, capsys
):
    settings = {"front_end": "whisper", "sample_rate": 16000, "pretrained": "/no/such/file.pt"}
    preset = write_preset(tmp_path, train=settings)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4e9))
    with pytest.raises(UserError, match="/no/such/file"):
        run_command(command(preset, tmp_path, preflight="true"))
    assert re.search(r"4\.\d GB more are needed .* 4\.0 GB free", capsys.readouterr().err)


def test_the_counted_costs_are_those_of_a_real_run(tone_corpus, tmp_path):
    settings = MEAN_TEACHER | {"validations": 2, "checkpoint_steps": 2, "fast": "false"}
    preset = write_preset(tmp_path, train=settings)
    cost = costs_of(preset, tmp_path, datadir=tone_corpus / "data")["train"]
    job, method, batches = built(train_arguments(tone_corpus, tmp_path, **settings))
    validator = build_validator(job, open_stores(job), method)
    with sdpa_kernel(SDPBackend.MATH):  # torch counts no fused attention on a CPU.
        with FlopCounterMode(display=False) as step:
            sum(method.train()(batches[0, 0, 1], 1).values()).backward()
        with FlopCounterMode(display=False) as validation:
            validator.predict(method.eval().candidates()["student"], 0, 1)
    assert cost.training_flops == pytest.approx(4 * step.get_total_flops(), rel=0.05)
    assert cost.validation_flops == pytest.approx(2 * 2 * validation.get_total_flops(), rel=0.05)
    folder = train(tone_corpus, tmp_path / "real", **settings).parent
    written = sum(path.stat().st_size for path in folder.iterdir())
    assert 0.7 * written < cost.disk_bytes <= written  # Tiny tensors have large headers.


def test_data_folders_are_measured(tone_corpus):
    size = measured_size(tone_corpus / "data")
    assert [some.labels for some in size.of_set("train_weak")] == ["weak"] * 10
    assert len(size.of_set("dev", pattern="[0-2]é")) == 3
    assert size.dump_bytes(8000) == pytest.approx(72 * 2.56 * 8000 * 4)


def test_the_speed_test_of_gpus_runs_on_a_cpu(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    runpy.run_path(str(ROOT / "tests/gpu/speed.py"))["main"](
        [write_preset(tmp_path, train={"lr": 0.1})]
    )
    assert re.search(r"method: \d.* s in eager float32.* times as fast", capsys.readouterr().out)


@pytest.mark.parametrize("preset", PAPER, ids=lambda path: "/".join(path.parts[-4:-2]))
def test_validation_is_at_most_a_fifth_of_a_paper_run(preset, tmp_path):
    costs = costs_of(preset, tmp_path).values()
    validation = sum(cost.validation_flops for cost in costs)
    assert 0 < validation <= (validation + sum(cost.training_flops for cost in costs)) / 5
