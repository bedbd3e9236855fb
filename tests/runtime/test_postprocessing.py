import numpy as np
import pandas as pd
import pytest
from support import export, train

from sed.config import Decoding
from sed.events import event_table
from sed.experiment.tuning import tune
from sed.intervals import runs_above
from sed.runtime.outputs import Outputs
from sed.runtime.postprocessing import PostProcessing, PostProcessor, Rule
from sed.runtime.predictor import Predictor
from sed.runtime.proposals import proposals_of
from sed.runtime.stream import LivePostProcessor
from sed.scoring import Reference


def steps(*runs):
    return np.concatenate([np.full(length, value, np.float32) for value, length in runs])


def boxes_in(scores, depth, relative):
    """First frame, frame after the last, and score of each box, with a step filter of 6 frames."""
    flat = Rule(0, "relative_boxes" if relative else "boxes", 6, depth).filtered(scores[:, None], 1)
    return runs_above(flat, 0, np.arange(len(scores) + 1))[:, [0, 1, 3]]


def test_boxes_have_the_true_edges_whatever_their_height():
    scores = steps((0.9, 10), (0, 12), (0.25, 15), (0, 10), (0.6, 2), (0, 10), (0.5, 8))
    expected = [[0, 10, 0.9], [22, 37, 0.25], [47, 49, 0.6], [59, 67, 0.5]]
    np.testing.assert_allclose(boxes_in(scores, 0.15, False), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("depth", "relative", "count"),
    [(0.15, False, 2), (0.3, False, 1), (1.2, True, 2), (1.5, True, 1)],
)
def test_boxes_merge_across_shallow_gaps(depth, relative, count):
    boxes = boxes_in(steps((0, 10), (0.8, 10), (0.6, 10), (0.8, 10), (0, 10)), depth, relative)
    assert len(boxes) == count
    assert (boxes[0, 0], boxes[-1, 1]) == (10, 40)


def test_each_class_has_its_own_median_filter():
    rules = PostProcessing.fixed(Decoding(median_seconds=("b=0.7", "0.3")), ["a", "b"])
    scores = np.random.default_rng(0).random((40, 2))
    for column, half in (0, 1), (1, 3):
        padded = np.pad(scores[:, column], half, mode="symmetric")
        expected = [np.median(padded[n : n + 2 * half + 1]) for n in range(40)]
        np.testing.assert_array_equal(rules.filtered(scores, 0.1)[:, column], expected)


def plainly_joined(events, rules):
    """Of a table under the model's names, by a loop over its rows."""
    joined = []
    rows = [(rules.names.get(c, c), on, off, p) for _, on, off, c, p in events.values.tolist()]
    for label, onset, offset, confidence in sorted(rows):
        if joined and joined[-1][0] == label and onset - joined[-1][2] <= rules.join_seconds + 1e-8:
            joined[-1][2:] = max(joined[-1][2], offset), max(joined[-1][3], confidence)
        else:
            joined.append([label, onset, offset, confidence])
    return [row for row in joined if row[2] - row[1] >= rules.min_seconds - 1e-8]


@pytest.mark.parametrize("seed", range(40))
def test_scores_in_any_pieces_and_at_any_scale_give_the_whole_recordings_events(seed):
    rng, step = np.random.default_rng(seed), [0.1, 0.00025, 2][seed % 3]
    count = int(rng.choice([1, 2, 5, 60, 400, 6000]))
    levels = rng.choice([0, 0.1, 0.5, 0.9], (count, 6)).repeat(rng.integers(1, 12), axis=0)[:count]
    frames = (levels + rng.choice([0, 0.1]) * rng.random((count, 6))).astype(np.float32)
    filters = 2 * [("median", 0), ("boxes", 0.15), ("relative_boxes", 1.5)]
    plain = PostProcessing(
        {
            str(n): Rule(rng.uniform(0, 0.7), kind, rng.uniform(0, 40 / (n + 1)) * step, depth)
            for n, (kind, depth) in enumerate(filters)
        }
    )
    names = {"0": "a", "3": "a", "1": "b", "2": "b"} if seed % 2 else {}
    rules = PostProcessing(plain.by_class, names, *step * rng.choice([0, 3], 2))
    given = {"x": Outputs(frames, None, None)}, step, {"x": count * step}
    whole = rules.apply(*given).events
    assert len(whole) >= count // 200
    in_order = whole[["event_label", "onset", "offset", "confidence"]].values.tolist()
    assert sorted(in_order) == plainly_joined(plain.apply(*given).events, rules)
    pieces = np.split(frames, np.sort(rng.integers(0, count + 1, rng.integers(min(count, 99) + 1))))
    for post in PostProcessor(rules, step), LivePostProcessor(rules, step, onsets=True):
        ends = [None] * (len(pieces) - 1) + [count * step]
        found = [post.push(Outputs(p, None, None), e) for p, e in zip(pieces, ends, strict=True)]
        table = rules.table({"x": np.concatenate(found)}, step).dropna(ignore_index=True)
        pd.testing.assert_frame_equal(table, whole, check_exact=True)


def test_sedts_decoding_gates_by_tags_and_drops_short_and_overlapped_events():
    chances = np.array([[0.9, 0.0], [0.8, 0.1], [0.3, 0.6], [0.7, 0.0]])
    edges = np.array([[1, 3], [2.9, 5], [6, 7], [8, 8.1]])
    found = proposals_of(
        chances, edges, np.array([0.9, 0.4]), 0.1, Decoding(tag_gate=0.5, min_seconds=0.2)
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
