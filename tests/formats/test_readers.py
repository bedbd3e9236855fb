"""Headers that disagree with the contents, joined files, dropouts and the timelines of videos."""

import struct

import numpy as np
import pytest
import soundfile
from recordings import burst, ffmpeg, saved

from sed.errors import UserError
from sed.formats.audio import probe_audio, read_audio

RATE = 16000
SOUND = burst(RATE) + 1e-3 * np.random.default_rng(0).standard_normal(5 * RATE)
VIDEO = "-f", "lavfi", "-i", "color=s=16x16:r=5:d=8"


@pytest.fixture(scope="module")
def wav(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("source") / "a.wav", SOUND, RATE)


def patched(path, place, content):
    with path.open("rb+") as file:
        file.seek(place)
        file.write(content)
    return path


def assert_timeline(path, seconds, peak, slack=0.03):
    """The last tone is loudest at `peak`, whether the file is read whole or in part."""
    assert probe_audio(path).duration == pytest.approx(seconds, abs=max(slack, 0.07))
    assert len(read_audio(path, RATE)) / RATE == pytest.approx(probe_audio(path).duration, abs=0.05)
    start = peak - 0.7
    for part in read_audio(path, RATE)[round(start * RATE) :], read_audio(path, RATE, start):
        centre = np.average(np.arange(len(part)), weights=part**4) / RATE
        assert start + centre == pytest.approx(peak, abs=slack)


@pytest.mark.parametrize(
    "suffix", ["wav", "w64", "rf64", "flac", "ogg", "mp3", "aiff", "caf", "au", "nist"]
)
def test_formats_read_whole_and_in_part_but_not_truncated(tmp_path, suffix):
    path = saved(tmp_path / f"é a.{suffix}", SOUND, RATE)
    np.testing.assert_allclose(read_audio(path, RATE), SOUND, atol=0.03)
    np.testing.assert_allclose(read_audio(path, RATE, 2.5, 9), SOUND[40000:], atol=0.03)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(UserError, match=rf"é a\.{suffix} is truncated"):
        read_audio(path, RATE)


@pytest.mark.parametrize("suffix", ["m4a", "mka", "opus", "avi", "wma"])
def test_other_containers_read_whole_but_not_truncated(tmp_path, wav, suffix):
    options = ["-movflags", "faststart"] if suffix == "m4a" else []
    path = ffmpeg("-i", wav, *options, tmp_path / f"a.{suffix}")
    assert_timeline(path, 5, 2.5, slack=0.1)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(UserError, match="is truncated"):
        read_audio(path, RATE)


@pytest.mark.parametrize(
    ("suffix", "name", "skip", "code", "extra"),
    [
        ("wav", b"data", 4, "<I", 0),
        ("w64", b"data", 16, "<q", 24),
        ("rf64", b"ds64", 16, "<q", 0),
        ("aiff", b"SSND", 4, ">I", 8),
        ("caf", b"data", 4, ">q", 4),
    ],
)
@pytest.mark.parametrize("stated", [0, 32000, 160020])
def test_the_samples_count_where_the_header_says_otherwise(
    tmp_path, wav, suffix, name, skip, code, extra, stated
):
    path = saved(tmp_path / f"a.{suffix}", soundfile.read(wav, dtype="int16")[0], RATE)
    patched(path, path.read_bytes().index(name) + skip, struct.pack(code, stated + extra))
    assert probe_audio(path).duration == 5
    np.testing.assert_array_equal(read_audio(path, RATE), read_audio(wav, RATE))
    np.testing.assert_array_equal(read_audio(path, RATE, 2, 3), read_audio(wav, RATE, 2, 3))


@pytest.mark.parametrize(
    ("whole", "samples"),
    [(0xFFFFFFFF, 0xFFFFFFFF), (0x7FFFF024, 0x7FFFF000), (160080, 160044), (160036, 320000)],
)
def test_a_wav_that_overstates_its_size_is_not_truncated(tmp_path, whole, samples):
    path = patched(saved(tmp_path / "a.wav", SOUND, RATE), 4, struct.pack("<I", whole))
    assert_timeline(patched(path, 40, struct.pack("<I", samples)), 5, 2.5)


