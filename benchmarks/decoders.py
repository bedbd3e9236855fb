"""Does the published DiffSED decoder learn as fast as SEDT's, and do more steps do no harm?

The transformer, decoder, loss and decoding are those of egs/conf/diffsed/paper, made smaller. The
features are the labels plus noise, so that a run takes minutes and only the decoder is tried.

    python benchmarks/decoders.py decoder=sedt decoder=diffsed learned_queries=false
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import yaml
from torch import Tensor, nn
from torch.nn import functional as F

from sed.config import Decoding, System
from sed.config.parts import part_class
from sed.models.heads.transformer import EventTargets, to_edges
from sed.objectives import set_loss
from sed.runtime.proposals import proposals_of

PRESET = Path(__file__).resolve().parent.parent / "egs/conf/diffsed/paper"
SMALLER = {"width": 64, "heads": 4, "feed_forward": 128, "dropout": 0, "num_queries": 20}
SMALLER |= {"context_layers": 1, "decoder_layers": 2}
CLASSES, MOST_EVENTS, FRAMES, SECONDS = 10, 5, 32, 10
BATCH, RATE, TEST_CLIPS = 16, 2e-3, 1000


def clips(count: int, random: np.random.Generator) -> tuple[Tensor, EventTargets]:
    """Each has one to five events of different classes, of 0.5 to 4 s as in URBAN-SED."""
    counts = random.integers(1, MOST_EVENTS + 1, count)
    lengths = random.uniform(0.5, 4, (count, MOST_EVENTS)) / SECONDS
    onsets = random.uniform(0, 1 - lengths)
    edges = torch.tensor(np.stack([onsets, onsets + lengths], -1)).float()
    labels = torch.tensor(random.random((count, CLASSES)).argsort()[:, :MOST_EVENTS])
    passed = (FRAMES * edges[..., None] - torch.arange(FRAMES)).clamp(0, 1)
    real = torch.tensor(np.arange(MOST_EVENTS) < counts[:, None])
    covered = passed.diff(dim=2)[:, :, 0] * real[..., None]
    features = covered.mT @ F.one_hot(labels, CLASSES).float()
    noise = torch.tensor(random.normal(0, 0.05, features.shape)).float()
    return features + noise, EventTargets(edges, labels, counts.tolist())


class Probe(nn.Module):
    def __init__(self, system: System) -> None:
        super().__init__()
        self.project = nn.Conv1d(CLASSES, system.width, 3, padding=1)
        self.context = part_class(system.context, "context")(system, system.width, 1)
        self.decoder = part_class(system.decoder, "decoder")(system, CLASSES, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.context(self.project(features.mT).mT)

    def loss(self, features: Tensor, events: EventTargets, seeds: list[int]) -> Tensor:
        output = self.decoder(self(features), events, seeds)
        tags = (features.amax(1) > 0.4).float()
        loss = set_loss(output.logits, output.spans, *events).sum() / sum(events.counts)
        return loss + F.binary_cross_entropy_with_logits(output.tag_logits, tags)

    @torch.no_grad()
    def event_f1(self, decoding: Decoding) -> float:
        """Micro-averaged, with a collar of 0.2 s, or a fifth of the length for an offset."""
        features, (edges, labels, counts) = clips(TEST_CLIPS, np.random.default_rng([0, 1]))
        (output,) = self.decoder.sample(self(features), decoding)
        probs, tags = output.logits[-1].softmax(-1)[..., :-1], output.tag_logits.sigmoid()
        spans, hits, detections = SECONDS * to_edges(output.spans[-1]), 0, 0
        for clip, count in enumerate(counts):
            found = proposals_of(*(x[clip].numpy() for x in (probs, spans, tags)), 0.08, decoding)
            found = found[found[:, 3] >= decoding.threshold]
            true = SECONDS * edges[clip, :count].numpy()
            collars = np.maximum(0.2, np.diff(true) * [0, 0.2])
            near = (abs(found[:, None, :2] - true) <= collars).all(-1)
            hits += (near & (found[:, 2:3] == labels[clip, :count].numpy())).any(0).sum()
            detections += len(found)
        return 2 * hits / (detections + sum(counts))


def run(change: str, steps: int, seed: int) -> list[float]:
    values = {}
    for name in "common", "decode":
        values |= yaml.safe_load((PRESET / f"{name}.yaml").read_text())
    values |= SMALLER | yaml.safe_load("{" + change.replace("=", ": ") + "}")
    torch.manual_seed(seed)
    probe, decoding = Probe(System.of(values)), Decoding.of(values)
    optimiser = torch.optim.AdamW(probe.parameters(), RATE, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, RATE, steps, pct_start=0.05, cycle_momentum=False
    )
    random, scores = np.random.default_rng(seed), []
    for step in range(1, steps + 1):
        optimiser.zero_grad()
        probe.loss(*clips(BATCH, random), random.integers(2**62, size=BATCH).tolist()).backward()
        nn.utils.clip_grad_norm_(probe.parameters(), 0.1, foreach=True)
        optimiser.step()
        schedule.step()
        if step in (steps // 2, steps):
            scores.append(probe.event_f1(decoding))
    more = (5, 10) if probe.decoder.noisy else ()
    return scores + [probe.event_f1(replace(decoding, sampling_steps=count)) for count in more]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    usual = ["decoder=sedt", "decoder=diffsed"]
    parser.add_argument("rows", nargs="*", default=usual, help="each as KEY=VALUE,KEY=VALUE")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    torch.set_num_threads(1)
    print("Event F1 half-way, at the end, and with 5 and 10 sampling steps")
    for seed in options.seeds:
        for row in options.rows:
            started = time.process_time()
            scores = "  ".join(f"{score:.3f}" for score in run(row, options.steps, seed))
            seconds = time.process_time() - started
            print(f"{row}, seed {seed}, {seconds:.0f} s: {scores}", flush=True)


if __name__ == "__main__":
    main()
