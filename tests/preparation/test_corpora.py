import json
import re
import runpy
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from sed.errors import UserError
from sed.formats.audio import AudioInfo
from sed.formats.labels import read_labels
from sed.preparation import build, checking, duplicates, splitting

ROOT = Path(__file__).resolve().parents[2]
STRONG = "filename\tonset\toffset\tevent_label\n"
EPIC_HEADER = "annotation_id,video_id,start_timestamp,stop_timestamp,class_id\n"


def script(corpus, name="prepare"):
    return runpy.run_path(str(ROOT / "egs" / corpus / "local" / f"{name}.py"))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def desed(tmp_path, clip):
    root = tmp_path / "desed corpus"
    for number, (name, (table, audio)) in enumerate(script("desed")["SETS"].items()):
        base = root / "dcase_synth" if "synthetic" in table else root
        count = 40 if name == "train_strong" else 2
        clips = [f"Yvideo{number}{n // 2:05d}_{n}.000_9.000.wav" for n in range(count)]
        clips = ["0.wav", "1.wav"] if "synthetic" in table else clips
        for file in clips:
            clip(base / "audio" / (audio or table) / file)
        header, row = {
            "train_weak": ("filename\tevent_labels\n", "\tDog,Cat\n"),
            "train_unlabelled": ("filename\n", "\n"),
        }.get(name, (STRONG, "\t0\t1\tDog\n"))
        write(base / f"metadata/{table}.tsv", header + "".join(file + row for file in clips))
    return root


def test_desed_has_the_same_dev_whichever_clips_vanish(desed, stage0, tmp_path):
    whole = stage0("desed", "--corpus", desed)
    assert {name: (one.kind, len(one.audio)) for name, one in whole.items()} == {
        "train_strong": ("strong", 36),
        "train_synthetic": ("strong", 2),
        "train_weak": ("weak", 2),
        "train_unlabelled": ("unlabelled", 2),
        "dev": ("strong", 6),
        "validation": ("strong", 2),
        "public_eval": ("strong", 2),
    }
    for path in sorted((desed / "audio/train/strong_label_real").iterdir())[::2]:
        path.unlink()
    assert (tmp_path / "data/corpus.txt").read_text() == f"{desed}\n"
    dev = stage0("desed")["dev"]
    assert len(dev.missing) == 2
    assert {*dev.audio, *dev.missing} == set(whole["dev"].audio)


def test_a_desed_clip_that_ends_before_its_labels_counts_as_missing(desed, stage0):
    table = desed / "metadata/validation/validation.tsv"
    short = read_labels(table).recordings[0]
    write(table, f"{table.read_text()}{short}\t8\t9\tCat\n")
    validation = stage0("desed", "--corpus", desed)["validation"]
    assert (list(validation.missing), len(validation.audio)) == ([short], 1)


def test_desed_real_tables(desed, real_labels, tmp_path, monkeypatch, caplog):
    for table in "train/audioset_strong", "train/weak", "validation/validation", "eval/public":
        shutil.copy(real_labels / f"desed/{Path(table).name}.tsv", desed / f"metadata/{table}.tsv")
    corpus = script("desed")["read_corpus"](desed)
    for name in "train_strong", "train_weak", "validation", "public_eval":
        for path in corpus.sets[name].audio.values():
            path.write_text(str(path))
    monkeypatch.setattr(build, "probe_audio", lambda source: AudioInfo(10.0, 44100))
    for module in duplicates, splitting:  # The files hold no audio, and trying them is slow.
        monkeypatch.setattr(module, "try_fingerprint", lambda source, whole=True: None)
    sets = build.build_sets(corpus, tmp_path / "data")
    validation = sets["validation"]
    assert len(validation.audio) == 1168
    assert len(validation.audio) - validation.events["filename"].nunique() == 15
    assert len(corpus.sets["validation"].events) == 4224
    assert re.search("train_strong: dropped 35 clips .* with validation", caplog.text)
    assert re.search("train_strong: dropped 2 clips .* with public_eval", caplog.text)
    held = {name[:12] for name in [*sets["dev"].audio, *validation.audio]}
    assert not held & {
        name[:12] for name in [*sets["train_strong"].audio, *sets["train_weak"].audio]
    }
    assert sets["dev"].audio.keys() & read_labels(real_labels / "desed/weak.tsv").recordings


def test_a_wrong_corpus_folder_is_named_and_not_remembered(stage0, tmp_path):
    with pytest.raises(UserError, match=r"has no metadata/train/audioset_strong\.tsv"):
        stage0("desed", "--corpus", tmp_path)
    assert not (tmp_path / "data/corpus.txt").exists()


def test_urbansed_as_its_archive_unpacks(tmp_path, clip, stage0):
    root = tmp_path / "downloads/URBAN-SED_v2.0.0"
    for split in "train", "validate", "test":
        clip(root / f"audio/{split}/{split}0.wav")
        write(root / f"annotations/{split}/{split}0.txt", "0.5\t2.0000000000000004\tsiren\n")
        write(root / f"annotations/{split}/._{split}0.txt", "\0")
    dev = stage0("urbansed")["dev"]
    assert dev.events.to_numpy().tolist() == [["validate0.wav", 0.5, 2, "siren"]]
    assert len(dev.classes) == 10
    clip(root / "audio/test/bare.wav")
    with pytest.raises(UserError, match=r"bare\.wav has no \.txt"):
        stage0("urbansed")


