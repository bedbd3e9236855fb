"""`detect` on a pipe: what the bytes are, and how the output ends."""

import io
import json
import os
import signal
import struct
import sys
import threading
import time
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
import soundfile
from meter import detect_command, meter
from recordings import ffmpeg, saved
from support import RATE, tones

from sed.cli.main import run_command
from sed.errors import UserError
from sed.formats.audio import read_audio
from sed.formats.audio.pcm import Encoding
from sed.formats.audio.pipe import Pipe, read_pipe
from sed.labels.detections import read_detections

EVENTS = [(0.56, 1.52, "low"), (1.2, 4.8, "high hum"), (6.4, 7.2, "low"), (11.2, 12, "low")]
SOUND = tones(EVENTS, 12)
detect = pytest.fixture(detect_command, name="detect")


def wav(samples=SOUND, rate=RATE, size=None, **options):
    soundfile.write(file := io.BytesIO(), samples, rate, format="WAV", **options)
    head, data, rest = file.getvalue().partition(b"data")
    return head + data + (rest if size is None else struct.pack("<I", size) + rest[4:])


class Trickle(io.RawIOBase):
    """Gives its bytes a few at a time, and calls `before` ahead of each read."""

    def __init__(self, content, size, before=lambda: None):
        self.content, self.size, self.before = io.BytesIO(content), size, before

    def readable(self):
        return True

    def readinto(self, buffer):
        self.before()
        return self.content.readinto(memoryview(buffer)[: self.size])


def samples_in(content, raw=None, size=1 << 20):
    _, blocks = read_pipe(Pipe(io.BufferedReader(Trickle(content, size))), raw, "the pipe")
    return np.concatenate([block for block, _ in blocks])


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("read", [7, 1 << 20])
def test_only_samples_are_taken_for_samples(subtype, read):
    sound = np.outer(SOUND[5000:5101], [1, 0.5, 0])
    expected, _ = soundfile.read(io.BytesIO(whole := wav(sound, subtype=subtype)), dtype="float32")
    metadata = b"LIST" + struct.pack("<I", 12) + b"INFOISFT" + bytes(4)
    for tail in b"", metadata, b"bext\3\0\0\0abc\0" + metadata, b"TAG" + b"A title".ljust(125):
        np.testing.assert_array_equal(samples_in(2 * (whole + tail), size=read), [*expected] * 2)
    for size in None, 0, 360, 0x7FFFFFF0, 0xFFFFFFFF:
        whole = wav(sound, size=size, subtype=subtype)
        found = samples_in(whole[:-2] + whole + metadata, size=read)  # The first is cut in a frame.
        np.testing.assert_array_equal(found, [*expected[:-1], *expected])


@pytest.mark.parametrize("form", ["adts", "mp3", "mp2", "ac3", "mpegts", "au", "flac", "matroska"])
def test_another_format_is_not_taken_for_raw_samples(tmp_path, form):
    source = saved(tmp_path / "a.wav", tones(EVENTS, 2, 32000), 32000)
    with pytest.raises(UserError, match="another format"):
        samples_in(ffmpeg("-i", source, "-f", form, tmp_path / "b").read_bytes(), Encoding(RATE, 1))


def test_raw_samples_are_not_taken_for_another_format():
    noise = np.random.default_rng(0).integers(-(2**15), 2**15, 9000).astype("<i2")
    for samples in noise, noise // 2**14, 0 * noise, np.full(9000, -1025, "<i2"):
        found = samples_in(samples.tobytes(), Encoding(RATE, 1))
        np.testing.assert_array_equal(found[:, 0], samples / 2**15)


def test_what_cannot_be_known_is_refused(tmp_path):
    padded = bytearray(wav(subtype="PCM_32"))
    padded[34] = 24  # As `arecord -f S24_LE` writes it.
    for content, raw, message in [
        (wav()[44:], None, "with --sample_rate"),
        (wav(), Encoding(16000, 1), "drop --sample_rate"),
        (b"", None, "is empty"),
        (padded, None, "24-bit samples in four bytes"),
    ]:
        with pytest.raises(UserError, match=message):
            samples_in(content, raw)
    (tmp_path / "a.wav").write_bytes(padded)
    with pytest.raises(UserError, match="24-bit samples in four bytes"):
        read_audio(tmp_path / "a.wav", RATE)


@pytest.fixture
def listen(detect, monkeypatch, capsys):
    def listen(content, *options, **model):
        """What was printed before the pipe ended, and what after."""
        printed = []
        source = Trickle(content, 3001, lambda: printed.append(capsys.readouterr().out))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(source)))
        detect("-", *options, **model)
        return "".join(printed), capsys.readouterr().out

    return listen


def table(text):
    return pd.read_csv(io.StringIO(text), sep="\t")


