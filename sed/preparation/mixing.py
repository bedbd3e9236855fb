"""Strongly labelled soundscapes, mixed from isolated sounds and backgrounds."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import soundfile
import soxr
from tqdm import trange

from sed.errors import UserError
from sed.events import COLUMNS
from sed.formats.audio import find_audio, probe_audio, read_audio
from sed.formats.files import (
    atomic_folder,
    digest,
    exclusive,
    move_aside,
    read_json,
    write_json,
    write_text,
)
from sed.formats.tables import table_text

log = logging.getLogger(__name__)
BACKGROUND_DB = -45.0
SILENCE_DB = -40.0  # Below a sound's peak.
FADE_SECONDS = 0.005
LONGEST_SOUND = 600.0  # Seconds read of an isolated sound.
Event = tuple[float, float, str]


@dataclass(frozen=True)
class MixSettings:
    clips: int = 1000
    seconds: float = 10.0
    sample_rate: int = 16000
    min_events: int = 1
    max_events: int = 5
    min_snr: float = 6.0
    max_snr: float = 30.0
    semitones: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        limits = {
            "clips": (1, 1_000_000),
            "seconds": (0.1, 3600),
            "sample_rate": (1000, 384_000),
            "max_events": (0, 10_000),
            "min_events": (0, self.max_events),
            "max_snr": (-60, 90),
            "min_snr": (-60, self.max_snr),
            "semitones": (0, 24),
            "seed": (0, 2**63),
        }
        for name, (least, most) in limits.items():
            if not least <= getattr(self, name) <= most:
                bound = f", which is --{name.replace('min', 'max')}" * name.startswith("min_")
                raise UserError(f"--{name} must be from {least} to {most}{bound}")


def mix_folder(
    sounds: Path, backgrounds: Path | None, out: Path, settings: MixSettings, force: bool = False
) -> None:
    """Write clips and their `events.tsv` to `out`. `sounds` has a folder per class."""
    by_class = _sounds_by_class(sounds)
    beds = find_audio(backgrounds) if backgrounds else []
    if backgrounds and not beds:
        raise UserError(f"{backgrounds} has no audio: add some, or leave out --backgrounds")
    if any(
        out.resolve().is_relative_to(one.resolve()) or one.resolve().is_relative_to(out.resolve())
        for one in (sounds, backgrounds or sounds)
    ):
        raise UserError(f"{out} overlaps the folders that are mixed: choose another --out")
    inputs = [*(path for paths in by_class.values() for path in paths), *beds]
    stamps = [
        (path.parent.name, path.name, path.stat().st_size, path.stat().st_mtime_ns)
        for path in inputs
    ]
    record = asdict(settings) | {"classes": list(by_class), "inputs": digest(stamps)}
    with exclusive(out):
        if out.exists() and (out.is_file() or any(out.iterdir())):
            if (out / "mix.json").exists() and read_json(out / "mix.json") == record and not force:
                log.info("%s is up to date: skipped", out)
                return
            if not force:
                raise UserError(f"{out} holds other files: choose a new --out, or add --force true")
            log.warning("%s: moved to %s", out, move_aside(out))
        with atomic_folder(out) as partial:
            _write_clips(Mixer(by_class, beds, settings), partial, out.name)
            write_json(partial / "mix.json", record)


class Mixer:
    def __init__(
        self, sounds: Mapping[str, Sequence[Path]], beds: Sequence[Path], settings: MixSettings
    ) -> None:
        self.sounds, self.settings = sounds, settings
        self.beds = [(path, probe_audio(path).duration) for path in beds]
        self.length = round(settings.seconds * settings.sample_rate)
        self.trimmed = lru_cache(maxsize=64)(self._read_trimmed)

    def clip(self, number: int) -> tuple[np.ndarray, list[Event]]:
        """A clip depends on the seed and its number only. Levels are RMS over the background's."""
        settings, rate = self.settings, self.settings.sample_rate
        rng = np.random.default_rng([settings.seed, number])
        mix = _at_level(self._background(rng), BACKGROUND_DB)
        labels, events = list(self.sounds), []
        for _ in range(rng.integers(settings.min_events, settings.max_events + 1)):
            label = labels[rng.integers(len(labels))]
            sound = self._event(self.sounds[label], rng)
            start = int(rng.integers(self.length - len(sound) + 1))
            level = BACKGROUND_DB + rng.uniform(settings.min_snr, settings.max_snr)
            mix[start : start + len(sound)] += _at_level(sound, level)
            events.append((round(start / rate, 4), round((start + len(sound)) / rate, 4), label))
        return mix / max(1.0, np.abs(mix).max()), sorted(events)

    def _background(self, rng: np.random.Generator) -> np.ndarray:
        if not self.beds:
            spectrum = np.fft.rfft(rng.standard_normal(self.length))
            return np.fft.irfft(spectrum / np.sqrt(1 + np.arange(len(spectrum))), self.length)
        path, duration = self.beds[rng.integers(len(self.beds))]
        start = rng.uniform(0, max(0.0, duration - self.settings.seconds))
        bed = read_audio(path, self.settings.sample_rate, start, start + self.settings.seconds)
        return np.resize(bed, self.length)

    def _event(self, paths: Sequence[Path], rng: np.random.Generator) -> np.ndarray:
        rate = self.settings.sample_rate
        sound = self.trimmed(paths[int(rng.integers(len(paths)))])
        speed = 2 ** (rng.uniform(-1, 1) * self.settings.semitones / 12)
        if len(sound) > (room := int(self.length * speed)):
            # A piece around the loudest moment is sure to hold the sound.
            start = np.clip(np.abs(sound).argmax() - rng.integers(room), 0, len(sound) - room)
            sound = _without_silence(sound[start : start + room])
        if speed != 1:
            sound = soxr.resample(sound, rate * speed, rate)[: self.length]
        from_edge = np.minimum(np.arange(len(sound)), np.arange(len(sound))[::-1]) + 1
        return sound * np.minimum(1, from_edge / (FADE_SECONDS * rate))

    def _read_trimmed(self, path: Path) -> np.ndarray:
        sound = read_audio(path, self.settings.sample_rate, stop=LONGEST_SOUND)
        if not sound.any():
            raise UserError(f"{path} is silent, so it cannot be an event: remove it")
        return _without_silence(sound)


