"""Every shipped preset, phase and sweep row is built; the paper presets also take steps."""

import json
import runpy
import shlex
from collections import Counter
from copy import deepcopy
from functools import cache

import pytest
import torch
import yaml
from support import ROOT, configs, dump, folders, resolved, words, write_set

from sed.cli.configs import add_settings, read_settings
from sed.cli.main import run_command
from sed.cli.options import Parser
from sed.config import Decoding
from sed.config.files import phases_of
from sed.config.training import parse_batch
from sed.experiment.sets import predictor_of
from sed.models.network import Network
from sed.runtime.postprocessing import PostProcessing
from sed.training.task import Task

EGS = ROOT / "egs"
PRESETS = sorted(EGS.glob("*/*/conf/*"))
SWEEPS = sorted(EGS.glob("*/*/sweeps/*.txt"))
DESED_CLASSES = runpy.run_path(str(EGS / "desed/local/prepare.py"))["CLASSES"]


def name_of(path):
    return str(path.relative_to(EGS))


@cache
def skeleton(system):
    with torch.device("meta"):
        return Network(system, ["a", "b"])


def build(preset, train_args=(), decode_args=()):
    shapes = {}
    for name in phases_of(preset):
        phase, decoding, _ = resolved([*configs(preset, name), *train_args])
        network, start = skeleton(phase.system), phase.optimisation
        network.requires_grad_(True)
        assert Task(deepcopy(network) if start.lora_rank else network, phase).parameter_groups()
        assert parse_batch(start.batch)
        shapes[name] = {key: value.shape for key, value in network.state_dict().items()}
        if start.init and start.init_parts == "all":
            assert shapes[start.init] == shapes[name]
        predictor_of(network, decoding)
    parser = Parser("tune", None)
    parser.add_phase_option(required=False)
    add_settings(parser, [Decoding])
    options = parser.parse_args(["--config", str(preset / "decode.yaml"), *decode_args])
    decoding = Decoding.of(read_settings(options, [Decoding]).values)
    predictor_of(network, decoding)
    PostProcessing.fixed(decoding, DESED_CLASSES if "desed" in preset.parts else ["a"])


def test_no_two_configs_say_the_same():
    files = [*EGS.glob("*/*/conf/*/*.yaml"), *EGS.glob("conf/**/*.yaml")]
    contents = [json.dumps(yaml.safe_load(path.read_text())) for path in files]
    assert [text for text, count in Counter(contents).items() if count > 1] == []


@pytest.mark.parametrize("preset", PRESETS, ids=name_of)
def test_presets_build(preset):
    build(preset)


@pytest.mark.parametrize("table", SWEEPS, ids=name_of)
def test_sweep_rows_build(table):
    rows = [line.split("|") for line in table.read_text().splitlines() if not line.startswith("#")]
    assert len(rows) > 1
    for preset in table.parent.parent.glob("conf/*"):
        for _, *arguments in rows:
            build(preset, *map(shlex.split, arguments))


@pytest.mark.parametrize(
    "preset",
    sorted([*EGS.glob("*/diffsed/conf/paper"), *EGS.glob("*/sedt/conf/paper")]),
    ids=name_of,
)
def test_published_decoders_have_no_aids(preset):
    phase, decoding, _ = resolved(configs(preset, "train"))
    aids = {"span_guided": False, "frame_head": "none", "vote": False, "noise_draws": 1}
    aids |= {"match_repeats": 1, "quality_targets": False, "pure_noise_rate": 0}
    assert aids.items() <= ({"pure_noise_rate": 0} | phase.as_json() | decoding.as_json()).items()


@pytest.mark.parametrize(
    "recipe", ["desed/jitter", "desed/crnn", "urbansed/diffsed", "epic_sounds/diffsed"]
)
@pytest.mark.filterwarnings("ignore:At least one mel")
def test_paper_presets_take_steps(recipe, tmp_path):
    """The published networks, on short windows and batches to keep the test quick."""
    preset = EGS / recipe / "conf/paper"
    for name in "train", "dev":
        write_set(tmp_path / "data" / name, [[(0.1, 0.5, "low")]], seconds=0.8, segments=True)
    short = words(
        exp=tmp_path, **folders(tmp_path), pretrained="random", batch="train=2",
        max_steps=1, window_seconds=1.28, median_seconds=0.1, select_from="student",
        valid_pattern="",
        local_seconds=1 if "jitter" in recipe else 0,
    )  # fmt: skip
    for name in phases_of(preset):
        arguments = [*configs(preset, name), *short]
        dump(tmp_path, resolved(arguments)[0].system.sample_rate)
        run_command(["train", *arguments])
        step = json.loads((tmp_path / name / "history.jsonl").read_text().splitlines()[0])
        assert step["loss"] > 0
        assert step["gradient_norm"] > 0
        next((tmp_path / name).glob("checkpoint-*")).unlink()
