import os
import subprocess
import sys

import pytest
import yaml

from sed.errors import UserError
from sed.preparation.own.recipe import fit_batch


@pytest.fixture
def birds(tmp_path, clip):
    for n in range(10):
        path = clip(tmp_path / f"my birds/site{n % 5}/{n}.wav", rate=32000, hertz=9000)
        path.with_suffix(".txt").write_text("0.5\t0.6\tZaunkönig\n", encoding="utf-8")
    return tmp_path / "my birds"


def settings(recipe, method="jitter", preset="small"):
    return yaml.safe_load((recipe / method / "conf" / preset / "common.yaml").read_text())


def test_a_recipe_for_short_high_events(birds, tmp_path, sed, stage0):
    recipe = tmp_path / "my recipe"
    sed("new", recipe, "--train", birds)
    small = settings(recipe)
    fitted = {
        "sample_rate": 32000,
        "frame_seconds": 0.02,
        "hop_seconds": 0.01,
        "window_seconds": 2.08,
    }
    assert small.items() >= (fitted | {"remove_background": True}).items()
    assert [share.split("=")[0] for share in settings(recipe, preset="paper")["batch"]] == ["train"]
    assert (recipe / "python.txt").read_text() == f"{sys.executable}\n"
    assert not (recipe / "utils").is_symlink()
    for method in "jitter", "diffsed", "jitter_diffsed", "crnn":
        assert os.access(recipe / method / "run.sh", os.X_OK)
        assert all((recipe / method / link).exists() for link in ("path.sh", "cmd.sh", "utils"))
    assert {name: len(one.audio) for name, one in stage0(recipe).items()} == {
        "train": 7,
        "dev": 1,
        "test": 2,
    }
    for track in birds.rglob("*.txt"):
        track.write_text("0.5\t0.6\twren\n")
    assert stage0(recipe)["test"].classes == ("wren",)
    with pytest.raises(UserError, match="already exists"):
        sed("new", recipe, "--train", birds)


def test_a_recipe_for_long_low_events(tmp_path, clip, sed):
    for n in range(4):
        path = clip(tmp_path / f"audio/{n}.wav", seconds=12, rate=22050, hertz=500)
        path.with_suffix(".txt").write_text("0.5\t9\tengine\n")
    sed("new", tmp_path / "recipe", "--train", tmp_path / "audio")
    fitted = {"sample_rate": 16000, "frame_seconds": 0.08, "window_seconds": 10}
    assert settings(tmp_path / "recipe").items() >= (fitted | {"remove_background": False}).items()


def test_tags_alone_leave_out_the_event_decoders(tmp_path, clip, sed, stage0, capsys):
    names = [clip(tmp_path / f"audio/{n}.wav").name for n in range(8)]
    (tmp_path / "tags.csv").write_text("file,tags\n" + "".join(f"{name},dog\n" for name in names))
    recipe, spare = tmp_path / "recipe", clip(tmp_path / "audio/spare/a.wav").parent
    sed(
        "new",
        recipe,
        "--train",
        spare.parent,
        "--labels",
        tmp_path / "tags.csv",
        "--unlabelled",
        spare,
    )
    assert "Left out diffsed" in capsys.readouterr().out
    assert sorted(path.parent.name for path in recipe.glob("*/run.sh")) == ["crnn", "jitter"]
    assert {settings(recipe, preset=name)["select_by"] for name in ("small", "paper")} == {
        "tagging_f1"
    }
    kinds = {name: one.kind for name, one in stage0(recipe).items()}
    assert kinds == {
        "train_weak": "weak",
        "train_unlabelled": "unlabelled",
        "dev": "weak",
        "test": "weak",
    }


def test_split_by_folder_in_a_recipe_among_the_audio(birds, sed, stage0):
    (birds / "recipe").mkdir()
    sed("new", birds / "recipe", "--train", birds, "--split_by", "folder")
    sites = [
        {name.split("/")[0] for name in one.audio} for one in stage0(birds / "recipe").values()
    ]
    assert sum(map(len, sites)) == len(set().union(*sites)) == 5


def test_every_mistake_is_listed_and_nothing_is_left(birds, tmp_path, sed):
    (birds / "site0/0.txt").write_text("1\t2\tok\n5\t6\tlate\n")
    (birds / "site1/1.txt").write_text("soon\t2\tdog\n")
    (birds / "site2/2.txt").unlink()
    (birds / "site3/3.wav").write_bytes(b"")
    with pytest.raises(UserError, match="4 faults") as error:
        sed("new", tmp_path / "recipe", "--train", birds)
    for cause in "0.txt, row 2", "1.txt, row 1", "2.wav", "3.wav is empty":
        assert cause in str(error.value)
    assert list(tmp_path.iterdir()) == [birds]


def test_a_class_is_never_split_out_of_training(birds, tmp_path, sed):
    for track in birds.rglob("*.txt"):
        track.write_text(f"0.5\t0.6\tbird{track.stem}\n")
    with pytest.raises(UserError, match="too few recordings"):
        sed("new", tmp_path / "recipe", "--train", birds)


def test_new_needs_neither_torch_nor_a_utf8_terminal(birds, tmp_path):
    code = "import sys; from sed.cli.main import main; main(); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", code, "new", tmp_path / "recipe", "--train", birds]
    subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, check=True)


def test_a_batch_keeps_its_size():
    line = "[train=12, train_weak=2, train_unlabelled=2]"
    assert fit_batch(line, ["train", "train_weak", "train_unlabelled"]) == line
    assert fit_batch(line, ["train", "dev"]) == "[train=16]"
    assert (
        fit_batch(line, ["train_weak", "train_unlabelled"]) == "[train_weak=14, train_unlabelled=2]"
    )
