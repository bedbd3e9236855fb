"""The demo's corpus: synthetic sounds, mixed into overlapping scenes. Nothing is downloaded.

Beeps and sirens share their pitches and timbres, and so do hisses and rattles: only the way they
move in time tells them apart.
"""

from pathlib import Path

import numpy as np
import soundfile
from numpy.random import Generator

from sed.files import atomic_folder, exclusive
from sed.preparation.corpus import Corpus, Subset, locate, tags_of
from sed.preparation.mixing import MixSettings, mix_folder

RATE = 16000
# Each set's clips, and the bank of sounds that it is mixed from.
SETS = {
    "train": (400, "train"),
    "train_weak": (100, "train"),
    "train_unlabelled": (100, "train"),
    "dev": (100, "dev"),
    "test": (150, "test"),
}
SOUNDS_PER_CLASS = {"train": 80, "dev": 25, "test": 25}


def tone(rng: Generator, hertz: np.ndarray, harmonics: int) -> np.ndarray:
    phase, rolloff = 2 * np.pi * np.cumsum(hertz) / RATE, rng.uniform(0.7, 1.8)
    return np.sum([np.sin(n * phase) / n**rolloff for n in range(1, harmonics + 1)], axis=0)


def noise_band(rng: Generator, length: int) -> np.ndarray:
    octaves = np.log2((np.fft.rfftfreq(length, 1 / RATE) + 1) / rng.uniform(2000, 5500))
    shape = np.exp(-((octaves / rng.uniform(0.2, 0.6)) ** 2))
    return np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) * shape, length)


def beep(rng: Generator, time: np.ndarray) -> np.ndarray:
    return tone(rng, np.full_like(time, rng.uniform(500, 1400)), int(rng.integers(1, 5)))


def siren(rng: Generator, time: np.ndarray) -> np.ndarray:
    swing = rng.uniform(0.12, 0.3) * np.sin(2 * np.pi * (rng.uniform(2, 5) * time + rng.random()))
    return tone(rng, rng.uniform(500, 1400) * (1 + swing), int(rng.integers(1, 5)))


def buzz(rng: Generator, time: np.ndarray) -> np.ndarray:
    glide = 1 + rng.uniform(-0.05, 0.05) * time
    return tone(rng, rng.uniform(90, 220) * glide, int(rng.integers(6, 14)))


def hiss(rng: Generator, time: np.ndarray) -> np.ndarray:
    return noise_band(rng, len(time))


def rattle(rng: Generator, time: np.ndarray) -> np.ndarray:
    since_knock = time * rng.uniform(10, 18) % 1
    return noise_band(rng, len(time)) * np.exp(-rng.uniform(3, 5) * since_knock)


def background(rng: Generator) -> np.ndarray:
    """Ten seconds of coloured noise that swells and fades."""
    time = np.arange(10 * RATE) / RATE
    tilt = np.maximum(np.fft.rfftfreq(len(time), 1 / RATE), 50) ** -rng.uniform(0.3, 0.9)
    swell = 1 + 0.3 * np.sin(2 * np.pi * (rng.uniform(0.1, 0.5) * time + rng.random()))
    return np.fft.irfft(np.fft.rfft(rng.standard_normal(len(time))) * tilt) * swell


def save(path: Path, samples: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, 0.9 * samples / np.abs(samples).max(), RATE)


def write_bank(folder: Path, count: int, rng: Generator) -> None:
    for number in range(count):
        for synthesise in beep, siren, buzz, hiss, rattle:
            time = np.arange(int(rng.uniform(0.4, 1.8) * RATE)) / RATE
            save(folder / "sounds" / synthesise.__name__ / f"{number}.wav", synthesise(rng, time))
    for number in range(count // 5):
        save(folder / "backgrounds" / f"{number}.wav", background(rng))


def make_corpus(folder: Path) -> None:
    with exclusive(folder / "banks"):
        for seed, (bank, count) in enumerate(SOUNDS_PER_CLASS.items()):
            if not (folder / "banks" / bank).exists():
                with atomic_folder(folder / "banks" / bank) as partial:
                    write_bank(partial, count, np.random.default_rng(seed))
        for seed, (name, (clips, bank)) in enumerate(SETS.items()):
            if not (folder / name).exists():
                settings = MixSettings(
                    clips,
                    5.0,
                    RATE,
                    max_events=5,
                    min_snr=-8.0,
                    max_snr=12.0,
                    seed=seed,
                    denoise=False,
                )
                source = folder / "banks" / bank
                mix_folder(source / "sounds", source / "backgrounds", folder / name, settings)


def read_corpus(folder: Path) -> Corpus:
    sets = {
        name: Subset.from_table(locate(folder, f"{name}/events.tsv"), folder / name)
        for name in SETS
    }
    weak = sets["train_weak"]
    sets["train_weak"] = Subset(weak.audio, tags=tags_of(weak.audio, weak.events))
    sets["train_unlabelled"] = Subset(sets["train_unlabelled"].audio)
    return Corpus(sets)