def test_an_au_is_read_past_a_stale_header(tmp_path):
    path = saved(tmp_path / "a.au", SOUND, RATE)
    assert_timeline(patched(path, 8, struct.pack(">I", 32000)), 5, 2.5)


def test_a_compressed_wav_is_read_past_a_stale_header(tmp_path):
    path = saved(tmp_path / "a.wav", SOUND, RATE, subtype="IMA_ADPCM")
    patched(path, path.read_bytes().index(b"data") + 4, struct.pack("<I", 1024))
    assert_timeline(path, 5, 2.5)


def test_a_streamed_caf_is_not_truncated(tmp_path, wav):
    path = ffmpeg("-i", wav, "-seekable", "0", tmp_path / "a.caf")
    assert b"data" + b"\xff" * 8 in path.read_bytes()
    assert_timeline(path, 5, 2.5)


def chunk(name, size):
    return name + struct.pack("<I", size) + b"x" * (size + size % 2)


@pytest.mark.parametrize(
    "tail",
    [chunk(b"guan", 5001) + chunk(b"id3 ", 90000), b"ID3" + b"x" * 9000, bytes(4000), b"\xff" * 9],
    ids=["chunks", "tag", "padding", "junk"],
)
def test_what_follows_the_samples_is_not_sound(tmp_path, wav, tail):
    (path := tmp_path / "a.wav").write_bytes(wav.read_bytes() + tail)
    np.testing.assert_array_equal(read_audio(path, RATE), read_audio(wav, RATE))


@pytest.mark.parametrize("tail", [b"", chunk(b"LIST", 5000)], ids=["bare", "tagged"])
def test_a_wav_over_4_gib_is_read_to_its_end(tmp_path, wav, tail):
    header, samples = wav.read_bytes()[:44], wav.read_bytes()[44:]
    (path := tmp_path / "a.wav").write_bytes(header)  # Its size is what is left after wrapping.
    patched(path, 44 + 2**32, samples + tail)
    seconds = 2**31 / RATE
    assert probe_audio(path).duration == seconds + 5
    np.testing.assert_array_equal(read_audio(path, RATE, seconds), read_audio(wav, RATE))


@pytest.mark.parametrize(
    ("length", "stated"),
    [(80000, 160000), (80000, 99999), (80000, 8000), (80000, 0), (65536, 131072)],
)
def test_a_flac_with_a_wrong_length_is_read_as_it_is(tmp_path, length, stated):
    path = saved(tmp_path / "a.flac", SOUND[:length], RATE)
    expected = read_audio(path, RATE)
    wrong = patched(path.rename(tmp_path / "b.flac"), 22, struct.pack(">I", stated))
    assert probe_audio(wrong).duration == length / RATE
    np.testing.assert_array_equal(read_audio(wrong, RATE), expected)


@pytest.mark.parametrize(
    ("suffix", "name", "skip", "code"),
    [("mp3", b"Info", 8, ">I"), ("mka", b"\x44\x89\x88", 3, ">d"), ("m4a", b"mdhd", 20, ">I")],
)
@pytest.mark.parametrize("factor", [0.3, 2])
def test_compressed_audio_is_read_whole_whatever_length_is_stated(
    tmp_path, wav, suffix, name, skip, code, factor
):
    path = ffmpeg("-i", wav, "-ar", "44100", tmp_path / f"a.{suffix}")
    place = path.read_bytes().index(name) + skip
    [stated] = struct.unpack_from(code, path.read_bytes(), place)
    assert_timeline(patched(path, place, struct.pack(code, int(stated * factor))), 5, 2.5)


def test_an_mp3_whose_end_was_never_filled_in_is_truncated(tmp_path):
    path = saved(tmp_path / "a.mp3", SOUND, RATE)
    half = path.stat().st_size // 2
    with pytest.raises(UserError, match="is truncated"):
        read_audio(patched(path, half, bytes(half)), RATE)


def test_a_matroska_file_from_a_pipe_or_with_an_attachment_is_whole(tmp_path, wav):
    assert_timeline(ffmpeg("-i", wav, "-seekable", "0", tmp_path / "a.webm"), 5, 2.5)
    attached = "-attach", wav, "-metadata:s:t", "mimetype=application/octet-stream"
    assert_timeline(
        ffmpeg(*VIDEO, "-i", wav, *attached, "-c:v", "mpeg4", tmp_path / "a.mkv"), 5, 2.5
    )


