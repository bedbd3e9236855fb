"""Many files, bad files, reruns and silence, with a meter in the place of a network."""

import hashlib
import json
import logging
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
import threading
import tracemalloc
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from meter import RULES, Meter, detect_command, interrupted_after_a_batch, meter, meter_model
from recordings import saved
from support import RATE, ROOT, tones

from sed.errors import UserError
from sed.formats.manifest import read_manifests, written_by_detect
from sed.runtime import batching
from sed.runtime.hardware import cpu_quota, usable_cores

LOW, HIGH = [(0.48, 1.52, "low")], [(0.96, 2.0, "high hum")]


detect = pytest.fixture(detect_command, name="detect")


def recording(path, events=LOW, seconds=2.4, rate=RATE):
    path.parent.mkdir(parents=True, exist_ok=True)
    return saved(os.fsencode(path), tones(events, seconds, rate), rate) and path


def labels(table):
    return list(pd.read_csv(table, sep="\t")["event_label"])


@pytest.mark.parametrize("kind", RULES)
def test_files_share_batches_and_give_the_events_that_they_give_alone(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(batching, "GROUP_FILES", 6)
    lengths = [1.6, 2, 30, 2.5, 1.7, 5, 2, 2, 2, 2, 17, 2, 2]
    paths = [recording(tmp_path / f"{n:02}.wav", LOW + HIGH, s) for n, s in enumerate(lengths)]
    alone = pd.concat([meter(kind).detect(path) for path in paths], ignore_index=True)
    batches = []
    for cores, audio in (1, tmp_path), (3, paths), (8, iter(paths)):
        monkeypatch.setattr(batching, "usable_cores", lambda cores=cores: cores)
        detector, seconds = meter(kind), []
        found = detector.detect(audio, on_progress=seconds.append)
        pd.testing.assert_frame_equal(found, alone, check_exact=True)
        assert sum(seconds) == pytest.approx(sum(lengths))
        batches.append(sorted(detector.predictor.backend.batches))
    assert batches[0] == batches[1] == batches[2]
    assert sum(size < 4 for size in batches[0]) <= 3  # Only a group's last batch is not full.


def test_the_next_audio_is_decoded_while_the_network_runs(monkeypatch):
    decoded, heard = threading.Semaphore(0), Meter.__call__

    class Source:
        sample_rate = RATE

        def blocks(self):
            for block in np.split(tones(LOW, 30)[:, None], 15):  # About one for each window.
                yield decoded.release() or block

    def waiting_for_a_second_batch(self, *batch):
        assert self.batches or all(decoded.acquire(timeout=20) for _ in range(2 * self.batch_size))
        return heard(self, *batch)

    monkeypatch.setattr(Meter, "__call__", waiting_for_a_second_batch)
    assert list(meter().outputs({"a": Source()}))[-1].info.duration == 30


def test_the_cores_are_limited_by_the_environment_and_a_containers_quota(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert usable_cores() == 1
    files = {
        "v2": "0::/pod/task\n",
        "pod/cpu.max": "250000 100000\n",
        "pod/task/cpu.max": "max 100000\n",
        "v1": "5:memory:/docker/x\n4:cpu,cpuacct:/docker/x\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [cpu_quota(tmp_path, tmp_path / own) for own in ("v2", "v1", "none")] == [3, 1, None]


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
    assert list(meter().detect(paths, on_error=faults.append)["filename"]) == ["a.wav"]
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
        own = scores[scores["filename"] == path.name]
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
    recording(tmp_path / "$RECYCLE.BIN/S-1/$R0A.wav").with_name("$I0A.wav").write_text("stub")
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


@pytest.mark.parametrize("cache_gb", [2, 1e-9, 0])
def test_a_rerun_does_only_what_is_left_or_has_changed(detect, tmp_path, monkeypatch, cache_gb):
    monkeypatch.setattr(Meter, "batch_size", 1)
    for name, seconds in ("a", 2.3), ("b", 2.4):
        recording(tmp_path / f"in/{name}.wav", seconds=seconds)
    arguments = tmp_path / "in", "--out", tmp_path / "out.tsv", "--cache_gb", cache_gb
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


def test_the_manifest_tells_what_the_table_cannot_on_every_run(detect, tmp_path, caplog):
    recording(tmp_path / "in/quiet.wav", [])
    content = bytearray(recording(tmp_path / "in/20240501_060000.flac", seconds=20).read_bytes())
    tenth = len(content) // 10
    content[tenth : 9 * tenth] = bytes(8 * tenth)
    (tmp_path / "in/20240501_060000.flac").write_bytes(content)
    for _ in range(2):
        caplog.clear()
        options = "--threshold", "low=0.3", "--recorder_zone", "UTC+10"
        detect(tmp_path / "in", "--out", table := tmp_path / "out.tsv", *options)
        assert caplog.text.count("060000.flac is damaged") == 1
        manifest = read_manifests(table)[table]
        damaged, quiet = manifest.recordings
        assert sum(stop - start for start, stop in damaged.lost) == pytest.approx(16.5, abs=1.1)
        assert (str(damaged.start.time), manifest.recorder_zone) == (
            "2024-05-01 06:00:00",
            "UTC+10",
        )
        assert (quiet.name, quiet.duration, quiet.lost) == ("quiet.wav", 2.4, [])
        assert manifest.thresholds == {"low": 0.3, "high hum": 0.4}
    assert written_by_detect([table]) == {table}
    table.write_text(table.read_text().replace("low", "owl"))
    assert read_manifests(table)[table].edited and not written_by_detect([table])


def test_a_damaged_or_lost_manifest_costs_no_result(detect, tmp_path):
    arguments = recording(tmp_path / "a.wav"), "--out", (table := tmp_path / "out.tsv")
    table.touch()
    detect(*arguments)
    (manifest := tmp_path / ".out.tsv.manifest.json").unlink()
    with pytest.raises(UserError, match="not as `detect` left it"):
        detect(*arguments, "--threshold", 1)
    detect(*arguments)
    manifest.write_text("{")
    with pytest.raises(UserError, match="damaged: run the same `detect` again"):
        read_manifests(table)
    detect(*arguments, "--threshold", 1)
    assert (labels(table), labels(tmp_path / "out.tsv.backup1")) == ([], ["low"])


def test_what_release_0_3_noted_in_sqlite_is_read(detect, tmp_path):
    path, table = recording(tmp_path / "a.wav"), tmp_path / "out" / "a.tsv"
    table.parent.mkdir()
    table.write_text("filename\tonset\toffset\tevent_label\tconfidence\n")
    mark = hashlib.sha256(b"a.tsv/" + table.read_bytes()).hexdigest()
    note = {"recordings": [["a.wav", str(path), 2.4, "2024-05-01T06:00", "name"]], "classes": ["x"]}
    with closing(sqlite3.connect(table.with_name(".folder.detect.sqlite"))) as database, database:
        database.execute("CREATE TABLE origins (file PRIMARY KEY, path, identity)")
        database.execute("CREATE TABLE notes (file PRIMARY KEY, mark, note)")
        database.execute("INSERT INTO notes VALUES (?, ?, ?)", (b"a.tsv", mark, json.dumps(note)))
    old = read_manifests(table.parent)[table]
    assert (old.recordings[0].start.time.hour, old.thresholds, old.edited) == (
        6,
        {"x": None},
        False,
    )
    detect(path, "--out", table.parent)
    assert labels(table) == ["low"]


def test_a_class_map_gives_the_names_that_thresholds_and_classes_go_by(detect, tmp_path):
    path, table = recording(tmp_path / "a.wav", LOW + HIGH), tmp_path / "out.tsv"

    def found(rows, *options):
        (tmp_path / "map.csv").write_text(f"model,mine\n{rows}")
        detect(path, "--class_map", tmp_path / "map.csv", "--out", table, *options)
        return pd.read_csv(table, sep="\t").iloc[:, 1:4].values.tolist()

    both = "low,tone\nhigh hum,tone\n"
    assert found(both) == found(both, "--threshold", "low=0.2") == [[0.48, 2.08, "tone"]]
    assert found(both, "--threshold", "Tone=1") == found(both, "--min_seconds", 1.7) == []
    assert found("low,owl\n") == [[0.48, 1.52, "owl"]]
    assert [row[2] for row in found("low,owl\n", "--classes", "owl,high hum")] == [
        "owl",
        "high hum",
    ]


@pytest.mark.parametrize("room", [0, 300])
def test_a_full_disk_is_one_line_and_the_run_goes_on_afterwards(detect, tmp_path, room):
    """A limit on the size of files stands in for the disk."""
    for n in range(6):
        recording(tmp_path / f"in/{n}.wav", seconds=1.6)
    arguments = tmp_path / "in", "--out", f"{tmp_path}/out/"
    meter_model(detect.home / "median")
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
    assert [labels(table) for table in (tmp_path / "out").glob("*.tsv")] == 6 * [["low"]]


def test_detect_imports_nothing_heavy_for_a_frame_model(tmp_path):
    program = """if True:
        import json, sys, meter, sed.cli.main, sed.loading
        sed.loading.open_backend = lambda *_: meter.Meter()
        sed.cli.main.run_command(["detect", "--model", *sys.argv[1:]])
        print(json.dumps(list(sys.modules)))"""
    path = recording(tmp_path / "a.wav", seconds=5, rate=44100)
    for kind in "median", "boxes":
        lines = subprocess.check_output(
            [sys.executable, "-c", program, meter_model(tmp_path / kind, kind), path],
            env=os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'tests'}"},
            text=True,
        ).splitlines()
        heavy = {"torch", "numba", "scipy", "pandas", "matplotlib", "h5py", "av", "sed.scoring"}
        assert lines[1].startswith("a.wav\t0.48\t1.52\tlow")
        assert not heavy & set(json.loads(lines[-1]))
