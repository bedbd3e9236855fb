"""DESED, laid out as the `desed` package and the DCASE baseline leave it."""

import re
from pathlib import Path

from sed.preparation.corpus import Corpus, Subset, locate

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


def read_corpus(folder: Path) -> Corpus:
    sets = {}
    for name, (table, audio) in SETS.items():
        path = locate(folder, f"metadata/{table}.tsv", within=["dcase_synth", "dataset"])
        root = path.parents[table.count("/") + 1]
        hold_out = {"dev": 0.1} if name == "train_strong" else {}
        sets[name] = Subset.from_table(path, root / "audio" / (audio or table), hold_out)
    return Corpus(sets, CLASSES, origin=youtube_video)
