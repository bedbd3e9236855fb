import pytest

from sed.errors import UserError
from sed.events import event_table
from sed.labels.classes import read_class_map

MODEL = ["Speech", "Dog", "Bark", "Siren"]


@pytest.fixture
def read(tmp_path):
    def read(text, classes=MODEL, labels=(), **options):
        (tmp_path / "map.csv").write_text(text)
        return read_class_map(tmp_path / "map.csv", classes, labels, **options)

    return read


@pytest.mark.parametrize(
    "text", ["theirs,mine\nDog,pet\nbark,Pet\n", "DOG;pet\nBark;pet\nSiren;\n"]
)
def test_a_sound_that_two_classes_report_counts_once_and_a_second_mapping_changes_nothing(
    read, text, caplog
):
    rows = [("a", 0, 2, "Dog", 0.5), ("a", 1, 3, "Bark", 0.7), ("a", 0, 9, "Speech", 0.9)]
    found = read(text).apply(event_table(rows, confidence=True))
    assert found.values.tolist() == [["a", 0, 3, "pet", 0.7]]
    assert read(text, ["pet"]).apply(found).equals(found)
    assert "warning" not in caplog.text


@pytest.mark.parametrize("rows", ["Speech,alice\nspeech,Bob\n", "alice,Speech\nbob,Speech\n"])
def test_several_label_classes_may_be_one(read, rows):
    names = read(f"a,b\n{rows}", labels=["alice", "bob", "siren"], complete=True)
    assert names.detected == {"Speech": "Speech", "Siren": "siren"}
    truth = event_table([("a", 0, 2, "alice"), ("a", 1, 3, "bob"), ("a", 2, 3, "siren")])
    expected = [["a", 0, 3, "Speech"], ["a", 2, 3, "siren"]]
    assert names.apply_to_labels(truth).values.tolist() == expected
    assert read(f"a,b\n{rows}", complete=True).detected == {"Speech": "Speech"}


def test_rows_that_match_nothing_are_told_or_refused(read, caplog):
    text = "yamnet,mine\nDog,dog\nBarks,dog\n"
    assert read(text).detected == {"Dog": "dog"}
    assert "match no class here: Barks" in caplog.text
    with pytest.raises(UserError, match=r"map\.csv, first column: the model has no class 'Barks'"):
        read(text, complete=True)
    with pytest.raises(UserError, match="'Dog' and 'Bark' share 'pet'"):
        read("a,b\nDog,pet\nDog,wolf\nBark,pet\n")
