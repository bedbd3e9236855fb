"""Every shipped preset, phase and sweep row is built; the paper presets also take steps."""

import shlex
from functools import lru_cache

import pytest
from support import ROOT, dump, folders, words, write_set

from sed.cli import train
from sed.cli.configs import add_settings, read_settings
from sed.cli.main import run_command
from sed.cli.options import PHASES, Parser, for_phase
from sed.config import Decoding
from sed.data.sources import parse_batch
from sed.errors import UserError
from sed.experiment.sets import predictor_of
from sed.methods.detection import Detection
from sed.methods.reconstruction import Reconstruction
from sed.models.network import Network
from sed.runtime.postprocessing import PostProcessing

EGS = ROOT / "egs"
PRESETS = sorted(EGS.glob("*/*/conf/*"))
SWEEPS = sorted(EGS.glob("*/*/sweeps/*.txt"))


def name_of(path):
    return str(path.relative_to(EGS))


def phases_of(preset):
    return [phase for phase in PHASES if (preset / f"{phase}.yaml").exists()]


def configs(preset, phase):
    return [
        word
        for name in ("common", "decode", phase)
        for word in ("--config", str(preset / f"{name}.yaml"))
    ]


def read(arguments):
    parser = Parser("train", None)
    train.add_options(parser)
    return train.read_phase(
        parser.parse_args(for_phase([*words(exp=".", datadir=".", dumpdir="."), *arguments]))
    )


@lru_cache(maxsize=2)
def skeleton(system):
    return Network(system, ["a", "b"])


def build(preset, train_args=(), decode_args=()):
    shapes = {}
    for name in phases_of(preset):
        phase, decoding, _ = read([*configs(preset, name), "--phase", name, *train_args])
        network, start = skeleton(phase.system), phase.optimisation
        network.requires_grad_(True)
        method = (
            Detection(network, phase)
            if phase.pretext.pretext == "none"
            else Reconstruction(network, phase)
        )
        assert method.parameter_groups()
        assert parse_batch(start.batch)
        shapes[name] = {key: value.shape for key, value in network.state_dict().items()}
        if start.init and start.init_parts == "all":
            assert shapes[start.init] == shapes[name]
        predictor_of(network, decoding)
    parser = Parser("tune", None)
    add_settings(parser, [Decoding])
    decoding = Decoding.of(
        read_settings(
            parser.parse_args(["--config", str(preset / "decode.yaml"), *decode_args]), [Decoding]
        )
    )
    predictor_of(network, decoding)
    PostProcessing.fixed(decoding, [entry.partition("=")[0] for entry in decoding.median_seconds])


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


@pytest.mark.parametrize("preset", sorted(EGS.glob("*/[ds]*/conf/paper")), ids=name_of)
def test_published_decoders_have_no_aids(preset):
    phase, decoding, _ = read([*configs(preset, "train"), "--phase", "train"])
    assert (
        phase.system.span_guided,
        phase.system.frame_head,
        decoding.vote,
        decoding.noise_draws,
    ) == (False, "none", False, 1)
    assert (
        phase.losses.match_repeats,
        phase.losses.quality_targets,
        phase.losses.pure_noise_rate,
    ) == (1, False, 0)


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
        local_seconds=1 if "jitter" in recipe else 0,
    )  # fmt: skip
    for name in phases_of(preset):
        arguments = [*configs(preset, name), "--phase", name, *short]
        dump(tmp_path, read(arguments)[0].system.sample_rate)
        run_command(["train", *arguments])
        assert '"gradient_norm"' in (tmp_path / name / "history.jsonl").read_text()
        next((tmp_path / name).glob("checkpoint-*")).unlink()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_step: 3", "max_step is not a key.*did you mean max_steps"),
        ("max: 3", "max is not a key"),
        ("span_guidd: false", "span_guidd is not a key"),
        ("span_guided: maybe", "true or false"),
        ("model:\n  width: 3", "model is not a key"),
        ("width:\nlr: 1", "width has no value"),
        ("lr: [", "bad.yaml"),
        ("block_rate: 1.5", "from 0 to 1"),
    ],
)
def test_a_mistake_in_a_config_fails(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read(["--phase", "train", "--config", str(tmp_path / "bad.yaml")])


def test_later_files_and_options_win(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "lr: 1e-4\nwidth: 64\nspan_guided: true\nseed: 1\nbatch: [a=1, b=2]"
    )
    (tmp_path / "b.yaml").write_text("width: 32\nspan_guided: false")
    files = [word for name in "ab" for word in ("--config", str(tmp_path / f"{name}.yaml"))]
    phase = read(
        [
            *files,
            "--phase",
            "adapt",
            "--adapt.seed=3",
            "--seed",
            "2",
            "--pretrain.batch",
            "c=1",
            "d=1",
        ]
    )[0]
    assert (phase.optimisation.lr, phase.optimisation.seed, phase.optimisation.batch) == (
        1e-4,
        3,
        ("a=1", "b=2"),
    )
    assert (phase.system.width, phase.system.span_guided) == (32, False)
