import math

import pytest
import torch
from safetensors.torch import load_file
from support import (
    DIFFSED,
    MEAN_TEACHER,
    built,
    dump,
    export,
    random_clips,
    train,
    train_arguments,
    write_corpus,
    write_set,
)
from torch.nn import functional as F

import sed
from sed.config import Phase
from sed.config.training import ramp
from sed.errors import UserError
from sed.experiment.phase import PhaseRecord
from sed.objectives.base import StepOutputs
from sed.runtime.model_card import ModelCard
from sed.training.distributed import DistributedContext
from sed.training.optimisers import Ramps
from sed.training.task import update_teacher
from sed.training.update import Updater

PRETEXT = {"block_seconds": 0.16, "frame_block_seconds": 0.64, "encoder_lr": 0}


def moved(before, after):
    """The parts of the network in which every weight, or no tensor at all, changed."""
    before, after = load_file(before), load_file(after)
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    parts = {name.split(".")[0] for name in changed}
    assert {name for name in before if name.split(".")[0] in parts} == changed
    return parts


@pytest.mark.parametrize("pretext", ["shuffle", "mask"])
def test_each_phase_moves_exactly_its_weights(tone_corpus, tmp_path, pretext):
    teacher = MEAN_TEACHER | {"select_from": "student"}
    start = train(tone_corpus, tmp_path, "warmup", max_steps=1)
    pretrained = train(tone_corpus, tmp_path, "pretrain", init="warmup", pretext=pretext, **PRETEXT)
    adapted = train(
        tone_corpus, tmp_path, "adapt", init="pretrain", encoder_lr=0, context_lr=0, **teacher
    )
    tuned = train(tone_corpus, tmp_path, "finetune", init="adapt", **teacher)
    assert moved(start, pretrained) == {"context"}
    assert moved(pretrained, adapted) == {"projection", "frame_head", "tagger"}
    assert moved(adapted, tuned) == {"encoder", "projection", "context", "frame_head", "tagger"}


@pytest.mark.parametrize(
    ("settings", "views"),
    [
        ({"pretext": "mask"}, 1),
        ({"pretext": "shuffle"}, 2),
        ({"pretext": "shuffle", "block_rate": 0, "frame_rate": 0.5}, 1),
        ({"pretext": "shuffle", "frame_block_rate": 0}, 1),
    ],
)
def test_the_context_network_gets_each_clip_corrupted_in_its_own_way(
    tone_corpus, tmp_path, settings, views
):
    _, method, batches = built(
        train_arguments(tone_corpus, tmp_path, **PRETEXT | {"frame_rate": 0.5} | settings)
    )
    seen, batch = [], batches[0, 0, 1]
    method.network.context.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    assert len(method.train()(batch, 0)) == len(seen) == views
    outputs = StepOutputs(method.network, None, batch, 0)
    tokens = method.network.encode(outputs.features, outputs.valid_mask).tokens
    clean = method.network.context_input(tokens)
    for view in seen:
        changed = (view != clean).any(-1)
        assert changed.any(1).all()
        assert len(changed.unique(dim=0)) == len(changed)
    if views == 2:  # The frame view is made from clean frames: no noise leaks into it.
        assert torch.equal(seen[1].sort(1).values, clean.sort(1).values)


def test_the_loss_is_mat_seds(tone_corpus, tmp_path):
    _, method, batches = built(train_arguments(tone_corpus, tmp_path, **MEAN_TEACHER))
    batch, bce, mse = batches[1, 0, 1], F.binary_cross_entropy, F.mse_loss
    outputs, targets = StepOutputs(method.network, None, batch, 0), batch.targets
    _, frames, tags = method.network(outputs.view(0), outputs.valid_mask)
    _, taught, taught_tags = method.teacher(outputs.view(1), outputs.valid_mask)
    tags, taught_tags = tags.sigmoid(), taught_tags.sigmoid()
    supervised = (
        bce(frames.scores[:3], targets.frames[:3])
        + 0.5 * bce(frames.pooled[3:5], targets.tags[3:5])
        + 2 * bce(tags[3:5], targets.tags[3:5])
    )
    agreement = (
        mse(frames.scores, taught.scores)
        + 0.5 * mse(frames.pooled, taught_tags)
        + 2 * mse(tags, taught_tags)
    )
    terms = method(batch, 0.25)
    torch.testing.assert_close(terms.pop("consistency"), agreement)  # Half-way up to 2.
    torch.testing.assert_close(sum(terms.values()), supervised)


