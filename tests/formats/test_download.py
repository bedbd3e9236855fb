import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from sed.errors import UserError
from sed.formats.download import download, fetch_archive, unpack

BODY = np.random.default_rng(0).bytes(300_000)
MD5 = hashlib.md5(BODY).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        server.starts.append(start)
        status = (
            404
            if "absent" in self.path
            else 416
            if start >= len(server.body)
            else 206
            if start
            else 200
        )
        body = server.body[start:] if status < 400 else b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if status == 416:
            self.send_header("Content-Range", f"bytes */{len(server.body)}")
        self.end_headers()
        self.wfile.write(body[: server.breaks_after])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.starts, server.ranges, server.breaks_after = BODY, [], True, None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def tar_of(name):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return packed.getvalue()


def test_a_broken_connection_is_resumed_and_a_finished_file_skipped(server, tmp_path):
    server.breaks_after = 1 << 17
    for _ in range(2):
        assert download(f"{server.url}/a", tmp_path / "a", MD5).read_bytes() == BODY
    assert server.starts == [0, 1 << 17, 1 << 18]


@pytest.mark.parametrize("ranges", [True, False])
@pytest.mark.parametrize("part", [BODY[:1000], BODY, BODY + b"x"], ids=["some", "all", "more"])
def test_an_earlier_attempt_is_completed(server, tmp_path, ranges, part):
    server.ranges = ranges
    (tmp_path / "a.part").write_bytes(part)
    assert download(f"{server.url}/a", tmp_path / "a").read_bytes() == BODY


def test_failures_leave_no_target(server, tmp_path):
    with pytest.raises(UserError, match="MD5"):
        download(f"{server.url}/a", tmp_path / "a", "0" * 32)
    with pytest.raises(UserError, match="HTTP 404"):
        download(f"{server.url}/absent", tmp_path / "a")
    server.breaks_after = 0
    with pytest.raises(UserError, match="run again to resume"):
        download(f"{server.url}/a", tmp_path / "a")
    assert not (tmp_path / "a").exists()


def test_an_archive_is_fetched_once_even_if_deleted(server, tmp_path):
    server.body = tar_of("corpus/clip.wav")
    fetch_archive(f"{server.url}/c.tar.gz", tmp_path)
    (tmp_path / "c.tar.gz").unlink()
    fetch_archive(f"{server.url}/c.tar.gz", tmp_path)
    assert (tmp_path / "corpus/clip.wav").exists()
    assert server.starts == [0]


def test_unpacking_stays_in_its_folder(tmp_path):
    (tmp_path / "a.tar.gz").write_bytes(tar_of("../escaped"))
    with pytest.raises(UserError, match="cannot be unpacked"):
        unpack(tmp_path / "a.tar.gz", tmp_path / "out")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../escaped", "")
    unpack(tmp_path / "a.zip", tmp_path / "out")
    assert not (tmp_path / "escaped").exists()
