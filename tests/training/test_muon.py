import pytest
import torch

from sed.training.muon import Muon


@pytest.mark.parametrize("shape", [(64, 32), (32, 8, 3, 3)])
def test_a_step_follows_the_gradients_singular_vectors(shape):
    torch.manual_seed(0)
    weight = torch.zeros(shape, requires_grad=True)
    weight.grad = torch.randn(shape)
    Muon([{"params": [weight], "lr": 1.0}], weight_decay=0).step()

    left, _, right = torch.linalg.svd(weight.grad.flatten(1), full_matrices=False)
    step = -weight.detach().flatten(1)
    values = left.T @ step @ right.T / (0.2 * max(step.shape) ** 0.5)
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert (values.diag() - 1).abs().max() < 0.35