def test_the_teacher_is_a_mean_and_then_a_moving_average():
    teacher, student = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)
    history = []
    for step, value in enumerate([4, 8, 0, 20, 0], start=1):
        torch.nn.init.constant_(student.weight, value)
        update_teacher(teacher, student, step, 0.75)
        history.append(teacher.weight.item())
    assert history == pytest.approx([4, 6, 4, 8, 6])


def test_schedules_have_the_published_shapes():
    keys = {"warmup": 0.1, "decay_from": 0.6, "decay_shape": "gaussian", "decay_to": math.exp(-0.5)}
    jitter = Ramps(Phase.of(keys))
    assert [jitter.factor(u) for u in (0, 0.05, 0.3, 0.8, 1)] == pytest.approx(
        [0.1, 0.55, 1, math.exp(-0.125), math.exp(-0.5)]
    )
    sedt = Ramps(Phase.of({"decay_from": 0.4, "decay_shape": "step", "decay_to": 0.1}))
    assert [sedt.factor(u) for u in (0, 0.39, 0.4, 1)] == [1, 1, 0.1, 0.1]
    assert [ramp("sigmoid", u, 0.8) for u in (0.4, 0.9)] == [0.5, 1]
    assert ramp("exponential", 0, 0.25) == pytest.approx(math.exp(-5))


@pytest.mark.parametrize("decoder", ["sedt", "diffsed", "diffsed_bb"])
def test_a_decoder_without_aids_overfits_through_its_sampler(tmp_path, decoder):
    clips = [
        [(0.3, 1.2, "low")],
        [(1.3, 2.3, "high hum")],
        [(0.2, 0.9, "high hum"), (1.4, 2.2, "low")],
        [],
    ]
    for name in "train", "dev":
        write_set(tmp_path / "data" / name, clips)
    dump(tmp_path)
    settings = DIFFSED | dict.fromkeys(["lr", "encoder_lr", "context_lr"], 5e-3)
    settings |= {"decoder": decoder, "optimiser": "muon", "decay_from": 0.5, "batch": "train=8"}
    train(tmp_path, tmp_path / "exp", max_steps=900 if decoder == "diffsed" else 400, **settings)
    model = export(tmp_path, tmp_path / "exp", output="events", clean_estimate="table")
    for steps in [1] if decoder == "sedt" else [1, 3]:
        detector = sed.load(model, sampling_steps=steps)
        for number, expected in enumerate(clips):
            found = detector.detect(tmp_path / "audio" / f"train {number}é.wav", threshold=0.1)
            surest = found.nlargest(len(expected), "confidence").sort_values("onset")
            assert list(surest["event_label"]) == [label for *_, label in expected]
            assert list(surest[["onset", "offset"]].to_numpy().flat) == pytest.approx(
                [t for e in expected for t in e[:2]], abs=0.2
            )
            # In one step from pure noise, like queries may split an event's confidence.
            if decoder == "sedt" or steps > 1 or not expected:
                assert (found["confidence"] > 0.5).sum() == len(expected)


@pytest.mark.parametrize("decoder", ["sedt", "diffsed", "diffsed_bb"])
@pytest.mark.parametrize(
    "events", [[], [(0.2 * n, 0.2 * n + 0.1, "low") for n in range(10)]], ids=["none", "crowded"]
)
def test_clips_with_no_events_or_more_than_the_queries_train(tmp_path, decoder, events):
    write_set(tmp_path / "data/train", [events, events])
    write_set(tmp_path / "data/dev", random_clips(2, 0))
    dump(tmp_path)
    _, method, batches = built(
        train_arguments(tmp_path, tmp_path, **DIFFSED | {"decoder": decoder})
    )
    method(batches[0, 0, 1], 0)["set"].backward()
    gradient = method.network.decoder.transformer.classify.weight.grad
    assert gradient.isfinite().all()
    assert gradient.any()


def test_tags_alone_train_a_detector(tone_corpus, tmp_path):
    settings = {"batch": "train_weak=8", "max_steps": 80, "lr": 5e-3, "select_by": "tagging_f1"}
    train(tone_corpus, tmp_path, **settings)
    detector = sed.load(export(tone_corpus, tmp_path))
    for number, events in enumerate(random_clips(10, 1)):
        found = detector.detect(tone_corpus / "audio" / f"train_weak {number}é.wav")
        assert set(found["event_label"]) == {label for *_, label in events}


