"""Stale, damaged and edited results of stages 1 and 5 to 7."""

import hashlib
import logging
import shutil
import subprocess
import sys

import pytest
import soundfile
from experiment.test_cache import room_for
from support import (
    RATE,
    dump,
    export,
    folders,
    random_clips,
    tones,
    train,
    train_arguments,
    words,
    write_set,
)

from sed.cache import digest, file_identity
from sed.cli.main import run_command
from sed.data.manifest import DumpManifest
from sed.data.store import AudioStore
from sed.errors import UserError
from sed.files import read_json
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


def fingerprint(root):
    return DumpManifest.open(root / "data/test", root / "dump", RATE).fingerprint()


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


def test_finding_the_stages_done_imports_neither_torch_nor_pandas(root):
    commands = [
        ["dump", *words(sample_rate=RATE, **folders(root))],
        train_arguments(root, root / "exp", max_steps=1),
        ["tune", *words(exp=root / "exp", phase="train", tune="thresholds", **folders(root))],
        ["decode", *words(exp=root / "exp", sets="test", **folders(root))],
        train_arguments(root, root / "exp", max_steps=1, lr=0.5),
    ]
    commands[2] += ["--graph", "false"]
    code = (
        "import sys; sys.modules.update(torch=None, pandas=None)\n"
        f"from sed.cli.main import run_command\nfor one in {commands}: run_command(one)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "lr was 0.001 and is now 0.5" in done.stderr


def test_a_dump_and_its_data_folders_do_without_the_audio(root, tmp_path):
    shutil.rmtree(root / "audio")
    (root / "dump").rename(elsewhere := tmp_path / "scratch")
    (root / "dump").symlink_to(elsewhere)
    dump(root)
    weights = train(root, root / "other", max_steps=1)
    assert weights.read_bytes() == (root / "exp/train/weights.safetensors").read_bytes()
    for name in "model", "decode":
        shutil.rmtree(root / "exp" / name)
    export(root, root / "exp", tune="thresholds")
    decode(root)
    report(root)


def test_shards_stay_while_a_run_reads_them(root):
    store = store_of(root)
    expected = store.read(name := next(iter(store.places)))
    soundfile.write(store.folder.audio[name].path, tones([], 2.56, seed=99), RATE)
    dump(root)
    assert (store.read(name) == expected).all()
    old = store.shards[0].path
    del store
    dump(root)
    assert not old.exists()


def test_a_decoding_key_in_common_yaml_reaches_the_model_or_is_refused(root):
    (root / "common.yaml").write_text("width: 32\nthreshold: 0.2\n")
    (config := root / "decode.yaml").write_text("tune: none\n")
    card = read_json(export(root, root / "exp", config=config) / "model.json")
    assert {rule["threshold"] for rule in card["postprocessing"].values()} == {0.2}
    config.write_text("threshold: 0.5\n")
    with pytest.raises(UserError, match=r"threshold has one value in .*common\.yaml and another"):
        export(root, root / "exp", config=config)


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
    before = fingerprint(root)
    damage(shard := store_of(root).shards[0].path, how)
    with pytest.raises(UserError, match=f"{shard.name} is damaged.*--stage 1"):
        decode(root)
    dump(root)
    assert fingerprint(root) == before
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


@pytest.mark.parametrize("changed", ["model", "audio"])
def test_only_the_present_model_on_the_present_audio_is_scored(root, changed):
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
    assert fingerprint(root) == expected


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
