"""The baselines of DiffSED's tables: CRNN-CWin, CTrans-CWin, ASF and SSAST."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from support import ROOT, built, configs, dump, folders, random_clips, resolved, words, write_set
from torch.nn import functional as F

import sed
from sed.cli.main import run_command
from sed.config import Decoding, Phase, System
from sed.data.augmentations.spectral import SpecAugment
from sed.errors import UserError
from sed.experiment.sets import recognise_segments
from sed.models.network import Network
from sed.objectives.base import StepOutputs
from sed.training.distributed import DistributedContext
from sed.training.optimisers import Ramps
from sed.training.update import Updater

EGS = ROOT / "egs"
YAMNET = r"encoder\.front_ends\."
# What must stay as it was. All else must move.
STILL = {
    "urbansed/crnn/conf/paper": "$",
    "urbansed/ctrans/conf/paper": "$",
    "urbansed/ctrans/conf/small": YAMNET,
    "epic_sounds/asf/conf/paper": r"encoder\.s[2-5].*bn\.",
    "epic_sounds/asf/conf/small": YAMNET,
    "epic_sounds/ssast/conf/paper": "$",
    "epic_sounds/ssast/conf/small": YAMNET,
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Each clip has one tone, which is also its segment."""
    root = tmp_path_factory.mktemp("segments")
    for seed, name in enumerate(["train", "dev", "test"]):
        clips = [random_clips(9, [seed, n], [["low"], ["high hum"]][n % 2]) for n in range(6)]
        clips = [next(filter(None, some)) for some in clips]
        write_set(root / "data" / name, clips, segments=True)
    for rate in 16000, 24000:
        dump(root, rate)
    return root


def arguments(preset, root, exp, **settings):
    batch = "train:segments=4" if "epic" in preset else "train=4"
    short = {"window_seconds": 0.64, "batch": batch, "pretrained": "random", "ngpu": 0}
    short |= {"precision": "float32"} | ({"ssast_layers": 1} if "ssast" in preset else {})
    options = words(exp=exp, **folders(root), **short | settings)
    return ["train", *configs(EGS / preset, "train"), *options]


def updater_of(preset, root, **settings):
    _, task, batches = built(arguments(preset, root, root / "unused", **settings))
    world = DistributedContext(torch.device("cpu"))
    return Updater(task.train(), world), batches


@pytest.mark.parametrize("preset", STILL)
def test_training_moves_exactly_its_weights(preset, corpus):
    updater, batches = updater_of(preset, corpus, weight_decay=0, ssast_seconds=0)
    network = updater.task.network
    for optimiser in updater.optimisers:  # So that no step is lost in rounding.
        for group in optimiser.param_groups:
            group["peak_lr"] = 100
    before = {name: value.clone() for name, value in network.state_dict().items()}
    updater.step([batches[0, 0, 1]], 0, 0.3)
    still = {name for name, value in network.state_dict().items() if value.equal(before[name])}
    assert still == {name for name in before if re.match(STILL[preset], name)}
    assert bool(still) == (STILL[preset] != "$")


