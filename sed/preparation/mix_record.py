"""What `mix` records of each clip: its set and its source sounds."""

from functools import cache
from pathlib import Path
from typing import Any

from sed.files import read_json
from sed.formats.datadir import DataFolder, read_data_folder
from sed.preparation.corpus import is_training

MIX_RECORD = "mix.json"


def mixed_for(folder: DataFolder) -> dict[str, str]:
    """The set of each clip whose sounds `mix` kept apart from those of the other sets."""
    return {name: clip["set"] for name, clip in _mixed(folder).items() if clip.get("set")}


def is_mixed(folder: DataFolder) -> bool:
    return len(_mixed(folder)) == len(folder.audio)


def mixing_notes(folder: DataFolder) -> list[str]:
    """Warnings for a reported set, where the training sets beside it were mixed."""
    training = [
        read_data_folder(listing.parent, lambda fault: None)
        for listing in folder.path.parent.glob("*/wav.scp")
        if is_training(listing.parent.name) and listing.parent != folder.path
    ]
    labelled, notes = [one for one in training if one.kind != "unlabelled"], []
    if labelled and all(map(is_mixed, [folder, *labelled])):
        notes.append(
            "The model has met no real recording of its classes: it was trained and scored on "
            "mixtures. Expect less in the field, and `evaluate` it on some labelled recordings."
        )
    trained = {s for one in training for clip in _mixed(one).values() for s in clip["sounds"]}
    if shared := sum(not trained.isdisjoint(clip["sounds"]) for clip in _mixed(folder).values()):
        notes.append(
            f"{shared} of {len(folder.audio)} recordings were mixed from source sounds that the "
            "training clips use too, so these figures are optimistic."
        )
    return notes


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
