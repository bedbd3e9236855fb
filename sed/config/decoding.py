"""From the network's outputs to events. These settings can change without training again."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import Any, Self

from sed.config.fields import FRACTION, POSITIVE, Settings, setting
from sed.config.parts import options_of
from sed.errors import UserError

# What a user of an exported model may trade between speed and accuracy.
SAMPLING_KEYS = ("decode_queries", "sampling_steps", "noise_draws")
AFTER_THE_NETWORK = (
    "postprocessing",
    "threshold",
    "median_seconds",
    "tune",
    "tune_by",
    "collar",
    "target_precision",
    "target_false_alarms",
)


class Decoding(Settings):
    """Decoding"""

    output: str = setting(
        "frames",
        "events come from the frame head, the decoder or both",
        ("frames", "events", "fused"),
    )
    window_overlap: float = setting(0.25, "of neighbouring windows", within=(0.05, 0.5))
    short_frames: int = setting(
        0,
        "a recording that fits is heard in a window of only so many frames, unless the network "
        "has a decoder or sliding windows; 0 for never",
    )
    temperature: float = setting(1.0, "divides the frame logits", within=POSITIVE)
    weak_masking: bool = setting(False, "multiply frame scores by the pooled score")
    local_hop_seconds: float = setting(0.31, "step of the fused sliding windows; 0 for none")
    decode_queries: int = setting(
        0, "queries of a diffusion decoder; 0 as trained", within=(0, 1000)
    )
    sampling_steps: int = setting(1, "DDIM steps", within=(1, 1000))
    start_step: int = setting(999, "below 999, start from the noised latents", within=(0, 999))
    clean_estimate: str = setting(
        "embedding", "what DDIM takes for the clean latents", ("embedding", "table")
    )
    noise_draws: int = setting(1, "draws whose proposals are pooled", within=(1, 64))
    noise_seed: int = setting(0, "seeds the sampler")
    tag_gate: float = setting(0.0, "drop classes tagged below this", within=FRACTION)
    min_seconds: float = setting(0.0, "drop proposals shorter than this")
    max_overlap: float = setting(
        0.0,
        "IoU above which the weaker of two proposals of a class goes; 1 keeps all",
        within=FRACTION,
    )
    vote: bool = setting(False, "aid: overlapping proposals agree on boundaries and confidence")
    recognise_by: str = setting(
        "tags",
        "what names a given segment; frames is their mean over it, within its recording",
        ("tags", "queries", "frames"),
    )
    normal_class: str = setting(
        "none", "the segments' class that is no finding, for sensitivity and specificity"
    )
    normal_weight: float = setting(1.0, "multiplies its probability", within=POSITIVE)
    average_views: str = setting(
        "probabilities", "what is averaged over a long segment's views", ("probabilities", "logits")
    )
    decode_precision: str = setting(
        "auto",
        "in stages 5 and 6; auto is bfloat16 for a large network on a CPU that has it",
        ("auto", "float32"),
    )
    postprocessing: str = setting(
        "median",
        "the filter of the frame scores; one of your own also stands in for those that tune names",
        ("median",),
        parts=("filter",),
    )
    threshold: float = setting(0.5, "where it is not tuned", within=FRACTION)
    median_seconds: tuple[str, ...] = setting(
        ("0.24",), "median filter where it is not tuned: SECONDS, then any CLASS=SECONDS"
    )
    tune: tuple[str, ...] = setting(
        ("none",),
        "what stage 5 fits on dev",
        ("none", "thresholds", "median", "boxes", "short_boxes", "deep_boxes"),
    )
    tune_by: tuple[str, ...] = setting(
        ("event_f1", "psds1"),
        "metrics whose sum picks a filter",
        ("event_f1", "psds1"),
        parts=("metric",),
    )
    collar: float = setting(
        0.2, "seconds of error that event F1 allows, to select, tune and report", within=POSITIVE
    )
    target_precision: float = setting(
        0.0, "stage 5 sets each class's threshold for this precision; 0 is off", within=FRACTION
    )
    target_false_alarms: float = setting(
        0.0, "or for so many false alarms an hour; 0 is off", within=(0, 1_000_000)
    )
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Those of a user's own filter and metrics."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.target_precision and self.target_false_alarms:
            raise UserError(
                "target_precision and target_false_alarms both set thresholds: keep one"
            )

    @classmethod
    def with_options(cls, values: Mapping[str, Any]) -> Self:
        """Unlike `of`, this imports any part of a user's that `values` names."""
        return replace(decoding := cls.of(values), options=options_of(decoding, values))

    @property
    def user_parts(self) -> list[str]:
        return [name for name in (self.postprocessing, *self.tune_by) if ":" in name]

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | dict(self.options)

    def before_postprocessing(self) -> dict[str, Any]:
        """The keys that decide the network's outputs."""
        return {key: v for key, v in super().as_json().items() if key not in AFTER_THE_NETWORK}

    def normal_in(self, classes: Sequence[str]) -> int | None:
        """The number of `normal_class`."""
        if self.normal_class == Decoding.normal_class:
            return None
        if self.normal_class not in classes:
            raise UserError(f"normal_class is {self.normal_class!r}: name one of the classes")
        return classes.index(self.normal_class)

    @property
    def needs_dev(self) -> bool:
        return set(self.tune) != {"none"} or bool(self.target_precision or self.target_false_alarms)
