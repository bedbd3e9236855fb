"""DESED's stage -1, against hosts.py."""

import logging
import runpy
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import clips as fetching
import numpy as np
import pytest
import soundfile
from downloads.hosts import RATE_LIMIT, REAL_SETS, UNAVAILABLE, Hosts
from support import ROOT

from sed.cli.main import run_command
from sed.errors import UserError
from sed.formats.datadir import read_data_folder

LOCAL = ROOT / "egs/desed/local"
SCRIPT = runpy.run_path(str(LOCAL / "download.py"))
COUNTS = {"train_strong": 5, "validation": 3, "train_unlabelled": 2}
pytestmark = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="cutting clips needs ffmpeg")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Clips of noise. The video of the Nth clip of the Sth set is `videoS0000N`."""
    root, rng = tmp_path_factory.mktemp("desed"), np.random.default_rng(0)
    for number, (name, (table, audio)) in enumerate(SCRIPT["SETS"].items()):
        base = root / "dcase_synth" if "synthetic" in table else root
        clips = [f"Yvideo{number}{n:05d}_1.000_4.000.wav" for n in range(COUNTS.get(name, 1))]
        header, row = {
            "train_weak": ("filename\tevent_labels\n", "\tDog\n"),
            "train_unlabelled": ("filename\n", "\n"),
        }.get(name, ("filename\tonset\toffset\tevent_label\n", "\t0\t1\tDog\n"))
        for path in base / "audio" / (audio or table), (base / "metadata" / table).parent:
            path.mkdir(parents=True, exist_ok=True)
        (base / f"metadata/{table}.tsv").write_text(header + "".join(clip + row for clip in clips))
        for clip in clips:
            noise = rng.uniform(-0.5, 0.5, (3 * 44100, 2))
            soundfile.write(base / "audio" / (audio or table) / clip, noise, 44100)
    return root


@pytest.fixture
def hosts(corpus, tmp_path, monkeypatch, caplog):
    """The fetcher's clock moves only when it sleeps."""
    caplog.set_level(logging.INFO, "sed")
    with Hosts(corpus, tmp_path / "yt-dlp") as hosts:
        for name, value in (hosts.environment | {"no_proxy": "127.0.0.1"}).items():
            monkeypatch.setenv(name, value)
        hosts.sleeps = []
        clock = SimpleNamespace(sleep=hosts.sleeps.append, monotonic=lambda: sum(hosts.sleeps))
        monkeypatch.setattr(fetching, "time", clock)
        yield hosts
        hosts.shutdown()


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "the downloads"


@pytest.fixture
def download(hosts, folder):
    return lambda *words: SCRIPT["main"]([str(folder), "--no-checksums", *map(str, words)])


def clips_in(folder):
    paths = (path for name in REAL_SETS.values() for path in folder.glob(f"audio/{name}/*.wav"))
    return {path.name[1:12]: path for path in paths}


def missing_in(folder):
    rows = (row for path in folder.glob("missing/*") for row in path.read_text().splitlines()[1:])
    return {row[1:12] for row in rows}


def assert_complete(folder, hosts):
    assert missing_in(folder) == hosts.lost | hosts.shortened
    assert clips_in(folder).keys() == hosts.clips.keys() - missing_in(folder)
    for video, path in clips_in(folder).items():
        assert np.array_equal(soundfile.read(path)[0], soundfile.read(hosts.clips[video])[0])


def test_the_download_finishes_in_order_and_at_its_pace(download, hosts, folder, caplog):
    download()
    assert_complete(folder, hosts)
    assert hosts.throttled and hosts.lost and hosts.shortened
    assert "".join(video[5] for video in dict.fromkeys(hosts.asked)) == "55500000233"
    assert min(hosts.sleeps[1:], key=lambda seconds: seconds or 99) >= 3600 / 300
    assert sum(hosts.sleeps) >= (len(hosts.asked) - 1) * 3600 / 300
    assert "at least 0.0 hours" in caplog.text and "enough to start training" in caplog.text

    requests = len(hosts.asked), len(hosts.fetched)
    download("--yt_dlp", "absent")
    assert (len(hosts.asked), len(hosts.fetched)) == requests


