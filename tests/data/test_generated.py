"""Generated sound, what the report makes of it, and the level normalisation that it goes with."""

import json

import numpy as np
import pytest
import torch
from scipy.signal import welch
from support import (
    RATE,
    built,
    dump,
    export,
    folders,
    tones,
    train,
    train_arguments,
    words,
    write_corpus,
    write_set,
)

import sed
from sed.cli.main import run_command
from sed.config import System
from sed.data.field import event_free
from sed.models.front_ends.base import levelled
from sed.preparation.spectra import Targets, power_of
from sed.preparation.synthesis import room

SUSTAINED = System(level="sustained", sample_rate=RATE)


def test_event_free_audio_has_many_levels_and_colours():
    sounds = [event_free(np.random.default_rng(n), 2 * RATE, RATE) for n in range(100)]
    levels = [20 * np.log10(sound.std() + 1e-9) for sound in sounds]
    assert min(levels) < -85
    assert max(levels) > -20
    powers = [welch(sound, RATE, nperseg=256)[1] for sound in sounds if sound.std() > 1e-3]
    tilts = [10 * np.log10(power[64:].mean() / power[2:8].mean()) for power in powers]
    assert min(tilts) < -20
    assert max(tilts) > 0


def test_the_level_follows_neither_the_gain_nor_a_click_and_silence_stays_quiet():
    sound = torch.from_numpy(tones([(1, 2, "low")], 4))[None]
    quiet, clicked = 0.03 * sound, 0.03 * sound
    clicked[0, 100:140] = 1
    for other in quiet, clicked:
        found = levelled(other, SUSTAINED)[:, 200:]
        torch.testing.assert_close(found, levelled(sound, SUSTAINED)[:, 200:], atol=0, rtol=0.05)
    dither = torch.randint(-1, 2, (1, 4 * RATE), generator=torch.manual_seed(0)) / 32768
    assert levelled(dither, SUSTAINED).std() < 0.01
    assert torch.equal(levelled(quiet, System()), quiet)


def test_noise_clips_join_the_batch_without_events(tone_corpus, tmp_path):
    _, _, batches = built(train_arguments(tone_corpus, tmp_path, noise_clips=2))
    first, again, later = (batches[step, 0, 1] for step in (0, 0, 1))
    assert (first.totals["strong"], first.events[4:]) == (6, [0, 0])
    assert torch.equal(first.waveforms, again.waveforms)
    assert len(torch.cat([first.waveforms, later.waveforms]).unique(dim=0)) == 4


def test_degraded_clips_keep_their_labels_and_repeat_in_any_process(tone_corpus, tmp_path):
    plain, field = (
        built(train_arguments(tone_corpus, tmp_path, field_rate=rate, fast="false"))[2]
        for rate in (0, 1)
    )
    clean, whole, half = plain[3, 0, 1], field[3, 0, 1], field[3, 1, 2]
    assert torch.equal(whole.targets.tags, clean.targets.tags)
    assert torch.equal(half.waveforms, whole.waveforms[1::2])
    assert (whole.waveforms - clean.waveforms).abs().amax(1).median() > 0.01


def test_a_room_has_the_reverberation_time_that_it_was_given():
    response = room(np.random.default_rng(0), 0.6 * RATE, direct_db=-6)
    left = 10 * np.log10(np.cumsum(response[::-1] ** 2)[::-1])  # Schroeder's integral.
    assert 3 * ((left < -25).argmax() - (left < -5).argmax()) / RATE == pytest.approx(0.6, rel=0.1)
    assert response[0] ** 2 / (response[1:] ** 2).sum() == pytest.approx(10**-0.6)


def test_what_is_like_a_class_is_not_taught_as_absent():
    rng, times = np.random.default_rng(0), np.arange(RATE) / RATE
    targets = Targets(
        map(power_of, [np.sin(2 * np.pi * 1000 * times), rng.normal(size=RATE)]), RATE
    )
    assert not targets.hum
    hum = sum(np.sin(2 * np.pi * 60 * n * times) / n**0.5 for n in range(1, 12))
    assert Targets([power_of(hum)], RATE).hum
    unlike = np.sin(2 * np.pi * 1200 * times), rng.normal(size=RATE).cumsum()
    for alike in np.sin(2 * np.pi * 1004 * times)[:999], 5 * rng.normal(size=3 * RATE):
        for other in unlike:
            assert targets.unlike(iter([alike, other]).__next__) is other


def test_the_report_says_how_the_model_bears_the_field(tmp_path):
    write_corpus(tmp_path)
    dump(tmp_path)
    train(tmp_path, exp := tmp_path / "exp", max_steps=60, lr=5e-3, encoder_lr=5e-3)
    export(tmp_path, exp)
    run_command(["decode", *words(exp=exp, sets="test", **folders(tmp_path))])
    run_command(["report", *words(exp=exp, sets="test", datadir=tmp_path / "data", bootstrap=9)])
    results = json.loads((exp / "results.json").read_text())["test"]
    # Every clip is one window, and those without events have no detections.
    assert results["degraded"]["clean"] == pytest.approx(results["event_f1_micro"])
    assert results["degraded"]["clean"] > results["degraded"]["reverberant"]
    assert results["other_sounds"]["false_alarms_per_hour"] > 100  # It has only ever heard tones.
    assert "0.6 s of reverberation" in (exp / "report.html").read_text()


@pytest.mark.parametrize(("noise_clips", "least", "most"), [(0, 0.5, 1), (1, 0, 0.05)])
def test_a_detector_that_only_ever_heard_its_sound_stays_quiet(tmp_path, noise_clips, least, most):
    for name in "train", "dev":
        write_set(tmp_path / "data" / name, [[(0, 2.56, "low")]] * 4, classes=("low",))
    dump(tmp_path)
    rates = {"lr": 5e-3, "encoder_lr": 5e-3}
    train(
        tmp_path,
        tmp_path / "exp",
        max_steps=60,
        level="sustained",
        noise_clips=noise_clips,
        **rates,
    )
    detector = sed.load(export(tmp_path, tmp_path / "exp"))

    def marked(samples):
        events = detector.detect(samples, sample_rate=RATE)
        return (events["offset"] - events["onset"]).sum() / 10

    assert marked(tones([(0, 10, "low")], 10)) > 0.9
    assert least <= marked(np.random.default_rng(0).normal(0, 0.05, 10 * RATE)) <= most