def test_a_pipe_prints_the_files_events_before_it_ends(listen):
    expected = meter().detect(SOUND, RATE).assign(filename="-")
    raw = "--sample_rate", RATE, "--raw_format", "f32", "--raw_channels", 2, "--channel", 2
    stereo = np.outer(SOUND, [0, 1]).astype("<f4").tobytes()
    for early, late in listen(wav(subtype="FLOAT")), listen(stereo, *raw):
        assert (early.count("\n"), late.count("\n")) == (4, 1)
        pd.testing.assert_frame_equal(table(early + late), expected)


def test_a_source_may_come_back_in_another_format(listen):
    again = wav(np.outer(tones(EVENTS, 12, 16000), [1, 1]), 16000, subtype="PCM_24")
    found = table("".join(listen(wav(tones(EVENTS, 12.8), size=0xFFFFFFFF) + again)))
    expected = [onset + start for start in (0, 12.8) for onset, *_ in EVENTS]
    assert sorted(found["onset"]) == pytest.approx(expected, abs=0.081)


@pytest.mark.parametrize("form", ["csv", "json"])
def test_live_output_with_onsets_is_counted_and_reviewed(listen, tmp_path, capsys, form):
    fading = 0.24 * tones([(8, 8.6, "high hum")], 16) + 0.36 * tones(
        [(8, 15, "high hum")], 16, seed=1
    )
    sound = tones(EVENTS[:3], 16, seed=2) + fading
    live, picks = tmp_path / f"a.{form}", tmp_path / "picks.tsv"
    audio = saved(tmp_path / "20240501_060000.wav", sound, RATE)
    listen(wav(sound), "--onsets", "true", "--clock", "true", "--out", live, kind="boxes")
    expected = meter("boxes").detect(audio)
    assert live.read_text().count("high hum") == 4  # An event and a withdrawal, with their onsets.
    run_command(["summarise", str(live), str(audio)])
    assert table(capsys.readouterr().out)["count"].sum() == len(expected) == 3
    run_command(["review", str(live), str(audio), "--out", str(picks)])
    assert sorted(table(picks.read_text())["onset"]) == list(expected["onset"])


def test_only_a_live_event_may_lack_its_offset(tmp_path):
    rows = "filename,onset,offset,event_label,confidence\n-,1,,a,.6\n-,1,2,a,.7\n-,3,,a,.8\n"
    (path := tmp_path / "a.csv").write_text(rows)
    assert list(read_detections(path)["offset"]) == [2]
    path.write_text(rows.replace("-", "a.wav"))
    with pytest.raises(UserError, match="row 4"):
        read_detections(path)


def test_live_json_is_whole_after_a_fault_and_replaces_no_file(listen, tmp_path):
    out = tmp_path / "a.json"
    with pytest.raises(UserError, match="NaN"):
        listen(wav() + wav(np.full(9, np.nan), subtype="FLOAT"), "--onsets", "true", "--out", out)
    [found] = json.loads(out.read_text())
    assert found["duration"] == 12
    assert sorted(event["offset"] is None for event in found["events"]) == 4 * [False] + 4 * [True]
    with pytest.raises(UserError, match="name a new file"):
        listen(wav(), "--out", out)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("busy", [False, True])
def test_a_signal_ends_the_output_whole_with_the_open_event(detect, tmp_path, number, busy):
    """The source never closes its named pipe. The signal's own handler runs last."""
    os.mkfifo(fifo := tmp_path / "microphone")
    out, alarm = tmp_path / "a.json", wav(tones([(1, 99, "low")], 6), size=0xFFFFFFFF)
    ended, seen = threading.Event(), []

    def source():
        with fifo.open("wb", buffering=0) as pipe:
            pipe.write(alarm)
            while not (out.exists() and '"onset"' in out.read_text()):
                time.sleep(0.01)
            pipe.write(alarm[-2 * RATE :] * 40 * busy)
            signal.pthread_kill(threading.main_thread().ident, number)
            ended.wait(20)

    before = signal.signal(number, lambda *_: seen.append(json.loads(out.read_text())))
    threading.Thread(target=source, daemon=True).start()
    try:
        detect(fifo, "--onsets", "true", "--out", out)
    finally:
        signal.signal(number, before)
        ended.set()
    [[found]] = seen
    assert [event["offset"] for event in found["events"]] == [None, 6 + 40 * busy]


def test_the_time_of_day_allows_for_a_source_that_was_away(detect, monkeypatch, capsys):
    now, audio = [datetime(2024, 5, 1, tzinfo=UTC).timestamp()], wav(tones(EVENTS[:1], 6.4))
    monkeypatch.setattr(time, "time", lambda: now[0])

    def wait():
        now[0] += 0.1 + 600 * (len(audio) <= source.content.tell() < len(audio) + 1600)

    source = Trickle(2 * audio, 1600, wait)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(source)))
    detect("-", "--timezone", "UTC+2")
    times = table(capsys.readouterr().out)["clock_time"]
    assert times[0] == "2024-05-01T02:00:00.560+02:00"
    assert "2024-05-01T02:10:06.8" < times[1] < "2024-05-01T02:10:07.2"
