"""A mixture of full-covariance Gaussians: scikit-learn fits it, and torch gives its posteriors."""

import warnings

import torch
from torch import Tensor, nn

# A layer norm makes the frames' covariance singular, so this share of their variance is added.
RIDGE = 1e-3
MOST_ITERATIONS = 10  # With hundreds of dimensions, few frames change component after that.


class Mixture(nn.Module):
    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        # Not buffers, which processes would send each other at every step.
        self.weights = nn.Parameter(torch.full((count,), 1 / count))
        self.means = nn.Parameter(torch.zeros(count, width))
        self.whitening = nn.Parameter(torch.eye(width).repeat(count, 1, 1))
        """Each precision matrix's triangular factor."""
        self.requires_grad_(False)

    def fit(self, frames: Tensor, seed: int) -> None:
        """To (frames, width), on the CPU."""
        from sklearn.exceptions import ConvergenceWarning  # Imported late: it takes a second.
        from sklearn.mixture import GaussianMixture
        from threadpoolctl import threadpool_limits

        values = frames.double().numpy()
        ridge = RIDGE * values.var(0).mean() + 1e-9
        found = GaussianMixture(
            len(self.means), reg_covar=ridge, max_iter=MOST_ITERATIONS, random_state=seed % 2**32
        )
        # The threads of its k-means would add up their sums in no fixed order.
        with (
            threadpool_limits(1, "openmp"),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            found.fit(values)
        self.weights.copy_(torch.from_numpy(found.weights_))
        self.means.copy_(torch.from_numpy(found.means_))
        self.whitening.copy_(torch.from_numpy(found.precisions_cholesky_))

    def forward(self, frames: Tensor) -> Tensor:
        """π_k·N(z; μ_k, Σ_k) / Σ_j π_j·N(z; μ_j, Σ_j): (..., width) to (..., count)."""
        with torch.autocast(frames.device.type, enabled=False):
            distances = [
                ((frames - mean) @ whitening).square().sum(-1)
                for mean, whitening in zip(self.means, self.whitening, strict=True)
            ]
        priors = self.weights.log() + self.whitening.diagonal(dim1=1, dim2=2).log().sum(1)
        return (priors - torch.stack(distances, -1) / 2).softmax(-1)
