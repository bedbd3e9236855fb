"""Names of two sites, and the verdicts of several listeners."""

import shutil

import pytest

from sed.errors import UserError
from sed.formats.labels import ReadOptions
from sed.labels.detections import read_detections
from sed.labels.loader import load_annotations
from sed.labels.matching import match_recordings

HEADER = "filename,onset,offset,event_label"


@pytest.fixture
def write(tmp_path):
    def write(name, text=None):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name if text is None else text)
        return path

    return write


@pytest.fixture
def wood(write):
    """One of two sites whose recorders use the same names. Only names and bytes matter here."""
    for name in "x.wav", "Data/y.wav":
        write(f"rec/marsh/{name}")
    return {name: write(f"rec/wood/{name}") for name in ("x.wav", "Data/y.wav")}


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("X.flac", "x.wav"),
        ("rec/wood/x.wav", "x.wav"),
        ("{tmp}/rec/wood/Data/y.wav", "Data/y.wav"),
        (r"D:\field\wood\x.wav", "x.wav"),
        (r"D:\field\wood\Data\y.wav", "Data/y.wav"),
        ("marsh/x.wav", None),
        ("marsh/Data/y.wav", None),
        ("{tmp}/rec/marsh/x.wav", None),
        ("{tmp}/rec/marsh/Data/y.wav", None),
        (r"D:\field\marsh\x.wav", None),
        (r"D:\field\marsh\Data\y.wav", None),
    ],
)
def test_a_folder_in_a_name_never_contradicts_the_audios(wood, tmp_path, name, meant):
    name = name.format(tmp=tmp_path)
    assert match_recordings([name], wood).get(name) == meant
    assert name in match_recordings([name], wood, any_folder=True)


def test_a_copy_of_the_named_file_is_that_recording(wood, tmp_path):
    name = str(shutil.copytree(tmp_path / "rec/wood", tmp_path / "card") / "x.wav")
    assert match_recordings([name], wood) == {name: "x.wav"}


def test_two_names_are_not_one_recording(write):
    audio = {"day1/a.wav": write("wood/day1/a.wav"), "day1/b.wav": write("wood/day1/b.wav")}
    names = "D:/wood/day1/a.wav", "D:/marsh/day1/a.wav", "D:/marsh/day1/b.wav"
    assert match_recordings(names, audio) == {names[0]: "day1/a.wav"}
    assert match_recordings(["x/a.wav", "y/a.wav"], ["a.wav"]) == {}


def test_another_sites_labels_are_left_out_or_refused(wood, write, tmp_path):
    table = write("l.csv", f"{HEADER}\nmarsh/x.wav,0,1,frog\nwood/Data/y.wav,0,1,owl\n")
    labels = load_annotations([table], recordings=wood)
    assert labels.recordings == ("Data/y.wav",) and "marsh/x.wav" in labels.notes[0]
    table = write("l.csv", f"{HEADER},site\nx.wav,0,1,frog,marsh\nx.wav,0,1,owl,wood\n")
    with pytest.raises(UserError, match="--columns folder=site"):
        load_annotations([table], recordings=wood)
    labels = load_annotations([table], ReadOptions.parse(["folder=site"], None), wood)
    assert labels.events["event_label"].tolist() == ["owl"]
    write("out/marsh/x.txt", "0\t1\tfrog")
    write("out/wood/Data/y.txt", "0\t1\towl")
    assert load_annotations([tmp_path / "out"], recordings=wood).recordings == ("Data/y.wav",)
    for path in (
        write("x.csv", f"{HEADER}\nmarsh/x.wav,0,1,frog"),
        write("rec/marsh/x.txt", "0 1 frog"),
    ):
        with pytest.raises(UserError, match=r"found 0 of its 1 .*--columns folder=none"):
            load_annotations([path], recordings=wood)
        anywhere = ReadOptions.parse(["folder=none"], None)
        assert load_annotations([path], anywhere, wood).recordings == ("x.wav",)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("labels/marsh/x.txt", "0 1 frog"),
        ("rec/marsh/labels/all.csv", f"{HEADER}\nx.wav,0,1,frog"),
        ("labels/marsh/all.csv", f"{HEADER}\nData/y.wav,0,1,frog"),
        ("labels/x.csv", f"{HEADER}\nD:/field/marsh/x.wav,0,1,frog"),
        ("rec/wood/all.csv", f"{HEADER}\nmarsh/x.wav,0,1,frog"),
    ],
)
def test_labels_filed_under_another_site_are_that_sites(wood, write, file, text):
    with pytest.raises(UserError, match="found 0 of its 1"):
        load_annotations([write(file, text)], recordings=wood)
    own = write(file.replace("marsh", "wood"), text.replace("marsh", "wood"))
    assert len(load_annotations([own], recordings=wood).events) == 1


