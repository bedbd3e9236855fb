"""DESED, laid out as the `desed` package and the DCASE baseline leave it."""

import logging
import re
from dataclasses import replace
from pathlib import Path

import soundfile

from sed.preparation.corpus import Corpus, Subset, locate

log = logging.getLogger("sed.prepare")
CLASSES = (
    *("Alarm_bell_ringing", "Blender", "Cat", "Dishes", "Dog", "Electric_shaver_toothbrush"),
    *("Frying", "Running_water", "Speech", "Vacuum_cleaner"),
)
# Each set's table under metadata/, and its folder under audio/ where that is named otherwise.
SETS = {
    "train_strong": ("train/audioset_strong", "train/strong_label_real"),
    "train_synthetic": ("train/synthetic21_train/soundscapes", None),
    "train_weak": ("train/weak", None),
    "train_unlabelled": ("train/unlabel_in_domain", None),
    "dev": ("validation/synthetic21_validation/soundscapes", None),
    "validation": ("validation/validation", None),
    "public_eval": ("eval/public", None),
}


def youtube_video(name: str) -> str | None:
    """Real clips are named `Y<video>_<start>_<end>.wav`, in public_eval without the Y."""
    found = re.fullmatch(r"Y?(.{11,})_[\d.]+_[\d.]+\.wav", name)
    return found[1] if found else None


def wav_seconds(path: Path) -> float:
    """0 for a file that is absent or unreadable."""
    try:
        return soundfile.info(path).duration
    except soundfile.LibsndfileError:
        return 0.0


def without_cut_clips(subset: Subset) -> Subset:
    """Count as missing the clips of videos that were shortened after they were labelled."""
    if subset.events is None:
        return subset
    audio = dict(subset.audio)
    for name, onset in subset.events.groupby("filename")["onset"].max().items():
        if 0 < wav_seconds(path := audio[name]) < onset:
            log.warning("%s ends before its last event begins, and counts as missing", path)
            audio[name] = path.with_suffix(".missing")  # Still listed, so that dev stays the same.
    return replace(subset, audio=audio)


def read_corpus(folder: Path) -> Corpus:
    sets = {}
    for name, (table, audio) in SETS.items():
        path = locate(folder, f"metadata/{table}.tsv", within=["dcase_synth", "dataset"])
        root = path.parents[table.count("/") + 1]
        hold_out = {"dev": 0.1} if name == "train_strong" else {}
        sets[name] = Subset.from_table(path, root / "audio" / (audio or table), hold_out)
    for name in "train_strong", "validation":
        sets[name] = without_cut_clips(sets[name])
    return Corpus(sets, CLASSES, origin=youtube_video)
