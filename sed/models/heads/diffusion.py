"""What the two diffusion decoders share: corruption (Algorithm 2) and the DDIM sampler."""

import torch
from torch import Tensor

from sed.config import FRACTION, POSITIVE, Decoding, setting
from sed.diffusion.sampler import ddim, sampling_steps
from sed.diffusion.schedule import LAST_STEP
from sed.models.heads.decoder import Decoder
from sed.models.heads.spans import EventTargets
from sed.models.heads.transformer import DecoderOutput, Queries

Generators = list[torch.Generator]


class DiffusionDecoder(Decoder):
    noisy = True
    size: int
    """Values in one query's latent."""

    class Options(Decoder.Options):
        signal_scale: float = setting(0.4, "scale of the clean latents", within=POSITIVE)
        pure_noise_rate: float = setting(
            0.0, "aid: share of clips trained at t = 999", within=FRACTION
        )

    def scaled(self, values: Tensor) -> Tensor:
        return (2 * values - 1) * self.options.signal_scale

    def forward(self, memory: Tensor, targets: EventTargets, seeds: list[int]) -> DecoderOutput:
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        draws = torch.stack([torch.rand(2, generator=g) for g in generators])
        steps = torch.where(
            draws[:, 0] < self.options.pure_noise_rate,
            LAST_STEP,
            (draws[:, 1] * (LAST_STEP + 1)).long(),
        )
        noise = torch.stack([torch.randn(self.count, self.size, generator=g) for g in generators])
        queries = self.corrupt(targets, steps, noise.to(memory.device), generators)
        return self.transformer(queries, memory)

    def corrupt(
        self, targets: EventTargets, steps: Tensor, noise: Tensor, rngs: Generators
    ) -> Queries:
        raise NotImplementedError

    def queries(self, latents: Tensor, steps: Tensor, generator: torch.Generator) -> Queries:
        raise NotImplementedError

    def estimate(self, output: DecoderOutput, decoding: Decoding) -> Tensor:
        """The clean latents that the decoder's output implies."""
        raise NotImplementedError

    def start(self, noise: Tensor, step: int) -> Tensor:
        return noise

    def sample(self, memory: Tensor, decoding: Decoding) -> list[DecoderOutput]:
        return [self._draw(memory, decoding, draw) for draw in range(decoding.noise_draws)]

    def _draw(self, memory: Tensor, decoding: Decoding, draw: int) -> DecoderOutput:
        """Every window gets the same noise, so that its events depend on its audio alone."""
        generator = torch.Generator().manual_seed(1000 * decoding.noise_seed + draw)
        shape = (1, decoding.decode_queries or self.count, self.size)

        def noise() -> Tensor:
            drawn = torch.randn(shape, generator=generator).to(memory.device)
            return drawn.expand(len(memory), -1, -1)

        def denoise(latents: Tensor, step: int) -> tuple[Tensor, DecoderOutput]:
            steps = torch.full((len(memory),), step, device=memory.device)
            output = self.transformer(self.queries(latents, steps, generator), memory)
            return self.estimate(output, decoding), output

        steps = sampling_steps(decoding.sampling_steps, decoding.start_step)
        return ddim(denoise, self.start(noise(), steps[0]), steps, noise)