def _sounds_by_class(folder: Path) -> dict[str, list[Path]]:
    by_class: dict[str, list[Path]] = {}
    for path in find_audio(folder):
        if path.parent == folder:
            raise UserError(f"{path} has no class: move it into a folder named after its class")
        by_class.setdefault(path.relative_to(folder).parts[0], []).append(path)
    if not by_class:
        raise UserError(f"{folder} has no audio: it needs a folder of sounds for each class")
    return by_class


def _write_clips(mixer: Mixer, folder: Path, name: str) -> None:
    rows: list[Sequence[object]] = [COLUMNS]
    for number in trange(mixer.settings.clips, desc=name, leave=False, disable=None):
        samples, events = mixer.clip(number)
        file = f"mix{mixer.settings.seed}_{number:06d}.wav"
        soundfile.write(folder / file, samples, mixer.settings.sample_rate, "PCM_16")
        rows += [(file, *event) for event in events] or [(file, "", "", "")]
    write_text(folder / "events.tsv", table_text(rows))


def _without_silence(sound: np.ndarray) -> np.ndarray:
    """Cut the quiet ends, so that the label covers what is heard."""
    audible = np.flatnonzero(np.abs(sound) >= np.abs(sound).max() * 10 ** (SILENCE_DB / 20))
    return sound[audible[0] : audible[-1] + 1]


def _at_level(samples: np.ndarray, decibels: float) -> np.ndarray:
    return samples * 10 ** (decibels / 20) / max(np.sqrt(np.mean(samples**2)), 1e-9)
