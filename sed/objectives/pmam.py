"""PMAM (Cai et al. 2025): masked frames are classified by the prototypes of a Gaussian mixture."""

import logging
import math
import warnings
from collections.abc import Collection
from copy import copy, deepcopy
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sed.config import POSITIVE, Phase, setting
from sed.data.batches import Batch, Batches
from sed.errors import UserError
from sed.models.encoders.base import Features
from sed.models.network import Network
from sed.objectives.base import StepOutputs
from sed.objectives.mat_sed import BlockMasking
from sed.progress import progress

# A layer norm makes the frames' covariance singular, so this share of their variance is added.
RIDGE = 1e-3
MOST_ITERATIONS = 10  # With hundreds of dimensions, few frames change component after that.


class Mixture(nn.Module):
    """Of full-covariance Gaussians. scikit-learn fits it, and torch gives its posteriors."""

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


log = logging.getLogger(__name__)
TEMPERATURE, SLOPE = 0.1, 0.2
TAG_WEIGHT = 0.1
FRAMES_PER_WINDOW = 16  # Neighbouring frames are alike, so the mixture gets few from each window.


class Pmam(BlockMasking):
    """A phase is one round. Its targets come from a frozen copy of the encoder that it began with.

    The copy and the mixture are in the checkpoints, so a resumed phase fits nothing again.
    """

    name = "pmam"
    defaults = {"mask_rate": 0.8}
    token_share = 0.9

    class Options(BlockMasking.Options):
        prototypes: int = setting(30, "Gaussians in the mixture", within=(2, 1000))
        prototype_frames: int = setting(8000, "frames that it is fitted to", within=POSITIVE)

    def __init__(self, phase: Phase, network: Network) -> None:
        super().__init__(phase, network)
        width, count = network.encoder.width, self.options.prototypes
        self.head[-1] = nn.Linear(phase.system.width, width)
        self.tagger, self.mixture = nn.Linear(width, count), Mixture(count, width)
        self.encoder = deepcopy(network.encoder).requires_grad_(False).eval()
        self.band_pooling = deepcopy(network.band_pooling).requires_grad_(False)
        if network.branch is not None:
            network.branch.gain.requires_grad_(True)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.eval()
        return self

    def trains(self, network: Network) -> Collection[nn.Module]:
        return set(network.children()) - {network.frame_head, network.tagger, network.decoder}

    @torch.no_grad()
    def embeddings(self, network: Network, features: Features, valid_mask: Tensor) -> Tensor:
        """z, (batch, steps, the encoder's width): its frames before they are projected."""
        source = network if network.encoder_is_cached else self.encoder
        return self.band_pooling(source.encode(features, valid_mask).tokens).mean(2).float()

    def fit(self, network: Network, batches: Batches) -> None:
        wanted, plain = self.options.prototype_frames, copy(batches)
        plain.augmentations = []
        epoch = sum(len(getattr(source, "visits", ())) for source in batches.sources)
        steps = math.ceil(min(epoch, wanted / FRAMES_PER_WINDOW) / batches.size)
        generator, found = torch.Generator().manual_seed(batches.seed), []
        for step in progress(range(steps), "Frames for the prototypes"):
            outputs = StepOutputs(network, None, plain[step, 0, 1].to(network.device), 0)
            frames = self.embeddings(network, outputs.features, outputs.valid_mask).flatten(0, 1)
            picks = torch.randperm(len(frames), generator=generator)[: math.ceil(wanted / steps)]
            found.append(frames.cpu()[picks])
        frames, count = torch.cat(found), self.options.prototypes
        if len(frames) < count:
            raise UserError(f"{len(frames)} frames cannot give {count} prototypes: ask for fewer")
        log.info("Fitting %d prototypes to %d frames", count, len(frames))
        self.mixture.fit(frames, batches.seed)

    def forward(self, network: Network, batch: Batch, outputs: StepOutputs) -> dict[str, Tensor]:
        features, valid_mask = outputs.view(), outputs.valid_mask
        posteriors = self.mixture(self.embeddings(network, outputs.features, valid_mask))
        targets = network.on_frames(posteriors, network.encoder)
        encoded = network.encode(features, valid_mask)
        frames = network.with_branch(network.context_input(encoded.tokens), features, valid_mask)
        corrupted, scored = self.views(frames.float(), batch)["mask"]
        logits = prototype_logits(self.head(network.context(corrupted)), self.mixture.means)
        errors = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        terms = {"prototypes": self.mean_over_scored(errors.mean(-1), scored, batch)}
        if not self.training:  # The masked loss alone selects the checkpoint.
            return terms
        logits, tags = self.tagger(network.summary(encoded)).float(), (targets.sum(1) >= 1).float()
        errors = F.binary_cross_entropy_with_logits(logits, tags, reduction="none").mean(1)
        return terms | {"prototype_tags": TAG_WEIGHT * errors.sum() / batch.totals["clips"]}


def prototype_logits(predicted: Tensor, means: Tensor) -> Tensor:
    """(2·leaky_relu(cos(c, μ)) − 1) / τ, from (..., width) and (prototypes, width)."""
    with torch.autocast(predicted.device.type, enabled=False):
        cosines = F.normalize(predicted.float(), dim=-1) @ F.normalize(means, dim=-1).T
    return (2 * F.leaky_relu(cosines, SLOPE) - 1) / TEMPERATURE
