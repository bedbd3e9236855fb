"""Another threshold without the network: the events must be those of a fresh run."""

import os
import shutil

import meter
import numpy as np
import pytest
from meter import RATE, RULES, detect_command, interrupted_after_a_batch
from recordings import saved
from support import tones

from sed.runtime import score_cache
from sed.runtime.postprocessing import Rule

EVENTS = [(0.5, 1.5, "low"), (2, 7.3, "high hum"), (8.1, 9.01, "low")]


@pytest.fixture
def detect(monkeypatch, tmp_path_factory, capsys):
    """Returns what was printed, and the windows that went through the meter."""
    monkeypatch.setattr(score_cache, "PART_VALUES", 20)
    run = detect_command(monkeypatch, tmp_path_factory)

    def detect(*arguments, **options):
        windows = run(*arguments, "--format", "json", **options)
        return capsys.readouterr().out, windows

    detect.home = run.home
    return detect


def recording(path, events=EVENTS):
    fading = tones(events, 9.01, 11025) * np.linspace(1, 0.2, round(9.01 * 11025))
    return saved(path, fading, 11025)


@pytest.mark.parametrize("kind", RULES)
def test_another_threshold_gives_a_fresh_runs_events_without_the_network(detect, tmp_path, kind):
    path, seen = recording(tmp_path / "a.wav"), set()
    assert detect(path, kind=kind)[1]
    for threshold in 0, 0.1, "low=0.75", 0.6, 1:
        fresh, windows = detect(path, "--threshold", threshold, "--cache_gb", 0, kind=kind)
        assert windows and detect(path, "--threshold", threshold, kind=kind) == (fresh, 0)
        seen.add(fresh)
    assert len(seen) >= 3


def test_of_many_classes_only_scores_that_can_matter_are_kept(detect, tmp_path, monkeypatch):
    monkeypatch.setattr(score_cache, "MANY_CLASSES", 1)
    monkeypatch.setitem(meter.RULES, "mixed", [Rule(0.5, "median", 0.4), RULES["boxes"][1]])
    path = recording(tmp_path / "a.wav")
    detect(path, kind="mixed")
    for threshold, is_kept in (0.01, True), (0.3, True), (0.001, False):
        fresh = detect(path, "--threshold", threshold, "--cache_gb", 0, kind="mixed")
        found = detect(path, "--threshold", threshold, kind="mixed")
        assert found == (fresh[0], 0 if is_kept else fresh[1])


def test_other_audio_channels_classes_or_models_are_run_afresh(detect, tmp_path):
    path = saved(tmp_path / "a.wav", np.column_stack([tones(EVENTS, 3), tones([], 3)]), RATE)
    choices = (
        [],
        ["--channel", 1],
        ["--channel", 2],
        ["--classes", "low"],
        ["--classes", "high hum"],
    )
    for options in choices:
        assert detect(path, *options) == detect(path, *options, "--cache_gb", 0)
    assert detect(path, kind="boxes")[1]
    old = path.stat()
    saved(path, np.column_stack([tones(EVENTS[1:], 3), tones([], 3)]), RATE)
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert detect(path) == detect(path, "--cache_gb", 0)


def test_scores_go_by_the_contents_of_the_audio_and_of_the_models_code(detect, tmp_path):
    samples = np.memmap(path := recording(tmp_path / "a.wav"), "<i2", "r+", 44)
    samples *= 1
    first, _ = detect(path)
    assert detect(shutil.copy(path, tmp_path / "b.wav"))[1] == 0
    samples[:30000] = 0  # That changes none of the file's times.
    assert detect(path)[0] == detect(path, "--cache_gb", 0)[0] != first
    (code := detect.home / "median/code/mine.py").parent.mkdir()
    for text in "GAIN = 1", "GAIN = 0":
        code.write_text(text)
        assert [bool(detect(path, "--out", tmp_path / "e.json")[1]) for _ in "12"] == [True, False]


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b.replace(b"9.0", b"8.0"), bytes.upper]
)
def test_a_damaged_cache_costs_only_time(detect, tmp_path, damage):
    first = detect(path := recording(tmp_path / "a.wav"))
    (file,) = detect.home.glob("cache/sed-recipes/scores/*-*")
    file.write_bytes(damage(file.read_bytes()))
    assert (detect(path), detect(path)) == (first, (first[0], 0))


def test_an_interrupted_recording_is_not_taken_for_whole(detect, tmp_path):
    path = recording(tmp_path / "a.wav")
    with interrupted_after_a_batch():
        detect(path)
    assert detect(path) == detect(path, "--cache_gb", 0)


def test_the_cache_is_bounded_and_a_run_never_evicts_its_own(detect, tmp_path):
    def windows(names):
        for file in detect.home.glob("cache/sed-recipes/scores/*"):
            os.utime(file, (file.stat().st_atime, file.stat().st_mtime - 60))
        return detect(*(tmp_path / f"{name}.wav" for name in names), "--cache_gb", 4.5e-5)[1]

    for seed, name in enumerate("abcdefghijklm"):  # Ten fit: each takes a block of 4,096 bytes.
        saved(tmp_path / f"{name}.wav", tones([], 2, seed=seed), RATE)
    assert [windows("abcdefghijkl"), windows("abcdefghijkl")] == [12, 2]
    assert [windows("a"), windows("m"), windows("am")] == [0, 1, 0]
    assert len(list(detect.home.glob("cache/sed-recipes/scores/*-*"))) <= 10
