"""The recipes that train in rounds: what each of their phases moves, and at which rates."""

import re

import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, configs, dump, folders, resolved, words, write_set

from sed.cli.main import run_command
from sed.config.files import phases_of
from sed.models.lora import merged
from sed.models.network import Network
from sed.models.weights import snapshot
from sed.training.task import Task

DESED = ROOT / "egs/desed"
CNN = r"branch\.(encoder|project)"
PMAM = r"encoder\.blocks.*(attn|mlp).*weight|band_pooling|projection|branch|context|clip_pooling"
PMAM_SMALL = r"encoder\.(?!front_ends)|projection|context"
FROZEN = rf"projection|{CNN}|context|frame_head"
UNFROZEN = rf"encoder|{FROZEN}"
# By phase, in their order: how the names of the tensors that it moves begin.
MOVED = {
    "pmam/conf/paper": {
        "round1_pretrain": PMAM,
        "pretrain": PMAM,
        "adapt": "frame_head|tagger|clip_pooling",
        "finetune": f"{UNFROZEN}|band_pooling|tagger|clip_pooling",
    },
    "pmam/conf/small": {
        "warmup": r"encoder\.(?!front_ends)|projection|frame_head|tagger",
        "round1_pretrain": PMAM_SMALL,
        "pretrain": PMAM_SMALL,
        "adapt": "projection|frame_head|tagger",
        "finetune": f"{PMAM_SMALL}|frame_head|tagger",
    },
    "atst/conf/paper": {
        "round1_atst_adapt": FROZEN,
        "round1_atst_finetune": UNFROZEN,
        "round1_beats_adapt": FROZEN,
        "round1_beats_finetune": UNFROZEN,
        "pretrain": "context",
        "adapt": FROZEN,
        "finetune": UNFROZEN,
    },
    "atst/conf/small": {
        "round1_gru_adapt": FROZEN,
        "round1_relative_adapt": FROZEN,
        "pretrain": "context",
        "adapt": FROZEN,
        "finetune": UNFROZEN,
    },
}
# A bias before a batch norm or a softmax, and the choice among the stand-in's single band.
NO_GRADIENT = "bias$|band_pooling.*(query|key)"
TINY = {"window_seconds": 1.28, "width": 16, "heads": 2, "feed_forward": 16, "conv_channels": 2}
TINY |= {"batch": ["train=1", "train_weak=1"], "accumulate": 1, "max_steps": 3, "warmup": 0}
TINY |= {"pretrained": "random", "prototypes": 3, "prototype_frames": 64, "yamnet_layers": 3}
TINY |= {"median_seconds": 0.1, "valid_pattern": "", "validations": 1, "precision": "float32"}
TINY |= {"select_from": "student", "local_seconds": 0, "context_layers": 1, "ngpu": 0}
# A transformer of one block stands in for the large ones, whose rates are tested below.
TRANSFORMER = {"encoder": "whisper", "whisper_layers": 1, "front_end": "plain"}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    root = tmp_path_factory.mktemp("rounds")
    for name, kind in {"train": "strong", "train_weak": "weak", "dev": "strong"}.items():
        write_set(root / "data" / name, [[(0.1, 0.5, "low")], []], seconds=1.28, kind=kind)
    dump(root, 16000)
    return root


@pytest.mark.parametrize("preset", MOVED)
def test_each_phase_moves_exactly_its_weights(preset, corpus, tmp_path, monkeypatch):
    starts, fit = [], Task.fit
    monkeypatch.setattr(Task, "fit", lambda *a: starts.append(snapshot(a[0].network)) or fit(*a))
    stand_in = TRANSFORMER if "paper" in preset else {}
    options = words(exp=tmp_path, **folders(corpus), **TINY | stand_in)
    assert phases_of(DESED / preset) == list(MOVED[preset])
    for phase, pattern in MOVED[preset].items():
        run_command(["train", *configs(DESED / preset, phase), *options])
        before, after = merged(starts[-1]), load_file(tmp_path / phase / "weights.safetensors")
        moved = {name for name in before if not torch.equal(before[name], after[name])}
        allowed = {name for name in before if re.match(pattern, name)}
        assert {name for name in allowed - moved if not re.search(NO_GRADIENT, name)} == set(), (
            phase
        )
        assert moved - allowed == set(), phase
    if preset.startswith("atst"):
        assert '"distillation"' in (tmp_path / "adapt/history.jsonl").read_text()
        assert '"distillation"' not in (tmp_path / "finetune/history.jsonl").read_text()


def rates(preset, name):
    """The rate and the weight decay of each tensor that the published network trains."""
    phase = resolved(configs(DESED / preset, name))[0]
    with torch.device("meta"):
        task = Task(Network(phase.system, "ab"), phase)
    names = {weight: name for name, weight in task.network.named_parameters()}
    return {
        names[weight]: (pytest.approx(group["lr"]), group["weight_decay"])
        for group in task.parameter_groups()
        for weight in group["params"]
        if weight in names
    }


def test_pmam_pretrains_passt_by_lora_in_blocks_9_to_12_and_its_last_norm():
    found = rates("pmam/conf/paper", "pretrain")
    expected = ["encoder.norm.weight", "encoder.norm.bias"] + [
        f"encoder.blocks.{block}.{layer}.lora_{factor}"
        for block in range(8, 12)
        for layer in ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")
        for factor in ("down", "up")
    ]
    own = {name: value for name, value in found.items() if name.startswith("encoder.")}
    assert own == dict.fromkeys(expected, (5e-6, 1))
    assert found["branch.gain"] == found["context.layers.0.norm1.bias"] == (1.5e-4, 1e-4)


def test_atsts_rate_is_halved_at_each_block_down_and_that_of_beats_is_not():
    found = {name: rate for name, (rate, _) in rates("atst/conf/paper", "finetune").items()}
    for block in range(12):
        assert found[f"encoder.blocks.{block}.mlp.fc1.weight"] == 1e-4 / 2 ** (11 - block)
    assert (found["encoder.norm_frame.bias"], found["encoder.pos_embed"]) == (1e-4, 1e-4 / 2**12)
    assert (found["branch.encoder.layers.0.bias"], found["context.gru.bias_ih_l0"]) == (1e-5, 1e-4)
    found = rates("atst/conf/beats", "finetune")
    assert found["encoder.pos_conv.bias"] == found["encoder.layers.11.fc1.bias"] == (1e-4, 1e-3)


def test_earlier_rounds_come_in_their_order_and_are_inherited(tmp_path):
    (tmp_path / "common.yaml").write_text(f"include: {DESED / 'pmam/conf/small'}")
    for name in "round10_pretrain", "round2_pretrain", "roundabout":
        (tmp_path / f"{name}.yaml").write_text("max_steps: 1")
    rounds = [f"round{number}_pretrain" for number in (1, 2, 10)]
    assert phases_of(tmp_path) == ["warmup", *rounds, "pretrain", "adapt", "finetune"]
    typed = words(**{"round1_pretrain.max_steps": 7})
    phase = resolved([*configs(tmp_path, rounds[0]), *typed])[0]
    assert (phase.optimisation.max_steps, phase.curriculum.pretext) == (7, "pmam")
