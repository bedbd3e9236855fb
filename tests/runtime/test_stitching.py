import numpy as np
import pytest

from sed.config import System
from sed.runtime.outputs import Outputs, concatenated
from sed.runtime.windows import cut_windows, stitch

SYSTEM = System(sample_rate=4000, window_seconds=4, hop_seconds=0.1, frame_seconds=0.1)


def windows_of(seconds, overlap=0.25, block=7001):
    """Each sample's value is its time."""
    times = np.arange(round(seconds * 4000), dtype=np.float32) / 4000
    return list(cut_windows(np.split(times, range(block, len(times), block)), SYSTEM, overlap))


@pytest.mark.parametrize("overlap", [0.05, 0.25, 0.5])
@pytest.mark.parametrize("seconds", [0.2, 4, 4.05, 4.11, 7, 7.3, 35, 35.01])
def test_stitched_frames_cover_the_recording_once(seconds, overlap):
    windows = windows_of(seconds, overlap)
    heard = [(w, Outputs(w.samples[:16000:400, None], None, np.zeros(1))) for w in windows]
    frames = concatenated(stitch(heard, SYSTEM)).frames[:, 0]
    np.testing.assert_allclose(frames, 0.1 * np.arange(len(frames)), atol=1e-4)
    assert seconds - 0.1001 <= 0.1 * len(frames) < seconds + 0.1
    assert all(w.seconds > 3.89 for w in windows) or len(windows) == 1


@pytest.mark.parametrize("overlap", [0.25, 0.5])
@pytest.mark.parametrize("seed", range(20))
def test_a_perfect_decoder_gives_each_event_once_and_whole(seed, overlap):
    rng = np.random.default_rng(seed)
    events = np.array(
        [
            (*edges, label, 0.9)
            for label, count in enumerate([1, 4, 20])
            for edges in np.sort(rng.uniform(0, 35, 2 * count)).reshape(-1, 2)
        ]
    )
    heard = []
    for window in windows_of(35, overlap):
        seen = events.copy()
        seen[:, :2] = (events[:, :2] - 0.1 * window.first_frame).clip(0, window.seconds)
        heard.append((window, Outputs(None, seen[seen[:, 1] > seen[:, 0]], np.zeros(3))))
    found = concatenated(stitch(heard, SYSTEM)).proposals
    np.testing.assert_allclose(
        found[np.argsort(found[:, 0])], events[np.argsort(events[:, 0])], atol=1e-6
    )