def test_asf_takes_nesterov_steps_on_the_cross_entropy(corpus):
    settings = {"asf_channels": 8, "asf_blocks": [1] * 4, "encoder_dropout": 0, "weight_decay": 0.1}
    updater, batches = updater_of("epic_sounds/asf/conf/paper", corpus, **settings)
    network, batch = updater.task.network, batches[0, 0, 1]
    weight, velocity = network.tagger.weight, 0
    for step in range(2):
        logits = StepOutputs(network, None, batch, 0).tag_logits
        loss = F.cross_entropy(logits, batch.targets.labels[:, 0])
        gradient = torch.autograd.grad(loss, weight)[0] + 0.1 * weight.detach()
        velocity = 0.9 * velocity + gradient
        expected = weight.detach() - 1e-3 * (gradient + 0.9 * velocity)
        assert updater.step([batch], step, 0)["loss"] == pytest.approx(loss.item())
        torch.testing.assert_close(weight.detach(), expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize(
    ("method", "rates"),
    [
        ("asf", {0: 1e-3, 24.9: 1e-3, 25: 1e-4, 30: 1e-4}),
        ("ssast", {0: 1e-6, 1: 5.05e-5, 2.1: 1e-4, 9.9: 1e-4, 10: 5e-6, 19.9: 5e-6, 20.1: 1e-6}),
    ],
)
def test_the_rate_at_each_epoch_is_the_published_one(method, rates):
    phase = resolved(configs(EGS / "epic_sounds" / method / "conf/paper", "train"))[0]
    settings = phase.optimisation
    found = {epoch: settings.encoder_lr * Ramps(phase).factor(epoch / 30) for epoch in rates}
    assert found == pytest.approx(rates, rel=1e-3)


def test_spec_augment_warps_by_five_frames_and_masks_with_the_mean():
    def augmented(mels, **settings):
        settings |= {"encoder": "asf", "window_seconds": 2, "augmentations": "spec_augment"}
        augment = SpecAugment(Phase.of(settings), 128)
        drawn = augment.draw(np.random.default_rng(0), ["trimmed"] * len(mels))
        return augment.view({"mels": mels}, drawn, 0)["mels"]

    times = torch.arange(400.0).expand(100, 128, -1)
    warped = augmented(times, spec_mask_bands=0, spec_mask_seconds=0)[:, 0]
    assert 4.5 < (warped - times[:, 0]).abs().max() <= 5
    assert (warped.diff() > 0).all() and (warped[:, [0, -1]] == torch.tensor([0, 399])).all()

    masked = augmented(times, spec_warp_seconds=0)
    changed = masked != times
    bands, steps = changed.all(2), changed.all(1)
    assert changed.equal(bands[:, :, None] | steps[:, None]) and (masked[changed] == 199.5).all()
    for chosen, limit in (bands, 27), (steps, 25):
        assert limit < chosen.sum(1).max() <= 2 * (limit - 1)
        assert (F.pad(chosen.int(), (1, 0)).diff() == 1).sum(1).max() == 2


@pytest.mark.parametrize("average", ["probabilities", "logits"])
def test_five_even_crops_name_a_long_segment(average):
    def logits_at(start):
        return torch.tensor([0, 9 - start / 1000, 2.0])

    predictor = SimpleNamespace(
        system=System(sample_rate=4000, window_seconds=2),
        decoding=Decoding(average_views=average),
        recognise=lambda views: np.array([logits_at(v.samples[0]).softmax(0) for v in views]),
    )
    store = SimpleNamespace(read=lambda _, start, stop: np.arange(start, stop))
    store.folder = SimpleNamespace(classes=())
    segment = pd.DataFrame({"filename": ["a"], "onset": [1.0], "offset": [5.0]})
    logits = torch.stack([logits_at(start) for start in range(4000, 12001, 2000)])
    expected = logits.mean(0).softmax(0) if average == "logits" else logits.softmax(1).mean(0)
    np.testing.assert_allclose(
        recognise_segments(predictor, store, segment, None)[0], expected, 1e-5
    )


@torch.no_grad()
def test_the_tag_token_goes_first_and_shares_the_frames_head():
    network = Network(System.of({"context": "tag_token", "window_seconds": 1.28}), "abc").eval()
    seen, context = {}, network.context
    context.layers[0].register_forward_pre_hook(lambda _, inputs: seen.update(first=inputs[0]))
    context.norm.register_forward_hook(lambda *call: seen.update(last=call[-1]))
    output = network({"mels": torch.randn(2, 64, 32)}, torch.ones(2, 16, dtype=torch.bool))
    assert seen["first"][1, 0].equal(context.tag_token) and network.tagger is None
    found = torch.cat([output.tag_logits[:, None], output.frames.logits], dim=1)
    torch.testing.assert_close(found, network.frame_head.classify(seen["last"]))


@pytest.mark.parametrize("method", ["crnn", "ctrans"])
def test_cwin_is_a_median_filter_for_each_class(method):
    decoding = resolved(configs(EGS / "urbansed" / method / "conf/paper", "train"))[1]
    assert (decoding.tune, decoding.threshold) == (("median",), 0.5)


@pytest.mark.parametrize(
    ("method", "size"), [("asf", {"asf_channels": 8}), ("ssast", {"ssast_width": 64})]
)
def test_a_classifier_learns_and_is_exported_decoded_and_scored(method, size, corpus, tmp_path):
    preset, exp = f"epic_sounds/{method}/conf/small", words(exp=tmp_path)
    settings = size | {"front_end": "asf", "max_steps": 30, "validations": 1}
    run_command(arguments(preset, corpus, tmp_path, **settings))
    decode, where = EGS / preset / "decode.yaml", words(**folders(corpus))
    run_command(["tune", *exp, *words(config=decode, phase="train"), *where])
    run_command(["decode", *exp, "--sets", "test", *where])
    run_command(["report", *exp, *words(sets="test", datadir=corpus / "data", bootstrap=10)])
    results = json.loads((tmp_path / "results.json").read_text())["test"]
    assert results["top1"] == 1 and {"top5", "mca", "map", "mauc"} <= results.keys()
    assert not {"detection_map", "event_f1", "psds1"} & results.keys()
    with pytest.raises(UserError, match="not trained to find events"):
        sed.load(tmp_path / "model", backend="onnx").detect(np.ones(9000), sample_rate=16000)
