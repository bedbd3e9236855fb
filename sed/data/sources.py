"""The sets that a batch draws on, and the windows cut from them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sed.config import System
from sed.data.feature_cache import FeatureCache
from sed.data.store import AudioStore, padded
from sed.data.targets import cut_events
from sed.errors import UserError

NO_EVENTS = np.zeros((0, 3))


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


class Stretch(NamedTuple):
    """Part of a recording, in seconds, from which windows are cut."""

    recording: str
    start: float
    stop: float
    label: int | None = None
    """Set for a trimmed segment, which is one event."""


@dataclass(frozen=True)
class Clip:
    source: "Source"
    recording: str
    start: float
    seconds: float
    events: np.ndarray
    """(events, 3): onset and offset from the window's start, and the class."""
    tags: tuple[int, ...]
    tag_weight: float
    """A tag says only that some window of its recording has it, so it counts once over them all."""

    def cached_features(self) -> dict[str, np.ndarray] | None:
        return None if self.source.trimmed else self.source.cache.get(self.recording)

    def waveform(self) -> np.ndarray:
        system = self.source.system
        first, count = (round(time * system.sample_rate) for time in (self.start, self.seconds))
        return padded(
            self.source.store.read(self.recording, first, first + count), system.window_samples
        )


class Source:
    """An epoch visits a stretch once for each window's length in it, in an order of its own."""

    def __init__(
        self, spec: SourceSpec, store: AudioStore, cache: FeatureCache, system: System
    ) -> None:
        folder = store.folder
        self.store, self.cache, self.system = store, cache, system
        self.clips, self.trimmed = spec.clips, spec.trimmed
        self.kind = "strong" if spec.trimmed else folder.kind
        number = {label: n for n, label in enumerate(folder.classes)}
        self.tags = {
            name: tuple(number[t] for t in tags) for name, tags in (folder.tags or {}).items()
        }
        self.events: dict[str, np.ndarray] = {}
        if folder.events is not None:
            numbered = folder.events.assign(event_label=folder.events["event_label"].map(number))
            table = numbered[["onset", "offset", "event_label"]].to_numpy(float)
            self.events = {
                n: table[rows] for n, rows in numbered.groupby("filename").indices.items()
            }
        stretches = [Stretch(name, 0, seconds) for name, seconds in folder.durations.items()]
        if spec.trimmed:
            rows = [] if folder.segments is None else folder.segments.itertuples()
            stretches = [
                Stretch(r.filename, r.onset, r.offset, number[r.event_label])
                for r in rows
                if r.event_label
            ]
            if not stretches:
                raise UserError(f"{folder.path} has no labelled segments: take it out of batch")
        self.visits = [(s, n) for s in stretches for n in range(self._windows_in(s))]
        self._order: tuple[tuple[int, ...], np.ndarray] = ((), np.zeros(0))

    def _windows_in(self, stretch: Stretch) -> int:
        seconds = stretch.stop - stretch.start
        if self.trimmed or self.system.fits_window(seconds):
            return 1
        return math.ceil(seconds / self.system.window_seconds)

    def draw(self, key: tuple[int, ...], position: int, chance: float) -> Clip:
        """The clip at `position` of the endless sequence that `key` seeds; `chance` places it."""
        epoch, index = divmod(position, len(self.visits))
        if self._order[0] != (key := (*key, epoch)):
            self._order = key, np.random.default_rng(key).permutation(len(self.visits))
        stretch, visit = self.visits[self._order[1][index]]
        start, seconds = stretch.start, stretch.stop - stretch.start
        window = self.system.window_seconds
        if not self.system.fits_window(seconds):
            spare = seconds - window
            if self.trimmed:
                start += chance * spare
            else:  # Some windows are pushed against the ends, which would else be rarely heard.
                centre = (visit + chance) * seconds / self._windows_in(stretch)
                start += min(max(centre - window / 2, 0), spare)
        seconds = min(seconds, window)
        if stretch.label is not None:
            events = np.array([[0, seconds, stretch.label]])
        else:
            events = cut_events(
                self.events.get(stretch.recording, NO_EVENTS), start, start + seconds
            )
        tags, weight = self.tags.get(stretch.recording, ()), 1 / self._windows_in(stretch)
        return Clip(self, stretch.recording, start, seconds, events, tags, weight)
