import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from sed.download import http


class Handler(BaseHTTPRequestHandler):
    """Gives the server's `replies`, each (status, headers, body), and then its `body`."""

    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
        server.starts.append(start)
        server.agents.add(self.headers["User-Agent"])
        time.sleep(server.delay)
        if server.replies:
            status, headers, body = server.replies.pop(0)
        elif start >= len(server.body):
            status, headers, body = 416, {"Content-Range": f"bytes */{len(server.body)}"}, b""
        else:
            status, headers, body = 206 if start else 200, {}, server.body[start:]
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[: server.breaks_after])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    """A host of one file, which may misbehave. Its clients' pauses are noted and not waited for."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body = np.random.default_rng(0).bytes(300_000)
        server.ranges, server.breaks_after, server.delay = True, None, 0
        server.replies, server.starts, server.pauses, server.agents = [], [], [], set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(http, "time", SimpleNamespace(sleep=server.pauses.append))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
