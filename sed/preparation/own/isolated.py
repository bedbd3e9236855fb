"""A folder of isolated sounds for each class, as the training audio of a new recipe."""

import logging
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sed.formats.audio import AUDIO_SUFFIXES, AudioInfo, find_audio, find_files, probe_audio
from sed.preparation.mixing import MixSettings, mix_folder

log = logging.getLogger(__name__)

MIXED = "mixed"
LONGEST_MEDIAN = 15.0  # Longer files are more likely a site's recordings than single sounds.
PROBED = 200
SOUNDS_IN_CLIP = 16
CLIPS_PER_SOUND, FEWEST_CLIPS, MOST_CLIPS = 4, 300, 1500
NO_LABELS = ("readme", "licence", "license", "thumbs", "desktop")


def looks_isolated(folder: Path) -> bool:
    """Short audio files in subfolders, and nothing beside them that could be a label."""
    files = [file for file in find_files(folder) if file.stem.lower() not in NO_LABELS]
    if not files or any(
        f.suffix.lower() not in AUDIO_SUFFIXES or f.parent == folder for f in files
    ):
        return False
    return statistics.median(info.duration for info in _some_of(files)) <= LONGEST_MEDIAN


def mix_isolated(
    sounds: Path,
    backgrounds: Path | None,
    unlabelled: Sequence[Path],
    out: Path,
    hold_out: bool,
    negatives: str | None,
) -> None:
    """With `hold_out`, the sounds are shared among train, dev and test before they are mixed."""
    files = find_files(sounds, AUDIO_SUFFIXES)
    clips = min(MOST_CLIPS, max(FEWEST_CLIPS, CLIPS_PER_SOUND * len(files)))
    # Rates above 48 kHz are for ultrasound. Below, the small models take 32 kHz at most.
    infos = _some_of(files)
    rate = round(statistics.median_high([info.sample_rate for info in infos] or [16000]))
    rate = rate if rate > 48000 else min(rate, 32000)
    longest = 10.0 * min(1, 32000 / rate)
    # Short sounds get short clips, and come in bouts, as real calls do.
    usual = statistics.median([info.duration for info in infos] or [longest])
    seconds = round(min(longest, max(longest / 4, SOUNDS_IN_CLIP * usual)), 2)
    log.info(
        "Taking each subfolder of %s as a class of isolated sounds, and mixing %d clips from them",
        sounds,
        clips,
    )
    settings = MixSettings(clips, seconds, rate, min_events=0, semitones=1, hold_out=hold_out)
    if seconds < longest:
        settings = replace(settings, max_events=3, max_repeats=8, semitones=2)
    recordings = [path for folder in unlabelled for path in find_audio(folder)]
    mix_folder(sounds, backgrounds, out, settings, negatives=negatives, unlabelled=recordings)


def _some_of(files: list[Path]) -> list[AudioInfo]:
    return [probe_audio(file) for file in files[:: 1 + len(files) // PROBED]]
