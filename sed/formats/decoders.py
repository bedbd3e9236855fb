"""Three ways into a recording: libsndfile, ffmpeg and HDF5. Each yields it at its own rate."""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Protocol

import h5py
import numpy as np
import soundfile

from sed.errors import UserError

BLOCK_FRAMES = 1 << 17
Blocks = Generator[np.ndarray, None, None]

# libsndfile shortens a cut-off file without complaint, and says so only in its log.
SHORT_CHUNK = re.compile(r"^\s*(?:data|SSND|riff|Data Size)\s*: (\d+) \(should be (\d+)\)", re.M)
SHORT_STREAM = re.compile(r"lacks an end-of-stream bit|does not match value from 'ds64'")


class Decoder(Protocol):
    rate: int
    frames: int
    slack: float  # Seconds by which the audio may honestly fall short of `frames`.

    def blocks(self, first: int) -> Blocks:
        """Float32 blocks [frames, channels], from frame `first` to the end."""


def open_file(path: Path) -> Decoder:
    if path.is_dir():
        raise UserError(f"{path} is a folder: name one audio file")
    if not path.is_file():
        raise UserError(f"{path}: no such audio file")
    if path.stat().st_size == 0:
        raise UserError(f"{path} is empty: copy it again, or remove it")
    truncated = UserError(f"{path} is truncated: copy it again, or remove it")
    if path.suffix.lower() == ".caf" and _is_cut_off_caf(path):
        raise truncated
    try:
        info = soundfile.info(path)
    except (soundfile.SoundFileError, TypeError):  # TypeError: a headerless .raw file.
        return Ffmpeg(path)
    if _is_cut_off(info.extra_info):
        raise truncated
    # libsndfile stops at the length in the header, which a streamed file may lack.
    known_length = 0 < info.frames < 1 << 48 and (info.format != "MP3" or _states_length(path))
    if not known_length and shutil.which("ffmpeg"):
        return Ffmpeg(path)
    return Libsndfile(path, info.samplerate, info.frames, 0.25 if info.format == "MP3" else 0.0)


def _is_cut_off(log: str) -> bool:
    for promised, present in SHORT_CHUNK.findall(log):
        # Writers to a pipe put a number at or just under 2**31 or 2**32 for "unknown".
        unknown = any(0 <= limit - int(promised) <= 1 << 16 for limit in (1 << 31, 1 << 32))
        if int(promised) > int(present) + 1 and not unknown:
            return True
    return bool(SHORT_STREAM.search(log))


def _is_cut_off_caf(path: Path) -> bool:
    """libsndfile turns such a file down with no reason, and ffmpeg then reads what is left."""
    with path.open("rb") as file:
        if not file.read(8).startswith(b"caff"):
            return False
        while len(chunk := file.read(12)) == 12:
            size = int.from_bytes(chunk[4:], "big", signed=True)  # -1 in a streamed file.
            if file.tell() + size > path.stat().st_size:
                return True
            if size < 0 or chunk.startswith(b"data"):
                break
            file.seek(size, 1)
    return False


def _states_length(mp3: Path) -> bool:
    with mp3.open("rb") as file:
        head = file.read(10)
        if head.startswith(b"ID3"):  # The tag's size is in four bytes of seven bits.
            file.seek(sum(byte << 7 * (3 - place) for place, byte in enumerate(head[6:])), 1)
        return bool(re.search(b"Xing|Info", file.read(64)))


class _ForwardOnly(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Stop soundfile seeking after every read, which is slow and puts clicks into MP3."""
        return False


class Libsndfile:
    def __init__(self, path: Path, rate: int, frames: int, slack: float) -> None:
        self.path, self.rate, self.frames, self.slack = path, rate, frames, slack

    def blocks(self, first: int) -> Blocks:
        try:
            with _ForwardOnly(self.path) as file:
                if first:
                    file.seek(first)
                while len(block := file.read(BLOCK_FRAMES, "float32", always_2d=True)):
                    yield block
        except soundfile.SoundFileError as error:
            raise UserError(
                f"{self.path} is truncated or damaged ({error}): copy it again, or remove it"
            ) from error


class Ffmpeg:
    slack = 0.5

    def __init__(self, path: Path) -> None:
        if not (shutil.which("ffmpeg") and shutil.which("ffprobe")):
            raise UserError(f"{path} is not WAV, FLAC, OGG or MP3: install ffmpeg to read it")
        self.path = path
        self.input = ["-v", "error", "-protocol_whitelist", "file", "-i", f"file:{path.resolve()}"]
        entries = "stream=sample_rate,channels,duration:format=format_name"
        query = ["-select_streams", "a:0", "-show_entries", entries, "-of", "json"]
        answer = subprocess.run(["ffprobe", *self.input, *query], capture_output=True)
        found = json.loads(answer.stdout or "{}")
        stream = (found.get("streams") or [{}])[0]
        self.rate, self.channels = int(stream.get("sample_rate", 0)), stream.get("channels", 0)
        if not (self.rate and self.channels):
            raise UserError(f"{path} is not audio, or is damaged: copy it again, or remove it")
        guessed = found["format"]["format_name"] in ("mp3", "aac", "wav")  # From the bit rate.
        if "duration" in stream and not guessed:
            self.frames = round(float(stream["duration"]) * self.rate)
        else:
            self.frames = sum(len(block) for block in self.blocks(0))

    def blocks(self, first: int) -> Blocks:
        seek = ["-ss", f"{first / self.rate:.6f}"] if first else []
        shape = ["-map", "0:a:0", "-ar", str(self.rate), "-ac", str(self.channels), "-f", "f32le"]
        command = ["ffmpeg", "-nostdin", *seek, *self.input, *shape, "-"]
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as process,
        ):
            assert process.stdout is not None
            while data := process.stdout.read(4 * self.channels * BLOCK_FRAMES):
                yield np.frombuffer(bytearray(data), "<f4").reshape(-1, self.channels)
            failed = process.wait()
            log.seek(0)
            if failed or b"ended prematurely" in log.read():
                raise UserError(f"{self.path} is truncated or damaged: copy it again, or remove it")


class Hdf5:
    slack = 0.0

    def __init__(self, path: Path, key: str, rate: int | None) -> None:
        self.path, self.key = path, key
        with open_hdf5(path) as file:
            data = file.get(key)
            if not isinstance(data, h5py.Dataset) or data.ndim != 1 or data.dtype.kind not in "fi":
                raise UserError(f"{path} has no one-dimensional array of samples named {key!r}")
            self.frames = len(data)
            self.rate = int(rate or data.attrs.get("sample_rate", file.attrs.get("sample_rate", 0)))
        if not self.rate:
            raise UserError(
                f"{path}:{key} has no sample rate: give it a sample_rate attribute, "
                "or set hdf5_rate in the data folder's info.json"
            )

    def blocks(self, first: int) -> Blocks:
        with open_hdf5(self.path) as file:
            data = file[self.key]
            full_scale = -float(np.iinfo(data.dtype).min) if data.dtype.kind == "i" else 1.0
            for start in range(first, self.frames, BLOCK_FRAMES):
                yield data[start : start + BLOCK_FRAMES].astype(np.float32)[:, None] / full_scale


def open_hdf5(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        raise UserError(f"{path} is absent, truncated or not HDF5: {error}") from error
