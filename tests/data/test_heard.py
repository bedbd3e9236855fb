import shutil

import pytest
from support import dump, export, folders, train, words

from sed.cli.main import run_command
from sed.errors import UserError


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
