"""The network: what an exported model needs to be built again."""

from dataclasses import dataclass

from sed.config.fields import FRACTION, POSITIVE, Settings, setting
from sed.errors import UserError


# Stored models rely on these defaults for keys added after they were written: never change one.
@dataclass(frozen=True)
class System(Settings):
    """The network"""

    method: str = setting("custom", "the system's name in reports")
    tasks: tuple[str, ...] = setting(
        ("detection",), "find events, name given segments, or both", ("detection", "recognition")
    )
    sample_rate: int = setting(16000, "audio is resampled to this rate", within=(4000, 384000))
    window_seconds: float = setting(10.0, "audio heard at once", within=(0.1, 600))
    hop_seconds: float = setting(0.04, "time step of the front end", within=POSITIVE)
    frame_seconds: float = setting(0.08, "time step of the frame scores", within=POSITIVE)
    front_end: str = setting(
        "plain",
        "the spectrogram; whisper adds a frozen Whisper encoder's states to it",
        ("plain", "whisper", "passt", "dcase", "sedt", "epic"),
    )
    remove_background: bool = setting(False, "subtract each band's lower quartile")
    whisper_layers: tuple[int, ...] = setting((2, 4), "Whisper's layers to read", within=(1, 4))
    encoder: str = setting("conv", "spectrogram to frames", ("conv", "passt", "resnet50", "crnn"))
    conv_channels: int = setting(16, "first channels of the conv encoder", within=POSITIVE)
    context: str = setting(
        "relative", "the network over frames", ("relative", "transformer", "gru", "none")
    )
    context_layers: int = setting(2, "its depth", within=POSITIVE)
    width: int = setting(128, "width of the context network and the decoder", within=POSITIVE)
    heads: int = setting(4, "attention heads", within=POSITIVE)
    feed_forward: int = setting(256, "inner width of transformer layers", within=POSITIVE)
    dropout: float = setting(0.0, "in the context network and the decoder", within=FRACTION)
    encoder_dropout: float = setting(0.0, "in the conv and crnn encoders", within=FRACTION)
    frame_head: str = setting(
        "linear", "how frame scores are pooled into clip scores", ("linear", "attention", "none")
    )
    local_seconds: float = setting(0.0, "sliding windows fused with the whole clip; 0 for none")
    decoder: str = setting("none", "the event decoder", ("none", "sedt", "diffsed", "diffsed_bb"))
    decoder_layers: int = setting(3, "its depth", within=POSITIVE)
    num_queries: int = setting(30, "event queries in training", within=(1, 1000))
    signal_scale: float = setting(0.4, "scale of the clean latents", within=POSITIVE)
    span_guided: bool = setting(False, "aid: each query reads and refines a span of the audio")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.frame_head == self.decoder == "none":
            raise UserError("frame_head and decoder are both none: a system needs one of them")
        if self.width % (2 * self.heads):
            raise UserError(f"width {self.width} must be a multiple of twice heads ({self.heads})")
        if abs(self.hop_seconds * self.sample_rate - self.hop_samples) > 1e-6:
            raise UserError(f"hop_seconds must be whole samples at {self.sample_rate} Hz")
        if not self.hop_seconds <= self.frame_seconds <= self.window_seconds / 4:
            raise UserError("frame_seconds must lie between hop_seconds and window_seconds / 4")
        if self.local_seconds >= self.window_seconds:
            raise UserError("local_seconds must be below window_seconds")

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

    def fits_window(self, seconds: float) -> bool:
        """Clips that run a hair over, as many in DESED do, are not worth a second window."""
        return seconds <= self.window_seconds + self.frame_seconds
