"""Stale, damaged and edited results of stages 1 and 5 to 7."""

import hashlib
import logging
import shutil

import pytest
import soundfile
from experiment.test_cache import room_for
from support import RATE, dump, export, folders, random_clips, tones, train, words, write_set

from sed.cache import digest, file_identity
from sed.cli.main import run_command
from sed.data.store import AudioStore
from sed.errors import UserError
from sed.files import read_json, write_json
from sed.formats.datadir import read_data_folder


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    for seed, name in enumerate(["train", "dev", "test"]):
        write_set(root / "data" / name, random_clips(4, seed))
        scp = root / "data" / name / "wav.scp"
        scp.write_text(scp.read_text().replace(str(root), "../.."))
    dump(root)
    train(root, root / "exp", max_steps=1)
    export(root, root / "exp", tune="thresholds")
    decode(root)
    return root


@pytest.fixture
def root(finished, tmp_path, caplog):
    """A recipe that has been moved since it ran."""
    caplog.set_level(logging.INFO, "sed")
    return shutil.copytree(finished, tmp_path / "moved")


def decode(root):
    run_command(["decode", *words(exp=root / "exp", sets="test", ngpu=0, **folders(root))])


def report(root):
    run_command(
        ["report", *words(exp=root / "exp", datadir=root / "data", sets="test", bootstrap=9)]
    )


def store_of(root, name="test"):
    return AudioStore(read_data_folder(root / "data" / name), root / "dump", RATE)


def dumped(root):
    return {path.name for path in (root / "dump").rglob("*.h5")}


def damage(path, how):
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(
        content[:middle] + (b"" if how == "cut" else b"\xff" * 8 + content[middle + 8 :])
    )
    return content


def test_a_moved_recipe_does_nothing_again(root, finished, caplog):
    dump(root)
    export(root, root / "exp", tune="thresholds")
    decode(root)
    assert caplog.text.count("skipped") == 3
    assert dumped(root) == dumped(finished)


def test_recipes_that_share_a_dump_spare_each_other_and_the_user(root, finished, tmp_path):
    mine = root / "dump" / str(RATE) / "mine.h5"
    mine.write_text("mine")
    write_set(tmp_path / "other/data/test", random_clips(2, 9))
    run_command(
        ["dump", *words(sample_rate=RATE, datadir=tmp_path / "other/data", dumpdir=root / "dump")]
    )
    assert store_of(root).shards[0].path.exists()
    shutil.rmtree(tmp_path / "other")
    dump(root)
    assert dumped(root) == dumped(finished) | {mine.name}


@pytest.mark.parametrize("how", ["cut", "overwritten"])
def test_a_damaged_shard_and_damaged_outputs_on_dev_are_rebuilt(root, how):
    before = store_of(root).fingerprint()
    damage(shard := store_of(root).shards[0].path, how)
    with pytest.raises(UserError, match=f"{shard.name} is damaged.*--stage 1"):
        decode(root)
    dump(root)
    assert store_of(root).fingerprint() == before
    (kept,) = (root / "exp/tune").glob("*.npz")
    size = len(damage(kept, how))
    spoilt = file_identity(kept)
    export(root, root / "exp", tune="median")
    assert kept.stat().st_size == size and file_identity(kept) != spoilt


@pytest.mark.parametrize("name", ["events.tsv", "scores/*0*", "done.json"])
def test_damaged_decoded_files_are_named_and_rebuilt(root, name):
    path = next((root / "exp/decode/test").glob(name))
    (root / "exp/decode/test/notes.txt").write_text("mine")
    content = damage(path, "cut")
    with pytest.raises(UserError, match=f"{path.name}.*--stage 6"):
        report(root)
    decode(root)
    assert path.read_bytes() == content
    assert (root / "exp/decode/test/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("changed", ["model", "audio"])
def test_only_the_present_model_on_the_present_audio_is_scored(root, changed, version):
    if version == 1:
        model = digest(
            [file_identity(root / "exp/model" / n) for n in ("model.json", "model.safetensors")]
        )
        stamp = {"inputs": digest([model, store_of(root).fingerprint()])}
        for name in "started.json", "done.json":
            write_json(root / "exp/decode/test" / name, stamp)
    report(root)
    if changed == "model":
        export(root, root / "exp", threshold=0.01, tune="none")
    else:
        soundfile.write(next(root.glob("audio/test*")), tones([], 2.56, seed=99), RATE)
    with pytest.raises(UserError, match="run stage 6"):
        report(root)
    dump(root)
    decode(root)
    report(root)
    assert not list(root.rglob("*.backup*"))


def test_the_users_files_and_edits_are_kept(root):
    exp, card = root / "exp", root / "exp/model/model.json"
    report(root)
    (exp / "RESULTS.md").write_text("mine")
    report(root)
    assert (exp / "RESULTS.md.backup1").read_text() == "mine"
    (exp / "model/notes").mkdir()
    for name in "README.txt", "notes/.plan":
        (exp / "model" / name).write_text("mine")
    card.write_text(edited := card.read_text() + "\n")
    export(root, exp, tune="thresholds")
    assert card.read_text() == edited
    export(root, exp, tune="none")
    assert (exp / "model/model.json.backup1").read_text() == edited
    train(root, exp, max_steps=1, seed=5, force="true")
    export(root, exp, tune="none")
    assert (
        (exp / "model/README.txt").read_text() == (exp / "model/notes/.plan").read_text() == "mine"
    )
    assert read_json(exp / "model.backup1/model.json") != read_json(card)


def test_a_set_has_the_fingerprint_that_trained_phases_hold(root):
    folder = store_of(root).folder
    samples = [soundfile.read(one.path, dtype="float32")[0] for one in folder.audio.values()]
    shard = digest([hashlib.sha256(one.tobytes()).hexdigest() for one in samples])
    labels = [folder.events.to_numpy().tolist(), None]
    expected = digest([[shard], list(folder.audio), folder.classes, None, labels])
    assert store_of(root).fingerprint() == expected
    shutil.rmtree(root / "dump")
    version1 = root / "dump" / str(RATE) / f"test-{digest(str(folder.path))[:6]}"
    version1.mkdir(parents=True)
    (version1 / "0123456789abcdef.h5").touch()
    assert store_of(root).fingerprint() == expected
    assert not version1.exists()


def test_a_full_disk_is_one_error_and_the_same_command_goes_on(root):
    shutil.rmtree(root / "dump")
    (root / "sounds").mkdir()
    shutil.copytree(root / "audio", root / "sounds/tone")
    mix = ["mix", *words(sounds=root / "sounds", out=root / "mixed", clips=2)]
    for command in lambda: dump(root), lambda: run_command(mix):
        with pytest.raises(UserError, match=r"cannot write .*make room"), room_for(100_000):
            command()
        assert not list(root.rglob("*partial*"))
        command()
