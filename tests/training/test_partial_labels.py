"""Soft labels, and labels that are known only in the ranges of annotated.tsv."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import DIFFSED, MEAN_TEACHER, built, dump, train_arguments, write_set
from training.gradients import gradient

from sed.config import System
from sed.data.regions import reach_of
from sed.errors import UserError
from sed.events import event_table
from sed.formats.datadir import read_data_folder, write_data_folder
from sed.models.heads.transformer import to_spans
from sed.objectives.base import StepOutputs
from sed.objectives.set_loss import LabelMasks, set_loss
from sed.training.distributed import DistributedContext

CPU = DistributedContext(torch.device("cpu"))
AUGMENTED = MEAN_TEACHER | {"mixup_rate": 1, "mixup_beta": [1, 1], "noise_clips": 1}
SYSTEMS = {"frames": AUGMENTED, "both": AUGMENTED | DIFFSED | {"frame_head": "attention"}}
HALF = [(0, 1.28, "low"), (0.64, 1.92, "high hum")]


def relabelled(corpus, root, ranges, events=None, tags=None):
    """The corpus with `ranges` in every recording of train, and only `low` known in train_weak."""
    for path in (corpus / "data").iterdir():
        folder = replace(read_data_folder(path), path=root / "data" / path.name)
        if path.name == "train":
            rows = event_table((name, *row) for name in folder.audio for row in ranges or ())
            folder = replace(folder, annotated=rows if ranges else None)
            folder = replace(folder, events=events(folder.events) if events else folder.events)
        elif path.name == "train_weak" and ranges is HALF:
            rows = event_table((name, 0, 2.56, "low") for name in folder.audio)
            folder = replace(folder, annotated=rows, tags=tags or folder.tags)
        write_data_folder(folder)
    (root / "dump").symlink_to(corpus / "dump")
    return root


def gradient_of(root, settings, accumulate=1):
    return gradient(train_arguments(root, root / "exp", **settings), CPU, accumulate)


def same(ours, theirs):
    return all(torch.equal(ours[name], theirs[name]) for name in ours)


@pytest.fixture(scope="module")
def half_known(tone_corpus, tmp_path_factory):
    return relabelled(tone_corpus, tmp_path_factory.mktemp("half"), HALF)


@pytest.mark.parametrize("settings", SYSTEMS.values(), ids=SYSTEMS)
def test_labels_outside_the_ranges_change_no_gradient(tone_corpus, half_known, tmp_path, settings):
    def run_on(events):
        """Events that a range cuts go on to the clip's end, and others are made up out there."""
        stops = events["event_label"].map({label: stop for _, stop, label in HALF})
        longer = events.assign(offset=events["offset"].where(events["offset"] < stops, 2.56))
        names = read_data_folder(half_known / "data/train").audio
        made_up = [(name, 2.3, 2.5, "low") for name in names]
        return event_table([*longer.itertuples(index=False), *made_up])

    tags = read_data_folder(half_known / "data/train_weak").tags
    flipped = {name: tuple(set(own) ^ {"high hum"}) for name, own in tags.items()}
    outside = relabelled(tone_corpus, tmp_path / "outside", HALF, run_on, flipped)
    inside = relabelled(tone_corpus, tmp_path / "inside", HALF, lambda events: events[:0])
    expected = gradient_of(half_known, settings)
    assert same(gradient_of(outside, settings), expected)
    assert not same(gradient_of(inside, settings), expected)
    torch.testing.assert_close(gradient_of(half_known, settings, accumulate=4), expected)


def test_ranges_that_cover_everything_change_nothing(tone_corpus, tmp_path):
    settings = SYSTEMS["both"] | {"consistency": 0}
    covered = relabelled(tone_corpus, tmp_path, [(0, 1, ""), (1, 2.56, "")])
    torch.testing.assert_close(gradient_of(covered, settings), gradient_of(tone_corpus, settings))


def test_the_prior_of_absence_lowers_the_unknown_frames_and_no_others(half_known, tmp_path):
    arguments = train_arguments(half_known, tmp_path, batch="train=8", absence_prior=2)
    _, task, batches = built(arguments)
    batch = batches[0, 0, 1]
    outputs = StepOutputs(task.network, None, batch, 0)
    term = task.objectives[0](task.network, batch, outputs)["absence"]
    frames = outputs.student.frames
    (slopes,) = torch.autograd.grad(term, frames.logits)
    torch.testing.assert_close(slopes * slopes.numel(), 2 * frames.scores * ~batch.targets.known)


def test_the_frame_loss_is_the_mean_over_what_is_known(half_known, tmp_path):
    _, task, batches = built(train_arguments(half_known, tmp_path, batch="train=8"))
    batch = batches[0, 0, 1]
    outputs = StepOutputs(task.network, None, batch, 0)
    terms = task.weighted[0][0](task.network, batch, outputs)
    terms |= task.weighted[1][0](task.network, batch, outputs)
    frames, errors, pooled_errors = outputs.student.frames, [], []
    for label, known in enumerate([slice(0, 16), slice(8, 24)]):
        scores, truth = frames.scores[:, known, label], batch.targets.frames[:, known, label]
        pooled = scores.square().sum(1) / scores.sum(1)
        errors.append(torch.nn.functional.binary_cross_entropy(scores, truth))
        pooled_errors.append(torch.nn.functional.binary_cross_entropy(pooled, truth.amax(1)))
    torch.testing.assert_close(terms["frames"], sum(errors) / 2)
    torch.testing.assert_close(terms["pooled"], 0.5 * sum(pooled_errors) / 2)
    (slopes,) = torch.autograd.grad(sum(terms.values()), frames.logits)
    assert torch.equal(slopes != 0, batch.targets.known)
    assert torch.equal(batch.targets.tag_weights, batch.targets.tags)
    tags = frames.pooled.detach().maximum(batch.targets.tags)
    expected = torch.nn.functional.binary_cross_entropy(outputs.tag_logits.sigmoid(), tags)
    torch.testing.assert_close(
        task.objectives[1](task.network, batch, outputs)["tags"], 2 * expected
    )


