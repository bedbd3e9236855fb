from collections import Counter

import numpy as np
import pytest
import torch
from support import MEAN_TEACHER, PITCHES, RATE, built, dump, train_arguments, write_set

from sed.config import Phase, System
from sed.data.augmentations.spectral import FilterAugment, warp_matrix
from sed.data.augmentations.temporal import rolled
from sed.data.targets import frame_targets, together
from sed.objectives.base import StepOutputs


def outputs_of(method, batch):
    return StepOutputs(method.network, None, batch, 0)


def mels_of(method, batch):
    return outputs_of(method, batch).features["mels"]


def loud_frames(method, features):
    """Where each tone is heard: (batch, frames, classes)."""
    bands = [
        method.network.encoder.front_ends[0].mels.filters[:, round(hertz * 512 / RATE)].argmax()
        for hertz in PITCHES.values()
    ]
    return (features[:, bands, 1::2] > 1.2).mT


def assert_events_cover(batch, labelled, system):
    for clip, count in enumerate(batch.events):
        events = np.column_stack(
            [
                2.56 * batch.targets.edges[clip, :count].double().round(decimals=6),
                batch.targets.labels[clip, :count],
            ]
        )
        assert (frame_targets(events, system, 2) != labelled[clip].numpy()).sum() <= 1


@pytest.mark.parametrize("augmentation", [{"shift_seconds": 1}, {"time_mask_seconds": 1}])
def test_labels_follow_the_sound(tone_corpus, tmp_path, augmentation):
    _, method, batches = built(
        train_arguments(tone_corpus, tmp_path, batch=["train=32"], **augmentation)
    )
    _, _, plain = built(train_arguments(tone_corpus, tmp_path, batch=["train=32"]))
    batch = batches[0, 0, 1]
    labelled, heard = batch.targets.frames.bool(), loud_frames(method, mels_of(method, batch))
    assert (labelled != plain[0, 0, 1].targets.frames.bool()).float().mean() > 0.02
    assert (labelled & heard).sum() / (labelled | heard).sum() > 0.8
    assert_events_cover(batch, labelled, method.network.system)


def test_one_mixup_draw_serves_the_input_and_all_its_labels(tone_corpus, tmp_path):
    sources = {"batch": ["train=6", "train_weak=6", "train_unlabelled=3"]}
    _, method, mixed = built(
        train_arguments(tone_corpus, tmp_path, mixup_rate=1, mixup_beta=[2, 2], **sources)
    )
    _, _, plain = built(train_arguments(tone_corpus, tmp_path, **sources))
    after, before = mixed[3, 0, 1], plain[3, 0, 1]
    partner, weight = after.augment.partner, after.augment.share.tolist()
    assert sorted(partner[:6]) == list(range(6))
    assert sorted(partner[6:12]) == list(range(6, 12))
    assert partner[12:].tolist() == [12, 13, 14]
    assert partner.tolist() != list(range(15))
    pairs = [
        (mels_of(method, after), mels_of(method, before)),
        *zip(after.targets[:2], before.targets[:2], strict=True),
    ]
    for found, alone in pairs:
        expected = [
            w * alone[n] + (1 - w) * alone[p]
            for n, (w, p) in enumerate(zip(weight, partner, strict=True))
        ]
        torch.testing.assert_close(found, torch.stack(expected))


def test_a_mixed_clip_gives_a_decoder_the_events_of_both(tone_corpus, tmp_path):
    _, method, batches = built(
        train_arguments(tone_corpus, tmp_path, batch=["train=16"], mixup_rate=1, mixup_beta=[2, 2])
    )
    batch = batches[0, 0, 1]
    soft = batch.targets.frames
    assert ((soft > 0) & (soft < 1)).any()
    assert_events_cover(batch, soft > 0, method.network.system)


def test_micro_batches_are_the_global_batch_shared_out(tone_corpus, tmp_path):
    _, method, batches = built(train_arguments(tone_corpus, tmp_path, **MEAN_TEACHER))
    for step in range(6):
        whole = batches[step, 0, 1]
        for piece in range(3):
            part = batches[step, piece, 3]
            assert (part.seeds, part.totals) == (whole.seeds[piece::3], whole.totals)
            torch.testing.assert_close(part.targets, [target[piece::3] for target in whole.targets])
            found, expected = (outputs_of(method, b).view(1)["mels"] for b in (part, whole))
            torch.testing.assert_close(found, expected[piece::3])


def test_an_epoch_visits_every_clip_once(tone_corpus, tmp_path):
    _, _, batches = built(train_arguments(tone_corpus, tmp_path, batch=["train=5"]))
    names = [
        clip.recording
        for step in range(13)
        for clip in batches.clips(step, np.random.default_rng(0))
    ]
    assert len(set(names[:32])) == len(set(names[32:64])) == 32
    assert names[:32] != names[32:64]


def test_windows_of_a_long_recording_cut_its_events_and_segments_come_alone(tmp_path):
    events = [(1, 1.5, "high hum"), (5, 25, "low"), (28, 31, "high hum")]
    write_set(tmp_path / "data/train", [events], seconds=30, segments=True)
    write_set(tmp_path / "data/dev", [[(0, 1, "low")]])
    dump(tmp_path)
    _, method, batches = built(
        train_arguments(tmp_path, tmp_path, batch=["train=36", "train:segments=3"])
    )
    batch = batches[0, 0, 1]
    labelled, heard = batch.targets.frames.bool(), loud_frames(method, mels_of(method, batch))
    assert (labelled & heard).sum() / (labelled | heard).sum() > 0.9
    assert batch.targets.edges.min() == 0
    assert batch.targets.edges.max() == 1
    assert batch.events[36:] == [1, 1, 1]
    assert Counter(labelled[36:].sum((1, 2)).tolist()) == {7: 1, 32: 2}


