"""Verdicts, annotated ranges, soft labels and folders of different classes, in a user's recipe."""

import pytest
import yaml

from sed.annotations import known_ranges
from sed.errors import UserError

HEADER = "file,start,end,label\n"
REVIEW = "filename,onset,offset,event_label,confidence,verdict,new_label\n"


def audio(names, folder="train"):
    return {f"{folder}/{name}.wav": None for name in names}


def rows(table):
    return None if table is None else sorted(map(tuple, table.to_numpy().tolist()))


@pytest.mark.parametrize("choice", ["error", "no_events", "unlabelled"])
def test_rounds_of_verdicts_add_up_and_leave_the_rest_unknown(read, choice):
    first = REVIEW + "a.wav,0,1,dog,0.2,accept,\nb.wav,0,1,dog,0.9,,\nc.wav,0,1,dog,0.9,,\n"
    second = REVIEW + "a.wav,1.5,2,dog,0.9,relabel,owl\nb.wav,0,1,dog,0.9,reject,\n"
    files = audio("abcd") | {"1.csv": first, "2.csv": second + "b.wav,0,1,cat,0.9,reject,"}
    sets = read(files, ["1.csv", "2.csv"], without_labels=choice)
    assert list(sets["train"].audio) == ["a.wav", "b.wav"]
    assert sets["train"].classes == ("dog", "owl")
    assert rows(sets["train"].events) == [("a.wav", 0, 1, "dog"), ("a.wav", 1.5, 2, "owl")]
    assert rows(sets["train"].annotated) == [
        ("a.wav", 0, 1, "dog"),
        ("a.wav", 1.5, 2, "dog"),
        ("a.wav", 1.5, 2, "owl"),
        ("b.wav", 0, 1, "dog"),
    ]
    spare = sets.get("train_unlabelled")
    assert (spare and list(spare.audio)) == (["c.wav", "d.wav"] if choice == "unlabelled" else None)


def test_verdicts_add_to_complete_labels_which_say_nothing_of_a_new_class(read):
    review = REVIEW + "a.wav,1,2,owl,0.9,accept,\na.wav,1.5,2,dog,0.9,,\n"
    files = audio("a") | {"train/a.txt": "0\t1\tdog", "review.csv": review}
    train = read(files, ["review.csv"])["train"]
    assert rows(train.events) == [("a.wav", 0, 1, "dog"), ("a.wav", 1, 2, "owl")]
    assert rows(train.annotated) == [("a.wav", 0, 2, "dog"), ("a.wav", 1, 2, "owl")]
    with pytest.raises(UserError, match=r"1 recordings have no labels \(\S*test/x.wav"):
        read(files | audio("x", "test"), ["review.csv"])


@pytest.mark.parametrize("folder", ["train/", "labels/"])
def test_a_users_own_ranges(read, folder, caplog):
    files = audio("abcd") | {
        f"{folder}all.csv": HEADER + "a,0.5,1,dog\nc,0,1,dog\n",
        f"{folder}annotated.tsv": HEADER + "a,0,1.5,\nb,1,9,dog\n",
    }
    sets = read(files, [f"{folder}all.csv"])
    assert list(sets["train"].audio) == ["a.wav", "b.wav"]
    assert rows(sets["train"].annotated) == [("a.wav", 0, 1.5, ""), ("b.wav", 1, 2, "dog")]
    assert sets["test"].annotated is None
    assert "1 recordings have labels, but no row in annotated.tsv" in caplog.text


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"train/annotated.tsv": HEADER}, "has no rows"),
        ({"train/annotated.csv": HEADER + "a,0,1,dog"}, r"save it as annotated\.tsv"),
        ({"train/annotated.tsv": HEADER + "a,x,1,"}, r"annotated\.tsv, row 2"),
        ({"train/annotated.tsv": HEADER + "a,5,9,"}, r"annotated\.tsv, row 2: .*past the end"),
        ({"train/annotated.tsv": HEADER + "z,0,1,"}, "found 0 of its 1 recordings"),
        (audio("b") | {"train/annotated.tsv": HEADER + "b,0,1,", "train/b.json": "{}"}, r"b\.json"),
    ],
)
def test_ranges_are_never_passed_over(read, files, cause):
    with pytest.raises(UserError, match=cause):
        read(audio("a") | {"train/a.txt": "0\t1\tdog"} | files)


def test_ranges_in_a_subfolder_hold_only_there(read):
    files = audio(["x/a", "x/b", "y/c"]) | {"train/x/annotated.tsv": HEADER + "a,0,1,"}
    train = read(files | {"train/y/c.txt": "0\t1\tdog"})["train"]
    assert rows(train.annotated) == [("x/a.wav", 0, 1, ""), ("y/c.wav", 0, 2, "")]


