"""One training phase."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from sed.config.fields import FRACTION, POSITIVE, Settings, setting
from sed.config.parts import chosen, options_of
from sed.config.system import System
from sed.errors import UserError

METRICS = (
    *("psds1", "psds2", "mpauc", "event_f1", "segment_f1", "intersection_f1", "tagging_f1"),
    *("event_error_rate", "event_error_rate_micro", "segment_error_rate"),
    *("segment_error_rate_micro", "top1", "challenge_score", "detection_map"),
)
OR_DEFAULT = (-1, math.inf)
USUAL_AUGMENTATIONS = ("shift", "time_mask", "mixup", "warp", "filter", "band_jitter")


class Optimisation(Settings):
    """Optimisation; schedules are given in fractions of max_steps"""

    seed: int = setting(0, "decides the weights, the batches and their augmentation")
    batch: tuple[str, ...] = setting(
        ("train=16",),
        "the global batch: SET=CLIPS, or SET:segments=CLIPS for trimmed segments",
    )
    noise_clips: int = setting(0, "generated clips without events, added to each batch")
    field_rate: float = setting(
        0.0,
        "share of clips that get a room, a microphone, noise and other sounds; above 0, the "
        "generated clips have such sounds too",
        within=FRACTION,
    )
    sampler: str = setting("uniform", "draws each set's windows", parts=("sampler",))
    max_steps: int = setting(1000, "optimiser steps")
    init: str = setting("", "the earlier phase to start from")
    init_parts: str = setting("all", "what is taken from it", ("all", "encoder"))
    pretrained: str = setting(
        "public", "a pretrained encoder's weights: public, random, a file or an address"
    )
    optimiser: str = setting(
        "adamw",
        "muon takes the matrices, AdamW the rest; sgd has Nesterov momentum 0.9; any of torch's "
        "is named as torch.optim:RAdam is",
        parts=("optimiser",),
    )
    lr: float = setting(1e-3, "learning rate of the heads and the decoder")
    encoder_lr: float = setting(1e-3, "of the encoder; 0 freezes it")
    encoder_top_scale: float = setting(1.0, "multiplies it in the encoder's last four blocks")
    encoder_layer_scale: float = setting(
        1.0, "multiplies it once more at each block down from the last", within=(0.01, 1)
    )
    lora_rank: int = setting(
        0, "above 0, its last four blocks learn by LoRA, and those below are frozen"
    )
    context_lr: float = setting(1e-3, "of the context network; 0 freezes it")
    branch_lr: float = setting(-1.0, "of the branch; -1 is lr", within=OR_DEFAULT)
    projection_lr: float = setting(
        -1.0, "of the layers between the encoder and the context; -1 is lr", within=OR_DEFAULT
    )
    weight_decay: float = setting(1e-4, "decoupled, as in AdamW; sgd adds it to the gradient")
    encoder_weight_decay: float = setting(
        -1.0, "the encoder's own; -1 is weight_decay", within=OR_DEFAULT
    )
    clip_norm: float = setting(20.0, "largest gradient norm; 0 for no limit")
    schedule: str = setting("ramps", "how the rates change in a phase", parts=("schedule",))
    restarts: int = setting(0, "evenly spaced returns to the best weights")
    ema: float = setting(0.0, "decay of the teacher's average; 0 for no teacher", within=FRACTION)
    validations: int = setting(5, "evenly spaced validations", within=POSITIVE)
    valid_set: str = setting("dev", "selects the checkpoint; results state any other than dev")
    select_by: tuple[str, ...] = setting(
        ("psds1",),
        "metrics whose sum selects it; error rates count against",
        METRICS,
        parts=("metric",),
    )
    select_from: tuple[str, ...] = setting(
        ("student",), "the weights that compete", ("student", "teacher")
    )
    precision: str = setting(
        "auto", "auto is bfloat16 on GPUs and CPUs that have it", ("auto", "float32", "bfloat16")
    )


class Curriculum(Settings):
    """Objectives and augmentations"""

    pretext: str = setting(
        "none", "a task without labels, in place of detection", ("none",), parts=("pretext",)
    )
    objectives: tuple[str, ...] = setting(
        ("auto",),
        "the losses, each as NAME or NAME=WEIGHT; auto is the pretext, or else every head's loss, "
        "and distillation if teachers are named",
        ("auto",),
        parts=("objective", "pretext"),
    )
    augmentations: tuple[str, ...] = setting(
        ("auto",),
        "in their order; auto is all but spec_augment, each off until one of its keys is set",
        ("auto", "none"),
        parts=("augmentation",),
    )

    def spelt_out(self, system: System, taught: bool = False) -> Self:
        """With each `auto` replaced by what it stands for."""
        losses = ["sets"] * (system.decoder != "none") + ["frames", "pooled"] * (
            system.frame_head != "none"
        )
        losses += ["tags", "consistency"] + ["distillation"] * taught
        usual = losses if self.pretext == "none" else [self.pretext]
        objectives = _expanded(self.objectives, usual)
        if self.pretext not in ("none", *(entry.partition("=")[0] for entry in objectives)):
            raise UserError(f"pretext is {self.pretext}, and objectives leaves it out: add auto")
        augmentations = _expanded(self.augmentations, USUAL_AUGMENTATIONS)
        return replace(self, objectives=objectives, augmentations=augmentations)


def _expanded(entries: Sequence[str], usual: Sequence[str]) -> tuple[str, ...]:
    """An entry that repeats a name takes the place of the earlier one."""
    spelt = [one for entry in entries for one in (usual if entry == "auto" else [entry])]
    return tuple({entry.partition("=")[0]: entry for entry in spelt if entry != "none"}.values())


class Run(Settings):
    """Running; these may change when a phase resumes"""

    checkpoint_steps: int = setting(500, "steps between checkpoints", within=POSITIVE)
    log_steps: int = setting(50, "steps between lines of the log", within=POSITIVE)
    accumulate: int = setting(1, "micro-batches of each process in a step", within=POSITIVE)
    workers: int = setting(-1, "loader processes; -1 is 4 per GPU, none on a CPU", within=(-1, 64))
    valid_pattern: str = setting("", "validate only on the recordings whose ids match this regex")
    fast: bool = setting(True, "false turns off the feature cache, fused kernels and bfloat16")


@dataclass(frozen=True)
class Phase:
    """All that decides what a phase learns."""

    system: System
    optimisation: Optimisation
    curriculum: Curriculum
    options: Mapping[str, Any]
    """Those of the parts that are not the network's."""

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        system = System.among(values)
        curriculum = Curriculum.of(values).spelt_out(system, bool(values.get("teachers")))
        optimisation = Optimisation.of(values)
        options = options_of(optimisation, values) | options_of(curriculum, values)
        return cls(system, optimisation, curriculum, options)

    @property
    def user_parts(self) -> list[str]:
        """Each `module:Class` that it names, besides those of the network."""
        groups = self.optimisation, self.curriculum
        return [name for one in groups for name, _ in chosen(one, self.options) if ":" in name]

    def as_json(self) -> dict[str, Any]:
        groups = self.system, self.optimisation, self.curriculum
        return {k: v for group in groups for k, v in group.as_json().items()} | dict(self.options)


