"""DiffSED: a learned table of event latents is noised (Algorithm 1)."""

import torch
from torch import Tensor, nn

from sed.config import Decoding
from sed.diffusion.schedule import LAST_STEP, add_noise
from sed.models.heads.diffusion import DiffusionDecoder, Generators
from sed.models.heads.spans import EventTargets
from sed.models.heads.transformer import DecoderOutput, Queries


class DiffSed(DiffusionDecoder):
    name = "diffsed"

    def add_queries(self) -> None:
        self.size = self.system.width
        self.table = nn.Parameter(torch.randn(self.count, self.size))

    def corrupt(
        self, targets: EventTargets, steps: Tensor, noise: Tensor, rngs: Generators
    ) -> Queries:
        latents = add_noise(self.scaled(self.table), steps, noise)
        return self.queries(latents, steps.to(noise.device), rngs[0])

    def queries(self, latents: Tensor, steps: Tensor, generator: torch.Generator) -> Queries:
        return Queries(latents, latents[..., :2], steps)

    def estimate(self, output: DecoderOutput, decoding: Decoding) -> Tensor:
        if decoding.clean_estimate == "table":
            return self._clean(output.embedding.shape[1])
        return output.embedding.float()

    def start(self, noise: Tensor, step: int) -> Tensor:
        if step == LAST_STEP:
            return noise
        return add_noise(self._clean(noise.shape[1]), torch.tensor([step]), noise)

    def _clean(self, count: int) -> Tensor:
        return self.scaled(self.table[torch.arange(count) % self.count])
