"""Strongly labelled soundscapes, mixed from isolated sounds, and the record of what is in each."""

import io
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from sed.cache import Artifact, digest, file_identity
from sed.errors import UserError
from sed.events import COLUMNS
from sed.files import atomic_folder, carry_over, exclusive, move_aside, read_json, write_text
from sed.formats.audio import AudioSource, find_audio, probe_audio, read_audio
from sed.formats.datadir import DataFolder, read_data_folder
from sed.formats.text import a_few, table_text
from sed.preparation.corpus import is_training
from sed.preparation.duplicates import find_originals
from sed.progress import progress

log = logging.getLogger(__name__)
LABELS = "events.tsv"
NO_CLASS = re.compile(r"-.+|_?(noise|backgrounds?([ _]noise)?|silence|other|negatives?)_?", re.I)
BACKGROUND_DB = -45.0
SILENCE_DB = -40.0  # Below a sound's peak.
FADE_SECONDS = 0.005
LONGEST_SOUND = 600.0  # Seconds read of an isolated sound.
# Of every 20 clips, as `new` splits by default; in an order that gives a short run each set.
SET_CYCLE = tuple(
    "test" if n in (1, 8, 15) else "dev" if n in (2, 12) else "train" for n in range(20)
)
Event = tuple[float, float, str]
MIX_RECORD = "mix.json"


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
    hold_out: bool = False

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
    sounds: Path,
    backgrounds: Path | None,
    out: Path,
    settings: MixSettings,
    force: bool = False,
    negatives: str | None = None,
) -> None:
    """Write clips and their `events.tsv` to `out`. `sounds` has a folder per class.

    `negatives` says whether its folders such as `noise` are "classes" or "backgrounds".
    """
    by_class, more_beds = _sounds_by_class(sounds, negatives)
    beds = find_audio(backgrounds) if backgrounds else []
    if backgrounds and not beds:
        raise UserError(f"{backgrounds} has no audio: add some, or leave out --backgrounds")
    beds = list(dict.fromkeys(beds + more_beds))
    if any(
        out.resolve().is_relative_to(one.resolve()) or one.resolve().is_relative_to(out.resolve())
        for one in (sounds, backgrounds or sounds)
    ):
        raise UserError(f"{out} overlaps the folders that are mixed: choose another --out")
    files = {label: list(map(file_identity, paths)) for label, paths in by_class.items()}
    stamp = Artifact(
        out,
        MIX_RECORD,
        settings=asdict(settings),
        sounds=files,
        beds=list(map(file_identity, beds)),
    )
    with exclusive(out):
        if out.is_dir() and not stamp.changed_inputs() and not force:
            clips = [path for path in stamp.changed_files() if path.name != LABELS]
            if not clips and (out / LABELS).exists():
                log.info("%s is up to date: skipped", out)
                return
            for path in filter(Path.exists, clips):
                log.warning("%s was changed or damaged: moved to %s", path, move_aside(path).name)
        elif out.exists() and (out.is_file() or any(out.iterdir())):
            if not force:
                raise UserError(f"{out} holds other files: choose a new --out, or add --force true")
            log.warning("%s: moved to %s", out, move_aside(out))
        with atomic_folder(out) as partial:
            mixtures = _write_clips(Mixer(by_class, beds, settings), partial, out.name)
            stamp.stamp = partial / MIX_RECORD
            stamp.notes = {"settings": asdict(settings), "mixtures": mixtures}
            stamp.save(sorted(partial.iterdir()))
            if (out / LABELS).exists():  # It may hold the user's corrections.
                (partial / LABELS).unlink()
            carry_over(out, partial)


class Mixer:
    def __init__(
        self, sounds: Mapping[str, Sequence[Path]], beds: Sequence[Path], settings: MixSettings
    ) -> None:
        self.settings = settings
        share_out = _shared_out if settings.hold_out else lambda paths: {"": paths}
        self.sounds = {label: share_out(paths) for label, paths in sounds.items()}
        self.beds = share_out(beds)
        self.durations = {path: probe_audio(path).duration for path in beds}
        self.length = round(settings.seconds * settings.sample_rate)
        self.trimmed = lru_cache(maxsize=64)(self._read_trimmed)

    def set_of(self, number: int) -> str:
        return SET_CYCLE[number % len(SET_CYCLE)] if self.settings.hold_out else ""

    def clip(self, number: int) -> tuple[np.ndarray, list[Event], list[Path]]:
        """A clip depends on the seed and its number only. Levels are RMS over the background's."""
        settings, rate = self.settings, self.settings.sample_rate
        rng = np.random.default_rng([settings.seed, number])
        mix = _at_level(self._background(self.beds[self.set_of(number)], rng), BACKGROUND_DB)
        labels, events, used = list(self.sounds), [], []
        for _ in range(rng.integers(settings.min_events, settings.max_events + 1)):
            label = labels[rng.integers(len(labels))]
            paths = self.sounds[label][self.set_of(number)]
            used.append(paths[int(rng.integers(len(paths)))])
            sound = self._event(used[-1], rng)
            start = int(rng.integers(self.length - len(sound) + 1))
            level = BACKGROUND_DB + rng.uniform(settings.min_snr, settings.max_snr)
            mix[start : start + len(sound)] += _at_level(sound, level)
            events.append((round(start / rate, 4), round((start + len(sound)) / rate, 4), label))
        return mix / max(1.0, np.abs(mix).max()), sorted(events), used

    def _background(self, beds: Sequence[Path], rng: np.random.Generator) -> np.ndarray:
        if not beds:
            spectrum = np.fft.rfft(rng.standard_normal(self.length))
            return np.fft.irfft(spectrum / np.sqrt(1 + np.arange(len(spectrum))), self.length)
        path = beds[int(rng.integers(len(beds)))]
        start = rng.uniform(0, max(0.0, self.durations[path] - self.settings.seconds))
        bed = read_audio(path, self.settings.sample_rate, start, start + self.settings.seconds)
        return np.resize(bed, self.length)

    def _event(self, path: Path, rng: np.random.Generator) -> np.ndarray:
        rate = self.settings.sample_rate
        sound = self.trimmed(path)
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