def test_a_flac_cut_between_two_frames_is_truncated(tmp_path):
    start = saved(tmp_path / "a.flac", SOUND[:65536], RATE)
    with pytest.raises(UserError, match=r"ends at 4\.10 s of 5\.00 s"):
        read_audio(patched(start, 22, struct.pack(">I", 80000)), RATE)


@pytest.mark.parametrize(
    ("suffix", "rate"),
    [("wav", RATE), ("flac", RATE), ("ogg", RATE), ("mp3", RATE), ("mp3", 44100)],
)
def test_joined_files_are_read_to_the_end(tmp_path, suffix, rate):
    first = saved(tmp_path / f"1.{suffix}", SOUND, RATE)
    second = saved(tmp_path / f"2.{suffix}", rate=rate)
    (path := tmp_path / f"a.{suffix}").write_bytes(first.read_bytes() + second.read_bytes())
    assert_timeline(path, 10, 7.5, slack=0.25 if suffix == "mp3" else 0.04)


@pytest.mark.parametrize("suffix", ["wav", "ogg"])
def test_joined_files_of_different_formats_are_refused(tmp_path, suffix):
    parts = [saved(tmp_path / f"{rate}.{suffix}", rate=rate).read_bytes() for rate in (8000, RATE)]
    (path := tmp_path / f"a.{suffix}").write_bytes(b"".join(parts))
    with pytest.raises(UserError, match="joins files"):
        read_audio(path, RATE)


@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
@pytest.mark.parametrize("suffix", ["mp3", "flac", "ogg", "aac"])
def test_a_dropout_costs_only_its_own_time(tmp_path, wav, suffix, filler, caplog):
    options = ["-page_duration", "200000"] if suffix == "ogg" else []
    path = ffmpeg("-i", wav, "-ar", "44100", *options, tmp_path / f"a.{suffix}")
    patched(path, path.stat().st_size // 4, filler * 1500)
    assert_timeline(path, 5, 2.5, slack=0.2 if suffix == "aac" else 0.07)  # FFmpeg hides its junk.
    assert f"a.{suffix} is damaged at" in caplog.text


def test_tags_after_an_mp3_change_no_sample(tmp_path):
    path = saved(tmp_path / "a.mp3", SOUND, RATE)
    art = b"APETAGEX" + np.random.default_rng(0).bytes(30000)
    (tagged := tmp_path / "b.mp3").write_bytes(path.read_bytes() + art)
    np.testing.assert_array_equal(read_audio(tagged, RATE), read_audio(path, RATE))


def test_an_mp3_that_states_no_length_is_read_to_its_end(tmp_path):
    loud_then_silent = np.random.default_rng(0).uniform(-0.5, 0.5, 5 * 44100)
    loud_then_silent[44100:] = 0
    source = saved(tmp_path / "a.wav", loud_then_silent)
    path = ffmpeg("-i", source, "-q:a", "2", "-write_xing", "0", tmp_path / "a.mp3")
    assert len(read_audio(path, RATE)) / RATE == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "mts"])
def test_a_video_keeps_its_timestamps(tmp_path, wav, suffix, caplog):
    codecs = "-c:v", "mpeg4", "-c:a", "aac", "-ar", "48000"
    late = ffmpeg(*VIDEO, "-itsoffset", "2", "-i", wav, *codecs, tmp_path / f"late.{suffix}")
    assert_timeline(late, 7, 4.5)
    gap = "-af", "aselect='not(between(t,0.5,1.5))'"
    assert_timeline(ffmpeg(*VIDEO, "-i", wav, *gap, *codecs, tmp_path / f"gap.{suffix}"), 5, 2.5)
    assert not caplog.text


def test_a_video_without_sound_is_named(tmp_path):
    with pytest.raises(UserError, match="no audio track"):
        probe_audio(ffmpeg(*VIDEO, "-c:v", "mpeg4", tmp_path / "mute.mp4"))


@pytest.mark.parametrize("name", ["list.m3u8", "list.ffconcat", "list.mp4"])
@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile a.mp3\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:5\n#EXTINF:5,\na.mp3\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "a.mp3", SOUND, RATE)
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match="not audio"):
        read_audio(tmp_path / name, RATE)
