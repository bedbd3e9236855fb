import hashlib
import shutil
from dataclasses import replace

import pytest
import soundfile
from support import RATE, dump, export, folders, random_clips, tones, train, words, write_set

from sed.cache import digest
from sed.cli.main import run_command
from sed.data.store import AudioStore
from sed.errors import UserError
from sed.experiment.leakage import DataHistory
from sed.files import read_json, write_json
from sed.formats.audio import AudioSource
from sed.formats.datadir import read_data_folder, write_data_folder


@pytest.fixture
def root(tone_corpus, tmp_path):
    """A trained and exported model, with data folders that a test may split anew."""
    shutil.copytree(tone_corpus / "data", tmp_path / "data")
    dump(tmp_path)
    train(tmp_path, tmp_path / "exp", "adapt", batch=["train=2", "train_weak=2"], max_steps=1)
    train(tmp_path, tmp_path / "exp", init="adapt", max_steps=1)
    export(tmp_path, tmp_path / "exp")
    return tmp_path


def move(root, source, target):
    shutil.rmtree(root / "data" / target)
    shutil.copytree(root / "data" / source, root / "data" / target)
    dump(root)


def decode(root, *sets):
    run_command(["decode", *words(exp=root / "exp", sets=list(sets), ngpu=0, **folders(root))])


@pytest.mark.parametrize("source", ["train", "train_weak", "dev"])
def test_a_model_is_not_tested_on_what_any_of_its_phases_heard(root, source):
    decode(root, "test", source)
    move(root, source, "test")
    with pytest.raises(UserError, match=f"recordings of test .* were in {source} when"):
        decode(root, "test")


def test_a_model_is_not_tuned_on_its_training_clips(root):
    move(root, "train", "dev")
    with pytest.raises(UserError, match=r"32 recordings of dev .* were in train when"):
        export(root, root / "exp", tune="thresholds")


def test_a_training_clip_is_known_under_another_path_and_format(root):
    train_set, test_set = (read_data_folder(root / "data" / name) for name in ("train", "test"))
    samples, rate = soundfile.read(next(iter(train_set.audio.values())).path, dtype="int16")
    soundfile.write(root / "moved.mp3", samples, rate)
    name = list(test_set.audio)[3]
    audio = {**test_set.audio, name: AudioSource(root / "moved.mp3")}
    write_data_folder(replace(test_set, audio=audio))
    dump(root)
    with pytest.raises(UserError, match=f"1 recordings of test .*{name}.* were in train when"):
        decode(root, "test")


def test_fine_tuning_carries_the_history_of_every_ancestor(root):
    """The second model is trained on other clips than the first, and the third tested on those."""
    first, second = root / "exp/model", root / "second"
    train(root, second, batch=["train_unlabelled=1", "train_weak=2"], init_model=first, max_steps=1)
    export(root, second, tune="none")
    (ancestor,) = read_json(second / "model/model.json")["provenance"]["ancestors"]
    assert ancestor["model"] == str(first)
    move(root, "train", "test")
    with pytest.raises(UserError, match=r"32 recordings of test .* in train when the --init_model"):
        train(root, root / "third", batch=["train_weak=2"], init_model=second / "model")
    assert not list((root / "third").rglob("checkpoint*"))


def test_training_on_a_test_set_is_refused_before_it_starts(root):
    with pytest.raises(UserError, match="batch names test"):
        train(root, root / "other", batch=["test=2"])
    move(root, "train", "test")
    with pytest.raises(UserError, match=r"recordings of test .* are in train too"):
        train(root, root / "other")


def stores_with(root, samples, **copies):
    """Sets of six clips each, of which so many are `samples`."""
    for seed, (name, count) in enumerate(copies.items()):
        write_set(root / "data" / name, random_clips(6, seed))
        for source in list(read_data_folder(root / "data" / name).audio.values())[:count]:
            soundfile.write(source.path, samples, RATE)
    dump(root)
    return {n: AudioStore(read_data_folder(root / "data" / n), root / "dump", RATE) for n in copies}


def is_refused(root, stores):
    try:
        DataHistory.read([root]).refuse_leakage("test", stores["test"])
    except UserError:
        return True
    return False


@pytest.mark.parametrize(("gain", "copies"), [(1, (5, 1)), (1, (1, 5)), (0, (1, 1))])
def test_any_number_of_copies_is_leakage_but_silence_is_not(tmp_path, gain, copies):
    samples = gain * tones([(0, 2, "low")], 2.56)
    stores, history = stores_with(tmp_path, samples, train=copies[0], test=copies[1]), DataHistory()
    history.add("train", stores["train"])
    history.write(tmp_path)
    assert is_refused(tmp_path, stores) == bool(gain)


@pytest.mark.parametrize("by", ["path", "samples"])
def test_a_history_of_version_1_is_read(tmp_path, by):
    stores = stores_with(tmp_path, None, train=0, test=0)
    path = next(iter(stores["train"].folder.audio.values())).path
    samples = hashlib.sha256(soundfile.read(path, dtype="float32")[0].tobytes()).hexdigest()
    known = digest([str(path), None] if by == "path" else samples)
    write_json(tmp_path / "heard.json", {"format_version": 1, "sets": {"train": [known]}})
    assert not is_refused(tmp_path, stores)
    assert is_refused(tmp_path, {"test": stores["train"]})
