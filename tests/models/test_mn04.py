"""mn04 against its authors' outputs, and the parts that go with it in a new recipe."""

import numpy as np
import pytest
import soxr
import torch
from audioset import SHARED, VECTORS, needs_vectors, waveform

from sed.config import System
from sed.models.encoders.mn04 import Mn04
from sed.models.front_ends.band import BandFrontEnd
from sed.models.heads.linear import GatedHead


def mn04(**settings):
    return Mn04(System.of({"encoder": "mn04", "sample_rate": 32000, **settings})).eval()


def mels_of(encoder, samples):
    return encoder.analyse(torch.from_numpy(samples)[None])["mels"]


@needs_vectors
@torch.no_grad()
def test_it_gives_its_authors_outputs():
    (encoder := mn04()).load_published(SHARED / "weights/mn04_as_mAP_432.pt")
    expected, mels = np.load(VECTORS / "mn04_as.npz"), mels_of(encoder, waveform(32000))
    np.testing.assert_allclose(mels[0, :, ::20], expected["mel"], atol=1e-3)
    for number in 6, 12, 16:
        found = list(encoder.maps(mels))[number][0][0]
        np.testing.assert_allclose(found, expected[f"block{number}"], atol=2e-3)


def test_a_lower_rate_gives_the_mels_of_the_resampled_audio():
    noise = np.random.default_rng(0).normal(0, 0.1, 16000).astype(np.float32)
    direct = mels_of(mn04(sample_rate=8000), noise)[0, 4:70, 2:-2]
    resampled = mels_of(mn04(), soxr.resample(noise, 8000, 32000))[0, 4:70, 2:-2]
    assert (direct - resampled).abs().mean() < 0.01 < 0.1 < resampled.std()


def test_ultrasound_is_heard_as_if_slowed_down():
    samples, slowed = waveform(32000)[:64000], mn04(sample_rate=256000, mn04_speed=1 / 8)
    torch.testing.assert_close(mels_of(slowed, samples), mels_of(mn04(), samples))
    assert slowed.step_seconds == pytest.approx(0.01)


@pytest.mark.parametrize(("rate", "low", "high"), [(250, 5, 110), (256000, 20000, 120000)])
def test_a_sweep_passes_through_each_of_the_bands_mels(rate, low, high):
    times = {"sample_rate": rate, "hop_seconds": 64 / rate, "frame_seconds": 64 / rate}
    band = {"front_end": ["band"], "low_hertz": low, "high_hertz": high, "mel_bands": 16}
    front_end = BandFrontEnd(System.of(times | band | {"window_seconds": 32000 / rate}))
    sweep = torch.sin(2 * torch.pi * torch.linspace(low, high, 32000).cumsum(0) / rate)
    loudest = front_end(sweep[None])[0, :, 2:-2].argmax(0)
    assert set(loudest.tolist()) == set(range(16)) and (loudest.diff() >= 0).all()


def test_the_gated_score_is_the_product_of_two_chances():
    torch.manual_seed(0)
    head, frames = GatedHead(System(), 5), torch.randn(2, 9, 128) * torch.logspace(0, 3, 9)[:, None]
    found = head(frames, torch.ones(2, 9, dtype=torch.bool), 1)
    expected = head.gate(frames).sigmoid() * head.classify(frames).sigmoid()
    torch.testing.assert_close(found.scores, expected, atol=1e-4, rtol=0)
    assert found.logits.isfinite().all()
