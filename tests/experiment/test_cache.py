import hashlib
import os
import resource
import time
from contextlib import contextmanager

import h5py
import numpy as np
import pytest

from sed.cache import Artifact, file_identity
from sed.data.store import new_hdf5
from sed.errors import UserError
from sed.files import atomic_path


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = tmp_path / "folder/a.wav"
    path.parent.mkdir()
    path.write_bytes(np.random.default_rng(0).bytes(100_000))
    time.sleep(0.03)  # Past one tick of the file system's clock.
    Artifact(path).save([path])  # So that its hash is remembered.
    return path


def test_one_changed_byte_is_noticed_under_the_same_size_and_time(file):
    before, status = file_identity(file), file.stat()
    with file.open("rb+") as opened:
        opened.seek(12_345)
        opened.write(b"?")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert before != file_identity(file) == hashlib.sha256(file.read_bytes()).hexdigest()[:16]


def test_a_moved_file_is_not_read_again_and_a_touched_one_is_the_same(file, monkeypatch):
    before = file_identity(file)
    moved = file.parent.rename(file.parent.with_name("moved")) / file.name
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "file_digest")
        assert file_identity(moved) == before
    os.utime(moved, (1, 1))
    assert file_identity(moved) == before


@pytest.mark.parametrize("broken", ["other", "other/sed-recipes/files.sqlite"])
def test_a_broken_cache_changes_no_answer(file, tmp_path, broken, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    (tmp_path / broken).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / broken).write_text("no database " * 500)
    assert file_identity(file) == hashlib.sha256(file.read_bytes()).hexdigest()[:16]


def test_an_edit_through_a_memory_map_is_noticed(tmp_path):
    (path := tmp_path / "a.raw").write_bytes(bytes(100_000))
    mapped = np.memmap(path, "u1", "r+")
    mapped[:] = 1
    time.sleep(0.03)
    before = file_identity(path)
    mapped[:100] = 2
    assert file_identity(path) != before


def build(artifact, text="made", **files):
    """Whether it had to be built."""
    with artifact.building() as partial:
        for name, content in (files or {"": text}).items() if partial else ():
            (partial / name).write_text(content)
    return bool(partial)


def test_a_file_is_built_once_for_its_inputs_and_an_edit_is_kept(tmp_path):
    path = tmp_path / "a.txt"
    assert build(Artifact(path, model="a")) and not build(Artifact(path, model="a"))
    assert Artifact(path, model="b").changed_inputs() == ["model"]
    assert build(Artifact(path, model="b"), "other") and not list(tmp_path.glob("*.backup*"))
    with pytest.raises(KeyError), Artifact(path, model="c").building() as partial:
        partial.write_text("half")
        raise KeyError
    assert path.read_text() == "other" and Artifact(path, model="b").is_current()
    path.write_text("edited")
    made = Artifact(path, model="b")
    assert build(made)
    assert (tmp_path / "a.txt.backup1").read_text() == "edited"
    saved = made.stamp.read_text()
    for damaged in "", "[]", "{}", saved.replace("a.txt", "b.txt"):
        made.stamp.write_text(damaged)
        assert not made.read()


def test_a_folder_that_is_built_again_keeps_only_what_the_user_wrote(tmp_path):
    folder = tmp_path / "out"
    build(Artifact(folder, ".made.json", version=1), a="1", b="1", old="1")
    for name in "b", "c", "notes":
        (folder / name).write_text("mine")
    build(Artifact(folder, ".made.json", version=2), a="2", b="2", c="2")
    found = {path.name: path.read_text() for path in folder.glob("[!.]*")}
    mine = dict.fromkeys(["b.backup1", "c.backup1", "notes"], "mine")
    assert found == dict.fromkeys("abc", "2") | mine


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("size", [0, 3000, 500_000])
def test_hdf5_on_a_full_disk_is_one_error_and_no_file(tmp_path, size):
    def write():
        with atomic_path(tmp_path / "a.h5") as partial, new_hdf5(partial) as file:
            for n in range(50):
                file.create_dataset(str(n), data=np.full(20_000, n), chunks=(4096,))

    with pytest.raises(UserError, match=r"cannot write .*/a\.h5 .*make room"), room_for(size):
        write()
    assert not list(tmp_path.iterdir())
    write()
    with h5py.File(tmp_path / "a.h5") as file:
        assert (file["49"][()] == 49).all()