@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("rec/wood/all.csv", ["old/x.wav", "old/Data/y.wav"]),
        ("rec/wood/all.csv", [r"D:\card\x.wav", r"D:\card\Data\y.wav"]),
        ("labels/marsh/all.csv", ["wood/x.wav", "wood/Data/y.wav"]),
        ("all.csv", ["s3://field/wood/x.wav", "s3://field/wood/Data/y.wav"]),
    ],
)
def test_a_table_follows_its_audio(wood, write, file, names):
    table = write(file, HEADER + "".join(f"\n{name},0,1,owl" for name in names))
    assert load_annotations([table], recordings=wood).recordings == tuple(wood)


def test_full_and_short_paths_may_share_a_table(write):
    audio = {name: write(f"wood/{name}") for name in ("a.wav", "b.wav")}
    assert len(match_recordings(["wood/a.wav", "D:/field/wood/b.wav"], audio)) == 2


def test_a_listeners_later_save_takes_the_place_of_the_earlier(write):
    def save(listener, time, *verdicts):
        rows = "".join(f"\na.wav,{n},{n + 1},owl,{one}" for n, one in enumerate(verdicts))
        return write(f"review.{listener}.20240501-{time}.verdicts.tsv", f"{HEADER},verdict{rows}")

    ann = [save("ann", "120000", "reject", "accept", ""), save("ann", "110000", *["accept"] * 3)]
    labels = load_annotations(ann)
    assert (labels.events["onset"].tolist(), labels.disputed) == ([1, 2], 0)
    assert load_annotations([*ann, save("bo", "130000", "", "reject", "")]).disputed == 1


@pytest.mark.parametrize(
    ("votes", "events", "known", "disputed"),
    [
        (["accept,", "accept,"], ["owl"], ["owl"], 0),
        (["accept,", "reject,"], [], [], 1),
        (["accept,", "reject,", "reject,"], [], ["owl"], 0),
        (["accept,", ",", "reject,", "accept,"], ["owl"], ["owl"], 0),
        (["accept,", "relabel,jay"], [], [], 1),
        (["reject,", "relabel,jay"], ["jay"], ["jay", "owl"], 0),
        (["relabel,wren", "relabel,jay"], [], ["owl"], 0),
    ],
)
def test_listeners_vote_in_any_order(write, votes, events, known, disputed):
    # Raven and spreadsheets round the times, and Raven writes the whole path.
    rows = [f"{'/rec/' * (n % 2)}a.wav,{1 + n / 1000},2,owl,{one}" for n, one in enumerate(votes)]
    for order in rows, rows[::-1]:
        files = [write(f"{n}.csv", f"{HEADER},verdict,new_label\n{r}") for n, r in enumerate(order)]
        labels = load_annotations(files, recordings=["a.wav"])
        assert load_annotations(files).disputed == disputed
        assert labels.events["event_label"].tolist() == events
        assert labels.annotated({})["event_label"].tolist() == known
        assert labels.disputed == disputed == sum("1 spans are disputed" in n for n in labels.notes)


def test_a_rejection_of_a_labelled_event_is_a_dispute(write):
    files = write("a.txt", "1\t3\towl"), write("r.csv", f"{HEADER},verdict\na,2,4,owl,reject")
    known = load_annotations(files).annotated({"a": 9})
    assert known[["onset", "offset"]].to_numpy().tolist() == [[0, 2], [3, 9]]


def test_listed_classes_may_differ_only_in_letter_case(write):
    table = write("set/events.tsv", f"{HEADER},confidence\nx,0,1,A,1\nx,1,2,a,1")
    assert read_detections(table)["event_label"].nunique() == 1
    assert read_detections(table, classes=["A", "a"])["event_label"].tolist() == ["A", "a"]
    write("set/wav.scp")
    write("set/classes.txt", "A\na")
    assert load_annotations([table]).classes() == {"A", "a"}
