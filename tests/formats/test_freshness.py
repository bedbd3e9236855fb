import hashlib
import os
import resource
import time
from contextlib import contextmanager

import h5py
import numpy as np
import pytest

from sed.errors import UserError
from sed.formats import freshness
from sed.formats.freshness import Stamp, file_identity
from sed.formats.hdf5 import atomic_hdf5


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = tmp_path / "folder/a.wav"
    path.parent.mkdir()
    path.write_bytes(np.random.default_rng(0).bytes(100_000))
    time.sleep(2e-9 * freshness.CLOCK_TICK_NS)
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
        patch.delattr(freshness, "file_digest")
        assert file_identity(moved) == before
    os.utime(moved, (1, 1))
    assert file_identity(moved) == before


@pytest.mark.parametrize("broken", ["cache", "cache/sed-recipes/files.sqlite"])
def test_a_broken_cache_changes_no_answer(file, tmp_path, broken):
    (tmp_path / broken).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / broken).write_text("no database " * 500)
    assert file_identity(file) == hashlib.sha256(file.read_bytes()).hexdigest()[:16]


def test_a_stamp_knows_its_inputs_its_files_and_itself(file):
    stamp = Stamp.beside(file, model="a", rate=1)
    assert not stamp.is_current()
    stamp.save([file], summary="text")
    assert stamp.is_current()
    assert stamp.read()["summary"] == "text"
    assert Stamp.beside(file, model="b", rate=1).changed_inputs() == ["model"]
    file.write_text("edited")
    assert stamp.changed_files() == [file]
    stamp.keep_edits()
    assert file.with_name("a.wav.backup1").read_text() == "edited"
    saved = stamp.path.read_text()
    for damaged in "", "[]", "{}", saved.replace("text", "next"):
        stamp.path.write_text(damaged)
        assert not stamp.read()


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
        with atomic_hdf5(tmp_path / "a.h5") as file:
            for n in range(50):
                file.create_dataset(str(n), data=np.full(20_000, n), chunks=(4096,))

    with pytest.raises(UserError, match=r"cannot write .*/a\.h5 .*make room"), room_for(size):
        write()
    assert not list(tmp_path.iterdir())
    write()
    with h5py.File(tmp_path / "a.h5") as file:
        assert (file["49"][()] == 49).all()
