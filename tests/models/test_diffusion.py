import math

import pytest
import torch

from sed.models.diffsed.diffusion import add_noise, alpha_bar, ddim, sampling_steps


def test_the_schedule_has_diffusiondets_values():
    assert float(alpha_bar(0)) == pytest.approx(0.999959, abs=1e-6)
    assert float(alpha_bar(499)) == pytest.approx(0.493844, abs=1e-6)
    assert float(alpha_bar(999)) == pytest.approx(2.43e-9, rel=1e-2)
    assert sampling_steps(1) == [999]
    assert sampling_steps(5) == [999, 799, 599, 399, 199]


def test_noising_has_the_forward_process_mean_and_variance():
    torch.manual_seed(0)
    noisy = add_noise(torch.full((1, 1, 1), 2.0), torch.tensor([499]), torch.randn(1, 400, 400))
    assert noisy.mean().item() == pytest.approx(2 * math.sqrt(0.493844), abs=0.01)
    assert noisy.var().item() == pytest.approx(1 - 0.493844, abs=0.01)


def test_with_the_true_latents_ddim_follows_the_forward_process():
    torch.manual_seed(0)
    clean, seen = torch.tensor(1.5), {}

    def denoise(latents, step):
        seen[step] = latents
        return clean, step

    assert (
        ddim(denoise, torch.randn(100_000), sampling_steps(5), lambda: torch.randn(100_000)) == 199
    )
    for step, latents in seen.items():
        assert latents.mean().item() == pytest.approx(1.5 * math.sqrt(alpha_bar(step)), abs=0.01)
        assert latents.var().item() == pytest.approx(1 - float(alpha_bar(step)), abs=0.02)


def test_with_the_exact_denoiser_ddim_samples_the_data():
    """The data are -1 a quarter of the time, else 1. The posterior mean is then a tanh."""
    torch.manual_seed(0)

    def denoise(latents, step):
        kept = float(alpha_bar(step))
        mean = torch.tanh(math.sqrt(kept) * latents / (1 - kept) + math.log(3) / 2)
        return mean, mean

    samples = ddim(denoise, torch.randn(20_000), sampling_steps(200), lambda: torch.randn(20_000))
    assert (samples.abs() - 1).abs().max() < 1e-3
    assert (samples > 0).float().mean().item() == pytest.approx(0.75, abs=0.015)
