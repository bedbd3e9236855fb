"""DiffSED's two decoders: how their queries are noised in training, and sampled in detection."""

import torch
from torch import Tensor, nn

from sed.config import FRACTION, POSITIVE, Decoding, setting
from sed.models.diffsed.diffusion import LAST_STEP, add_noise, alpha_bar, ddim, sampling_steps
from sed.models.heads.decoder import Decoder
from sed.models.heads.transformer import (
    DecoderOutput,
    EventTargets,
    Queries,
    TimeConditioning,
    to_spans,
)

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


class DiffSed(DiffusionDecoder):
    """A learned table of event latents is noised (Algorithm 1)."""

    name = "diffsed"

    class Options(DiffusionDecoder.Options):
        learned_queries: bool = setting(
            False,
            "a query is its noisy latent plus its row of the table, also its position",
        )

    def add_queries(self) -> None:
        self.size = self.system.width
        self.table = nn.Parameter(torch.randn(self.count, self.size))
        self.time = TimeConditioning(self.size, 1) if self.options.learned_queries else None

    def corrupt(
        self, targets: EventTargets, steps: Tensor, noise: Tensor, rngs: Generators
    ) -> Queries:
        latents = add_noise(self.scaled(self.table), steps, noise)
        return self.queries(latents, steps.to(noise.device), rngs[0])

    def queries(self, latents: Tensor, steps: Tensor, generator: torch.Generator) -> Queries:
        if self.time is None:
            return Queries(latents, latents[..., :2], steps)
        # The introduction's latents, "composed of noises ... and learned components".
        learned = self._rows(latents.shape[1]).expand_as(latents)
        ((gain, shift),) = self.time(steps)
        content = latents * (1 + gain) + shift + learned
        return Queries(content, learned[..., :2], steps, positions=learned)

    def estimate(self, output: DecoderOutput, decoding: Decoding) -> Tensor:
        if decoding.clean_estimate == "table":
            return self.scaled(self._rows(output.embedding.shape[1]))
        return output.embedding.float()

    def start(self, noise: Tensor, step: int) -> Tensor:
        if step == LAST_STEP:
            return noise
        return add_noise(self.scaled(self._rows(noise.shape[1])), torch.tensor([step]), noise)

    def _rows(self, count: int) -> Tensor:
        return self.table[torch.arange(count) % self.count]


class DiffSedBoxes(DiffusionDecoder):
    """DiffSED-BB: the true boxes and labels are noised, then projected (Algorithm 2)."""

    name = "diffsed_bb"
    class_layers, size = (*Decoder.class_layers, "label"), 2

    def add_queries(self) -> None:
        width = self.system.width
        self.project = nn.Sequential(nn.Linear(2, width), nn.GELU(), nn.Linear(width, width))
        self.label = nn.Embedding(self.classes, width)

    def corrupt(
        self, targets: EventTargets, steps: Tensor, noise: Tensor, rngs: Generators
    ) -> Queries:
        edges, labels, counts = targets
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
        return self._labelled(latents, shuffled, steps.to(edges.device))

    def queries(self, latents: Tensor, steps: Tensor, generator: torch.Generator) -> Queries:
        guess = torch.randint(self.classes, latents.shape[1:2], generator=generator)
        return self._labelled(latents, guess.to(latents.device), steps)

    def _labelled(self, latents: Tensor, labels: Tensor, steps: Tensor) -> Queries:
        # In training they carry the true labels, which the tagging query must not read.
        return Queries(self.project(latents) + self.label(labels), latents, steps, hidden=True)

    def estimate(self, output: DecoderOutput, decoding: Decoding) -> Tensor:
        return self.scaled(output.spans[-1].clamp(0, 1))