def test_epic_sounds_from_hdf5_and_wav(tmp_path, clip, stage0):
    root, videos = tmp_path / "epic", [f"P01_{n:02d}" for n in range(10)]
    clip(root / "wav/P02_01.wav")
    with h5py.File(root / "EPIC_audio.hdf5", "w") as store:
        store.update({video: np.zeros(48000, "float32") for video in [*videos, "P03_01"]})
    rows = "{0}_0,{0},00:00:00.500,00:00:01.000,15\n{0}_1,{0},00:00:00.750,00:00:01.500,15\n"
    write(root / "EPIC_Sounds_train.csv", EPIC_HEADER + "".join(map(rows.format, videos)))
    write(root / "EPIC_Sounds_validation.csv", EPIC_HEADER + rows.format("P02_01"))
    write(root / "EPIC_Sounds_recognition_test_timestamps.csv", EPIC_HEADER + rows.format("P03_01"))
    write(root / "EPIC_Sounds_detection_test_videos.csv", "video_id\nP04_01\n")
    sets = stage0("epic_sounds", "--corpus", root)
    counts = {name: (len(one.audio), len(one.segments)) for name, one in sets.items()}
    assert counts == {
        "train": (9, 18),
        "dev": (1, 2),
        "validation": (1, 2),
        "recognition_test": (1, 2),
    }
    assert sets["dev"].events["event_label"].tolist() == ["beep", "beep"]
    assert list(sets["dev"].durations.values()) == [2]
    assert sets["recognition_test"].segments["event_label"].tolist() == ["", ""]
    assert (len(sets["dev"].classes), sets["dev"].unscored_classes) == (44, ("background",))


def test_epic_sounds_real_tables(real_labels):
    epic, folder = script("epic_sounds"), real_labels / "epic_sounds"
    path = folder / "EPIC_Sounds_validation.csv"
    validation = epic["read_list"](path, {}, "validation")
    assert (len(validation.events), len(validation.audio)) == (8035, 137)
    assert validation.events["event_label"].nunique() == 44
    assert validation.events["event_label"].tolist() == epic["read_table"](path)["class"].tolist()
    tests = [
        epic["read_list"](folder / file, {}, name) for name, file in epic["TEST_LISTS"].items()
    ]
    assert (len(tests[0].segments), len(tests[1].audio)) == (5131, 23)


@pytest.mark.parametrize(
    ("system", "phases", "level"),
    [
        ({"encoder": "conv"}, [{"pretrained": "public"}], 0),
        ({"encoder": "resnet50"}, [{"pretrained": "random"}], 0),
        ({"encoder": "resnet50"}, [{"pretrained": "public", "pretext": "none"}], 1),
        ({"encoder": "passt"}, [{"pretrained": "public"}], 2),
        ({"encoder": "passt"}, [{"pretext": "shuffle"}, {"pretext": "none"}], 4),
        ({"encoder": "conv", "front_end": "whisper"}, [{"pretrained": "public"}], 5),
    ],
)
def test_the_challenge_is_told_the_level_of_pretraining(system, phases, level):
    phases = {number: {"settings": settings} for number, settings in enumerate(phases)}
    card = {"system": system, "provenance": {"phases": phases}}
    assert script("epic_sounds", "submission")["pretraining_level"](card) == level


def test_the_demo_makes_its_own_corpus(tmp_path):
    demo = script("demo")
    demo["SETS"].update({name: (12, bank) for name, (_, bank) in demo["SETS"].items()})
    demo["SOUNDS_PER_CLASS"].update(train=5, dev=5, test=5)
    demo["make_corpus"](tmp_path)
    sets = build.build_sets(demo["read_corpus"](tmp_path), tmp_path / "data")
    assert [one.kind for one in sets.values()] == [
        "strong",
        "weak",
        "unlabelled",
        "strong",
        "strong",
    ]
    assert {len(one.audio) for one in sets.values()} == {12}
    assert len(sets["test"].classes) == 5
    assert not checking.class_warnings(list(sets.values()))


def test_the_script_in_the_manual(tmp_path, clip, stage0):
    page = (ROOT / "docs/own_data.md").read_text(encoding="utf-8")
    write(tmp_path / "recipe/local/prepare.py", re.search(r"```python\n(.*?)```", page, re.S)[1])
    log = json.loads(re.search(r'`(\{"monday.*\})`', page)[1])
    for barn in "north", "south", "east", "west":
        write(tmp_path / f"farm/{barn}/log.json", json.dumps(log))
        for file in log:
            clip(tmp_path / "farm" / barn / file)
    sets = stage0(tmp_path / "recipe", "--corpus", tmp_path / "farm")
    assert {name: len(one.audio) for name, one in sets.items()} == {"train": 4, "dev": 2, "test": 2}
    assert sets["test"].events.to_numpy().tolist() == [["north/monday.wav", 0.5, 1.75, "cow"]]
