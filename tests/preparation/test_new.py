import json
import os
import subprocess
import sys

import pytest
import yaml

from sed.config.training import fit_batch
from sed.errors import UserError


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
    assert settings(recipe).items() >= {"sample_rate": 32000, "frame_seconds": 0.02}.items()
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
    batch = ["train=12", "train_weak=2", "train_unlabelled=2"]
    assert fit_batch(batch, ["train", "train_weak", "train_unlabelled"]) == batch
    assert fit_batch(batch, ["train", "dev"]) == ["train=16"]
    assert fit_batch(batch, ["train_weak", "train_unlabelled"]) == ["train_weak=14", batch[2]]


@pytest.fixture
def recordings(tmp_path, clip):
    def write(track, seconds=2, names="abcd"):
        for name in names:
            path = clip(tmp_path / "audio" / f"{name}.wav", seconds, rate=1000)
            path.with_suffix(".txt").write_bytes(track)
        return tmp_path / "audio"

    return write


def test_split_by_folder_goes_by_the_top_level(recordings, tmp_path, sed, stage0):
    names = [f"all/site{site}/day{day}/a" for site in range(4) for day in range(3)]
    audio = recordings(b"0\t1\towl", names=names)
    sed("new", tmp_path / "recipe", "--train", audio, "--split_by", "folder")
    sets = stage0(tmp_path / "recipe").values()
    assert sum(len({name.split("/")[1] for name in one.audio}) for one in sets) == 4


def test_columns_encoding_and_channel_are_kept(recordings, tmp_path, sed, stage0):
    audio = recordings("Von;Bis;Art\n0,5;1;sýček\n".encode("cp1250"))
    options = "--train", audio, "--encoding", "cp1250", "--columns", "onset=Von", "offset=Bis"
    with pytest.raises(UserError, match="label=Atr: no label file has"):
        sed("new", tmp_path / "recipe", *options, "label=Atr")
    sed("new", tmp_path / "recipe", *options, "label=Art", "--channel", 1)
    for one in stage0(tmp_path / "recipe").values():
        assert one.classes == ("sýček",)
        assert {source.channel for source in one.audio.values()} == {1}
        assert json.loads((one.path / "info.json").read_text())["format_version"] == 2


def test_any_file_name_works(recordings, tmp_path, sed, stage0):
    audio = recordings(b"0\t1\towl")
    for old, new in ("a", "caf\udce9"), ("b", " tab\there"):
        for suffix in ".wav", ".txt":
            (audio / (old + suffix)).rename(audio / (new + suffix))
    sed("new", tmp_path / "recipe", "--train", audio)
    found = {
        n: s.path for one in stage0(tmp_path / "recipe").values() for n, s in one.audio.items()
    }
    assert found[r"caf\xe9.wav"] == audio / "caf\udce9.wav"
    assert set(found.values()) == set(audio.glob("*.wav"))


def test_events_far_past_the_end_are_refused(recordings, tmp_path, sed, caplog):
    with pytest.raises(UserError, match=r"a\.txt, row 1: the event ends at 2000 s.*samples"):
        sed("new", tmp_path / "recipe", "--train", recordings(b"0 2000 owl"))
    sed("new", tmp_path / "recipe", "--train", recordings(b"0 4 owl"))
    assert "4 events end over a second after their audio" in caplog.text


def test_new_asks_about_recordings_labelled_only_at_their_start(recordings, tmp_path, sed, stage0):
    audio = recordings(b"3\t4\towl\n29\t30\towl", seconds=120)
    with pytest.raises(UserError, match=r"4 recordings have labels only in .*--listened 30"):
        sed("new", tmp_path / "recipe", "--train", audio)
    sed("new", tmp_path / "recipe", "--train", audio, "--listened", "1:00")
    assert stage0(tmp_path / "recipe")["dev"].annotated.iloc[0, 1:].tolist() == [0, 60, ""]
    sed("new", tmp_path / "all", "--train", audio, "--listened", "all")
    sed("new", tmp_path / "late", "--train", recordings(b"3\t4\towl\n90\t91\towl", seconds=120))


def test_a_bout_that_happens_to_come_early_raises_no_question(recordings, tmp_path, sed):
    for name, start in zip("abcd", (0, 40, 70, 100), strict=True):
        bout = "".join(f"{start + n}\t{start + n}.5\towl\n" for n in range(10))
        audio = recordings(bout.encode(), seconds=120, names=name)
    sed("new", tmp_path / "recipe", "--train", audio, "--encoder", "none")
    assert (tmp_path / "recipe/local/recordings.yaml").exists()