def test_stage_0_works_when_there_is_said_to_be_enough(download, hosts, folder, tmp_path, caplog):
    hosts.throttled.clear()
    hosts.lost.remove("video300001")
    (tmp_path / "cookies.txt").touch()
    download("--unlabelled", 1, "--cookies", tmp_path / "cookies.txt")
    assert "enough to start training" in caplog.text
    assert hosts.cookies == {str(tmp_path / "cookies.txt")}
    words = ["--script", LOCAL / "prepare.py", "--datadir", tmp_path / "data"]
    run_command(["prepare", *map(str, words), "--downloads", str(folder)])
    unlabelled = read_data_folder(tmp_path / "data/train_unlabelled")
    assert (len(unlabelled.audio), len(unlabelled.missing)) == (1, 1)


@pytest.mark.parametrize("refusal", [RATE_LIMIT, UNAVAILABLE, "HTTP Error 403: Forbidden"])
def test_a_block_that_lasts_loses_no_clip(download, hosts, folder, refusal):
    hosts.refusals = [refusal] * 1000
    with pytest.raises(UserError, match=r"run again later"):
        download()
    assert not missing_in(folder) and not clips_in(folder)
    assert sum(hosts.sleeps) > 3600


def test_a_clip_that_is_still_throttled_keeps_its_set_open(download, hosts, folder, caplog):
    hosts.throttled.clear()
    hosts.broken = {"video500000": RATE_LIMIT, "video000003": "Requested format is not available"}
    with pytest.raises(UserError, match="clips were throttled or failed"):
        download()
    assert "enough to start training" not in caplog.text
    assert not missing_in(folder) & hosts.broken.keys()
    assert "video300000" in clips_in(folder)  # The later sets were not held up.
    hosts.broken.clear()
    download()
    assert_complete(folder, hosts)


def test_a_rare_failure_of_a_videos_own_does_not_hold_up_its_set(
    download, hosts, folder, monkeypatch
):
    monkeypatch.setattr(fetching, "UNEXPLAINED_SHARE", 0.5)
    hosts.throttled.clear()
    hosts.broken = {"video000003": "This video is DRM protected"}
    download()
    assert hosts.asked.count("video000003") == fetching.TRIES
    assert "DRM protected" in (folder / "missing/train_strong.tsv").read_text()


def test_what_the_desed_package_left_is_used_but_not_trusted(download, hosts, folder, corpus):
    shutil.copytree(corpus, folder)
    (folder / "youtube.done").touch()
    (folder / "metadata/train/audioset_strong.tsv").write_text("<html>429</html>\n<p>Wait</p>")
    hosts.lost.clear()
    hosts.shortened.clear()
    clips = clips_in(folder)
    clips["video000001"].unlink()
    clips["video000002"].write_bytes(clips["video000002"].read_bytes()[:5000])
    download()
    assert sorted(hosts.asked) == ["video000001", "video000002"]
    assert_complete(folder, hosts)


def test_a_killed_download_goes_on(download, hosts, folder):
    hosts.throttled.clear()
    words = [LOCAL / "download.py", folder, "--no_checksums", "--videos_per_hour", "1000000"]
    with subprocess.Popen([sys.executable, *words], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and len(hosts.asked) < 6:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    had = clips_in(folder).keys() & hosts.clips.keys()
    hosts.lost.clear()  # So that no video that is here is needed to test YouTube.
    hosts.lost |= missing_in(folder) - hosts.shortened
    asked = len(hosts.asked)
    download()
    assert had and not had & set(hosts.asked[asked:])
    assert_complete(folder, hosts)


def test_what_is_lacking_is_named_before_an_archive_is_fetched(download, hosts, monkeypatch):
    with pytest.raises(UserError, match="absent: no such program"):
        download("--yt_dlp", "absent")
    with pytest.raises(UserError, match=r"absent\.txt: no such file"):
        download("--cookies", "absent.txt")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e6))
    with pytest.raises(UserError, match="the audio from YouTube needs"):
        download()
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="needs ffmpeg"):
        download()
    assert not any("eval" in path or "synth" in path for path in hosts.fetched)


def test_a_mirror_is_held_to_the_official_checksum(hosts, folder):
    with pytest.raises(UserError, match="MD5"):
        SCRIPT["main"]([str(folder)])