def test_fine_tuning_onto_a_single_class_keeps_what_it_knew(tone_model, tmp_path):
    root = write_corpus(tmp_path, classes=("high hum",))
    train(
        root,
        tmp_path / "exp",
        init_model=tone_model,
        width=64,
        max_steps=2,
        lr=1e-5,
        encoder_lr=1e-5,
        context_lr=1e-5,
    )
    detector = sed.load(export(root, tmp_path / "exp"))
    found = [len(detector.detect(root / "audio" / f"test {n}é.wav")) for n in range(10)]
    assert detector.classes == ("high hum",)
    assert found == [len(events) for events in random_clips(10, 4, ["high hum"])]


def test_fine_tuning_in_another_methods_recipe_is_refused(tone_corpus, tone_model, tmp_path):
    with pytest.raises(UserError, match="this recipe is DiffSED's"):
        train(tone_corpus, tmp_path, init_model=tone_model, method="DiffSED")


def test_weights_of_another_network_are_refused(tone_corpus, tmp_path):
    train(tone_corpus, tmp_path, "adapt", max_steps=1)
    with pytest.raises(UserError, match="another network's"):
        train(tone_corpus, tmp_path, "finetune", init="adapt", context_layers=2)


def test_objectives_compose_with_their_weights(tone_corpus, tmp_path):
    def terms(**settings):
        _, task, batches = built(train_arguments(tone_corpus, tmp_path, **PRETEXT | settings))
        return {name: value.item() for name, value in task(batches[0, 0, 1], 0).items()}

    detection, shuffle = terms(), terms(pretext="shuffle")
    assert terms(objectives=["auto", "tags=3", "shuffle=0.5"]) == pytest.approx(
        detection | {"tags": 3 * detection["tags"]} | {k: v / 2 for k, v in shuffle.items()}
    )


@pytest.mark.parametrize("rate", [0, 1e-3])
def test_one_encoder_serves_frozen_and_cached_or_fine_tuned(tmp_path, rate):
    root = write_corpus(tmp_path)
    dump(root, 16000)
    settings = {
        "encoder": "whisper",
        "whisper_layers": 1,
        "pretrained": "random",
        "encoder_lr": rate,
    }
    settings |= {"sample_rate": 16000, "shift_seconds": 1}
    _, _, batches = built(train_arguments(root, tmp_path, **settings))
    assert list(batches[0, 0, 1].cached) == ([] if rate else ["tokens"])
    start = train(root, tmp_path / "a", max_steps=0, **settings)
    assert ("encoder" in moved(start, train(root, tmp_path / "b", **settings))) == bool(rate)


def test_clip_norm_limits_the_gradient_and_top_blocks_have_their_own_rate(tone_corpus, tmp_path):
    _, task, batches = built(
        train_arguments(tone_corpus, tmp_path, clip_norm=0.01, encoder_lr=1e-4, encoder_top_scale=3)
    )
    top = list(task.network.encoder.temporal.parameters())
    task.network.encoder.top_parameters = lambda: top
    updater = Updater(task, DistributedContext(torch.device("cpu")))
    assert updater.step([batches[0, 0, 1]], 0, 0)["gradient_norm"] > 0.1
    norm = torch.cat([weight.grad.flatten() for weight in updater.parameters]).norm()
    assert norm.item() == pytest.approx(0.01, rel=1e-3)
    rates = {w: group["lr"] for group in task.parameter_groups() for w in group["params"]}
    assert (rates[top[0]], rates[task.network.encoder.project.weight]) == pytest.approx(
        (3e-4, 1e-4)
    )


def test_valid_set_selects_the_checkpoint_and_the_model_says_so(tone_corpus, tmp_path):
    train(tone_corpus, tmp_path, valid_set="test")
    assert PhaseRecord.read(tmp_path / "train").data.keys() == {"train", "test"}
    assert ModelCard.read(export(tone_corpus, tmp_path)).provenance["selected_on"] == "test"


@pytest.mark.parametrize("file", ["model/model.safetensors", "train/weights.safetensors"])
def test_damaged_weights_are_refused(tone_corpus, tmp_path, file):
    train(tone_corpus, tmp_path, max_steps=0)
    model = export(tone_corpus, tmp_path)
    with (tmp_path / file).open("r+b") as weights:
        weights.seek(-8192, 2)
        weights.write(bytes(4096))
    with pytest.raises(UserError, match="is damaged"):
        sed.load(model) if file.startswith("model") else export(tone_corpus, tmp_path)
