import json

import pytest

from sed.errors import UserError
from sed.preparation.build import build_sets
from sed.preparation.own.recordings import read_recordings
from sed.preparation.own.sources import Sources, read_sources, write_sources

TRACK = "0.5\t1\tdog\n"
HEADER = "file,start,end,label\n"


@pytest.fixture
def read(tmp_path, clip):
    """Write these files, give `dev` and `test` a clip each, and return the sets."""

    def read(files, labels=(), **choices):
        held_out = {
            "valid/v.wav": None,
            "valid/v.txt": TRACK,
            "test/t.wav": None,
            "test/t.txt": TRACK,
        }
        for name, text in (held_out | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                clip(tmp_path / name)
            else:
                (tmp_path / name).write_text(text, encoding="utf-8")
        folders = {role: (tmp_path / role,) for role in ("train", "valid", "test")}
        sources = Sources(**folders, labels=tuple(tmp_path / name for name in labels), **choices)
        return build_sets(read_recordings(sources), tmp_path / "data")

    return read


def labels_of(folder):
    return dict(zip(folder.events["filename"], folder.events["event_label"], strict=True))


def test_every_format_beside_the_audio_gives_the_same_event(read):
    seen = {"time": 0.5, "duration": 0.5, "value": "dog"}
    sidecars = {
        "a.txt": TRACK,
        "b.wav.txt": TRACK,
        "labels/c_labels.txt": TRACK,
        "d.Table.1.selections.txt": "Selection,Begin Time (s),End Time (s),Species\n1,.5,1,dog",
        "e.jams": json.dumps({"annotations": [{"namespace": "tag_open", "data": [seen]}]}),
        "f.rttm": "SPEAKER f 1 0.5 0.5 <NA> <NA> dog <NA> <NA>",
        "g.csv": "Start;End;Class\n0,5;1;dog\n",
        "all.csv": HEADER + "h,0.5,1,dog\na,0,2,overruled\n",
        "README.txt": "Recorded at the start of May.",
    }
    audio = [f"{name}.wav" for name in "abcdefgh"]
    train = read(
        {f"train/{name}": text for name, text in (sidecars | dict.fromkeys(audio)).items()}
    )["train"]
    assert train.events.to_numpy().tolist() == [[name, 0.5, 1, "dog"] for name in audio]


def test_a_table_names_files_as_people_do(read):
    audio = ["one/a.wav", "two/a.wav", "e\u0301.flac", "deep/B.WAV", "c.1.wav"]
    names = [r"one\a.wav", r"C:\me\two\a.wav", "é.wav", "b", "c.1", "three/a.wav"]
    table = HEADER + "".join(f"{name},0,1,class{n}\n" for n, name in enumerate(names))
    train = read({f"train/{name}": None for name in audio} | {"l.csv": table}, ["l.csv"])["train"]
    assert labels_of(train) == {name: f"class{n}" for n, name in enumerate(audio)}
    assert train.missing == ("three/a.wav",)


def test_a_name_that_fits_two_files_is_refused(read):
    files = {"train/x/a.wav": None, "train/y/a.wav": None, "train/b.wav": None}
    with pytest.raises(UserError, match=r"a\.wav may be .*x/a\.wav, .*y/a\.wav"):
        read(files | {"l.csv": HEADER + "a.wav,0,1,dog\nb.wav,0,1,dog\n"}, ["l.csv"])


def test_a_gone_test_clip_does_not_label_its_namesake_in_training(read):
    table = HEADER + "train/a.wav,0,1,dog\ntest/a.wav,0,1,cat\n"
    sets = read({"train/a.wav": None, "l.csv": table}, ["l.csv"])
    assert labels_of(sets["train"]) == {"a.wav": "dog"}
    assert (sets["train"].missing, sets["test"].missing) == ((), ("test/a.wav",))


def test_a_track_labels_only_its_own_namesake(read):
    files = {
        "train/audio/t.wav": None,
        "train/labels/t.txt": "0\t1\tcat",
        "valid/t.txt": "0\t1\towl",
    }
    sets = read(files)
    assert sets["dev"].missing == ("t",)
    assert (labels_of(sets["train"]), labels_of(sets["test"])) == (
        {"audio/t.wav": "cat"},
        {"t.wav": "dog"},
    )
    with pytest.raises(UserError, match="both seem to label"):
        read({"train/labels/v.txt": TRACK})


def test_a_table_of_other_audio_gives_the_counts(read):
    with pytest.raises(UserError, match="found 0 of its 2"):
        read({"train/a.wav": None, "l.csv": HEADER + "x,0,1,dog\ny,0,1,dog\n"}, ["l.csv"])


def test_a_recording_without_labels_is_never_silently_a_negative(read):
    detections = "filename,onset,offset,event_label,confidence\nb.wav,0,1,dog,0.9\n"
    files = {
        "train/a.wav": None,
        "train/a.txt": TRACK,
        "train/b.wav": None,
        "train/out.csv": detections,
    }
    with pytest.raises(UserError, match=r"b\.wav.*--without_labels no_events"):
        read(files)
    train = read(files, without_labels="no_events")["train"]
    assert (list(train.audio), labels_of(train)) == (["a.wav", "b.wav"], {"a.wav": "dog"})
    sets = read(files, without_labels="unlabelled")
    assert [list(sets[name].audio) for name in ("train", "train_unlabelled")] == [
        ["a.wav"],
        ["b.wav"],
    ]


def test_confidences_in_a_recordings_own_file_need_the_users_word(read):
    files = {
        "train/a.wav": None,
        "train/a.csv": "start,end,label,confidence\n0,1,dog,0.9\n",
        "train/b.wav": None,
        "train/b.txt": "0\t1\tlow confidence",
    }
    with pytest.raises(UserError, match=r"^\S*a\.csv has confidences"):
        read(files, without_labels="no_events")
    assert labels_of(read(files, ["train"])["train"]) == {"a.wav": "dog", "b.wav": "low confidence"}


def test_times_under_unknown_names_do_not_become_tags(read):
    files = {"train/a.wav": None, "l.csv": "File;t0;t1;Species\na.wav;0,5;1;dog\n"}
    with pytest.raises(UserError, match="'t0' and 't1' look like times"):
        read(files, ["l.csv"])


def test_tags_stand_among_other_numbers_and_may_be_joined_by_semicolons(read):
    table = "file,fold,take,lat,lon,label\na.wav,1,2,20.5,78.9,dog\nb.wav,1,3,20.5,78.9,dog;owl\n"
    sets = read({"train/a.wav": None, "train/b.wav": None, "l.csv": table}, ["l.csv"])
    assert sets["train_weak"].tags == {"a.wav": ("dog",), "b.wav": ("dog", "owl")}


def test_a_misnamed_track_does_not_leave_a_silent_negative(read, caplog):
    files = {"train/a.wav": None, "train/a.txt": TRACK, "train/b.wav": None, "train/bb.txt": TRACK}
    read(files, without_labels="no_events")
    assert "bb.txt has no header, and is not named after a recording" in caplog.text


def test_strong_and_weak_labels_mix(read):
    tags = 'file,tags\nb.wav,"dog,cat"\nc.wav,\n'
    audio = {f"train/{name}.wav": None for name in "abc"}
    sets = read(audio | {"train/a.txt": TRACK, "tags.csv": tags}, ["tags.csv"])
    assert list(sets["train"].audio) == ["a.wav"]
    assert sets["train_weak"].tags == {"b.wav": ("cat", "dog"), "c.wav": ()}


def test_the_choices_survive_their_file(tmp_path):
    path = tmp_path / "recordings.yaml"
    sources = Sources(train=(tmp_path / "é: #1 'x'",), split_by="folder")
    write_sources(path, sources)
    assert read_sources(path) == sources
    path.write_text("train: audio\ntset: other\n")
    with pytest.raises(UserError, match="no setting named 'tset'"):
        read_sources(path)