class SourceSpec(NamedTuple):
    set_name: str
    trimmed: bool
    clips: int


def parse_batch(entries: tuple[str, ...]) -> list[SourceSpec]:
    """Read `train=8` and `train:segments=4`. Sources of no clips are left out."""
    specs = []
    for entry in entries:
        name, _, clips = entry.rpartition("=")
        if not name or not clips.isdecimal():
            raise UserError(f"batch has {entry!r}: write SET=CLIPS, such as train=16")
        specs.append(
            SourceSpec(name.removesuffix(":segments"), name.endswith(":segments"), int(clips))
        )
    if not any(spec.clips for spec in specs):
        raise UserError("batch has no clips: write SET=CLIPS, such as train=16")
    return [spec for spec in specs if spec.clips]


def fit_batch(batch: Sequence[str], sets: Collection[str]) -> list[str]:
    """Share a batch such as `[train=12, train_weak=2]` among the sets that exist."""
    shares = {name: int(count) for name, count in (entry.split("=") for entry in batch)}
    kept = {name: count for name, count in shares.items() if name.partition(":")[0] in sets}
    # The best-labelled set takes the places of the absent ones.
    first = "train" if "train" in sets else "train_weak"
    kept[first] = kept.get(first, 0) + sum(shares.values()) - sum(kept.values())
    return [f"{name}={count}" for name, count in kept.items()]


def ramp(shape: str, progress: float, until: float) -> float:
    """A rate or a weight that rises to 1 at `until`."""
    if progress >= until:
        return 1.0
    done = progress / until
    if shape == "sigmoid":
        return 1 / (1 + math.exp(-10 * (done - 0.5)))
    return math.exp(-5 * (1 - done) ** 2) if shape == "exponential" else done
