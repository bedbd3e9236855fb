import hashlib
import io
import logging
import shutil
import tarfile
import time
import zipfile
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from sed import __version__, progress
from sed.download.corpora import fetch_archive, unpack
from sed.download.http import PAUSES, download
from sed.errors import UserError

PAGE = b"\n<!DOCTYPE html>\n<html><body>Please try again later</body></html>"


def tar_of(*members):
    """Each member is a name, which is also its content, or the fields of a TarInfo."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for member in members:
            fields = {"name": member, "size": len(member)} if isinstance(member, str) else member
            info = tarfile.TarInfo()
            for name, value in fields.items():
                setattr(info, name, value)
            archive.addfile(info, io.BytesIO(info.name.encode()))
    return packed.getvalue()


def test_a_broken_connection_is_resumed_and_a_finished_file_skipped(server, tmp_path):
    server.breaks_after = 1 << 17
    checksum = f"md5:{hashlib.md5(server.body).hexdigest()}"
    for _ in range(2):
        assert download(f"{server.url}/a", tmp_path / "a", checksum).read_bytes() == server.body
    assert server.starts == [0, 1 << 17, 1 << 18]
    assert server.agents == {f"sed-recipes/{__version__}"}


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("have", [1000, 300_000, 300_001])
def test_an_earlier_attempt_is_completed(server, tmp_path, ranges, have):
    server.ranges = ranges
    (tmp_path / "a.part").write_bytes((server.body + b"x")[:have])
    assert download(f"{server.url}/a", tmp_path / "a").read_bytes() == server.body


def test_a_busy_server_is_tried_again_when_it_asks(server, tmp_path):
    server.replies = [
        (429, {"Retry-After": 77}, PAGE),
        (503, {"Retry-After": formatdate(time.time() + 1000, usegmt=True)}, PAGE),
        (502, {}, PAGE),
        (500, {"Retry-After": "soon"}, PAGE),
    ]
    assert download(f"{server.url}/a", tmp_path / "a").read_bytes() == server.body
    assert server.pauses == [77, pytest.approx(1000, abs=100), *PAUSES[2:4]]


@pytest.mark.parametrize(
    ("replies", "reason"),
    [
        ([(404, {}, PAGE)], "HTTP 404"),
        ([(403, {}, PAGE)], "HTTP 403"),
        ([(503, {}, PAGE)] * (len(PAUSES) + 1), "HTTP 503"),
        ([(429, {"Retry-After": 86400}, PAGE)], "more than an hour"),
        ([(200, {}, PAGE)], "a web page"),
    ],
)
def test_a_refusal_is_not_kept_and_costs_nothing_that_had_arrived(
    server, tmp_path, replies, reason
):
    server.replies = list(replies)
    (tmp_path / "a.part").write_bytes(server.body[:1000])
    with pytest.raises(UserError, match=reason):
        download(f"{server.url}/a", tmp_path / "a")
    assert not (tmp_path / "a").exists()
    assert download(f"{server.url}/a", tmp_path / "a").read_bytes() == server.body
    assert server.starts == [1000] * (len(replies) + 1)


def test_a_server_that_always_breaks_off_and_cannot_resume_is_given_up(server, tmp_path):
    server.ranges, server.breaks_after = False, 1 << 17
    with pytest.raises(UserError, match="run again to resume"):
        download(f"{server.url}/a", tmp_path / "a")
    assert server.pauses == list(PAUSES)


def test_wrong_content_is_not_kept(server, tmp_path):
    with pytest.raises(UserError, match="MD5"):
        download(f"{server.url}/a", tmp_path / "a", f"md5:{'0' * 32}")
    server.replies = [(200, {}, b""), (200, {}, b'{"message": "Too many requests"}')]
    for reason in "empty", "not a zip or tar":
        with pytest.raises(UserError, match=reason):
            fetch_archive(f"{server.url}/a.zip", tmp_path)
    assert all(path.suffix == ".lock" for path in tmp_path.iterdir())


def test_a_log_shows_the_time_left(server, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    with caplog.at_level(logging.INFO):
        download(f"{server.url}/a", tmp_path / "a")
    assert caplog.messages[-1] == "a: 300k of 300k, 00:00 left"


def test_an_archive_is_fetched_once_even_if_deleted(server, tmp_path):
    server.body = tar_of("corpus/clip.wav")
    fetch_archive(f"{server.url}/c.tar.gz", tmp_path)
    (tmp_path / "c.tar.gz").unlink()
    fetch_archive(f"{server.url}/c.tar.gz", tmp_path)
    assert (tmp_path / "corpus/clip.wav").read_text() == "corpus/clip.wav"
    assert server.starts == [0]


def test_an_archive_is_not_fetched_without_room_to_unpack_it(server, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=400_000))
    with pytest.raises(UserError, match="make room"):
        fetch_archive(f"{server.url}/c.zip", tmp_path)
    assert (tmp_path / "c.zip.part").stat().st_size == 0


def test_unpacking_stays_in_its_folder(tmp_path):
    link = {"name": "up", "type": tarfile.SYMTYPE, "linkname": ".."}
    for members in (
        ["../escaped"],
        [str(tmp_path / "escaped")],
        [link, "up/escaped"],
        [link | {"type": tarfile.LNKTYPE, "linkname": "../a.tar.gz"}],
        [{"name": "pipe", "type": tarfile.FIFOTYPE}],
    ):
        (tmp_path / "a.tar.gz").write_bytes(tar_of(*members))
        with pytest.raises(UserError, match="cannot be unpacked"):
            unpack(tmp_path / "a.tar.gz", tmp_path / "out")
    assert not any((tmp_path / "out").iterdir())
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../escaped", "")
    unpack(tmp_path / "a.zip", tmp_path / "out")
    assert not (tmp_path / "escaped").exists()


def test_a_link_becomes_a_copy_and_damage_is_noticed(tmp_path):
    packed = tar_of("a", {"name": "b", "type": tarfile.SYMTYPE, "linkname": "a"})
    (tmp_path / "a.tar.gz").write_bytes(packed)
    unpack(tmp_path / "a.tar.gz", tmp_path)
    assert (tmp_path / "b").read_text() == "a" and not (tmp_path / "b").is_symlink()
    for damaged in packed[:-20], packed[:-8] + bytes(8):
        (tmp_path / "a.tar.gz").write_bytes(damaged)
        with pytest.raises(UserError, match="cannot be unpacked"):
            unpack(tmp_path / "a.tar.gz", tmp_path)
