"""PMAM's posteriors, masking and loss, against plain versions of the equations."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from support import built, train, train_arguments

from sed.errors import UserError
from sed.objectives.base import StepOutputs
from sed.objectives.pmam import RIDGE, Mixture

PMAM = {"pretext": "pmam", "prototypes": 4, "prototype_frames": 400, "mask_seconds": 0.16}
NETWORK = {"branch": "crnn", "pooling": "attention", "branch_gain": 0.5}


def posteriors(frames, weights, means, covariances):
    components = zip(weights, means, covariances, strict=True)
    logs = [math.log(w) + multivariate_normal(m, c).logpdf(frames) for w, m, c in components]
    joint = np.exp(np.array(logs) - np.max(logs, axis=0))
    return (joint / joint.sum(0)).T


def test_the_mixture_finds_separate_clusters_and_gives_their_posteriors():
    rng = np.random.default_rng(0)
    clusters = [
        centre + rng.standard_normal((count, 3)) @ rng.uniform(-1, 1, (3, 3))
        for centre, count in [(0, 100), (30, 300)]
    ]
    frames, mixture = np.concatenate(clusters), Mixture(2, 3)
    mixture.fit(torch.from_numpy(frames), seed=0)
    ridge = RIDGE * frames.var(0).mean() * np.eye(3)
    covariances = [np.cov(one.T, bias=True) + ridge for one in clusters]
    between = np.linspace(0, 30, 20_000)[:, None] * np.ones(3)
    expected = posteriors(between, [0.25, 0.75], [one.mean(0) for one in clusters], covariances)
    found = mixture(torch.from_numpy(between).float())[:, mixture.weights.argsort()]
    assert ((expected[:, 0] > 0.1) & (expected[:, 0] < 0.9)).sum() > 3
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.fixture(scope="module")
def fitted(tone_corpus, tmp_path_factory):
    settings = PMAM | NETWORK | {"filter_gain": 0.3, "shift_seconds": 0.5}
    _, task, batches = built(train_arguments(tone_corpus, tmp_path_factory.mktemp("x"), **settings))
    with torch.no_grad():
        task.eval().fit(batches)
    return task, batches[0, 0, 1]


def bce(p, target):
    return -(target * math.log(p) + (1 - target) * math.log(1 - p))


@torch.no_grad()
def test_the_loss_is_the_papers_against_the_encoder_that_the_round_began_with(fitted):
    task, batch = fitted
    network, (pmam,) = task.eval().network, task.objectives
    outputs, mixture = StepOutputs(network, None, batch, 0), pmam.mixture
    z = network.band_pooling(network.encode(outputs.features, outputs.valid_mask).tokens)[:, :, 0]
    covariances = [np.linalg.inv(w @ w.T) for w in mixture.whitening.double().numpy()]
    gamma = [posteriors(clip, mixture.weights, mixture.means, covariances) for clip in z.numpy()]
    assert len(np.unique(np.argmax(gamma, -1))) > 1

    network.encoder.project.weight.neg_()
    seen = {}
    for part in pmam.head, pmam.tagger:
        part.register_forward_hook(lambda part, _, output: seen.update({part: output.double()}))
    terms = task.train()(batch, 0)

    _, chosen = pmam.views(torch.zeros(4, 32, 32), batch)["mask"]
    errors = []
    for clip, frame in chosen.nonzero().tolist():
        c = seen[pmam.head][clip, frame]
        for k, mean in enumerate(mixture.means.double()):
            cosine = float(c @ mean / (c.norm() * mean.norm()))
            p = 1 / (1 + math.exp(-(2 * max(cosine, 0.2 * cosine) - 1) / 0.1))
            errors.append(bce(p, gamma[clip][frame, k]))
    present = torch.from_numpy(np.array(gamma)).float().sum(1) >= 1
    tags = map(bce, seen[pmam.tagger].sigmoid().flatten(), present.float().flatten())
    expected = {"prototypes": np.mean(errors), "prototype_tags": 0.1 * np.mean(list(tags))}
    assert {name: term.item() for name, term in terms.items()} == pytest.approx(expected, rel=1e-3)
    assert list(task.eval()(batch, 0)) == ["prototypes"]


def test_four_fifths_are_chosen_and_nine_tenths_of_those_become_the_token(fitted):
    (pmam,), frames = fitted[0].objectives, torch.randn(20_000, 32)
    corrupted, chosen = pmam.corrupt(frames, torch.manual_seed(0))["mask"]
    hidden, kept = (corrupted == pmam.mask_token).all(1), (corrupted == frames).all(1)
    assert kept[~chosen].all()
    assert (chosen[::2] == chosen[1::2]).all()
    shares = [one.float().mean().item() for one in (chosen, hidden[chosen], kept[chosen])]
    assert shares == pytest.approx([0.8, 0.9, 0.05], abs=0.01)


@pytest.mark.parametrize("checkpoint", [True, False])
def test_a_resumed_round_ends_with_the_same_bytes(tone_corpus, tmp_path, checkpoint, monkeypatch):
    settings = PMAM | NETWORK | {"checkpoint_steps": 2, "encoder_dropout": 0.1}
    expected = (weights := train(tone_corpus, tmp_path, **settings)).read_bytes()
    for path in weights, *sorted(weights.parent.glob("checkpoint-*"))[checkpoint:]:
        path.unlink()
    if checkpoint:
        monkeypatch.setattr(Mixture, "fit", lambda *_: pytest.fail("it was fitted again"))
    assert train(tone_corpus, tmp_path, **settings).read_bytes() == expected


def test_more_prototypes_than_frames_are_refused(tone_corpus, tmp_path):
    with pytest.raises(UserError, match="cannot give 900 prototypes"):
        train(tone_corpus, tmp_path, **PMAM | {"prototypes": 900})
