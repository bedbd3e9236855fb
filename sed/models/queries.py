"""Where the decoder's queries come from: SEDT's table, DiffSED's latents, or noised boxes."""

import torch
from torch import Tensor, nn

from sed.config import Decoding, System
from sed.diffusion.sampler import ddim, sampling_steps
from sed.diffusion.schedule import LAST_STEP, add_noise, alpha_bar
from sed.errors import UserError
from sed.models.decoder import DecoderOutput, Queries, QueryDecoder
from sed.models.spans import Truth, to_spans

Generators = list[torch.Generator]


class LearnedQueries(nn.Module):
    """SEDT: the same queries every time."""

    def __init__(self, system: System) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(system.num_queries, system.width))

    def forward(self, batch: int) -> Queries:
        vectors = self.table.expand(batch, -1, -1)
        return Queries(vectors, vectors[..., :2])

    def sample(
        self, decoder: QueryDecoder, memory: Tensor, decoding: Decoding, draw: int
    ) -> DecoderOutput:
        if decoding.decode_queries not in (0, len(self.table)) or decoding.sampling_steps > 1:
            raise UserError(f"SEDT decodes in one step, with its {len(self.table)} queries")
        return decoder(self(len(memory)), memory)


class NoisyQueries(nn.Module):
    """What the two diffusion decoders share: corruption (Algorithm 2) and the DDIM sampler."""

    size: int
    """Values in one query's latent."""

    def __init__(self, system: System) -> None:
        super().__init__()
        self.count, self.scale = system.num_queries, system.signal_scale

    def scaled(self, values: Tensor) -> Tensor:
        return (2 * values - 1) * self.scale

    def forward(self, truth: Truth, seeds: list[int], pure_rate: float) -> Queries:
        """Training queries. A clip's step and noise depend on its seed alone."""
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        draws = torch.stack([torch.rand(2, generator=g) for g in generators])
        steps = torch.where(
            draws[:, 0] < pure_rate, LAST_STEP, (draws[:, 1] * (LAST_STEP + 1)).long()
        )
        noise = torch.stack([torch.randn(self.count, self.size, generator=g) for g in generators])
        return self.corrupt(truth, steps, noise.to(truth.edges.device), generators)

    def corrupt(self, truth: Truth, steps: Tensor, noise: Tensor, rngs: Generators) -> Queries:
        raise NotImplementedError

    def queries(self, latents: Tensor, steps: Tensor, generator: torch.Generator) -> Queries:
        raise NotImplementedError

    def estimate(self, output: DecoderOutput, decoding: Decoding) -> Tensor:
        """The clean latents that the decoder's output implies."""
        raise NotImplementedError

    def start(self, noise: Tensor, step: int) -> Tensor:
        return noise

    def sample(
        self, decoder: QueryDecoder, memory: Tensor, decoding: Decoding, draw: int
    ) -> DecoderOutput:
        """Every window gets the same noise, so that its events depend on its audio alone."""
        generator = torch.Generator().manual_seed(1000 * decoding.noise_seed + draw)
        shape = (1, decoding.decode_queries or self.count, self.size)

        def noise() -> Tensor:
            drawn = torch.randn(shape, generator=generator).to(memory.device)
            return drawn.expand(len(memory), -1, -1)

        def denoise(latents: Tensor, step: int) -> tuple[Tensor, DecoderOutput]:
            steps = torch.full((len(memory),), step, device=memory.device)
            output = decoder(self.queries(latents, steps, generator), memory)
            return self.estimate(output, decoding), output

        steps = sampling_steps(decoding.sampling_steps, decoding.start_step)
        return ddim(denoise, self.start(noise(), steps[0]), steps, noise)


class LatentQueries(NoisyQueries):
    """DiffSED: a learned table of event latents is noised (Algorithm 1)."""

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.size = system.width
        self.table = nn.Parameter(torch.randn(self.count, self.size))

    def corrupt(self, truth: Truth, steps: Tensor, noise: Tensor, rngs: Generators) -> Queries:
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


class BoxQueries(NoisyQueries):
    """DiffSED-BB: the true boxes and labels are noised, then projected."""

    size = 2

    def __init__(self, system: System, classes: int) -> None:
        super().__init__(system)
        self.classes, width = classes, system.width
        self.project = nn.Sequential(nn.Linear(2, width), nn.GELU(), nn.Linear(width, width))
        self.label = nn.Embedding(classes, width)

    def corrupt(self, truth: Truth, steps: Tensor, noise: Tensor, rngs: Generators) -> Queries:
        edges, labels, counts = truth
        picks, kept, guesses = [], [], []
        for count, step, generator in zip(counts, steps, rngs, strict=True):
            order = torch.randperm(max(count, 1), generator=generator)
            picks.append(order[torch.arange(self.count) % len(order)])
            kept.append(torch.rand(self.count, generator=generator) < alpha_bar(step) * (count > 0))
            guesses.append(torch.randint(self.classes, (self.count,), generator=generator))
        pick, keep, guess = (torch.stack(rows).to(edges.device) for rows in (picks, kept, guesses))
        # An event-free clip picks its padding, which is the whole window.
        boxes = to_spans(edges.take_along_dim(pick[..., None], dim=1))
        latents = add_noise(self.scaled(boxes), steps, noise)
        shuffled = torch.where(keep, labels.take_along_dim(pick, dim=1), guess)
        return Queries(
            self.project(latents) + self.label(shuffled), latents, steps.to(edges.device)
        )

    def queries(self, latents: Tensor, steps: Tensor, generator: torch.Generator) -> Queries:
        guess = torch.randint(self.classes, latents.shape[1:2], generator=generator)
        return Queries(self.project(latents) + self.label(guess.to(latents.device)), latents, steps)

    def estimate(self, output: DecoderOutput, decoding: Decoding) -> Tensor:
        return self.scaled(output.spans[-1].clamp(0, 1))
