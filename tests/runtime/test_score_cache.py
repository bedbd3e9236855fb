"""Another threshold without the network: the events must be those of a fresh run."""

import os
import sqlite3
from contextlib import closing

import meter
import numpy as np
import pytest
from meter import RATE, RULES, detect_command, interrupted_after_a_batch
from recordings import saved
from support import tones

from sed.formats import score_cache
from sed.runtime import replay
from sed.runtime.postprocessing import Rule

EVENTS = [(0.5, 1.5, "low"), (2, 7.3, "high hum"), (8.1, 9.01, "low")]


@pytest.fixture
def detect(monkeypatch, tmp_path, capsys):
    """Returns what was printed, and the windows that went through the meter."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(replay, "PART_VALUES", 20)
    run = detect_command(monkeypatch)

    def detect(*arguments, **options):
        windows = run(*arguments, "--format", "json", **options)
        return capsys.readouterr().out, windows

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
    monkeypatch.setattr(replay, "MANY_CLASSES", 1)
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


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM parts WHERE number = 1",
        "UPDATE parts SET content = (SELECT content FROM parts WHERE number = 2) WHERE number = 1",
        "UPDATE recordings SET about = replace(about, '9.01', '8.01')",
        None,
    ],
)
def test_a_damaged_cache_costs_only_time(detect, tmp_path, damage):
    first = detect(path := recording(tmp_path / "a.wav"))
    file = tmp_path / "cache/sed-recipes/scores.sqlite"
    if damage:
        with closing(sqlite3.connect(file)) as database, database:
            assert database.execute(damage).rowcount
    else:
        file.write_bytes(b"rubbish" * 1000)
        assert detect(path) == first
    assert (detect(path), detect(path)) == (first, (first[0], 0))


def test_an_interrupted_recording_is_not_taken_for_whole(detect, tmp_path):
    path = recording(tmp_path / "a.wav")
    with interrupted_after_a_batch():
        detect(path)
    assert detect(path) == detect(path, "--cache_gb", 0)


def test_the_cache_is_bounded_and_a_run_never_evicts_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(score_cache, "SAVE_BYTES", 0)

    def kept_after(stored, used=""):
        with closing(score_cache.ScoreCache(350_000)) as cache:
            for key in used:
                cache.mark_used(key, cache.about(key))
            for key in stored:
                cache.put(key, 0, bytes(100_000), ["whole"])
            assert cache.path.stat().st_size <= 350_000
            return "".join(key for key in "abcdefg" if cache.about(key))

    assert kept_after("abcde") == "abc"
    assert kept_after("fg", used="a") == "afg"
