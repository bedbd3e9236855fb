"""What `mix` notes of its clips: the set that each was mixed for, and the sounds in it."""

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
