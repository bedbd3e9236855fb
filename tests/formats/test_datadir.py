import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import soundfile

from sed.errors import UserError
from sed.events import event_table
from sed.formats.audio import AudioSource
from sed.formats.datadir import SEGMENT_COLUMNS, DataFolder, read_data_folder, write_data_folder

CLASSES = ("Dog, barking", "Dog", "open / close", 'the "é"', "NA")


@pytest.fixture
def folder(tmp_path):
    audio = {
        "site 2/é.wav": AudioSource(tmp_path / "a b.wav"),
        "007": AudioSource(tmp_path / "all.h5", "P01/a", 24000),
    }
    durations = dict.fromkeys(audio, 10.0)
    return DataFolder(
        tmp_path / "set", audio, durations, CLASSES, missing=("x y",), unscored_classes=("NA",)
    )


def test_strong_labels_survive_a_round_trip(folder):
    events = event_table(("site 2/é.wav", 1 / 3, 10.5, label) for label in CLASSES)
    rows = [["s 1", "007", 0.0, 1.0, "open / close"], ["s2", "007", 1.0, 2.0, ""]]
    write_data_folder(
        replace(folder, events=events, segments=pd.DataFrame(rows, columns=SEGMENT_COLUMNS))
    )
    read = read_data_folder(folder.path)
    pd.testing.assert_frame_equal(read.events, events)
    assert read.segments.to_numpy().tolist() == rows
    assert replace(read, events=None, segments=None) == folder


def test_no_events_differs_from_no_labels(folder):
    tags = {"site 2/é.wav": CLASSES, "007": ()}
    for kind, labels in (
        ("unlabelled", {}),
        ("weak", {"tags": tags}),
        ("strong", {"events": event_table()}),
    ):
        write_data_folder(replace(folder, **labels))
        read = read_data_folder(folder.path)
        assert (read.kind, read.tags) == (kind, labels.get("tags"))


def test_a_folder_written_by_hand_opens(tmp_path):
    soundfile.write(tmp_path / "my a.wav", np.zeros(8000), 8000)
    (tmp_path / "wav.scp").write_text("a  my a.wav\n")
    (tmp_path / "classes.txt").write_text("big dog\n")
    (tmp_path / "segments").write_text("s a 0 0.5 big dog\n")
    read = read_data_folder(tmp_path)
    assert (read.audio, read.durations) == ({"a": AudioSource(tmp_path / "my a.wav")}, {"a": 1})
    assert read.segments["event_label"].tolist() == ["big dog"]


def test_a_missing_or_newer_folder_says_what_to_do(folder):
    with pytest.raises(UserError, match=r"\./run\.sh --stage 0"):
        read_data_folder(folder.path)
    write_data_folder(folder)
    (folder.path / "info.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="upgrade"):
        read_data_folder(folder.path)


def test_a_name_that_would_break_the_files_is_refused(folder):
    with pytest.raises(UserError, match="line breaks"):
        write_data_folder(replace(folder, classes=("a\nb",)))
    assert not folder.path.exists()


@pytest.mark.parametrize("field", ["events", "annotated"])
def test_labels_that_say_only_part_survive_under_a_newer_version(folder, field):
    tables = {
        "events": event_table([("007", 0, 1, "Dog", 0.25), ("007", 4, 5, "NA", 1)], True),
        "annotated": event_table([("007", 0, 5, ""), ("007", 2, 8, "Dog, barking")]),
    }
    write_data_folder(replace(folder, **{"events": event_table(), field: tables[field]}))
    pd.testing.assert_frame_equal(getattr(read_data_folder(folder.path), field), tables[field])
    assert json.loads((folder.path / "info.json").read_text())["format_version"] == 2