def test_an_event_that_wraps_round_becomes_two_and_two_that_meet_one():
    assert rolled(np.array([[7.0, 9, 0]]), 2, 10).tolist() == [[0, 1, 0], [9, 10, 0]]
    assert rolled(np.array([[0.0, 1, 0], [9, 10, 0]]), -2, 10).tolist() == [[7, 9, 0]]


def test_onsets_are_floored_and_offsets_ceiled():
    targets = frame_targets(np.array([[0.15, 0.24, 0], [0.56, 0.57, 1]]), System(), 2)
    assert np.argwhere(targets).tolist() == [[1, 0], [2, 0], [7, 1]]


def test_nearest_frames_keep_events_apart_and_lose_none():
    system, rng = System(frame_labels="nearest"), np.random.default_rng(0)
    for _ in range(50):
        steps = np.column_stack([rng.uniform(0.001, 0.2, 12), rng.uniform(0.17, 0.5, 12)])
        edges = steps.cumsum().reshape(-1, 2)
        frames = frame_targets(np.column_stack([edges, np.zeros(12)]), system, 1)[:, 0]
        found = np.flatnonzero(np.diff(frames, prepend=0, append=0)).reshape(-1, 2) * 0.08
        assert found.shape == edges.shape and np.abs(found - edges).max() <= 0.12
    brief, soft = np.array([[0.41, 0.42, 0]]), np.array([[0, 1, 0, 0.6], [1, 2, 0, 0.9]])
    assert np.argwhere(frame_targets(brief, system, 1)).tolist() == [[5, 0]]
    assert frame_targets(soft, system, 1)[:24].all()


def test_sparse_events_get_their_share_of_the_windows(tmp_path):
    for name in "train", "dev":
        write_set(tmp_path / "data" / name, [[(70, 70.5, "low")]], seconds=120)
    dump(tmp_path)
    for share, least, most in (0, 0, 0.1), (0.5, 0.4, 0.6):
        batches = built(train_arguments(tmp_path, tmp_path / "exp", event_share=share))[-1]
        counts = [count for step in range(47) for count in batches[step, 0, 1].events]
        assert least < np.mean(counts) < most


def test_the_balanced_sampler_evens_out_the_classes_and_keeps_the_empty_share(tmp_path):
    clips = [[(0, 1, "low")]] * 16 + [[(0, 1, "high hum")]] + [[]] * 3
    for name in "train", "dev":
        write_set(tmp_path / "data" / name, clips)
    dump(tmp_path)
    for balance, rare in (0, 1), (0.5, 17 / 5), (1, 17 / 2):
        arguments = train_arguments(tmp_path, tmp_path / "exp", sampler="balanced", balance=balance)
        source = built(arguments)[-1].sources[0]
        drawn = Counter(tuple(source.draw((0,), n, 0.5).events[:, 2]) for n in range(20 * 50))
        assert drawn[()] / 50 == 3
        assert drawn[1,] / 50 == pytest.approx(rare, abs=0.2)


def test_frequency_warp_is_linear_resampling():
    spectrum, bands = np.random.default_rng(0).random(128), np.arange(128)
    moved = bands + 128 * 0.03 * np.sin(2 * np.pi * (bands / 128 + 0.3))
    np.testing.assert_allclose(
        warp_matrix(128, 0.03, 0.3) @ spectrum, np.interp(bands, moved, spectrum)
    )


def test_filter_augment_adds_two_to_four_steps_that_differ_by_view():
    for seed in range(10):
        augmentation = FilterAugment(Phase.of({"filter_gain": 0.6}), 128)
        drawn = augmentation.draw(np.random.default_rng(seed), ["weak"] * 3)
        student, teacher = (
            augmentation.view({"mels": torch.zeros(3, 128, 1)}, drawn, view)["mels"][..., 0]
            for view in (0, 1)
        )
        widths = student[0].unique_consecutive(return_counts=True)[1]
        assert 2 <= len(widths) <= 4
        assert widths.min() >= 4
        assert student.abs().max() <= 0.6
        assert not torch.equal(student[0], student[1])
        assert not torch.equal(student, teacher)


def test_events_that_a_corpus_keeps_apart_stay_apart():
    overlapping = np.array([[1.0, 4, 0], [2, 3, 0]])
    assert rolled(overlapping, 2, 10).tolist() == [[3, 6, 0], [4, 5, 0]]
    assert len(together(overlapping, np.array([[7.0, 8, 1]]))) == 3


def test_a_tag_of_a_long_recording_counts_once_over_its_windows(tmp_path):
    write_set(tmp_path / "data/train_weak", [[(1, 2, "low")]], seconds=25.6, kind="weak")
    write_set(tmp_path / "data/dev", [[(0, 1, "low")]])
    dump(tmp_path)
    targets = built(train_arguments(tmp_path, tmp_path, batch="train_weak=10"))[2][0, 0, 1].targets
    assert targets.tags.tolist() == [[1, 0]] * 10
    assert targets.tag_weights.sum(0).tolist() == pytest.approx([1, 10])


def test_the_encoder_is_told_where_the_padding_went(tmp_path):
    write_set(tmp_path / "data/train", [[(0, 1.28, "low")]], seconds=1.28)
    write_set(tmp_path / "data/dev", [[(0, 1, "low")]])
    dump(tmp_path)
    _, task, batches = built(train_arguments(tmp_path, tmp_path, shift_seconds=1))
    seen, batch = [], batches[0, 0, 1]
    task.network.encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1]))
    task(batch, 0)
    assert seen[0].sum(1).tolist() == [16] * 4
    assert not seen[0][:, :16].all()
    assert batch.targets.frames[..., 0][seen[0]].all()
