"""The base of the encoders that were published as EPIC-Sounds' classifiers of segments."""

from pathlib import Path
from typing import ClassVar

from torch import Tensor, nn

from sed.config import FRACTION, System, setting
from sed.download.weights import PublishedFile
from sed.models.encoders.base import Features, read_tensors
from sed.models.encoders.spectrogram import SpectrogramEncoder
from sed.models.time import stretch


def dropbox_file(key: str, name: str) -> PublishedFile:
    """Their authors give neither a hash nor a size. The licence is their repository's."""
    url = f"https://www.dropbox.com/s/{key}/{name}?dl=1"
    return PublishedFile(name, url, sha256=None, size=None, licence="CC BY-NC 4.0")


class ClassifierEncoder(SpectrogramEncoder):
    """Its summary is all of the published network but the last layer, which is the tagger."""

    defaults = {"front_end": "asf", "sample_rate": 24000, "hop_seconds": 0.005}
    reads_states = True
    tagger_prefix: ClassVar[str]
    """Of that layer's tensors in a published file."""
    size_keys: ClassVar[tuple[str, ...]]
    """The options whose defaults are the published size. Any other starts from random weights."""

    class Options(SpectrogramEncoder.Options):
        encoder_dropout: float = setting(0.0, "dropout in the encoder", within=FRACTION)

    @classmethod
    def published_for(cls, system: System) -> PublishedFile | None:
        given, usual = cls.Options.of(system.options), cls.Options()
        fits = all(getattr(given, key) == getattr(usual, key) for key in cls.size_keys)
        return cls.published if fits else None

    def add_state_projections(self, channels: int) -> None:
        self.project_states = nn.ModuleList(
            nn.Sequential(nn.Dropout1d(self.options.encoder_dropout), nn.Conv1d(width, channels, 1))
            for width in self.state_widths.values()
        )

    def with_states(self, maps: Tensor, features: Features) -> Tensor:
        """Add any frozen encoders' states to every band of (batch, channels, time, bands)."""
        for name, project in zip(self.state_widths, self.project_states, strict=True):
            maps = maps + stretch(project(features[name]).mT, maps.shape[2]).mT[..., None]
        return maps

    def load_published(self, path: Path) -> None:
        beside = ("front_ends.", "project_states.")
        kept = {k: v for k, v in self.state_dict().items() if k.startswith(beside)}
        self.load_state_dict(kept | self.converted(_published_tensors(path)))

    def converted(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """A published file's tensors, under this module's names and without its heads."""
        raise NotImplementedError

    def read_tagger(self, path: Path) -> dict[str, Tensor]:
        return under(self.tagger_prefix, _published_tensors(path))


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def _published_tensors(path: Path) -> dict[str, Tensor]:
    content = read_tensors(path)  # A .pyth has the optimiser and the settings beside the weights.
    return {k.removeprefix("module."): v for k, v in content.get("model_state", content).items()}
