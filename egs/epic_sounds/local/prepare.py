"""EPIC-Sounds: the official CSVs, with audio in the official HDF5, WAV files or the videos."""

import logging
from pathlib import Path

import pandas as pd

from sed.errors import UserError
from sed.events import COLUMNS
from sed.formats.audio import AudioSource, find_audio
from sed.formats.audio.readers import open_hdf5
from sed.formats.datadir import SEGMENT_COLUMNS
from sed.formats.labels import require_column
from sed.formats.numbers import parse_seconds
from sed.formats.tables import read_table
from sed.preparation.corpus import Corpus, Subset, locate

log = logging.getLogger("sed.prepare")
RATE = 24000
# In the order of class_id.
CLASSES = Path(__file__).with_name("classes.txt").read_text(encoding="utf-8").splitlines()
CLASS_OF_ID = {str(number): name for number, name in enumerate(CLASSES)}
TEST_LISTS = {
    "recognition_test": "EPIC_Sounds_recognition_test_timestamps.csv",
    "detection_test": "EPIC_Sounds_detection_test_videos.csv",
}


def find_recordings(folder: Path) -> dict[str, AudioSource]:
    """Each video's audio, from the source that is quickest to read."""
    files = sorted(find_audio(folder), key=lambda path: path.suffix.lower() == ".wav")
    found = {path.stem: AudioSource(path) for path in files}
    for store in sorted([*folder.glob("[!.]*.hdf5"), *folder.glob("[!.]*.h5")]):
        with open_hdf5(store) as videos:
            found |= {video: AudioSource(store, video, RATE) for video in videos}
    return found


def read_segments(path: Path, table: pd.DataFrame, labelled: bool) -> pd.DataFrame:
    names = ["annotation_id", "video_id", "start_timestamp", "stop_timestamp"]
    columns = [require_column(path, table, [name]) for name in names + ["class_id"] * labelled]
    rows = []
    for row, segment, video, start, stop, *class_id in table[columns].itertuples():
        if labelled and class_id[0] not in CLASS_OF_ID:
            raise UserError(f"{path}, row {row}: class_id must be from 0 to {len(CLASSES) - 1}")
        try:
            label = CLASS_OF_ID[class_id[0]] if labelled else ""
            rows.append((segment, video, parse_seconds(start), parse_seconds(stop), label))
        except ValueError as error:
            raise UserError(f"{path}, row {row}: {error}") from error
    return pd.DataFrame(rows, columns=SEGMENT_COLUMNS)


def read_list(path: Path, recordings: dict[str, AudioSource], name: str) -> Subset:
    table = read_table(path, ["video_id"])
    videos = table[require_column(path, table, ["video_id"])]
    audio = {video: recordings.get(video, path.parent / f"{video}.wav") for video in videos}
    if name == "detection_test":
        return Subset(audio)
    segments = read_segments(path, table, labelled=name not in TEST_LISTS)
    if name in TEST_LISTS:
        return Subset(audio, segments=segments)
    places = [f"{path}, row {row}" for row in table.index]
    hold_out = {"dev": 0.1} if name == "train" else {}
    return Subset(audio, segments[COLUMNS], segments=segments, hold_out=hold_out, places=places)


def read_corpus(folder: Path) -> Corpus:
    lists = {
        name: locate(folder, f"EPIC_Sounds_{name}.csv", within=["epic-sounds-annotations"])
        for name in ("train", "validation")
    }
    recordings = find_recordings(folder)
    sets = {name: read_list(path, recordings, name) for name, path in lists.items()}
    for name, file in TEST_LISTS.items():
        if (path := lists["train"].with_name(file)).exists():
            subset = read_list(path, recordings, name)
            if subset.audio.keys() & recordings.keys():
                sets[name] = subset
            else:
                log.info("%s: left out, as none of its videos has audio here", name)
    return Corpus(sets, CLASSES, origin=str, merge=False, unscored_classes=["background"])
