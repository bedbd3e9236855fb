"""What `new` starts a recipe from: an encoder, a number of steps, isolated sounds."""

import json

import numpy as np
import pytest
import soundfile
from support import PITCHES, RATE, configs, random_clips, resolved, tones, write_set

from sed.cli.main import run_command
from sed.errors import UserError
from sed.formats.datadir import read_data_folder


def new(tmp_path, *options, clips=12, seconds=2.56, name="recipe"):
    write_set(tmp_path / name / "data/train", random_clips(clips, 0), seconds)
    audio = tmp_path / name / "audio"
    (tmp_path / name / "data/train/events.tsv").rename(audio / "events.tsv")
    run_command(["new", str(tmp_path / name / "r"), "--train", str(audio), *options])
    return resolved(configs(tmp_path / name / "r/jitter/conf/small", "finetune"))[0]


def test_with_weights_at_hand_mn04_joins_the_mels(tmp_path, monkeypatch, capsys):
    (tmp_path / "mn04_as_mAP_432.pt").touch()
    monkeypatch.setenv("SED_WEIGHTS", str(tmp_path))
    assert new(tmp_path).system.options["front_end"] == ["band", "mn04"]
    assert "mn04 knows" in capsys.readouterr().out
    assert new(tmp_path, "--encoder", "none", name="b").system.options["front_end"] == ["band"]


def test_without_weights_the_recipe_needs_none_and_says_how_to_get_them(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("SED_OFFLINE", "1")
    monkeypatch.setenv("SED_WEIGHTS", str(tmp_path))
    phase = new(tmp_path)
    assert phase.system.options["front_end"] == ["band"]
    assert (phase.system.level, phase.optimisation.noise_clips) == ("sustained", 1)
    assert "sed-recipes fetch mn04" in capsys.readouterr().out
    with pytest.raises(UserError, match="SED_OFFLINE"):
        new(tmp_path, "--encoder", "beats", name="b")
    assert not (tmp_path / "b/r").exists()


def test_more_audio_gets_more_steps_and_the_recipe_includes_nothing(tmp_path):
    short, long = (
        new(tmp_path, "--encoder", "none", clips=clips, name=str(clips)) for clips in (8, 250)
    )
    assert long.optimisation.max_steps > 1.5 * short.optimisation.max_steps
    files = list(tmp_path.glob("8/r/*/conf/*/*.yaml"))
    assert len(files) > 30
    assert not [file for file in files if "\ninclude:" in f"\n{file.read_text()}"]


@pytest.mark.parametrize("option", ["--train", "--sounds"])
def test_isolated_sounds_are_split_and_then_mixed(tmp_path, option, monkeypatch):
    monkeypatch.setattr("sed.preparation.own.isolated.FEWEST_CLIPS", 20)
    monkeypatch.setattr("sed.preparation.own.isolated.CLIPS_PER_SOUND", 1)
    for label in PITCHES:
        (folder := tmp_path / "sounds" / label).mkdir(parents=True)
        for n in range(5):
            sound = tones([(0, 9, label)], 0.4 + 0.2 * n, seed=n)
            soundfile.write(folder / f"{n}.wav", sound * np.hanning(len(sound)), RATE)
    recipe = tmp_path / "r"
    run_command(["new", str(recipe), option, str(tmp_path / "sounds"), "--encoder", "none"])
    recipe = recipe.rename(tmp_path / "moved")
    run_command(["prepare", f"--script={recipe}/local/prepare.py", f"--datadir={recipe}/data"])
    mixtures = json.loads((recipe / "mixed/mix.json").read_text())["mixtures"]
    sets = [read_data_folder(recipe / "data" / name) for name in ("train", "dev", "test")]
    sounds = [
        {s for a in one.audio.values() for s in mixtures[a.path.stem]["sounds"]} for one in sets
    ]
    assert set(sets[0].classes) == set(PITCHES)
    assert all(sounds)
    assert len(set().union(*sounds)) == sum(map(len, sounds))


def test_long_recordings_in_folders_are_not_taken_for_isolated_sounds(tmp_path):
    for site in "north", "south":
        (tmp_path / "audio" / site).mkdir(parents=True)
        soundfile.write(tmp_path / "audio" / site / "a.wav", tones([], 20, seed=len(site)), RATE)
    with pytest.raises(UserError, match="no labels"):
        run_command(["new", str(tmp_path / "r"), "--train", str(tmp_path / "audio")])


def test_verdicts_get_a_prior_of_absence_and_full_labels_do_not(tmp_path):
    assert new(tmp_path, "--encoder", "none").options["absence_prior"] == 0
    audio = tmp_path / "recipe/audio"
    header, *rows = (audio / "events.tsv").read_text().splitlines()
    judged = (f"{row}\t{'accept' if n % 3 else 'reject'}" for n, row in enumerate(rows))
    (audio / "events.tsv").write_text("\n".join([f"{header}\tverdict", *judged]))
    run_command(["new", str(tmp_path / "v"), "--train", str(audio), "--encoder", "none"])
    for preset, phase in ("jitter/conf/small", "finetune"), ("crnn/conf/paper", "train"):
        fitted = resolved(configs(tmp_path / "v" / preset, phase))[0]
        assert fitted.options["absence_prior"] > 0 and fitted.optimisation.validations == 1
    resolved(configs(tmp_path / "v/diffsed/conf/small", "train"))
