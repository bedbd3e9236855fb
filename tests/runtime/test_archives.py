"""Many files, bad files, reruns and silence, with a meter in the place of a network."""

import json
import logging
import os
import resource
import shutil
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from meter import RULES, Meter, detect_command, interrupted_after_a_batch, meter
from recordings import saved
from support import RATE, ROOT, tones

from sed.errors import UserError
from sed.runtime import archive, threads

LOW, HIGH = [(0.48, 1.52, "low")], [(0.96, 2.0, "high hum")]


detect = pytest.fixture(detect_command, name="detect")


def recording(path, events=LOW, seconds=2.4, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    return saved(os.fsencode(path), tones(events, seconds, rate), rate) and path


def labels(table):
    return list(pd.read_csv(table, sep="\t")["event_label"])


@pytest.mark.parametrize("kind", RULES)
def test_files_share_batches_and_give_the_events_that_they_give_alone(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(archive, "GROUP_FILES", 6)
    lengths = [1.6, 2, 30, 2.5, 1.7, 5, 2, 2, 2, 2, 17, 2, 2]
    paths = [recording(tmp_path / f"{n:02}.wav", LOW + HIGH, s) for n, s in enumerate(lengths)]
    alone = pd.concat([meter(kind).detect(path) for path in paths], ignore_index=True)
    batches = []
    for cores, audio in (1, tmp_path), (3, paths), (8, iter(paths)):
        monkeypatch.setattr(threads, "usable_cores", lambda cores=cores: cores)
        detector, seconds = meter(kind), []
        found = detector.detect(audio, on_progress=seconds.append)
        pd.testing.assert_frame_equal(found, alone, check_exact=True)
        assert sum(seconds) == pytest.approx(sum(lengths))
        batches.append(sorted(detector.predictor.backend.batches))
    assert batches[0] == batches[1] == batches[2] == [1, 1, 1, 3, *8 * [4]]


def test_the_next_audio_is_decoded_while_the_network_runs(tmp_path, monkeypatch):
    decoded, heard, windows = threading.Semaphore(0), Meter.__call__, archive.Job.windows
    monkeypatch.setattr(
        archive.Job, "windows", lambda *job: (decoded.release() or w for w in windows(*job))
    )

    def waiting_for_a_second_batch(self, *batch):
        assert self.batches or all(decoded.acquire(timeout=20) for _ in range(2 * self.batch_size))
        return heard(self, *batch)

    monkeypatch.setattr(Meter, "__call__", waiting_for_a_second_batch)
    assert len(meter().detect(recording(tmp_path / "a.wav", seconds=30))) == 1


def test_memory_does_not_grow_with_the_recording(tmp_path):
    path = saved(tmp_path / "long.wav", np.tile(tones(LOW, 60), 20), RATE)
    detector = meter()
    detector.detect(tones(LOW, 2), RATE)
    tracemalloc.start()
    assert len(detector.detect(path)) == 20
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 60 * RATE * 4 / 4


def test_a_bad_file_in_a_list_raises_or_goes_to_on_error(tmp_path):
    paths, faults = [tmp_path / "absent.wav", recording(tmp_path / "a.wav", seconds=40)], []
    before = threading.active_count()
    with pytest.raises(UserError, match=r"absent\.wav"):
        meter().detect(paths)
    assert list(meter().detect(paths, on_error=faults.append)["filename"]) == [str(paths[1])]
    assert len(faults) == 1
    assert meter().detect([]).empty
    assert threading.active_count() <= before + 1


@pytest.mark.parametrize("kind", RULES)
def test_scores_cover_each_recording_and_pass_where_its_events_are(tmp_path, kind):
    paths = recording(tmp_path / "a.wav", LOW, 7.01), recording(tmp_path / "b.wav", HIGH)
    scores = meter(kind).scores(paths, filtered=True)
    assert list(scores) == ["filename", "onset", "offset", "low", "high hum"]
    for path, seconds, [(onset, offset, label)] in zip(
        paths, (7.01, 2.4), (LOW, HIGH), strict=True
    ):
        own = scores[scores["filename"] == str(path)]
        assert [*own["onset"], seconds] == [0, *own["offset"]]
        passed = own[own[label] > 0.5]
        assert (passed["onset"].min(), passed["offset"].max()) == pytest.approx(
            (onset, offset), abs=0.09
        )


@pytest.mark.parametrize("kind", RULES)
@pytest.mark.parametrize("rate", [RATE, 44100])
def test_a_window_with_no_signal_gives_no_event(kind, rate):
    detector = meter(kind)
    for flat in np.zeros(9 * rate), np.full(9 * rate, 0.5), np.linspace(0, 0.01, 9 * rate):
        assert detector.detect(flat, rate, threshold=0).empty
    assert detector.predictor.backend(np.zeros((1, 20480)), [32]).frames.min() > 0.5
    paused = np.concatenate([tones(LOW, 2.56, rate), np.zeros(9 * rate)])
    assert detector.detect(paused, rate)["offset"].max() < 5


def test_a_channel_can_be_picked(detect, tmp_path):
    path = saved(tmp_path / "a.wav", np.column_stack([tones(LOW, 3), tones(HIGH, 3)]), RATE)
    for channel, label in (1, "low"), (2, "high hum"):
        detect(path, "--channel", channel, "--out", tmp_path / "out.tsv")
        assert labels(tmp_path / "out.tsv") == [label]
    with pytest.raises(UserError, match=r"a\.wav has no channel 3"):
        detect(path, "--channel", 3)


def test_what_the_model_cannot_hear_or_is_not_given_is_pointed_out(detect, tmp_path, caplog):
    caplog.set_level(logging.INFO, "sed")
    recording(tmp_path / "full.wav")
    recording(tmp_path / "narrow.wav", rate=4000)
    (tmp_path / "clip.xyz").touch()
    detect(tmp_path)
    assert "up to 4 kHz, but there is nothing above 2 kHz in narrow.wav:" in caplog.text
    assert "1 with .xyz" in caplog.text


@pytest.mark.parametrize("form", ["tsv", "json", "raven"])
def test_a_name_that_is_not_utf_8_is_read_and_written_as_text(detect, tmp_path, form):
    recording(tmp_path / "in" / os.fsdecode(b"caf\xe9.wav"))
    detect(tmp_path / "in", "--format", form, "--out", tmp_path / "out.txt")
    assert r"\xe9.wav" in (tmp_path / "out.txt").read_text(encoding="utf-8")
    detect(tmp_path / "in", "--format", form, "--out", f"{tmp_path}/each/")
    assert len(list((tmp_path / "each").glob(os.fsdecode(b"caf\xe9.*")))) == 1


def test_a_rerun_does_only_what_is_left_or_has_changed(detect, tmp_path, monkeypatch):
    monkeypatch.setattr(Meter, "batch_size", 1)
    for name in "ab":
        recording(tmp_path / f"in/{name}.wav")
    arguments = tmp_path / "in", "--out", tmp_path / "out.tsv"
    with interrupted_after_a_batch():
        detect(*arguments)
    assert (detect(*arguments), detect(*arguments)) == (1, 0)
    assert labels(tmp_path / "out.tsv") == ["low", "low"]

    old = (tmp_path / "in/b.wav").stat()
    os.utime(recording(tmp_path / "in/b.wav", HIGH), ns=(old.st_atime_ns, old.st_mtime_ns))
    assert detect(*arguments) == 1
    assert labels(tmp_path / "out.tsv") == ["low", "high hum"]
    assert detect(*arguments, "--threshold", 1) == 0
    assert labels(tmp_path / "out.tsv") == []


def test_another_folders_results_of_the_same_name_are_kept(detect, tmp_path):
    recording(tmp_path / "A/x.wav")
    recording(tmp_path / "B/x.wav", HIGH)
    out = "--out", f"{tmp_path}/out/"
    detect(tmp_path / "A", *out)
    with pytest.raises(UserError, match=r"x\.tsv holds the events of .*A/x\.wav"):
        detect(tmp_path / "B", *out)
    assert labels(tmp_path / "out/x.tsv") == ["low"]
    detect(shutil.move(tmp_path / "A", tmp_path / "moved"), *out, "--threshold", 1)
    assert labels(tmp_path / "out/x.tsv") == []


@pytest.mark.parametrize("room", [0, 5000, 29000])
def test_a_full_disk_is_one_line_and_the_run_goes_on_afterwards(detect, tmp_path, room):
    """A limit on the size of files stands in for the disk."""
    for n in range(60):
        recording(tmp_path / f"in/{n}.wav", seconds=1.6)
    arguments = tmp_path / "in", "--out", f"{tmp_path}/out/"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(
        UserError, match=r"^cannot write .*: make room on that disk, and run again$"
    ):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            detect(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    detect(*arguments)
    assert [labels(table) for table in (tmp_path / "out").glob("*.tsv")] == 60 * [["low"]]


def test_detect_imports_nothing_heavy_for_a_frame_model(tmp_path):
    program = """if True:
        import json, sys, meter, sed, sed.cli.main, sed.loading
        meter.command.model_folders, meter.command.outputs_fingerprint = list, str
        sed.load = lambda *_, **__: meter.meter(sys.argv[1])
        sed.cli.main.run_command(["detect", "--model", "meter", sys.argv[2]])
        print(json.dumps(list(sys.modules)))"""
    path = recording(tmp_path / "a.wav", seconds=5, rate=44100)
    for kind in "median", "boxes":
        lines = subprocess.check_output(
            [sys.executable, "-c", program, kind, path],
            env=os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"},
            text=True,
        ).splitlines()
        heavy = {"torch", "numba", "scipy", "pandas", "matplotlib", "h5py", "av", "sed.scoring"}
        assert lines[1].startswith("a.wav\t0.48\t1.52\tlow")
        assert not heavy & set(json.loads(lines[-1]))
