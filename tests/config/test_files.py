"""Config files, includes and the command line."""

import pytest
import yaml
from support import ROOT, configs, resolved

from sed.cli.main import run_command
from sed.config.files import phases_of
from sed.errors import UserError


def write(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / f"{name}.yaml").write_text(text)
    return folder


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
        ("overlay_rate: 0.3", "removed in release 0.2.0"),
        ("include: bad.yaml", "circle"),
        ("include: gone.yaml", "includes .*gone.yaml"),
        ("encoder: nowhere:Thing", "cannot import nowhere"),
        ("encoder: json:loads", "json has no part loads"),
        ("block_rate: 1.5", "from 0 to 1"),
    ],
)
def test_a_mistake_in_a_config_fails(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        resolved(["--phase", "train", "--config", str(tmp_path / "bad.yaml")])


def test_later_files_and_options_win(tmp_path):
    write(
        tmp_path,
        a="lr: 1e-4\nwidth: 64\nvote: true\nseed: 1\nbatch: [a=1, b=2]",
        b="width: 32\nvote: false",
    )
    files = [word for name in "ab" for word in ("--config", str(tmp_path / f"{name}.yaml"))]
    typed = "--phase adapt --adapt.seed=3 --seed 2 --pretrain.batch c=1 d=1"
    phase, decoding, _ = resolved([*files, *typed.split()])
    assert (phase.optimisation.lr, phase.optimisation.seed) == (1e-4, 3)
    assert (phase.optimisation.batch, phase.system.width, decoding.vote) == (
        ("a=1", "b=2"),
        32,
        False,
    )


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("--finetune.max_step 3", "did you mean max_steps"),
        ("--fintune.max_steps 3", "the phases are"),
        ("--width 1 2", "takes one value"),
        ("--share a --share b", "given twice"),
    ],
)
def test_a_mistake_on_the_command_line_fails_in_every_phase(typed, message):
    with pytest.raises(UserError, match=message):
        resolved(["--phase", "adapt", *typed.split()])


def test_a_preset_inherits_each_file_of_the_folder_that_it_includes(tmp_path):
    write(tmp_path / "base", common="width: 64\nlr: 1", adapt="lr: 2\nseed: 5", finetune="lr: 3")
    write(tmp_path / "middle", common="include: ../base\nwidth: 32", adapt="seed: 6")
    preset = write(tmp_path / "own", common="include: [../middle, ../base]\nlr: 4\nheads: 2")
    assert phases_of(preset) == ["adapt", "finetune"]
    phase = resolved(
        ["--phase", "adapt", *configs(preset, "adapt")[:2], *configs(preset, "adapt")[4:6]]
    )[0]
    assert (phase.system.width, phase.system.heads) == (32, 2)
    assert (phase.optimisation.lr, phase.optimisation.seed) == (2, 6)


def test_an_encoder_brings_its_front_end_and_print_config_says_so(capsys):
    preset = ROOT / "egs/urbansed/diffsed/conf/small"
    run_command(["train", *configs(preset, "train"), "--encoder", "passt", "--print_config"])
    printed = capsys.readouterr().out
    assert yaml.safe_load(printed)["sample_rate"] == 32000
    lines = {line.partition(":")[0]: line for line in printed.splitlines()}
    assert lines["front_end"] == "front_end: [passt]  # encoder passt"
    assert lines["encoder"].endswith("# the command line")
    assert lines["batch"].endswith("urbansed/diffsed/conf/small/common.yaml")
    assert lines["seed"] == "seed: 0  # default"
    assert "whisper_layers" not in lines


def test_decoding_keys_of_training_reach_stage_5_under_its_own(capsys):
    trained = "--threshold 0.3 --lr 1 --adapt.vote true --train.temperature 2 --tag_gate 0.1"
    run_command(
        [
            "tune",
            "--phase",
            "train",
            f"--train_args={trained}",
            "--tag_gate",
            "0.2",
            "--print_config",
        ]
    )
    found = yaml.safe_load(capsys.readouterr().out)
    assert [found[key] for key in ("threshold", "vote", "temperature", "tag_gate")] == [
        0.3,
        False,
        2,
        0.2,
    ]
