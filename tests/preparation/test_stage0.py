import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from sed.errors import UserError
from sed.events import event_table
from sed.files import exclusive
from sed.formats.datadir import read_data_folder
from sed.preparation import saving
from sed.preparation.build import build_sets
from sed.preparation.corpus import Corpus, Subset
from sed.preparation.saving import prepare


@pytest.fixture
def subset(clip, tmp_path):
    def make(prefix, count, events=None, **options):
        audio = {f"{prefix}{n}": clip(tmp_path / f"audio/{prefix}{n}.wav") for n in range(count)}
        rows = [(name, 0.5, 1.0, "dog") for name in audio] if events is None else events
        return Subset(audio, event_table(rows), **options)

    return make


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


def test_events_are_merged_and_counted(subset, data, caplog):
    rows = [("a0", 0, 1, "dog"), ("a0", 1, 2.9, "dog"), ("a0", 0.5, 0.5, "cat")]
    corpus = Corpus({"train": subset("a", 2, rows)})
    train = build_sets(corpus, data)["train"]
    assert train.events.to_numpy().tolist() == [["a0", 0, 2.9, "dog"], ["a0", 0.5, 0.6, "cat"]]
    assert list(train.audio) == ["a0", "a1"]
    assert "merged 1 events" in caplog.text
    assert len(build_sets(replace(corpus, merge=False), data)["train"].events) == 3


def test_missing_audio_is_counted_unless_all_is_gone(subset, data, sed, caplog):
    test = subset("t", 10)
    for name in "t3", "t7":
        test.audio[name].unlink()
    assert prepare(Corpus({"test": test}), data).split()[-6:] == [
        "test",
        "strong",
        "8",
        "0.00",
        "8",
        "2",
    ]
    assert read_data_folder(data / "test").missing == ("t3", "t7")
    sed("check", data)
    assert "covers 8 of 10" in caplog.text
    shutil.rmtree(test.audio["t0"].parent)
    with pytest.raises(UserError, match="found 0 of 10"):
        prepare(Corpus({"test": test}), data)


def test_all_faults_come_at_once(subset, data):
    rows = [("a0", 2.5, 3, "dog"), ("a0", 1, 0, "dog"), ("a0", 0, 1, "dgo"), ("typo", 0, 1, "dog")]
    train = subset("a", 2, rows)
    train.audio["a1"].write_bytes(train.audio["a1"].read_bytes()[:999])
    with pytest.raises(UserError, match="5 faults") as error:
        prepare(Corpus({"train": train}, classes=["dog"]), data)
    for cause in "past the end", "before the onset", "'dgo'", "typo", "a1.wav is truncated":
        assert cause in str(error.value)
    assert not (data / "train").exists()


def test_copies_are_dropped_from_training_but_silence_is_not(subset, data):
    train, dev, test = subset("a", 4), subset("d", 2), subset("t", 3)
    for source, copy in (
        (test.audio["t0"], train.audio["a0"]),
        (dev.audio["d0"], train.audio["a1"]),
        (test.audio["t1"], dev.audio["d1"]),
    ):
        shutil.copy(source, copy)
    for path in train.audio["a2"], test.audio["t2"]:
        soundfile.write(path, np.zeros(4000), 2000)
    sets = build_sets(Corpus({"train": train, "dev": dev, "test": test}), data)
    assert [list(one.audio) for one in sets.values()] == [["a2", "a3"], ["d0"], ["t0", "t1", "t2"]]