def test_soft_labels_are_not_merged(read):
    files = audio("ab") | {"train/a.txt": "0\t1\tdog\t0.9\n1\t2\tdog\t0.2"}
    files["train/b.txt"] = "0\t1\tdog\n1\t2\tdog"
    assert rows(read(files)["train"].events) == [
        ("a.wav", 0, 1, "dog", 0.9),
        ("a.wav", 1, 2, "dog", 0.2),
        ("b.wav", 0, 2, "dog", 1),
    ]


def test_the_confidences_of_a_named_table_are_soft_labels(read):
    table = "file,start,end,label,confidence\na,0,1,dog,{}\n"
    files = audio("a") | {"l.csv": table.format(0.7)}
    assert rows(read(files, ["l.csv"])["train"].events) == [("a.wav", 0, 1, "dog", 0.7)]
    assert rows(read(files, ["l.csv"], soft_labels=False)["train"].events) == [
        ("a.wav", 0, 1, "dog")
    ]
    with pytest.raises(UserError, match=r"l\.csv, row 2: the confidence 70 is not between"):
        read(files | {"l.csv": table.format(70)}, ["l.csv"])


def test_a_split_and_the_steps_follow_what_is_known(tmp_path, clip, sed, stage0, capsys):
    for n in range(30):
        clip(tmp_path / f"audio/{n}.wav", seconds=60, rate=1000)
    accepted = "".join(f"{n}.wav,0,1,owl,0.9,accept,\n" for n in range(10))
    (review := tmp_path / "review.csv").write_text(REVIEW + accepted)
    words = "new", tmp_path / "recipe", "--train", tmp_path / "audio", "--labels", review
    with pytest.raises(UserError, match="never say where owl is absent"):
        sed(*words)
    rejected = "".join(f"{n}.wav,3,5,owl,0.9,reject,\n" for n in range(10))
    others = "".join(f"{n}.wav,3,5,cat,0.9,reject,\n" for n in range(10, 20))
    review.write_text(REVIEW + accepted + rejected + others)
    sed(*words, "--encoder", "none")
    assert f"7 labels in {7 * 3 / 60:g} minutes" in capsys.readouterr().out
    sets = stage0(tmp_path / "recipe")
    known = {name: one.annotated["filename"].nunique() for name, one in sets.items()}
    assert known == {"train": 7, "dev": 1, "test": 2}
    review.write_text(REVIEW + accepted + rejected.replace(",5,", ",6,") + others)
    assert stage0(tmp_path / "recipe")["dev"].annotated["offset"].max() == 6


def test_folders_with_different_classes(tmp_path, clip, sed, stage0, capsys, caplog):
    tracks = {"dogs": "0\t1\tdog", "birds": "0\t1\towl\n1\t1.5\tjay", "quiet": ""}
    for folder, track in tracks.items():
        for n in range(3):
            clip(tmp_path / f"{folder}/{n}.wav").with_suffix(".txt").write_text(track)
    recipe, folders = tmp_path / "recipe", [w for f in tracks for w in ("--train", tmp_path / f)]

    def covered():
        found = {}
        for one in stage0(recipe).values():
            for name, *_, label in rows(
                known_ranges(one.annotated, one.durations, one.classes).table()
            ):
                found.setdefault(name.split("/")[0], set()).add(label)
        return {folder: " ".join(sorted(classes)) for folder, classes in found.items()}

    with pytest.raises(UserError, match="no label has the class 'owls'"):
        sed("new", recipe, *folders, "--covers", tmp_path / "dogs", "dog", "owls")
    sed("new", recipe, *folders, "--covers", tmp_path / "dogs", "dog", "Owl")
    assert f"{tmp_path / 'birds'}: jay, owl" in caplog.text
    assert covered() == {"dogs": "dog owl", "birds": "jay owl", "quiet": "dog jay owl"}
    file = recipe / "local/recordings.yaml"
    sources = yaml.safe_load(file.read_text())
    file.write_text(yaml.safe_dump(sources | {"covers": {}}))
    assert covered()["dogs"] == "dog"
    del sources["covers"]
    file.write_text(yaml.safe_dump(sources | {"format_version": 1}))
    assert set(covered().values()) == {"dog jay owl"}


def test_clips_sorted_into_folders_by_their_tags_cover_every_class(tmp_path, clip, sed, stage0):
    names = [clip(tmp_path / f"{tag}/{n}.wav") for tag in ("dog", "owl") for n in range(4)]
    table = tmp_path / "tags.csv"
    table.write_text("file,tags\n" + "".join(f"{name},{name.parent.name}\n" for name in names))
    folders = "--train", tmp_path / "dog", "--train", tmp_path / "owl"
    sed("new", tmp_path / "recipe", *folders, "--labels", table)
    assert all(one.annotated is None for one in stage0(tmp_path / "recipe").values())
