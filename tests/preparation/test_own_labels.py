import json

import pympi
import pytest

from sed.errors import UserError
from sed.formats.manifest import Manifest, Manifests
from sed.preparation.own.sources import Sources, read_sources, write_sources

TRACK = "0.5\t1\tdog\n"
HEADER = "file,start,end,label\n"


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
        "all.csv": HEADER + "h,0.5,1,dog\na,0.5,1,Dog\n",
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
    sets = read({"train/labels/v.txt": "0\t1\towl"})
    assert (sets["train"].missing, labels_of(sets["dev"])) == (("labels/v",), {"v.wav": "dog"})


def test_a_table_of_other_audio_gives_the_counts(read):
    with pytest.raises(UserError, match="found 0 of its 2"):
        read({"train/a.wav": None, "l.csv": HEADER + "x,0,1,dog\ny,0,1,dog\n"}, ["l.csv"])


def test_a_recording_without_labels_is_never_silently_a_negative(read):
    detections = "filename,onset,offset,event_label,confidence\na.wav,0,1,owl,0.9\n"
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


def test_a_misnamed_track_does_not_leave_a_silent_negative(read):
    files = {"train/a.wav": None, "train/a.txt": TRACK, "train/b.wav": None, "train/bb.txt": TRACK}
    with pytest.raises(UserError, match=r"bb\.txt names no recording.*may label \S*b\.wav"):
        read(files, without_labels="no_events")


def test_strong_and_weak_labels_mix(read):
    tags = 'file,tags\nb.wav,"dog,cat"\nc.wav,\n'
    audio = {f"train/{name}.wav": None for name in "abc"}
    sets = read(audio | {"train/a.txt": TRACK, "tags.csv": tags}, ["tags.csv"])
    assert list(sets["train"].audio) == ["a.wav"]
    assert sets["train_weak"].tags == {"b.wav": ("cat", "dog"), "c.wav": ()}


def test_the_choices_survive_their_file(tmp_path):
    path = tmp_path / "recordings.yaml"
    sources = Sources(
        train=(tmp_path / "é: #1 'x'",), split_by="folder", covers={tmp_path: ("a, b", "7")}
    )
    write_sources(path, sources)
    assert read_sources(path) == sources
    path.write_text("format_version: 1\ntrain: audio\n")
    assert (read_sources(path).covers, read_sources(path).soft_labels) == ("all", False)
    path.write_text("train: audio\ntset: other\n")
    with pytest.raises(UserError, match="no setting named 'tset'"):
        read_sources(path)


@pytest.mark.parametrize("labels", [(), ("train/labels.csv", "test/labels.csv")])
@pytest.mark.parametrize("mentioned", ["013", "01"])
def test_a_gone_training_clip_does_not_label_its_namesake_in_test(read, labels, mentioned):
    files = {f"{role}/{n}.wav": None for role in ("train", "test") for n in "013"}
    del files["train/3.wav"]
    files["train/labels.csv"] = HEADER + "".join(f"{n}.wav,0,1,dog\n" for n in "013")
    files["test/labels.csv"] = HEADER + "".join(f"{n}.wav,0,1,cat\n" for n in mentioned)
    sets = read(files, labels, without_labels="no_events")
    assert sets["train"].missing == ("3.wav",)
    assert labels_of(sets["test"]) == {f"{n}.wav": "cat" for n in mentioned} | {"t.wav": "dog"}


def test_a_table_in_one_folder_may_label_the_others(read):
    table = HEADER + "a.wav,0,1,dog\nb.wav,0,1,cat\n"
    sets = read({"train/a.wav": None, "test/b.wav": None, "train/all.csv": table})
    assert labels_of(sets["test"])["b.wav"] == "cat"


def test_namesakes_find_their_labels_by_their_folders(read):
    files = {f"train/audio/s{n}/rec.wav": None for n in range(3)} | {"train/audio/s3/x.wav": None}
    files |= {f"train/labels/s{n}/rec.txt": f"0\t1\tc{n}" for n in (0, 1, 3)}
    files |= {"train/labels/s2/all.csv": HEADER + "rec.wav,0,1,c2", "train/labels/s3/x.txt": ""}
    train = read(files)["train"]
    assert labels_of(train) == {f"audio/s{n}/rec.wav": f"c{n}" for n in range(3)}
    assert train.missing == ("labels/s3/rec",)


