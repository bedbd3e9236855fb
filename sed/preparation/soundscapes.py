"""One strongly labelled soundscape at a time, from isolated sounds and backgrounds."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import soxr

from sed.cache import digest
from sed.errors import UserError
from sed.formats.audio import AudioSource, probe_audio, read_audio
from sed.preparation.duplicates import find_originals
from sed.preparation.noise_floor import separated
from sed.preparation.spectra import TRIES, Targets, power_of
from sed.preparation.synthesis import at_level, noise_like, rms

BACKGROUND_DB = -45.0
# A class is its own noise floor, as a fan or rain is, if its sounds rise less over that. Those
# that fill a quarter of a clip must rise twice as far.
STEADY_DB = 10.0
FAINT_FLOOR_DB, NEAR_DB = -30.0, 15.0
LOOSELY = 0.8  # How alike a part of unlabelled audio may be to a sound.
HEARD_PER_CLASS, CACHED_SAMPLES = 20, 2**26
SILENCE_DB = -40.0  # Below a sound's peak.
FADE_SECONDS = 0.005
LONGEST_SOUND = 600.0  # Seconds read of an isolated sound.
# Of every 20 clips, as `new` splits by default; in an order that gives a short run each set.
SET_CYCLE = tuple(
    "test" if n in (1, 8, 15) else "dev" if n in (2, 12) else "train" for n in range(20)
)
Event = tuple[float, float, str]
Item = TypeVar("Item")


@dataclass(frozen=True)
class MixSettings:
    clips: int = 1000
    seconds: float = 10.0
    sample_rate: int = 16000
    min_events: int = 1
    max_events: int = 5
    max_repeats: int = 1
    min_snr: float = 0.0
    max_snr: float = 30.0
    semitones: float = 0.0
    seed: int = 0
    hold_out: bool = False
    denoise: bool = True

    def __post_init__(self) -> None:
        limits = {
            "clips": (1, 1_000_000),
            "seconds": (0.1, 3600),
            "sample_rate": (1000, 384_000),
            "max_events": (0, 10_000),
            "min_events": (0, self.max_events),
            "max_repeats": (1, 1000),
            "max_snr": (-60, 90),
            "min_snr": (-60, self.max_snr),
            "semitones": (0, 24),
            "seed": (0, 2**63),
        }
        for name, (least, most) in limits.items():
            if not least <= getattr(self, name) <= most:
                bound = f", which is --{name.replace('min', 'max')}" * name.startswith("min_")
                raise UserError(f"--{name} must be from {least} to {most}{bound}")


class Sound(NamedTuple):
    samples: np.ndarray
    floor: np.ndarray | None = None
    """The amplitudes of the noise that was taken out of it."""
    floor_db: float = 0.0
    """That noise's level over the sound's."""


class Mixer:
    def __init__(
        self,
        sounds: Mapping[str, Sequence[Path]],
        beds: Sequence[Path],
        unlabelled: Sequence[Path],
        settings: MixSettings,
    ) -> None:
        self.settings, self.unlabelled = settings, unlabelled
        share_out = _shared_out if settings.hold_out else lambda paths: {"": paths}
        self.sounds = {label: share_out(paths) for label, paths in sounds.items()}
        self.beds = share_out(beds)
        self.duration = cache(lambda path: probe_audio(path).duration)
        self.length = round(settings.seconds * settings.sample_rate)
        self.sound = lru_cache(maxsize=max(8, CACHED_SAMPLES // self.length))(self._read)
        classes = sounds if settings.denoise else ()
        self.denoised = [label for label in classes if not self._is_steady(_some(sounds[label]))]
        heard = (self.sound(p, label).samples for label in sounds for p in _some(sounds[label]))
        lengths, spectra = zip(*((len(one), power_of(one)) for one in heard), strict=True)
        self.targets, self.usual_length = (
            Targets(spectra, settings.sample_rate),
            int(np.median(lengths)),
        )

    def set_of(self, number: int) -> str:
        return SET_CYCLE[number % len(SET_CYCLE)] if self.settings.hold_out else ""

    def clip(self, number: int) -> tuple[np.ndarray, list[Event], list[Path]]:
        """A clip depends on the seed and its number only. Levels are RMS over the background's."""
        settings, rate = self.settings, self.settings.sample_rate
        rng = np.random.default_rng([settings.seed, number])
        mix, loudest = self._own_floor(self.set_of(number), rng), settings.max_snr
        if mix is None:
            mix = at_level(self._background(self.set_of(number), rng), BACKGROUND_DB)
        else:  # The sounds stay near the levels at which they were found.
            loudest = min(loudest, settings.min_snr + NEAR_DB)
        labels, events, used = list(self.sounds), [], []
        for _ in range(rng.integers(settings.min_events, settings.max_events + 1)):
            label = labels[rng.integers(len(labels))]
            used.append(_one_of(self.sounds[label][self.set_of(number)], rng))
            sound = self._event(self.sound(used[-1], label).samples, rng)
            start = int(rng.integers(self.length - len(sound) + 1))
            level = BACKGROUND_DB + rng.uniform(settings.min_snr, loudest)
            sound = at_level(sound, level)
            edges = _audible(sound) if settings.denoise else np.array([0, len(sound)])
            for first in self._bout(start, len(sound), rng):
                mix[first : first + len(sound)] += sound
                onset, offset = ((first + edges) / rate).tolist()
                events.append((round(onset, 4), round(offset, 4), label))
        return mix / max(1.0, np.abs(mix).max()), sorted(events), used

    def _bout(self, start: int, length: int, rng: np.random.Generator) -> range:
        """Where a sound begins, and its repeats."""
        if self.settings.max_repeats == 1 or rng.random() < 0.5:
            return range(start, start + 1)
        period = round(length * (1 + 0.1 * 30 ** rng.random()))
        count = rng.integers(2, self.settings.max_repeats + 1)
        return range(start, self.length - length + 1, period)[:count]

    def _own_floor(self, part: str, rng: np.random.Generator) -> np.ndarray | None:
        """For some clips, noise like that which was taken out of one of the sounds."""
        if not self.denoised or rng.random() < 0.5:
            return None
        label = _one_of(list(self.sounds), rng)
        _, floor, floor_db = self.sound(_one_of(self.sounds[label][part], rng), label)
        if floor is None or floor_db < FAINT_FLOOR_DB:
            return None
        # Rumble can be far louder than a call that is clear in its own band.
        level = BACKGROUND_DB + np.clip(floor_db + rng.uniform(0, 6), -NEAR_DB, 30)
        return at_level(noise_like(rng, floor, self.length), level)

    def _background(self, part: str, rng: np.random.Generator) -> np.ndarray:
        if self.unlabelled and part in ("", "train") and rng.random() < 0.6:
            return self._without_targets(rng)
        if beds := self.beds[part]:
            return self._stretch(_one_of(beds, rng), rng)
        return self.targets.background(rng, self.length)

    def _stretch(self, path: Path, rng: np.random.Generator) -> np.ndarray:
        start = rng.uniform(0, max(0.0, self.duration(path) - self.settings.seconds))
        bed = read_audio(path, self.settings.sample_rate, start, start + self.settings.seconds)
        return np.resize(bed, self.length)

    def _without_targets(self, rng: np.random.Generator) -> np.ndarray:
        """Unlabelled audio in which nothing resembles the sounds, or else noise like its floor."""
        for _ in range(TRIES):
            bed = self._stretch(_one_of(self.unlabelled, rng), rng)
            foreground, floor, *_ = separated(bed)
            starts = range(0, self.length, max(self.usual_length // 2, self.length // 256, 1))
            blocks = (foreground[start : start + self.usual_length] for start in starts)
            if not any(self.targets.resemble(one, LOOSELY) for one in chain([bed], blocks)):
                return bed
        return noise_like(rng, floor, self.length)

    def _event(self, sound: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rate = self.settings.sample_rate
        speed = 2 ** (rng.uniform(-1, 1) * self.settings.semitones / 12)
        if len(sound) > (room := int(self.length * speed)):
            # A piece around the loudest moment is sure to hold the sound.
            start = np.clip(np.abs(sound).argmax() - rng.integers(room), 0, len(sound) - room)
            sound = _without_silence(sound[start : start + room])
        if speed != 1:
            sound = soxr.resample(sound, rate * speed, rate)[: self.length]
        from_edge = np.minimum(np.arange(len(sound)), np.arange(len(sound))[::-1]) + 1
        return sound * np.minimum(1, from_edge / (FADE_SECONDS * rate))

    def _trimmed(self, path: Path) -> np.ndarray:
        sound = read_audio(path, self.settings.sample_rate, stop=LONGEST_SOUND)
        if not sound.any():
            raise UserError(f"{path} is silent, so it cannot be an event: remove it")
        sound = _without_silence(sound)
        reach, peak = int(self.length * 2 ** (self.settings.semitones / 12)), np.abs(sound).argmax()
        return sound[max(0, peak - reach) : peak + reach].copy()  # All that `_event` may take.

    def _is_steady(self, paths: Sequence[Path]) -> bool:
        sounds = map(self._trimmed, paths)
        rises = (separated(one).contrast_db / (1 + (len(one) > self.length / 4)) for one in sounds)
        return statistics.median(rises) < STEADY_DB

    def _read(self, path: Path, label: str) -> Sound:
        """Without its noise floor, whose coming and going would give it away."""
        sound = self._trimmed(path)
        if label not in self.denoised:
            return Sound(sound)
        foreground, floor, floor_rms, contrast_db = separated(sound)
        if (contrast_db < STEADY_DB and len(sound) > self.length / 4) or not foreground.any():
            return Sound(sound)
        foreground = _without_silence(foreground)
        return Sound(foreground, floor, 20 * np.log10(floor_rms / rms(foreground)))


def _one_of(items: Sequence[Item], rng: np.random.Generator) -> Item:
    return items[int(rng.integers(len(items)))]


def _some(paths: Sequence[Path]) -> Sequence[Path]:
    return paths[:: -(-len(paths) // HEARD_PER_CLASS)]


def _shared_out(paths: Sequence[Path]) -> dict[str, Sequence[Path]]:
    """Each set's own sounds. Of two, dev has training's; of one, every set has it."""
    groups: dict[AudioSource, list[Path]] = {}
    for source, original in find_originals(map(AudioSource, paths)).items():
        groups.setdefault(original, []).append(source.path)
    rest = sorted(groups.values(), key=lambda copies: digest(copies[0].name))
    shares = {}
    for name in "test", "dev":
        count = max(1, round(len(groups) * SET_CYCLE.count(name) / len(SET_CYCLE)))
        shares[name], rest = (rest[:count], rest[count:]) if len(rest) > 1 else (rest, rest)
    return {name: list(chain(*share)) for name, share in (shares | {"train": rest}).items()}


def _audible(sound: np.ndarray) -> np.ndarray:
    """Its first sample and the one after its last, without the ends that the background hides."""
    least = min(10 ** (BACKGROUND_DB / 20), np.abs(sound).max() / 2)
    return np.flatnonzero(np.abs(sound) >= least)[[0, -1]] + np.array([0, 1])


def _without_silence(sound: np.ndarray) -> np.ndarray:
    """Cut the quiet ends, so that the label covers what is audible."""
    audible = np.flatnonzero(np.abs(sound) >= np.abs(sound).max() * 10 ** (SILENCE_DB / 20))
    return sound[audible[0] : audible[-1] + 1]
