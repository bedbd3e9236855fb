import shutil
import subprocess
import tracemalloc

import h5py
import numpy as np
import pytest
import soundfile

from sed.errors import UserError
from sed.formats.audio import AudioSource, find_audio, probe_audio, read_audio, stream_audio

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")


def burst(rate, seconds=5):
    time = np.arange(seconds * rate) / rate
    return 0.5 * np.sin(2 * np.pi * 440 * time) * np.sin(np.pi * np.clip(time - 2, 0, 1))


def saved(path, samples=None, rate=44100, **options):
    soundfile.write(path, burst(rate) if samples is None else samples, rate, **options)
    return path


def converted(source, name, *options):
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", source, *options, source.with_name(name)], check=True
    )
    return source.with_name(name)


@pytest.mark.parametrize("rate", [8000, 16000, 44100, 192000])
@pytest.mark.parametrize("gains", [[1], [1.5, 0.5]])
def test_any_rate_and_channels_give_the_same_samples(tmp_path, rate, gains):
    path = saved(tmp_path / "a.wav", np.outer(burst(rate), gains), rate)
    samples = read_audio(path, 16000)
    assert samples.dtype == np.float32
    np.testing.assert_allclose(samples, burst(16000), atol=1e-3)
    assert (probe_audio(path).duration, probe_audio(path).sample_rate) == (5, rate)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3", "aiff", "caf"])
def test_formats_read_whole_and_in_part_but_not_truncated(tmp_path, suffix):
    noise = 1e-3 * np.random.default_rng(0).standard_normal(5 * 44100)
    path = saved(tmp_path / f"é a.{suffix}", burst(44100) + noise)
    np.testing.assert_allclose(read_audio(path, 16000), burst(16000), atol=0.03)
    np.testing.assert_allclose(read_audio(path, 44100, 2.5, 9), burst(44100)[110250:], atol=0.03)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(UserError, match=rf"é a\.{suffix} is truncated"):
        read_audio(path, 16000)


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000, pytest.param(0, marks=needs_ffmpeg)])
def test_a_streamed_wav_is_not_truncated(tmp_path, size):
    data = bytearray(saved(tmp_path / "a.wav").read_bytes())
    data[4:8] = min(size + 36, 0xFFFFFFFF).to_bytes(4, "little")
    data[40:44] = size.to_bytes(4, "little")
    (tmp_path / "a.wav").write_bytes(data)
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav", 16000), burst(16000), atol=1e-3)


@needs_ffmpeg
def test_a_streamed_caf_is_not_truncated(tmp_path):
    path = converted(saved(tmp_path / "a.wav"), "a.caf", "-seekable", "0")
    assert b"data" + b"\xff" * 8 in path.read_bytes()
    np.testing.assert_allclose(read_audio(path, 16000), burst(16000), atol=1e-3)


@needs_ffmpeg
def test_other_formats_go_through_ffmpeg(tmp_path):
    path = converted(saved(tmp_path / "a.wav"), "-odd: name.mka", "-c:a", "flac")
    np.testing.assert_allclose(read_audio(path, 16000), burst(16000), atol=1e-3)
    assert len(read_audio(path, 16000, 1, 2)) == 16000


@needs_ffmpeg
def test_an_mp3_that_states_no_length_is_read_to_its_end(tmp_path):
    loud_then_silent = np.random.default_rng(0).uniform(-0.5, 0.5, 5 * 44100)
    loud_then_silent[44100:] = 0
    source = saved(tmp_path / "a.wav", loud_then_silent)
    path = converted(source, "a.mp3", "-q:a", "2", "-write_xing", "0")
    assert len(read_audio(path, 16000)) / 16000 == pytest.approx(5, abs=0.1)


def test_bad_audio_is_named_and_silence_is_valid(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("not found")
    saved(tmp_path / "header.wav", np.zeros(0))
    saved(tmp_path / "nan.wav", np.array([0, np.nan]), subtype="FLOAT")
    for name in "empty.wav", "text.wav", "header.wav", "nan.wav", "absent.wav":
        with pytest.raises(UserError, match=name):
            read_audio(tmp_path / name, 16000)
    silence = read_audio(saved(tmp_path / "silent.wav", np.zeros(44100)), 16000)
    assert silence.tolist() == [0] * 16000


def test_hdf5_is_read_in_place(tmp_path):
    path = tmp_path / "all.h5"
    with h5py.File(path, "w") as store:
        store["float"], store["int"] = burst(24000), (burst(24000) * 32768).astype("int16")
    for key in "float", "int":
        np.testing.assert_allclose(
            read_audio(AudioSource(path, key, 24000), 16000), burst(16000), atol=1e-3
        )
    with pytest.raises(UserError, match="no sample rate"):
        probe_audio(AudioSource(path, "float"))
    with pytest.raises(UserError, match="'other'"):
        probe_audio(AudioSource(path, "other", 24000))


def test_streaming_holds_little_of_a_long_file(tmp_path):
    path = saved(tmp_path / "long.wav", np.zeros(44100 * 120, "int16"))
    tracemalloc.start()
    count = sum(len(block) for block in stream_audio(path, 16000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 16000 * 120
    assert peak < 4 * count


def test_find_audio_skips_hidden_names_and_survives_a_loop(tmp_path):
    for name in "b.WAV", "a/c.flac", "a/._c.flac", ".cache/d.wav", "notes.txt":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert find_audio(tmp_path) == [tmp_path / "a/c.flac", tmp_path / "b.WAV"]
