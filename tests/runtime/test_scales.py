"""From infrasound to ultrasound: events that are one frame long and one frame apart."""

import numpy as np
import pandas as pd
import pytest

from sed.config import Decoding, System
from sed.runtime.detector import Detector
from sed.runtime.outputs import WindowOutputs
from sed.runtime.postprocessing import PostProcessing, Rule
from sed.runtime.predictor import Predictor


class Loudness:
    """Its proposals are the single frames."""

    batch_size = 8

    def __init__(self, system):
        self.edges = system.frame_seconds * (np.arange(system.frames)[:, None] + [0, 1])

    def __call__(self, windows, valid_frames):
        levels = windows.reshape(len(windows), len(self.edges), -1).std(2)[..., None]
        scores = (levels > 0.2) * np.float32(0.9)
        return WindowOutputs(scores.max(1), scores, scores, np.stack([self.edges] * len(windows)))


@pytest.mark.parametrize("output", ["frames", "events"])
@pytest.mark.parametrize(("rate", "step", "frames"), [(384_000, 0.00025, 400), (200, 2, 60)])
def test_files_and_streams_keep_every_frame_apart(rate, step, frames, output):
    sizes = {"window_seconds": frames * step, "frame_seconds": step, "hop_seconds": step}
    system = System(sample_rate=rate, decoder="sedt", **sizes)
    predictor = Predictor(Loudness(system), system, Decoding(output=output))
    detector = Detector(predictor, PostProcessing({"click": Rule(0.5, "median", 0)}))
    active = np.arange(5 * frames + 7) % 2 == 1
    loud = active.repeat(size := round(2 * rate * step))  # At twice the model's rate.
    sound = (0.5 * np.sin(np.arange(len(loud)) / 2) * loud)[:, None] * [1, 0.9]
    found = detector.detect(sound, 2 * rate)
    expected = step * (np.flatnonzero(active)[:, None] + [0, 1])
    np.testing.assert_allclose(found[["onset", "offset"]], expected, atol=step / 100)
    for delay in None, system.window_seconds / 2:
        stream = detector.stream(2 * rate, delay=delay)
        pushed = [
            stream.push(chunk) for chunk in np.split(sound, range(9 * size, len(sound), 99 * size))
        ]
        pd.testing.assert_frame_equal(
            pd.concat([*pushed, stream.flush()], ignore_index=True), found
        )
    joined = detector.detect(sound, 2 * rate, join_seconds=step, min_seconds=2 * step)
    assert joined[["onset", "offset"]].values.tolist() == [[step, pytest.approx(expected[-1, 1])]]
    assert detector.detect(sound, 2 * rate, min_seconds=1.1 * step).empty