def _sounds_by_class(
    folder: Path, negatives: str | None
) -> tuple[dict[str, list[Path]], list[Path]]:
    """And the sounds that are backgrounds."""
    by_class: dict[str, list[Path]] = {}
    for path in find_audio(folder):
        if path.parent == folder:
            raise UserError(f"{path} has no class: move it into a folder named after its class")
        by_class.setdefault(path.relative_to(folder).parts[0], []).append(path)
    unclear = [label for label in by_class if NO_CLASS.fullmatch(label) and negatives != "classes"]
    if unclear and not negatives:
        raise UserError(
            f"{a_few(folder / label for label in unclear)}: such a name often marks sounds that "
            "are no class. Add --negatives backgrounds to mix them in as --backgrounds, or "
            "--negatives classes"
        )
    beds = [path for label in unclear for path in by_class.pop(label)]
    if not by_class:
        raise UserError(f"{folder} has no audio: it needs a folder of sounds for each class")
    return by_class, beds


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


def _write_clips(mixer: Mixer, folder: Path, title: str) -> dict[str, object]:
    """Returns each clip's set and sounds."""
    rows: list[Sequence[object]] = [COLUMNS]
    mixtures: dict[str, object] = {}
    for number in progress(range(mixer.settings.clips), title):
        samples, events, used = mixer.clip(number)
        file = folder / f"mix{mixer.settings.seed}_{number:06d}.wav"
        encoded = io.BytesIO()  # libsndfile does not say why a write failed.
        soundfile.write(encoded, samples, mixer.settings.sample_rate, "PCM_16", format="WAV")
        file.write_bytes(encoded.getbuffer())
        rows += [(file.name, *event) for event in events] or [(file.name, "", "", "")]
        sounds = sorted(set(map(file_identity, used)))
        mixtures[file.stem] = {"set": mixer.set_of(number), "sounds": sounds}
    write_text(folder / LABELS, table_text(rows))
    return mixtures


def _without_silence(sound: np.ndarray) -> np.ndarray:
    """Cut the quiet ends, so that the label covers what is audible."""
    audible = np.flatnonzero(np.abs(sound) >= np.abs(sound).max() * 10 ** (SILENCE_DB / 20))
    return sound[audible[0] : audible[-1] + 1]


def _at_level(samples: np.ndarray, decibels: float) -> np.ndarray:
    return samples * 10 ** (decibels / 20) / max(np.sqrt(np.mean(samples**2)), 1e-9)


def mixed_for(folder: DataFolder) -> dict[str, str]:
    """The set of each clip whose sounds `mix` kept apart from those of the other sets."""
    return {name: clip["set"] for name, clip in _mixed(folder).items() if clip.get("set")}


def shared_sound_notes(folder: DataFolder) -> list[str]:
    """A warning for a reported set that was mixed from sounds of the training sets beside it."""
    if not (clips := _mixed(folder).values()):
        return []
    trained = {
        sound
        for listing in folder.path.parent.glob("*/wav.scp")
        if is_training(listing.parent.name) and listing.parent != folder.path
        for clip in _mixed(read_data_folder(listing.parent, lambda fault: None)).values()
        for sound in clip["sounds"]
    }
    if shared := sum(not trained.isdisjoint(clip["sounds"]) for clip in clips):
        return [
            f"{shared} of {len(folder.audio)} recordings were mixed from source sounds that the "
            "training clips use too, so these figures are optimistic."
        ]
    return []


def _mixed(folder: DataFolder) -> dict[str, dict[str, Any]]:
    record_in, found = cache(_read_record), {}
    for name, source in folder.audio.items():
        record, clip = record_in(source.path.parent), source.path.stem
        if clip in record.get("mixtures", ()):
            found[name] = record["mixtures"][clip]
        elif isinstance(record.get("inputs"), str):  # Version 1 names all its sounds by one hash.
            found[name] = {"sounds": [record["inputs"]]}
    return found


def _read_record(folder: Path) -> dict[str, Any]:
    path = folder / MIX_RECORD
    record = read_json(path) if path.is_file() else {}
    return record if isinstance(record, dict) else {}
