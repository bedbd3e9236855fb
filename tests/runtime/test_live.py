import io
import json
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from meter import RULES, meter
from recordings import saved
from support import PITCHES, RATE, tones

import sed
from sed.cli.main import run_command
from sed.errors import UserError
from sed.runtime.outputs import concatenated
from sed.runtime.windows import stitch

EVENTS = [(0.56, 1.52, "low"), (1.2, 4.8, "high hum"), (6.4, 7.2, "low"), (11.2, 12, "low")]


def random_events(rng, seconds):
    return [
        (*edges, label)
        for label in PITCHES
        for edges in np.sort(rng.uniform(-0.5, seconds + 0.5, 2 + 2 * int(seconds / 3))).reshape(
            -1, 2
        )
    ]


def pushed(stream, chunks):
    """All events, each with the seconds that had been pushed when it was returned."""
    found = [stream.push(chunk).assign(at=stream.seconds) for chunk in chunks]
    found.append(stream.flush().assign(at=stream.seconds))
    table = pd.concat(found).assign(high=lambda table: table["event_label"] != "low")
    return table.sort_values(["onset", "high"], ignore_index=True).drop(columns="high")


@pytest.mark.parametrize("kind", RULES)
@pytest.mark.parametrize("seed", range(10))
def test_a_stream_in_random_chunks_gives_the_files_events(tmp_path, kind, seed):
    rng, detector = np.random.default_rng(seed), meter(kind)
    seconds = [0.3, 2.56, 2.62, 2.7, 4.5, 6.45, 9, 14, 20, 31.01][seed]
    rate, gains = rng.choice([RATE, 11025, 44100]), [[1], [1.2, 0.8], [1, -1]][seed % 3]
    sound = tones([(0, 0.3, "low"), *random_events(rng, seconds)], seconds, rate)
    samples = (np.outer(sound, gains) * 20000).astype(np.int16)
    expected = detector.detect(saved(tmp_path / "a.wav", samples, rate)).assign(filename="")
    cuts = np.sort([0, 1, *rng.integers(0, len(samples), rng.integers(1, 30))])
    found = pushed(detector.stream(rate), np.split(samples, cuts))
    assert len(expected)
    pd.testing.assert_frame_equal(found.drop(columns="at"), expected, check_exact=True)


@pytest.mark.parametrize("kind", RULES)
def test_a_file_gives_the_events_that_decoding_a_set_gives(kind):
    detector, samples = meter(kind), tones(random_events(np.random.default_rng(0), 40), 40.03)
    predictor = detector.predictor
    whole = concatenated(stitch(predictor.predict(predictor.windows([samples])), predictor.system))
    expected = detector.postprocessing.apply({"": whole}, 0.08, {"": 40.03}).events
    assert len(expected) > 10
    found = detector.detect(samples, RATE)
    pd.testing.assert_frame_equal(found, expected, atol=0.04)  # The last frame's end may differ.


@pytest.mark.parametrize("kind", RULES)
@pytest.mark.parametrize("delay", [None, 2.5, 0.7])
def test_each_event_comes_within_the_stated_delay(kind, delay):
    stream = meter(kind).stream(16000, delay=delay)
    found = pushed(stream, np.split(tones(EVENTS, 18, 16000), 18 * 10))
    assert list(found["event_label"]) == [label for *_, label in EVENTS]
    np.testing.assert_allclose(found[["onset", "offset"]], [e[:2] for e in EVENTS], atol=0.09)
    assert stream.delay <= (delay or 4.5)
    assert stream.delay / 3 < (found["at"] - found["offset"]).max() <= stream.delay + 0.1


def test_a_stream_refuses_what_it_cannot_do():
    with pytest.raises(UserError, match=r"at least 0\.24 s"):
        meter().stream(RATE, delay=0.2)
    stream = meter().stream(RATE, delay=0.24)
    stream.push(np.zeros((10, 2)))
    with pytest.raises(UserError, match="2 channels"):
        stream.push(np.zeros(10))
    assert stream.flush().empty
    with pytest.raises(UserError, match="was flushed"):
        stream.push(np.zeros((10, 2)))
    assert meter().stream(RATE).flush().empty


@pytest.mark.parametrize("kind", RULES)
def test_a_streams_memory_stays_flat_through_sound_and_silence(kind):
    stream, held = meter(kind).stream(RATE), []
    sounds = [tones(EVENTS, 20), np.zeros(20 * RATE), tones([(0, 20, "low")], 20)]
    for samples in sounds:
        stream.push(samples)
    tracemalloc.start()
    for samples in sounds:
        for _ in range(8):
            stream.push(samples)
            stream.push(samples[: 4 * RATE])
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert max(held) < 1e6  # All that audio is 18 MB.


class Microphone(io.RawIOBase):
    """Gives its bytes a few at a time, and notes what has been printed by each read."""

    def __init__(self, content, capsys, end=None):
        self.content, self.capsys, self.end, self.printed = io.BytesIO(content), capsys, end, []

    def readable(self):
        return True

    def readinto(self, buffer):
        self.printed.append(self.capsys.readouterr().out)
        if not (count := self.content.readinto(memoryview(buffer)[:3001])) and self.end:
            raise self.end
        return count


@pytest.fixture
def listen(monkeypatch, capsys):
    monkeypatch.setattr(sed, "load", lambda *_, **__: meter())

    def listen(content, *options, end=None):
        microphone = Microphone(content, capsys, end)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(microphone)))
        try:
            run_command(["detect", "--model", "meter", "-", *map(str, options)])
        except KeyboardInterrupt:
            assert end
        return "".join(microphone.printed), capsys.readouterr().out

    return listen


def test_a_pipe_prints_the_files_events_before_it_ends(listen, tmp_path):
    path = saved(tmp_path / "a.wav", tones(EVENTS, 12), RATE)
    expected, wav = meter().detect(path).assign(filename="-"), path.read_bytes()
    for early, late in listen(wav), listen(wav[44:], "--sample_rate", RATE, end=KeyboardInterrupt):
        assert (early.count("\n"), late.count("\n")) == (4, 1)
        pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(early + late), sep="\t"), expected)


def test_live_json_is_valid_and_live_output_replaces_no_file(listen, tmp_path):
    wav, out = saved(tmp_path / "a.wav", tones(EVENTS, 12), RATE).read_bytes(), tmp_path / "a.json"
    listen(wav, "--delay", 1, "--out", out)
    [found] = json.loads(out.read_text())
    assert (found["duration"], len(found["events"])) == (12, 4)
    with pytest.raises(UserError, match="name a new file"):
        listen(wav, "--out", out)
