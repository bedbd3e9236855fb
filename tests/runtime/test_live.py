import tracemalloc

import numpy as np
import pandas as pd
import pytest
from meter import RULES, meter
from recordings import saved
from support import PITCHES, RATE, tones

from sed.errors import UserError
from sed.formats.audio.arrays import ArrayRecording
from sed.runtime.detector import whole
from sed.runtime.outputs import Outputs
from sed.runtime.postprocessing import PostProcessing, Rule
from sed.runtime.stream import LivePostProcessor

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
    options = {"join_seconds": 0.4, "min_seconds": 0.2} if seed % 2 else {}
    expected = detector.detect(saved(tmp_path / "a.wav", samples, rate), **options)
    cuts = np.sort([0, 1, *rng.integers(0, len(samples), rng.integers(1, 30))])
    found = pushed(detector.stream(rate, **options), np.split(samples, cuts))
    assert len(expected)
    pd.testing.assert_frame_equal(
        found.drop(columns="at"), expected.assign(filename=""), check_exact=True
    )


@pytest.mark.parametrize("kind", RULES)
def test_a_file_gives_the_events_that_decoding_a_set_gives(kind):
    detector, samples = meter(kind), tones(random_events(np.random.default_rng(0), 40), 40.03)
    (piece,) = whole(detector.outputs({"": ArrayRecording(samples, RATE, None)}))
    expected = detector.postprocessing.apply({"": piece.outputs}, 0.08, {"": 40.03}).events
    assert len(expected) > 10
    found = detector.detect(samples, RATE)
    pd.testing.assert_frame_equal(found, expected, atol=0.04)  # The last frame's end may differ.


@pytest.mark.parametrize("kind", RULES)
@pytest.mark.parametrize("delay", [None, 2.5, 0.7])
@pytest.mark.parametrize("options", [{}, {"join_seconds": 1, "min_seconds": 0.5}])
def test_each_onset_and_each_event_come_within_the_stated_delays(kind, delay, options):
    events = [*EVENTS, (14, 26, "high hum")]
    stream = meter(kind).stream(16000, delay=delay, onsets=True, **options)
    found = pushed(stream, np.split(tones(events, 33, 16000), 33 * 10))
    begun, ended = found[found["offset"].isna()], found.dropna()
    assert list(begun["event_label"]) == list(ended["event_label"]) == [e[2] for e in events]
    assert list(begun["onset"]) == list(ended["onset"])
    np.testing.assert_allclose(ended[["onset", "offset"]], [e[:2] for e in events], atol=0.09)
    assert stream.delay <= (delay or 5) + options.get("join_seconds", 0)
    assert stream.delay / 3 < (ended["at"] - ended["offset"]).max() <= stream.delay + 0.1
    assert (begun["at"] - begun["onset"]).max() <= stream.onset_delay + 0.1


def alarms(frames, rules):
    """The rows of scores that come a frame at a time, each with the frames that had come."""
    post, rows = LivePostProcessor(rules, 1, onsets=True), []
    for count, frame in enumerate(np.float32(frames).reshape(len(frames), 1, -1), 1):
        found = post.push(Outputs(frame, None, None), count if count == len(frames) else None)
        rows += [(*row, count) for row in found]
    return pd.DataFrame(rows, columns=["onset", "offset", "label", "confidence", "at"]), post.lag


def test_a_box_that_fades_is_withdrawn_and_one_that_swells_is_announced_at_once():
    rules = PostProcessing({"x": Rule(0.6, "relative_boxes", 4, 10)})
    faded, lag = alarms([0] * 10 + [0.9] * 5 + [0.2, 0.21, 0.23] * 30, rules)
    assert faded[["offset", "confidence"]].isna().values.tolist() == [[True, False], [False, True]]
    assert list(faded["onset"]) == [10, 10]
    assert faded["at"][0] <= 10 + lag and faded["at"][1] < 40
    swelled, _ = alarms([0] * 10 + [0.3] * 50 + [0.9] * 200 + [0] * 20, rules)
    assert list(swelled["onset"]) == [10, 10]
    assert swelled["at"][0] <= 60 + lag  # Its mean passes only at 110.


@pytest.mark.parametrize("seed", [0, 2, 3, 5])
def test_every_onset_is_closed_once(seed):
    rng = np.random.default_rng(seed)
    frames = rng.choice([0, 0.2, 0.5, 0.9], (80, 3)).repeat(rng.integers(1, 9, 80), axis=0)
    filters = Rule(0.6, "boxes", 4, 0.5), Rule(0.6, "relative_boxes", 8, 5), Rule(0.6, "median", 3)
    joins = ({"a": "x", "b": "x"}, 2, 3) if seed % 2 else ()
    rules = PostProcessing(dict(zip("abc", filters, strict=True)), *joins)
    rows, _ = alarms(frames + 0.05 * rng.random(frames.shape), rules)
    assert rows["confidence"].isna().any()
    for _, own in rows.groupby(["label", "onset"]):
        assert list(own["offset"].isna()) == [True, False] * (len(own) // 2)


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
