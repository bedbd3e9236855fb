"""DiffSED-BB: the true boxes and labels are noised, then projected."""

import torch
from torch import Tensor, nn

from sed.config import Decoding
from sed.diffusion.schedule import add_noise, alpha_bar
from sed.models.heads.decoder import Decoder
from sed.models.heads.diffusion import DiffusionDecoder, Generators
from sed.models.heads.spans import EventTargets, to_spans
from sed.models.heads.transformer import DecoderOutput, Queries


class DiffSedBoxes(DiffusionDecoder):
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