def test_the_mask_follows_the_labels_through_every_augmentation(tone_corpus, tmp_path):
    """Here exactly the events are known, as with accepted detections."""
    root = relabelled(tone_corpus, tmp_path, None)
    folder = read_data_folder(root / "data/train")
    write_data_folder(replace(folder, annotated=folder.events))
    settings = AUGMENTED | {"batch": "train=16", "noise_clips": 0, "time_mask_seconds": 1}
    batch = built(train_arguments(root, tmp_path / "exp", **settings))[2][0, 0, 1]
    targets = batch.targets
    assert 0.1 < targets.known.float().mean() < 0.4
    torch.testing.assert_close(targets.frames, targets.known.float())
    assert (targets.complete & ~targets.known).sum() == 0 < targets.complete.sum()


def test_windows_are_drawn_where_something_is_known(tmp_path):
    write_set(tmp_path / "data/train", [[(50, 50.4, "low")], []], seconds=60)
    write_set(tmp_path / "data/dev", [[(0, 1, "low")]])
    dump(tmp_path)
    folder = read_data_folder(tmp_path / "data/train")
    name = next(iter(folder.audio))
    ranges = event_table([(name, 0.2, 0.6, "high hum"), (name, 50, 50.4, "low")])
    write_data_folder(replace(folder, annotated=ranges))
    batches = built(train_arguments(tmp_path, tmp_path, batch="train=20", noise_clips=1))[2]
    targets = batches[0, 0, 1].targets
    assert set(targets.known[:20].sum((1, 2)).tolist()) <= {5, 6}
    assert targets.frames.any(1).sum(0).tolist() == [10, 0]
    assert len(targets.frames[..., 0].argmax(1).unique()) > 5
    assert targets.frame_weights[:20].mean() == pytest.approx(1, abs=0.11)
    assert (targets.frame_weights[20] == 1).all()
    pretext = built(train_arguments(tmp_path, tmp_path, pretext="mask"))[2]
    assert len(pretext.sources[0].visits) == 48
    write_data_folder(replace(folder, annotated=ranges[:0]))
    with pytest.raises(UserError, match="nothing is known"):
        built(train_arguments(tmp_path, tmp_path))


def test_soft_labels_are_soft_targets_and_a_decoder_gets_their_runs(tone_corpus, tmp_path):
    rows = [(0, 0.8, 0.6), (0.8, 1.6, 1), (1.6, 2.0, 0.25), (2.0, 2.4, 0)]

    def soft(events):
        names = read_data_folder(tone_corpus / "data/train").audio
        return event_table(((n, a, b, "low", c) for n in names for a, b, c in rows), True)

    root = relabelled(tone_corpus, tmp_path, None, soft)
    targets = built(train_arguments(root, tmp_path / "exp"))[2][0, 0, 1].targets
    expected = [0.6] * 10 + [1] * 10 + [0.25] * 5 + [0] * 7
    assert targets.frames[0, :, 0].tolist() == pytest.approx(expected)
    assert targets.confidences[0].tolist() == pytest.approx([0.25, 0.8])
    assert (2.56 * targets.edges[0]).flatten().tolist() == pytest.approx([1.6, 2, 0, 1.6])
    shifted = built(train_arguments(root, tmp_path / "exp", shift_seconds=1))[2][0, 0, 1].targets
    assert shifted.frames.sum(1)[:, 0].tolist() == pytest.approx([sum(expected)] * 4, abs=1.01)
    assert not torch.equal(shifted.frames, targets.frames)


@pytest.mark.parametrize(("offset", "overshoot"), [(0.51, 0), (0.79, 0), (0.89, 0.09)])
@pytest.mark.parametrize("confidence", [1, 0.3])
def test_the_set_loss_equals_its_equations(offset, overshoot, confidence):
    """Of ten frames, 5 to 7 are unknown for class 0, and 4 to 9 for class 1."""
    complete = np.ones((10, 2), bool)
    complete[5:8, 0] = complete[4:, 1] = False
    event = np.array([[0.21, 0.5, 0, 1]])
    reach = reach_of(event, complete, System(window_seconds=1, frame_seconds=0.1))
    assert reach[0, :2] == pytest.approx([0.21, 0.8])
    probs = torch.tensor([[0.6, 0.1, 0.3], [0.2, 0.3, 0.5]])
    spans = to_spans(torch.tensor([[0.21, offset], [0.61, 0.99]]))
    masks = LabelMasks(
        torch.tensor([[confidence]]),
        torch.tensor(reach[None, :, :2]).float(),
        torch.tensor(complete[None]),
    )
    found = set_loss(
        probs.log()[None],
        spans[None],
        torch.tensor([[[0.21, 0.5]]]),
        torch.tensor([[0]]),
        masks=masks,
    )
    unknown = 1 - complete[2 : math.ceil(10 * offset)].mean(0)
    present = -math.log(0.6) + 5 * overshoot + 2 * (1 - 0.29 / (0.29 + overshoot))
    absent = -0.1 * math.log(0.3 + 0.6 * unknown[0] + 0.1 * unknown[1])
    unmatched = -0.1 * math.log(0.5 + 0.2 / 2 + 0.3)
    expected = confidence * present + (1 - confidence) * absent + unmatched
    assert found.item() == pytest.approx(expected, abs=1e-5)
