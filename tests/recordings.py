"""Audio files for tests: five seconds, with a tone that swells and fades from 2 s to 3 s."""

import shutil
import subprocess

import numpy as np
import pytest
import soundfile


def burst(rate, seconds=5):
    time = np.arange(seconds * rate) / rate
    return 0.5 * np.sin(2 * np.pi * 440 * time) * np.sin(np.pi * np.clip(time - 2, 0, 1))


def saved(path, samples=None, rate=44100, **options):
    soundfile.write(path, burst(rate) if samples is None else samples, rate, **options)
    return path


def ffmpeg(*arguments):
    """The program makes files that our readers did not write. Returns the last argument."""
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    subprocess.run(["ffmpeg", "-v", "error", *arguments], check=True)
    return arguments[-1]


def with_chunks(path, before=(), after=(), pad=b"\0"):
    """Put (name, content) chunks into a plain WAV file, before and after its samples."""

    def packed(chunks):
        return b"".join(
            n + len(c).to_bytes(4, "little") + c + pad * (len(c) % 2) for n, c in chunks
        )

    head, data, samples = path.read_bytes()[8:].partition(b"data")
    body = head + packed(before) + data + samples + packed(after)
    path.write_bytes(b"RIFF" + len(body).to_bytes(4, "little") + body)
    return path


def audiomoth(time, who="by AudioMoth 24F3190361DA3578"):
    """The chunk that its firmware writes."""
    comment = f"Recorded at {time} {who} at medium gain while battery was 4.1V.".encode()
    return b"LIST", b"INFOICMT" + (384).to_bytes(4, "little") + comment.ljust(384, b"\0")
