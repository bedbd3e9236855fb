"""What `new` fits to the scale of the sound."""

import json

import numpy as np
import pytest
from recordings import saved
from support import configs, resolved

from sed.cli.main import run_command
from sed.config import System
from sed.events import event_table
from sed.formats.audio import AudioSource
from sed.formats.datadir import DataFolder
from sed.preparation.own.autoconfig import fit_presets


def recorded(rate, seconds, calls, seed=0):
    """Each call is onset, offset, label and pitch. One without a pitch is a click."""
    rng, times = np.random.default_rng(seed), np.arange(round(rate * seconds)) / rate
    samples = rng.normal(0, 3e-3, len(times))
    for onset, offset, _, pitch in calls:
        call = np.sin(2 * np.pi * pitch * times) if pitch else rng.normal(0, 0.5, len(times))
        samples += 0.4 * call * np.sin(np.pi * np.clip((times - onset) / (offset - onset), 0, 1))
    return samples


def fitted(folder, rate, seconds, recordings, speed=1):
    """With `speed`, the same samples are said to have that many times the rate."""
    audio, rows = {}, []
    for n, calls in enumerate(recordings):
        path = saved(
            folder / f"{speed}_{n}.wav", recorded(rate, seconds, calls, n), round(rate * speed)
        )
        audio[path.name] = AudioSource(path)
        rows += [(path.name, a / speed, b / speed, label) for a, b, label, _ in calls]
    classes = tuple({row[3] for row in rows})
    train = DataFolder(
        folder, audio, dict.fromkeys(audio, seconds / speed), classes, event_table(rows)
    )
    small, both = fit_presets({"train": train, "dev": train}, None, "auto", lambda name: None)
    values = {key.removeprefix("common."): one.value for key, one in (small | both).items()}
    System.among(values)
    return values


@pytest.mark.parametrize(
    ("rate", "sounds", "expected"),
    [
        (250000, [("owl", 1500)], 16000),
        (44100, [("wren", 9000)], 32000),
        (44100, [("click", None)], 32000),
        (44100, [("cricket", 18000)], 64000),
        (250000, [("bat", 44000)], 128000),
        (500000, [("bat", 210000)], 512000),
        (192000, [("owl", 900)] * 11 + [("bat", 25000)], 64000),
    ],
)
def test_the_sample_rate_is_the_lowest_that_keeps_the_sounds(tmp_path, rate, sounds, expected):
    values = fitted(tmp_path, rate, 1, [[(0.5, 0.6, *sound)] for sound in sounds])
    assert values["sample_rate"] == expected
    for _, pitch in sounds:
        assert values["low_hertz"] < (pitch or 8000) < values["high_hertz"]


def test_a_whales_call_gets_a_low_band_long_frames_and_a_wide_collar(tmp_path):
    values = fitted(tmp_path, 2000, 300, [[(30, 50, "whale", 20), (150, 172, "whale", 18)]] * 2)
    assert values["sample_rate"] <= 500 and values["low_hertz"] < 18 < 20 < values["high_hertz"]
    assert values["window_seconds"] > 2 * 22 and 0.5 <= values["decode.collar"] <= 2
    assert 100 < 20 * values["mn04_speed"] < 15000


def test_a_hum_that_never_stops_lies_in_the_band(tmp_path):
    values = fitted(tmp_path, 44100, 3, [[(0, 3, "hum", 100)]] * 2)
    assert values["low_hertz"] < 100 < values["high_hertz"] and values["sample_rate"] <= 16000


@pytest.mark.parametrize("speed", [1, 6, 1 / 32])
def test_frames_are_shorter_than_the_gaps_at_any_speed(tmp_path, speed):
    song = [(0.2 + 0.078 * n, 0.27 + 0.078 * n, "syllable", 4000) for n in range(12)]
    values = fitted(tmp_path, 32000, 4, [song, [*song, (1.5, 3.9, "rain", 4000)]], speed)
    assert 0.008 / 4 < values["frame_seconds"] * speed < 0.008
    assert values["decode.collar"] * speed < 0.02 and values["window_seconds"] * speed > 0.2
    assert values["low_hertz"] < 4000 * speed < values["high_hertz"]


def test_everyday_sounds_keep_the_fields_collar_and_sparse_ones_are_sought_out(tmp_path):
    values = fitted(tmp_path, 8000, 200, [[(20, 22, "dog", 900), (90, 91, "dog", 900)]] * 2)
    assert (values["decode.collar"], values["frame_seconds"]) == (0.2, 0.08)
    assert values["event_share"] > 0


def test_a_new_recipe_finds_calls_at_20_hertz_and_reports_by_its_collar(tmp_path):
    (audio := tmp_path / "audio").mkdir()
    rng = np.random.default_rng(0)
    for n in range(8):
        onsets = 10 + 50 * np.arange(2) + rng.uniform(0, 15, 2)
        calls = [(onset, onset + rng.uniform(16, 24), "whale", 20) for onset in onsets]
        saved(audio / f"{n}.wav", recorded(500, 100, calls, n), 500)
        (audio / f"{n}.txt").write_text("".join(f"{a}\t{b}\t{c}\n" for a, b, c, _ in calls))
    run_command(["new", str(recipe := tmp_path / "r"), "--train", str(audio), "--encoder", "none"])
    preset, exp = recipe / "jitter/conf/small", ["--exp", str(tmp_path / "exp")]
    data = ["--datadir", str(recipe / "data")]
    dump, settings = [*data, "--dumpdir", str(recipe / "dump")], configs(preset, "finetune")
    run_command(["prepare", "--script", str(recipe / "local/prepare.py"), *data])
    run_command(["dump", *settings[:4], *dump])
    quick = ["--max_steps", "50", "--width", "32", "--feed_forward", "32", "--init", ""]
    run_command(["train", *settings, *exp, *dump, *quick])
    run_command(["tune", *settings[2:4], "--phase", "finetune", "--graph", "false", *exp, *dump])
    run_command(["decode", "--sets", "test", *exp, *dump])
    run_command(["report", "--sets", "test", *exp, *data])
    results = json.loads((tmp_path / "exp/results.json").read_text())["test"]
    collar = resolved(settings)[1].collar
    assert results["event_f1"] == 1 and results["protocol"]["collar"]["seconds"] == collar > 0.2
    assert f"{collar:g} s" in (tmp_path / "exp/RESULTS.md").read_text()