@pytest.mark.parametrize("name", ["a.audacity.txt", "a.checked.txt", "a.ann", "A.WAV.txt"])
def test_a_track_may_add_to_its_recordings_name(read, name):
    sets = read({"train/a.wav": None, f"train/{name}": TRACK})
    assert labels_of(sets["train"]) == {"a.wav": "dog"}


def test_labels_go_to_the_recording_that_a_file_names_inside(read):
    table = "Selection,Begin Time (s),End Time (s),Begin File,File Offset (s),Annotation\n"
    table += "1,2.5,3,b.wav,0.5,owl\n"
    files = {"train/a.wav": None, "train/a.Table.1.selections.txt": table}
    with pytest.raises(UserError, match="--columns filename=none"):
        read(files)
    train = read(files | {"train/b.wav": None}, without_labels="no_events")["train"]
    assert train.events.to_numpy().tolist() == [["b.wav", 0.5, 1, "owl"]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b.TextGrid", 'File type = "ooTextFile"\nObject class = "TextGrid"\n'),
        ("b.wav.data", '[{"Operator": "x"}]'),
        ("notes/b.json", '{"x": 1}'),
        ("b.scored.csv", "start,end,label,score\n0,1,dog,0.05\n"),
        ("found.csv", "file,start,end,label,confidence\nb.wav,0,1,dog,0.9\n"),
        ("liste.csv", "Datei;Von;Bis;Art;Wer\nb;0,5;1;dog;x\n"),
        ("list.csv", "file,t0,t1,what\nb.wav,0.5,1,dog\n"),
    ],
)
def test_a_recording_with_unread_labels_never_becomes_a_negative(read, name, text):
    files = {"train/a.wav": None, "train/a.txt": TRACK, "train/b.wav": None, f"train/{name}": text}
    with pytest.raises(UserError, match=name):
        read(files, without_labels="no_events")


def test_nor_does_one_in_which_detect_found_events(read, tmp_path):
    (tmp_path / "train").mkdir()
    Manifests().write(tmp_path / "train/b.txt", TRACK, Manifest([], {}))
    files = {"train/a.wav": None, "train/a.txt": TRACK, "train/b.wav": None}
    for choice in "error", "no_events":
        with pytest.raises(UserError, match=r"b\.txt was written by `detect`") as error:
            read(files, without_labels=choice)
        assert "no_events" not in str(error.value)
    assert "b.wav" in labels_of(read(files, ["train/b.txt"])["train"])


def test_files_that_hold_no_labels_are_named_and_stop_nothing(read, caplog):
    files = {"train/a.wav": None, "train/a.txt": TRACK, "train/b.wav": None, "train/b.png": ""}
    files |= {"train/sites.csv": "file,site,time\nb.wav,north,dawn\n", "train/gone.txt": TRACK}
    files["train/summary.txt"] = "DATE,LAT,LON,POWER(V)\n2024-May-01,51.5,52.5,5.9\n"
    assert list(read(files, without_labels="no_events")["train"].audio) == ["a.wav", "b.wav"]
    assert "sites.csv has no column" in caplog.text


def test_two_files_for_one_recording_must_agree(read):
    files = {"train/a.wav": None, "train/labels.csv": HEADER + "a.wav,0.5,1,dog\n"}
    tables = ["train/labels.csv", "train/old.csv"]
    assert len(read(files | {"train/old.csv": HEADER + "a,0.5,1.001,dog"})["train"].events) == 1
    for row, given in ("a,0.8,2,dog", ()), ("a,0.8,2,dog", tables), ("a,0.8,2,owl", ()):
        with pytest.raises(UserError, match=r"labels\.csv and \S*old\.csv both label"):
            read(files | {"train/old.csv": HEADER + row}, given)
    assert len(read(files, tables)["train"].events) == 2


def test_no_file_overrules_another(read):
    files = {"train/a.wav": None, "train/a.txt": TRACK, "l.csv": HEADER + "a,0,1,dog"}
    with pytest.raises(UserError, match=r"l\.csv and \S*a\.txt both label.*--ignore"):
        read(files, ["l.csv"])
    assert read(files, ["l.csv"], ignore=("train/*.txt",))["train"].events["onset"].tolist() == [0]


def test_tags_beside_times_must_agree(read):
    files = {"train/a.wav": None, "train/a.txt": TRACK}
    assert labels_of(read(files | {"train/m.csv": "file,label\na,Dog"})["train"]) == {
        "a.wav": "dog"
    }
    with pytest.raises(UserError, match="both label"):
        read(files | {"train/m.csv": "file,label\na,owl"})


