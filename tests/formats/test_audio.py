import os
import tracemalloc

import h5py
import numpy as np
import pytest
import soundfile
import soxr
from recordings import burst, saved

from sed.errors import UserError
from sed.formats.audio import (
    AudioSource,
    find_audio,
    printable,
    probe_audio,
    read_audio,
    stream_audio,
)
from sed.formats.audio.samples import has_signal


@pytest.mark.parametrize("rate", [8000, 16000, 44100, 192000])
@pytest.mark.parametrize("gains", [[1], [1.5, 0.5]])
def test_any_rate_and_channels_give_the_same_samples(tmp_path, rate, gains):
    path = saved(tmp_path / "a.wav", np.outer(burst(rate), gains), rate)
    samples = read_audio(path, 16000)
    assert samples.dtype == np.float32
    np.testing.assert_allclose(samples, burst(16000), atol=1e-3)
    assert (probe_audio(path).duration, probe_audio(path).sample_rate) == (5, rate)


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("rate", [8000, 16000, 48000])
@pytest.mark.parametrize("name", ["a.wav", "float.wav", "a.flac", "a.ogg", "a.mp3"])
@pytest.mark.parametrize("seconds", [0.05, 3])
def test_ordinary_files_give_the_bits_that_trained_phases_know(
    tmp_path, name, rate, channels, seconds
):
    """They are libsndfile's samples, averaged and then resampled by soxr."""
    noise = np.random.default_rng(0).normal(0, 0.1, (round(seconds * rate), channels))
    clicks = noise * (np.arange(len(noise)) % 4000 < 2000)[:, None]
    path = saved(tmp_path / name, clicks, rate, subtype="FLOAT" if "float" in name else None)
    with soundfile.SoundFile(path) as file:
        mono = file.read(dtype="float32", always_2d=True).sum(axis=1) / channels
    expected = mono if rate == 16000 else soxr.resample(mono, rate, 16000)
    assert read_audio(path, 16000).tobytes() == expected.tobytes()


@pytest.mark.parametrize("gains", [[1, -1], [-0.7, 1], [1, -1, 1, -1], [0, 1, -1]])
def test_channels_that_cancel_keep_their_sound(tmp_path, gains):
    hiss = np.random.default_rng(0).normal(0.01, 1e-4, (80000, len(gains)))
    path = saved(tmp_path / "a.wav", np.outer(burst(16000), gains) + hiss, 16000)
    expected = np.abs(gains).mean() * np.abs(burst(16000))
    np.testing.assert_allclose(np.abs(read_audio(path, 16000)), expected, atol=0.011)


def test_channels_that_begin_to_cancel_late_keep_their_sound(tmp_path):
    both = np.concatenate([np.outer(burst(8000), gains) for gains in ([1, 1], [1, -1])])
    samples = read_audio(saved(tmp_path / "a.wav", both, 8000), 8000)
    np.testing.assert_allclose(samples, both[:, 0], atol=1e-3)


def test_one_channel_can_be_picked(tmp_path):
    path = saved(tmp_path / "a.wav", np.outer(burst(8000), [0.5, 1]), 8000)
    np.testing.assert_allclose(
        read_audio(AudioSource(path, channel=2), 8000), burst(8000), atol=1e-3
    )
    with pytest.raises(UserError, match="no channel 3: it has 2"):
        probe_audio(AudioSource(path, channel=3))


DITHER = np.random.default_rng(0).triangular(-1, 0, 1, 40000).round() / 32768


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (np.zeros(40000), False),
        (np.full(40000, 0.5), False),
        (np.linspace(-1, 1, 40000), False),
        (np.linspace(0, 1e-3, 40000), False),
        (DITHER, False),
        (DITHER + 0.1, False),
        (DITHER + 3e-4 * burst(8000), True),
        (np.eye(1, 40000, 5)[0] / 10, True),
        (0.4 + burst(8000), True),
        (np.random.default_rng(0).normal(0, 1e-4, 40000), True),
    ],
)
def test_sound_is_told_from_a_flat_line_at_any_rate(tmp_path, samples, expected):
    path = saved(tmp_path / "a.wav", samples, 8000)
    for rate in 4000, 8000, 32000:
        assert has_signal(read_audio(path, rate)) is expected


@pytest.mark.parametrize("suffix", ["wav", "flac", "mp3"])
def test_any_file_name_works(tmp_path, suffix):
    for name in os.fsdecode(b"caf\xe9"), "-odd: %d [é]\n", "concat:a|b":
        path = saved(tmp_path / f"a.{suffix}", rate=8000).rename(tmp_path / f"{name}.{suffix}")
        np.testing.assert_allclose(read_audio(path, 8000), burst(8000), atol=0.06)
    assert printable(os.fsdecode(b"caf\xe9 \xc3\xa9")) == r"caf\xe9 é"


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
    for name in "b.WAV", "a/c.flac", "a/._c.flac", ".cache/d.wav", "notes.txt", "c.MTS", "d.m4b":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/up").symlink_to(tmp_path)
    assert find_audio(tmp_path) == [tmp_path / n for n in ("a/c.flac", "b.WAV", "c.MTS", "d.m4b")]
