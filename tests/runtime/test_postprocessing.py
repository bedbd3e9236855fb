import numpy as np
import pandas as pd
import pytest
from support import export, train

from sed.config import Decoding
from sed.events import event_table
from sed.experiment.tuning import tune
from sed.runtime import postprocessing
from sed.runtime.boxes import change_point_boxes
from sed.runtime.outputs import Outputs
from sed.runtime.postprocessing import PostProcessing, Rule
from sed.runtime.predictor import Predictor
from sed.runtime.proposals import proposals_of
from sed.scoring import Reference


def steps(*runs):
    return np.concatenate([np.full(length, value, np.float32) for value, length in runs])


def test_boxes_have_the_true_edges_whatever_their_height():
    scores = steps((0.9, 10), (0, 12), (0.25, 15), (0, 10), (0.6, 2), (0, 10), (0.5, 8))
    expected = [[0, 10, 0.9], [22, 37, 0.25], [47, 49, 0.6], [59, 67, 0.5]]
    np.testing.assert_allclose(change_point_boxes(scores, 3, 0.15, False), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("depth", "relative", "count"),
    [(0.15, False, 2), (0.3, False, 1), (1.2, True, 2), (1.5, True, 1)],
)
def test_boxes_merge_across_shallow_gaps(depth, relative, count):
    boxes = change_point_boxes(
        steps((0, 10), (0.8, 10), (0.6, 10), (0.8, 10), (0, 10)), 3, depth, relative
    )
    assert len(boxes) == count
    assert (boxes[0, 0], boxes[-1, 1]) == (10, 40)


def test_each_class_has_its_own_median_filter():
    rules = PostProcessing.fixed(Decoding(median_seconds=("b=0.7", "0.3")), ["a", "b"])
    scores = np.random.default_rng(0).random((40, 2))
    for column, half in (0, 1), (1, 3):
        padded = np.pad(scores[:, column], half, mode="symmetric")
        expected = [np.median(padded[n : n + 2 * half + 1]) for n in range(40)]
        np.testing.assert_array_equal(rules.filtered(scores, 0.1)[:, column], expected)


def test_streaming_in_blocks_gives_the_whole_recordings_events(monkeypatch):
    monkeypatch.setattr(postprocessing, "BLOCK_SECONDS", 20)
    monkeypatch.setattr(postprocessing, "MARGIN_SECONDS", 15)
    rng = np.random.default_rng(0)
    frames = rng.random((100, 2)).repeat(20, axis=0) + 0.05 * rng.random((2000, 2))
    rules = PostProcessing({"a": Rule(0.4, "median", 0.5), "b": Rule(0.4, "boxes", 0.6, 0.1)})
    pieces = [Outputs(piece, None, None) for piece in np.array_split(frames, 23)]
    whole = rules.apply({"x": Outputs(frames, None, None)}, 0.1, {"x": 200}).events
    assert len(whole) > 40
    pd.testing.assert_frame_equal(rules.stream("x", pieces, 0.1), whole)


def test_sedts_decoding_gates_by_tags_and_drops_short_and_overlapped_events():
    chances = np.array([[0.9, 0.0], [0.8, 0.1], [0.3, 0.6], [0.7, 0.0]])
    edges = np.array([[1, 3], [2.9, 5], [6, 7], [8, 8.1]])
    found = proposals_of(
        chances, edges, np.array([0.9, 0.4]), Decoding(tag_gate=0.5, min_seconds=0.2)
    )
    assert found.tolist() == [[1, 3, 0, 0.9], [6, 7, 0, 0.3]]


def test_tuning_fits_a_common_class_but_not_a_rare_one():
    """Each class is best at a threshold of its own; `rare` has three events to show for it."""
    levels = {"quiet": (0.3, 0.12), "loud": (0.9, 0.7), "rare": (0.2, 0.12)}
    outputs, rows = {}, []
    for clip in range(150):
        frames = np.zeros((60, 3), np.float32)
        for column, (label, (true, false)) in enumerate(levels.items()):
            if label != "rare" or clip < 3:
                frames[10:25, column], frames[35:50, column] = true, false
                rows.append((str(clip), 1.0, 2.5, label))
        outputs[str(clip)] = Outputs(frames, None, None)
    reference = Reference(event_table(rows), dict.fromkeys(outputs, 6.0), list(levels))
    fixed = PostProcessing.fixed(Decoding(), list(levels))
    quiet, loud, rare = tune(fixed, ("thresholds", "median"), outputs, reference, 0.1).thresholds
    assert 0.12 < quiet < 0.3
    assert 0.7 <= loud < 0.9
    for found in outputs.values():
        found.frames[:, 2] *= 4
    assert tune(fixed, ("thresholds", "median"), outputs, reference, 0.1).thresholds[
        2
    ] == pytest.approx(rare, abs=0.051)


def test_tuning_again_runs_no_network(tone_corpus, tmp_path, monkeypatch):
    train(tone_corpus, tmp_path)
    export(tone_corpus, tmp_path, tune="thresholds")
    monkeypatch.setattr(Predictor, "predict", lambda *_: pytest.fail("the network ran"))
    model = export(tone_corpus, tmp_path, tune=["thresholds", "boxes"])
    assert 'boxes",\n      "seconds' in (model / "model.json").read_text()
