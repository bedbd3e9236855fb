"""The network: what an exported model needs to be built again."""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import Any, Self

from sed.config.fields import FRACTION, POSITIVE, Settings, setting
from sed.config.parts import USER_PART, declaration, options_of
from sed.errors import UserError


class System(Settings):
    """The network"""

    method: str = setting("custom", "the system's name in reports")
    tasks: tuple[str, ...] = setting(
        ("detection",), "find events, name given segments, or both", ("detection", "recognition")
    )
    sample_rate: int = setting(16000, "audio is resampled to this rate", within=(50, 1000000))
    window_seconds: float = setting(
        10.0, "audio that the network takes at once", within=(0.01, 3600)
    )
    hop_seconds: float = setting(0.04, "time step of the front end", within=POSITIVE)
    frame_seconds: float = setting(0.08, "time step of the frame scores", within=POSITIVE)
    level: str = setting(
        "published",
        "how a window's loudness is normalised: as the front end was published; by its sustained "
        "level, which a click cannot move; or only raised, where it is very quiet",
        ("published", "sustained", "raised"),
    )
    level_seconds: float = setting(
        0.2, "how long a sound must last to set the sustained level", within=POSITIVE
    )
    frame_labels: str = setting(
        "touched",
        "the frames that stand for an event: all that it touches, or the nearest ones, with a "
        "free frame between events",
        ("touched", "nearest"),
    )
    encoder: str = setting("conv", "turns audio into frames", parts=("encoder",))
    pooling: str = setting(
        "mean", "of its tokens, over frequency and for the clip's tags", ("mean", "attention")
    )
    tag_pooling: str = setting(
        "auto",
        "for the tags alone: as pooling says, or by attention with no further norm",
        ("auto", "attention"),
    )
    downsampling: str = setting(
        "interpolate", "how its steps become fewer frames", ("interpolate", "average")
    )
    branch: str = setting(
        "none", "a second encoder, whose frames are added", ("none",), parts=("encoder",)
    )
    branch_gain: float = setting(1.0, "multiplies them; pretext pmam learns it")
    branch_width: int = setting(0, "width of that sum, before context gru; 0 is width")
    context: str = setting("relative", "the network over those frames", parts=("context",))
    frame_head: str = setting(
        "linear", "scores frames, and pools them into clip scores", ("none",), parts=("frame_head",)
    )
    decoder: str = setting("none", "outputs whole events", ("none",), parts=("decoder",))
    width: int = setting(128, "width of the context network and the decoder", within=POSITIVE)
    heads: int = setting(4, "their attention heads", within=POSITIVE)
    feed_forward: int = setting(256, "inner width of their transformer layers", within=POSITIVE)
    dropout: float = setting(0.0, "their dropout", within=FRACTION)
    local_seconds: float = setting(0.0, "sliding windows fused with the whole clip; 0 for none")
    halve_uncovered: bool = setting(
        False, "halve the frames that none of those reaches, as MAT-SED's code does"
    )
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Those of the parts named above."""

    def __post_init__(self) -> None:
        super().__post_init__()
        bare = (self.tasks, self.context, self.branch) == (("recognition",), "identity", "none")
        if self.tags_only and not bare:
            raise UserError(
                "frame_head and decoder are both none: a system needs one of them, "
                "unless it has tasks recognition, context identity and no branch"
            )
        if self.width % (2 * self.heads):
            raise UserError(f"width {self.width} must be a multiple of twice heads ({self.heads})")
        if abs(self.hop_seconds * self.sample_rate - self.hop_samples) > 1e-6:
            raise UserError(f"hop_seconds must be whole samples at {self.sample_rate} Hz")
        if not self.hop_seconds <= self.frame_seconds <= self.window_seconds / 4:
            raise UserError("frame_seconds must lie between hop_seconds and window_seconds / 4")
        if self.local_seconds >= self.window_seconds:
            raise UserError("local_seconds must be below window_seconds")

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """The system that `values` describe. A key that no part or stage knows is an error."""
        from sed.config.resolution import key_named, package_keys  # It imports this module.

        system = cls.among(values)
        for name in values.keys() - system.options.keys():
            key_named(name, package_keys())
        return system

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> Self:
        """From a phase's settings. This imports any part of a user's, to learn its options."""
        encoder = declaration(("encoder",), values.get("encoder", cls.encoder))
        system = super().of(values := {**encoder.defaults, **values})
        return replace(system, options=options_of(system, values))

    @classmethod
    def stored(cls, values: Mapping[str, Any]) -> Self:
        """The inverse of `as_json`. It imports nothing."""
        system = super().of(values)
        core = system.as_json()
        return replace(system, options={k: v for k, v in values.items() if k not in core})

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | dict(self.options)

    @property
    def user_parts(self) -> list[str]:
        """Each `module:Class` among its settings: the code that building it imports."""
        values = [
            v if isinstance(v, list) else [v] for k, v in self.as_json().items() if k != "method"
        ]
        return [name for some in values for name in map(str, some) if USER_PART.fullmatch(name)]

    @property
    def tags_only(self) -> bool:
        """Whether it is a classifier of windows: the encoder and a linear layer."""
        return self.frame_head == self.decoder == "none"

    @property
    def window_samples(self) -> int:
        return round(self.window_seconds * self.sample_rate)

    @property
    def hop_samples(self) -> int:
        return round(self.hop_seconds * self.sample_rate)

    @property
    def hops(self) -> int:
        """Time steps of the front end in a window."""
        return self.window_samples // self.hop_samples

    @property
    def frames(self) -> int:
        """Frames in a window."""
        return int(self.window_seconds / self.frame_seconds + 1e-6)

    def shortened(self, frames: int) -> Self | None:
        """With a window of `frames`, if it can be. A decoder's spans are shares of its window."""
        if self.decoder != "none" or self.local_seconds or not 4 <= frames < self.frames:
            return None
        return replace(self, window_seconds=round(frames * self.frame_seconds, 9))

    def fits_window(self, seconds: float) -> bool:
        """Clips that run a hair over, as many in DESED do, are not worth a second window."""
        return seconds <= self.window_seconds + self.frame_seconds
