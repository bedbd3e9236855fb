import shutil
import subprocess

import numpy as np
import pytest
import soundfile
from clips import Clip, read_clips
from support import ROOT
from youtube import Failure, Gone, Throttled, cut, failure_of

from sed.errors import UserError

OFFICIAL_PYTHON = ROOT / "tools/official/bin/python"
# The desed package's own downloader, with a local file in the place of every video.
DESED = """
import shutil, sys
try:
    from asyncio import FastChildWatcher
except ImportError:
    sys.exit(77)
from desed import download

class Local:
    def __init__(self, options): self.target = options["outtmpl"]
    def __enter__(self): return self
    def __exit__(self, *error): pass
    def extract_info(self, url, download):
        print(video := url.partition("?v=")[2])
        shutil.copy("video.webm", self.target % {"id": video, "ext": "webm"})
        return {"formats": [{"vcodec": "none", "ext": "webm"}]}

download.yt_dlp.YoutubeDL = Local
# Its resampler takes many seconds to compile, and has no say in where a clip is cut.
load = download.AudioContainer.load
download.AudioContainer.load = lambda self, **how: load(self, **how | {"res_type": "soxr_hq"})
download.download_audioset_files_from_csv("table.tsv", "theirs", n_jobs=1)
"""


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Throttled, "Video unavailable. This content isn't available, try again later."),
        (Throttled, "Video unavailable. This content isn\u2019t available."),
        (Throttled, "Sign in to confirm you\u2019re not a bot. Use --cookies-from-browser"),
        (Throttled, "Unable to download webpage: HTTP Error 429: Too Many Requests"),
        (Gone, "Video unavailable"),
        (Gone, "Video unavailable. This video is not available"),
        (Gone, "Private video. Sign in if you've been granted access to this video"),
        (Gone, "Video unavailable. This video has been removed by the uploader"),
        (Gone, "Sign in to confirm your age. This video may be inappropriate for some users."),
        (Failure, "Video unavailable. Playback on other websites has been disabled"),
        (Failure, "Unable to download API page: Temporary failure in name resolution"),
    ],
)
def test_yt_dlps_errors_are_told_apart(kind, message):
    failure = failure_of(f"WARNING: no captcha solver\nERROR: [youtube] rate-limit_: {message}\n")
    assert (type(failure), str(failure)) == (kind, message)


@pytest.mark.parametrize(
    ("seconds", "last_onset", "whole"), [(9, 0, True), (8, 0, False), (9.2, 9.5, False)]
)
def test_a_clip_must_cover_its_name_and_its_labels(tmp_path, seconds, last_onset, whole):
    soundfile.write(tmp_path / "a.wav", np.zeros(round(seconds * 1000)), 1000)
    assert Clip("a.wav", "a", 30, 40, last_onset).is_whole(tmp_path / "a.wav") == whole


def test_no_official_clip_counts_as_short(real_labels, monkeypatch):
    rows = (real_labels / "desed/validation_durations.tsv").read_text().splitlines()[1:]
    durations = dict(row.split("\t") for row in rows)
    monkeypatch.setattr("clips.wav_seconds", lambda name: float(durations[name]))
    listed = read_clips(real_labels / "desed/validation.tsv")
    assert sum(clip.is_whole(clip.name) for clip in listed) == 1168
    for table in "weak", "audioset_strong":
        listed = read_clips(real_labels / f"desed/{table}.tsv")
        assert all(clip.video == clip.name[1:12] for clip in listed)


def test_a_table_cannot_name_a_file_outside_its_folder(tmp_path):
    (tmp_path / "a.tsv").write_text("filename\n../Yabcdefghijk_0.000_10.000.wav\n")
    with pytest.raises(UserError, match="is not named like"):
        read_clips(tmp_path / "a.tsv")


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="cutting clips needs ffmpeg")
@pytest.mark.skipif(not OFFICIAL_PYTHON.exists(), reason="`make -C tools official` installs desed")
def test_names_and_cuts_are_the_desed_packages(tmp_path):
    times = np.arange(5 * 48000)[:, None] / 48000
    soundfile.write(tmp_path / "video.wav", 0.3 * np.sin(times**2 * [2000, 3000]), 48000)
    subprocess.run(["ffmpeg", "-v", "error", "-i", "video.wav", "video.webm"], cwd=tmp_path)
    names = ["Y-a_b_c-d_1__0.000_2.000.wav", "YYbcdefghijk_1.500_3.500.wav"]
    names += ["Yabcdefghijk_4.000_6.000.wav"]  # The video ends first.
    (tmp_path / "table.tsv").write_text("\n".join(["filename", *names]))
    done = subprocess.run(
        [OFFICIAL_PYTHON, "-c", DESED], cwd=tmp_path, capture_output=True, text=True
    )
    if done.returncode == 77:
        pytest.skip("desed imports asyncio.FastChildWatcher, which Python 3.14 removed")
    assert done.returncode == 0, done.stderr

    ours = read_clips(tmp_path / "table.tsv")
    assert {clip.name for clip in ours} == {path.name for path in tmp_path.glob("theirs/*")}
    assert {clip.video for clip in ours} <= set(done.stdout.split())
    for clip in ours:
        cut(tmp_path / "video.webm", clip.start, clip.stop, tmp_path / clip.name)
        paths = tmp_path / clip.name, tmp_path / "theirs" / clip.name
        assert len({(i.samplerate, i.channels, i.subtype) for i in map(soundfile.info, paths)}) == 1
        mine, theirs = (soundfile.read(path)[0] for path in paths)
        assert abs(len(mine) - len(theirs)) <= 1
        # Only the resamplers differ. A shift of one sample would give ten times as much.
        inner = slice(100, len(mine) - 100)
        assert np.abs(mine[inner] - theirs[inner]).max() < 0.003
