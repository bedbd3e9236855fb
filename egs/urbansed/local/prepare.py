"""URBAN-SED v2.0.0: audio/<split>/<id>.wav, with its events in annotations/<split>/<id>.txt."""

from pathlib import Path

from sed.annotations import Annotations
from sed.errors import UserError
from sed.formats.audio import find_audio
from sed.formats.labels import read_labels
from sed.preparation.corpus import Corpus, Subset, locate

SPLITS = {"train": "train", "dev": "validate", "test": "test"}
CLASSES = (
    *("air_conditioner", "car_horn", "children_playing", "dog_bark", "drilling", "engine_idling"),
    *("gun_shot", "jackhammer", "siren", "street_music"),
)


def read_split(folder: Path, split: str) -> Subset:
    annotations = locate(folder, f"annotations/{split}", within=["URBAN-SED_v2.0.0"])
    clips = annotations.parents[1] / "audio" / split
    tracks = sorted(annotations.glob("[!.]*.txt"))
    labels = Annotations.join(
        [read_labels(track, recording=f"{track.stem}.wav") for track in tracks]
    )
    audio = {name: clips / name for name in labels.recordings}
    for clip in find_audio(clips) if clips.is_dir() else ():
        if clip.name not in audio:
            raise UserError(f"{clip} has no .txt in {annotations}: unpack the archive again")
    return Subset.of(audio, labels)


def read_corpus(folder: Path) -> Corpus:
    return Corpus({name: read_split(folder, split) for name, split in SPLITS.items()}, CLASSES)