def test_names_that_differ_in_letter_case_are_one_class(read):
    files = {"train/a.wav": None, "train/a.txt": "0\t1\tDOG\n1.5\t2\tDog"}
    train = read(files)["train"]
    assert (train.classes, train.events["event_label"].tolist()) == (("dog",), ["dog", "dog"])


def test_label_studios_uploads_find_their_recordings(read):
    def export(*names):
        done = [{"result": [{"value": {"start": 0, "end": 1, "labels": ["dog"]}}]}]
        uploads = (f"/data/upload/1/0a1b2c3d-{name}.wav" for name in names)
        return json.dumps([{"data": {"audio": one}, "annotations": done} for one in uploads])

    files = {f"train/{name}.wav": None for name in ("north 1", "south (3)", "c")}
    sets = read(files | {"e.json": export("north_1", "south_3", "c")}, ["e.json"])
    assert sorted(labels_of(sets["train"])) == ["c.wav", "north 1.wav", "south (3).wav"]
    with pytest.raises(UserError, match=r"names north-1\S*, and no recording .* may label"):
        read({"e.json": export("north-1", "south_3", "c")}, ["e.json"], without_labels="no_events")


def test_an_elan_file_labels_the_recording_that_it_links(read, tmp_path):
    (tmp_path / "train").mkdir()
    for name, linked in ("session", "a.wav"), ("b", "its old name.wav"):
        document = pympi.Eaf()
        document.add_linked_file(f"file:///D:/field/{linked}")
        document.add_annotation("default", 0, 1000, name)
        document.to_file(str(tmp_path / f"train/{name}.eaf"))
    train = read({"train/a.wav": None, "train/b.wav": None})["train"]
    assert labels_of(train) == {"a.wav": "session", "b.wav": "b"}


def test_an_elan_file_that_links_another_sites_audio_is_not_of_ours(read, tmp_path, clip):
    document = pympi.Eaf()
    document.add_linked_file(clip(tmp_path / "marsh/a.wav").as_uri())
    document.add_annotation("default", 0, 1000, "frog")
    document.to_file(str(tmp_path / "a.eaf"))
    with pytest.raises(UserError, match="found 0 of its 1"):
        read({"train/a.wav": None}, ["a.eaf"])


def test_ravens_selections_on_another_channel_are_unknown(read):
    table = "Selection,Channel,Begin Time (s),End Time (s),Annotation\n"
    table += "1,1,0,0.5,dog\n2,2,0.5,1,dog\n3,2,1.5,2,dog\n3,1,1.5,2,dog\n"
    files = {"train/a.wav": None, "train/a.selections.txt": table}
    train = read(files, channel=1)["train"]
    assert train.events["onset"].tolist() == [0, 1.5]
    assert train.annotated[["onset", "offset"]].to_numpy().tolist() == [[0, 0.5], [1, 2]]
    assert read(files, channel=1, columns=("channel=none",))["train"].annotated is None


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        ("IN FILE,CHANNEL,OFFSET,DURATION,MANUAL ID\na,0,0,1,dog\na,1,1,1,dog", ()),
        ("file,mic,start,end,label\na,1,0,1,dog\na,2,1,2,dog", ("channel=mic",)),
    ],
)
def test_so_are_other_tables_events(read, table, columns):
    train = read({"train/a.wav": None, "train/l.csv": table}, channel=1, columns=columns)["train"]
    assert train.events["offset"].tolist() == train.annotated["offset"].tolist() == [1]


def test_a_misspelt_folder_does_not_leave_silent_negatives(read):
    files = {f"train/{name}.wav": None for name in ("site1/a", "site2/b", "site2/c")}
    rows = "site2/b.wav,0,1,dog\nmarsh/c.wav,0,1,dog\n{}/a.wav,0,1,dog\n"
    with pytest.raises(UserError, match=r"^\S* names Site 1/a\.wav, .* may label \S*site1/a\.wav,"):
        read(
            files | {"l.csv": HEADER + rows.format("Site 1")}, ["l.csv"], without_labels="no_events"
        )
    sets = read({"l.csv": HEADER + rows.format("site1")}, ["l.csv"], without_labels="no_events")
    assert list(labels_of(sets["train"])) == ["site1/a.wav", "site2/b.wav"]
