import numpy as np
import pytest
from recordings import saved

from sed.events import event_table
from sed.formats.audio import AudioSource
from sed.formats.datadir import DataFolder
from sed.preparation.own.fitting import fit_small_preset


def fitted(folder, rate, sounds):
    """Each of `sounds` is a label and the pitch of its call, or None for a click."""
    rng, times, audio, rows = np.random.default_rng(0), np.arange(rate) / rate, {}, []
    for number, (label, pitch) in enumerate(sounds):
        call = np.sin(2 * np.pi * pitch * times) if pitch else rng.normal(0, 0.5, rate)
        swell = np.sin(np.pi * np.clip((times - 0.5) / 0.1, 0, 1))
        path = saved(folder / f"{number}.wav", 0.4 * call * swell + rng.normal(0, 3e-3, rate), rate)
        audio[path.name] = AudioSource(path)
        rows.append((path.name, 0.5, 0.6, label))
    classes = tuple(dict(sounds))
    return fit_small_preset(
        DataFolder(folder, audio, dict.fromkeys(audio, 1.0), classes, event_table(rows))
    )


@pytest.mark.parametrize(
    ("rate", "sounds", "expected"),
    [
        (250000, [("owl", 900)], 16000),
        (44100, [("wren", 9000)], 32000),
        (44100, [("click", None)], 32000),
        (44100, [("cricket", 18000)], 48000),
        (250000, [("bat", 44000)], 96000),
        (384000, [("bat", 110000)], 256000),
        (192000, [("owl", 900)] * 11 + [("bat", 25000)], 64000),
    ],
)
def test_the_sample_rate_is_the_lowest_that_keeps_the_sounds(tmp_path, rate, sounds, expected):
    choices = fitted(tmp_path, rate, sounds)
    assert choices["sample_rate"].value == expected
    assert choices["hop_seconds"].value * expected == round(choices["hop_seconds"].value * expected)


def test_sound_above_the_highest_rate_is_pointed_out(tmp_path):
    choice = fitted(tmp_path, 500000, [("bat", 210000)])["sample_rate"]
    assert choice.value == 384000
    assert "210 kHz, past what any model keeps" in choice.reason