def test_a_split_keeps_origins_whole_and_every_class_in_training(subset, data):
    rows = [(f"a{n}", 0, 1, "dog") for n in range(60)] + [
        (f"a{n}", 0, 1, f"only{n}") for n in range(10)
    ]
    rows += [(f"a{n}", 0, 1, "rare") for n in (20, 30, 40)]
    train = subset("a", 60, rows, hold_out={"test": 0.2, "dev": 0.1})
    sets = build_sets(Corpus({"train": train}, origin=lambda name: str(int(name[1:]) // 2)), data)
    # Twelve recordings hold under a fifth of the 73 events, so test gets one more origin.
    assert [len(one.audio) for one in sets.values()] == [42, 6, 12]
    assert set(sets["train"].events["event_label"]) == set(sets["train"].classes)
    for one in sets.values():
        assert "rare" in set(one.events["event_label"])
        assert all(f"a{int(name[1:]) ^ 1}" in one.audio for name in one.audio)


def test_unchanged_work_is_skipped_and_stale_work_redone(subset, data, clip, caplog):
    train = subset("a", 2)
    prepare(Corpus({"train": train, "old": subset("o", 1)}), data)
    for skipped in False, True:
        prepare(Corpus({"train": train}), data)
        assert ("up to date" in caplog.text) == skipped
    assert not (data / "old").exists()
    (data / "train/events.tsv").unlink()
    prepare(Corpus({"train": train}), data)
    assert read_data_folder(data / "train").kind == "strong"
    clip(train.audio["a0"], seconds=3)
    prepare(Corpus({"train": train}), data)
    assert read_data_folder(data / "train").durations["a0"] == 3


def test_an_edited_file_is_kept_or_moved_aside(subset, data):
    corpus, events = Corpus({"train": subset("a", 2)}), data / "train/events.tsv"
    prepare(corpus, data)
    edited = events.read_text().replace("0.5", "0.25")
    events.write_text(edited)
    prepare(corpus, data)
    changed = Corpus({"train": subset("a", 3)})
    with pytest.raises(UserError, match="--force true"):
        prepare(changed, data)
    assert events.read_text() == edited
    prepare(changed, data, force=True)
    assert (data / "backup/train/events.tsv").read_text() == edited
    assert len(read_data_folder(data / "train").audio) == 3


def test_an_interrupted_run_is_finished_by_the_next(subset, data, monkeypatch):
    before = Corpus({"train": subset("a", 2), "test": subset("t", 2)})
    after = Corpus({"train": subset("a", 3), "test": subset("t", 3)})
    prepare(before, data)
    write_text = saving.write_text

    def die_in_the_second_set(path, text):
        if "test" in path.parent.name:
            raise KeyboardInterrupt
        write_text(path, text)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(saving, "write_text", die_in_the_second_set)
        prepare(after, data)
    assert [len(read_data_folder(data / name).audio) for name in after.sets] == [3, 2]
    prepare(after, data)
    assert [len(read_data_folder(data / name).audio) for name in after.sets] == [3, 3]


def test_one_writer_at_a_time(subset, data):
    with exclusive(data / "sets"), pytest.raises(UserError, match="another run"):
        prepare(Corpus({"train": subset("a", 1)}), data)


def test_check_lists_everything_in_one_pass(data, clip, sed):
    files = {
        "train/wav.scp": "a a.wav\nb gone.wav\nc sox c.wav - |\nd nan.wav\n",
        "train/utt2dur": "a 7\nb 2\n",
        "train/classes.txt": "dog\n",
        "train/events.tsv": "filename onset offset label\na 2 1 dog\na 8 9 dog\nb 0 1 cat\nz\n",
        "test/wav.scp": "x ../train/a.wav\n",
        "test/classes.txt": "cat\n",
    }
    clip(data / "train/a.wav")
    soundfile.write(data / "train/nan.wav", [0, np.nan], 2000, "FLOAT")
    for name, text in files.items():
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).write_text(text)
    with pytest.raises(UserError) as error:
        sed("check", data, "--decode", "true")
    for cause in (
        *("wav.scp, row 3", "row 2: the offset", "row 3: the onset", "row 4: 'cat'", "lacks (z)"),
        *("says nothing of 1", "gone.wav", "NaN", "lasts 2 s", "differs from", "shares 1"),
    ):
        assert cause in str(error.value)
