"""One training phase."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from sed.config.fields import FRACTION, POSITIVE, Settings, setting
from sed.config.system import System

METRICS = (
    "psds1",
    "psds2",
    "event_f1",
    "segment_f1",
    "intersection_f1",
    "tagging_f1",
    "top1",
    "detection_map",
)


@dataclass(frozen=True)
class Optimisation(Settings):
    """Optimisation; schedules are given in fractions of max_steps"""

    seed: int = setting(0, "decides the weights, the batches and their augmentation")
    batch: tuple[str, ...] = setting(
        ("train=16",), "the global batch: SET=CLIPS, or SET:segments=CLIPS for trimmed segments"
    )
    max_steps: int = setting(1000, "optimiser steps")
    init: str = setting("", "the earlier phase to start from")
    init_parts: str = setting("all", "what is taken from it", ("all", "encoder"))
    pretrained: str = setting(
        "public", "weights of PaSST, Whisper or ResNet: public, random, a file or an address"
    )
    optimiser: str = setting("adamw", "muon takes the matrices, AdamW the rest", ("adamw", "muon"))
    lr: float = setting(1e-3, "learning rate of the heads and the decoder")
    encoder_lr: float = setting(1e-3, "of the encoder; 0 freezes it")
    encoder_top_scale: float = setting(1.0, "multiplies it in PaSST's last four blocks")
    context_lr: float = setting(1e-3, "of the context network; 0 freezes it")
    weight_decay: float = setting(1e-4, "decoupled, as in AdamW")
    clip_norm: float = setting(20.0, "largest gradient norm; 0 for no limit")
    warmup: float = setting(0.0, "the rate rises until here", within=FRACTION)
    warmup_shape: str = setting("linear", "from 0.1, or exp(-5(1-u)²)", ("linear", "exponential"))
    decay_from: float = setting(1.0, "the rate falls from here", within=FRACTION)
    decay_shape: str = setting("cosine", "how it falls", ("cosine", "gaussian", "step"))
    decay_to: float = setting(0.02, "the last rate, as a fraction of the peak", within=(1e-6, 1))
    restarts: int = setting(0, "evenly spaced returns to the best weights")
    ema: float = setting(0.0, "decay of the teacher's average; 0 for no teacher", within=FRACTION)
    validations: int = setting(5, "evenly spaced validations", within=POSITIVE)
    valid_set: str = setting("dev", "selects the checkpoint; results state any other than dev")
    select_by: tuple[str, ...] = setting(("psds1",), "metrics whose sum selects it", METRICS)
    select_from: tuple[str, ...] = setting(
        ("student",), "the weights that compete", ("student", "teacher")
    )
    precision: str = setting(
        "auto", "auto is bfloat16 on GPUs that have it", ("auto", "float32", "bfloat16")
    )


@dataclass(frozen=True)
class Augmentation(Settings):
    """Augmentation"""

    shift_seconds: float = setting(0.0, "deviation of the circular shift")
    mixup_rate: float = setting(0.0, "share of batches that are mixed", within=FRACTION)
    mixup_beta: tuple[float, ...] = setting((10.0, 0.5), "Beta's two parameters", within=POSITIVE)
    time_mask_seconds: float = setting(0.0, "longest stretch blanked, with its labels")
    warp: float = setting(0.0, "largest frequency warp, as a share of the bands", within=(0, 0.15))
    filter_gain: float = setting(0.0, "FilterAugment's largest offset, in the front end's units")
    band_jitter: bool = setting(False, "move the edges of PaSST's filter bank")


@dataclass(frozen=True)
class Losses(Settings):
    """Detection losses"""

    pooled_weight: float = setting(0.5, "pooled frame scores against tags")
    tagging_weight: float = setting(2.0, "the tagging head against tags")
    tag_strong_clips: bool = setting(False, "strong clips give tags even beside weak ones")
    consistency: float = setting(0.0, "final weight of agreement with the teacher")
    consistency_ramp: float = setting(0.5, "it rises until here", within=FRACTION)
    consistency_shape: str = setting("linear", "how it rises", ("linear", "sigmoid", "exponential"))
    teacher_hop_seconds: float = setting(0.0, "step of the teacher's sliding windows; 0 for none")
    set_weight: float = setting(1.0, "the decoder's set loss")
    no_event_weight: float = setting(0.1, "of unmatched queries in the class loss")
    pure_noise_rate: float = setting(0.0, "aid: share of clips given t = 999", within=FRACTION)
    match_repeats: int = setting(1, "aid: queries matched to each event", within=POSITIVE)
    quality_targets: bool = setting(False, "aid: a query's class target is its IoU")


@dataclass(frozen=True)
class Pretext(Settings):
    """Pretraining"""

    pretext: str = setting("none", "none trains the detector", ("none", "shuffle", "mask"))
    block_seconds: float = setting(0.05, "block shuffle: length of a block", within=POSITIVE)
    block_rate: float = setting(0.75, "p_b, blocks moved; 0 drops this view", within=FRACTION)
    block_noise: float = setting(0.1, "deviation of the noise on moved blocks")
    flip_rate: float = setting(0.0, "moved blocks that are reversed", within=FRACTION)
    frame_block_seconds: float = setting(0.2, "frame shuffle: length of a block", within=POSITIVE)
    frame_block_rate: float = setting(
        0.5, "p_fb, blocks chosen; 0 drops this view", within=FRACTION
    )
    frame_rate: float = setting(0.25, "p_ff, frames moved in such a block", within=FRACTION)
    mask_seconds: float = setting(0.1, "masking: length of a block", within=POSITIVE)
    mask_rate: float = setting(0.75, "blocks masked", within=(0.01, 1))


@dataclass(frozen=True)
class Run(Settings):
    """Running; these may change when a phase resumes"""

    checkpoint_steps: int = setting(500, "steps between checkpoints", within=POSITIVE)
    log_steps: int = setting(50, "steps between lines of the log", within=POSITIVE)
    accumulate: int = setting(1, "pieces in which a process takes its share", within=POSITIVE)
    workers: int = setting(-1, "loader processes; -1 is 4 per GPU, none on a CPU", within=(-1, 64))
    valid_pattern: str = setting("", "validate only on the recordings whose ids match this regex")
    fast: bool = setting(True, "the fast path; false computes everything plainly")


@dataclass(frozen=True)
class Phase:
    """All that decides what a phase learns."""

    system: System
    optimisation: Optimisation
    augmentation: Augmentation
    losses: Losses
    pretext: Pretext

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        return cls(
            System.of(values),
            Optimisation.of(values),
            Augmentation.of(values),
            Losses.of(values),
            Pretext.of(values),
        )

    def as_json(self) -> dict[str, Any]:
        return {k: v for group in vars(self).values() for k, v in group.as_json().items()}
