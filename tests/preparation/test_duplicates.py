import numpy as np
import pytest
import soundfile
import soxr

from sed.formats.audio import AudioSource
from sed.preparation import fingerprints
from sed.preparation.duplicates import find_originals, group_copies
from sed.preparation.fingerprints import Fingerprint, fingerprint

RATE = 16000


def noise(seed, seconds=3):
    spectrum = np.fft.rfft(np.random.default_rng(seed).standard_normal(seconds * RATE))
    pink = np.fft.irfft(spectrum / np.sqrt(np.arange(len(spectrum)) + 100))
    return 0.02 * pink / pink.std()


def beep(onset, hertz=900, seconds=3):
    time = np.arange(seconds * RATE) / RATE
    return 0.2 * np.sin(2 * np.pi * hertz * time) * (abs(time - onset - 0.2) < 0.2)


def groups(*clips):
    return group_copies([fingerprint([clip.astype("f4")], RATE) for clip in clips])


def saved(path, samples, rate=RATE):
    soundfile.write(path, soxr.resample(samples, RATE, rate), rate)
    return AudioSource(path)


@pytest.mark.parametrize(
    ("suffix", "rate", "gain", "delay"),
    [
        ("flac", 8000, 0.1, 0),
        ("mp3", 16000, 1, 0),
        ("mp3", 44100, 2, 0.026),
        ("ogg", 22050, 1, 0),
        ("wav", 16000, -1, 0.14),
    ],
)
def test_a_copy_is_known_after_encoding(tmp_path, suffix, rate, gain, delay):
    clips = [noise(0), noise(1) + beep(1), noise(1) + beep(2)]
    originals = [saved(tmp_path / f"{n}.wav", clip) for n, clip in enumerate(clips)]
    copies = [
        saved(tmp_path / f"copy{n}.{suffix}", gain * np.pad(clip, (int(delay * RATE), 0)), rate)
        for n, clip in enumerate(clips)
    ]
    assert list(find_originals(originals + copies).values()) == 2 * originals


@pytest.mark.parametrize(
    "clip",
    [
        pytest.param(noise, id="noise of one colour"),
        pytest.param(lambda n: noise(n) + beep(1), id="one sound"),
        pytest.param(lambda n: noise(0) + beep(0.2 * n), id="one background"),
        pytest.param(lambda n: noise(0) + beep(1, 900 + 50 * n), id="another pitch"),
        pytest.param(lambda n: noise(0, 6)[n * 4000 :][: 3 * RATE], id="another stretch"),
        pytest.param(lambda n: np.zeros(RATE), id="silence"),
        pytest.param(lambda n: np.full(RATE, 0.5), id="a constant"),
    ],
)
def test_clips_that_are_only_alike_stay_apart(clip):
    assert groups(*map(clip, range(10))) == list(range(10))


def test_long_recordings_are_read_whole_only_if_they_start_alike(tmp_path, monkeypatch):
    bed, stops = noise(0, 40), {}
    sources = [
        saved(tmp_path / "a.wav", bed + beep(30, seconds=40)),
        saved(tmp_path / "b.wav", bed + beep(35, seconds=40)),
        saved(tmp_path / "a.mp3", bed + beep(30, seconds=40)),
        saved(tmp_path / "c.wav", noise(1, 40)),
    ]
    stream_audio = fingerprints.stream_audio

    def stream(source, rate, stop):
        stops.setdefault(source.path.name, []).append(stop)
        return stream_audio(source, rate, stop=stop)

    monkeypatch.setattr(fingerprints, "stream_audio", stream)
    for _ in range(2):  # The second time, all is remembered.
        assert list(find_originals(sources).values()) == [sources[n] for n in (0, 1, 0, 3)]
    assert (stops["a.wav"], stops["c.wav"]) == ([20, None], [20])


@pytest.mark.parametrize(("samples", "rate"), [(5, 8000), (700, 100), (961, 16000), (9000, 384000)])
def test_any_length_and_rate_in_any_blocks_has_one_fingerprint(samples, rate):
    clip = noise(0)[:samples].astype("f4")
    whole = fingerprint([clip], rate)
    assert Fingerprint.from_text(whole.as_text()) == whole
    assert fingerprint(np.array_split(clip, 1 + samples // 300), rate) == whole
    assert group_copies([whole, fingerprint([noise(1)[:samples].astype("f4")], rate)]) == [0, 1]
