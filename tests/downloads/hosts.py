"""Serve a corpus in DESED's layout on loopback, as Zenodo and a moody YouTube would.

It prints the two variables that send stage -1 of a DESED recipe here, and serves until stopped.
Give the recipe `--download_args "--no_checksums --videos_per_hour 100000"`.
"""

import argparse
import io
import shlex
import sys
import tarfile
import threading
import wave
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

REAL_SETS = {
    "validation/validation": "validation/validation",
    "train/audioset_strong": "train/strong_label_real",
    "train/weak": "train/weak",
    "train/unlabel_in_domain": "train/unlabel_in_domain",
}
UNAVAILABLE = "Video unavailable"
RATE_LIMIT = f"{UNAVAILABLE}. This content isn't available, try again later."


def packed(corpus, *paths):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz", compresslevel=1) as archive:
        for path in paths:
            archive.add(corpus / path, path)
    return content.getvalue()


def zenodo_files(corpus):
    synthetic = io.BytesIO()
    with zipfile.ZipFile(synthetic, "w") as archive:
        for path in sorted((corpus / "dcase_synth").rglob("*")):
            archive.write(path, path.relative_to(corpus))
    strong, *tables = sorted(f"metadata/{table}.tsv" for table in REAL_SETS)
    files = {
        "4639776/files/audioset_metadata.tar.gz": packed(corpus, *tables),
        "6444477/files/audioset_strong.tsv": (corpus / strong).read_bytes(),
        "4560759/files/DESED_public_eval.tar.gz": packed(corpus, "audio/eval", "metadata/eval"),
        "6026841/files/dcase_synth.zip": synthetic.getvalue(),
    }
    return {f"/zenodo.org/record/{path}": content for path, content in files.items()}


def video_around(clip, shortened):
    """A WAV file with the clip at the place that its name gives."""
    start, stop = map(float, clip.stem.split("_")[-2:])
    content = io.BytesIO()
    with wave.open(str(clip)) as source, wave.open(content, "wb") as video:
        video.setparams(source.getparams())
        rate, frames = source.getframerate(), source.getnframes()
        silence = bytes(source.getsampwidth() * source.getnchannels())
        video.writeframes(silence * round(start * rate))
        video.writeframes(source.readframes(frames // 3 if shortened else frames))
        if not shortened and frames >= (stop - start) * rate:
            video.writeframes(silence * rate)
    return content.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hosts = self.server
        if self.path.startswith("/watch?v="):
            hosts.cookies.add(self.headers["Cookie"])
            status, body = hosts.watch(self.path.partition("=")[2])
        else:
            status, body = hosts.zenodo(self.path, self.headers["User-Agent"])
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class Hosts(ThreadingHTTPServer):
    """By its place in its table, a video may be `lost`, `shortened` or `throttled`.

    The first request for a throttled video starts a block, in which `refusals` answer the next
    requests, whatever they ask for. `broken` maps videos to an error that they always give.
    """

    def __init__(self, corpus, yt_dlp, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.files = zenodo_files(corpus)
        self.clips, self.lost, self.shortened, self.throttled = {}, set(), set(), set()
        self.asked, self.refusals, self.broken, self.cookies, self.fetched = [], [], {}, set(), []
        for table, folder in REAL_SETS.items():
            rows = (corpus / f"metadata/{table}.tsv").read_text().splitlines()[1:]
            for place, name in enumerate(dict.fromkeys(row.split("\t")[0] for row in rows)):
                video = name[1:].rsplit("_", 2)[0]
                self.clips[video] = corpus / "audio" / folder / name
                fates = {0: self.throttled, 1: self.lost, 2: self.shortened}
                fate = fates.get(place % 10, set()) if self.clips[video].exists() else self.lost
                fate.add(video)
        address = f"127.0.0.1:{self.server_port}"
        stub = [sys.executable, "-IS", str(Path(__file__).with_name("yt_dlp_stub.py")), address]
        yt_dlp.write_text(f'#!/bin/sh\nexec {shlex.join(stub)} "$@"\n')
        yt_dlp.chmod(0o755)
        self.environment = {"SED_MIRROR": f"http://{address}", "SED_YT_DLP": str(yt_dlp.absolute())}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def zenodo(self, path, agent):
        self.fetched.append(path)
        if agent.startswith("python-requests"):
            return 403, b"<html>Forbidden</html>"
        if self.fetched.count(path) == 1:
            return 429, b"<html>Too many requests</html>"
        return (200, self.files[path]) if path in self.files else (404, b"<html>Not found</html>")

    def watch(self, video):
        if video in self.throttled and video not in self.asked:
            self.refusals += [UNAVAILABLE, RATE_LIMIT]
        self.asked.append(video)
        if self.refusals:
            return 403, self.refusals.pop(0).encode()
        if video in self.lost or video in self.broken:
            return 403, self.broken.get(video, UNAVAILABLE).encode()
        return 200, video_around(self.clips[video], video in self.shortened)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("yt_dlp", type=Path, help="where to write the stand-in for yt-dlp")
    parser.add_argument("--port", type=int, default=0)
    with Hosts(**vars(parser.parse_args())) as hosts:
        words = (f"{name}={shlex.quote(value)}" for name, value in hosts.environment.items())
        print("export", *words, flush=True)
        threading.Event().wait()
