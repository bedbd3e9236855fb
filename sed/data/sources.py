"""The sets that a batch draws on, and the windows cut from them."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sed.annotations import known_ranges
from sed.config import Phase
from sed.config.parts import part_class
from sed.config.training import SourceSpec
from sed.data.feature_cache import FeatureCache
from sed.data.regions import known_frames, known_in, known_stretches
from sed.data.store import AudioStore, padded
from sed.data.stored_frames import StoredFrames
from sed.data.targets import cut_events
from sed.errors import UserError
from sed.events import CONFIDENCE, LIKELY
from sed.intervals import EVERY_CLASS, Intervals

NO_EVENTS = np.zeros((0, 4))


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
    """(events, 4): onset and offset from the window's start, the class and the confidence."""
    tags: tuple[int, ...]
    tag_weight: float
    """A tag says only that some window of its recording has it, so it counts once over them all."""
    known: np.ndarray | None = None
    """(ranges, 3), timed as the events are, unless all that the clip's kind can say is known."""

    def cached_features(self) -> dict[str, np.ndarray] | None:
        return None if self.source.trimmed else self.source.cache.get(self.recording)

    def waveform(self) -> np.ndarray:
        system = self.source.system
        first, count = (round(time * system.sample_rate) for time in (self.start, self.seconds))
        return padded(
            self.source.store.read(self.recording, first, first + count), system.window_samples
        )


class Source:
    """`visits` has a stretch once for each window's length in it, and the sampler draws on those.

    Where the labels say only part, the stretches are those of which something is known. With
    `anywhere`, for a phase that reads no labels, they are the whole recordings all the same.
    """

    def __init__(
        self,
        spec: SourceSpec,
        store: AudioStore,
        cache: FeatureCache,
        phase: Phase,
        anywhere: bool = False,
    ) -> None:
        folder = store.folder
        self.store, self.cache, self.system, self.anywhere = store, cache, phase.system, anywhere
        self.clips, self.trimmed = spec.clips, spec.trimmed
        self.kind = "strong" if spec.trimmed else folder.kind
        self.stored: dict[str, StoredFrames] = {}
        number = {label: n for n, label in enumerate(folder.classes)}
        self.tags = {
            name: tuple(number[t] for t in tags) for name, tags in (folder.tags or {}).items()
        }
        events = None
        if (table := folder.events) is not None:
            table = table.assign(confidence=table.get(CONFIDENCE, 1.0)).fillna({CONFIDENCE: 1.0})
            events = Intervals.of(table, folder.durations, folder.classes)
        self.ranges: dict[str, np.ndarray] | None = None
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
        elif folder.annotated is not None and self.kind != "unlabelled" and not anywhere:
            ranges = Intervals.of(folder.annotated, classes=[*folder.classes, EVERY_CLASS])
            self.ranges = ranges.merge(keep_points=True).by_recording()
            if events is not None:
                known = known_ranges(folder.annotated, folder.durations, folder.classes)
                events = events.intersect(known)
            stretches = [part for whole in stretches for part in self._known_parts(whole)]
            if not stretches:
                raise UserError(
                    f"{folder.path / 'annotated.tsv'} has no ranges, so nothing is known of the "
                    "set: add some, or take the set out of batch"
                )
        self.events = {} if events is None else events.by_recording()
        soft = any((own[:, 3] < 1).any() for own in self.events.values())
        self.partial = soft or self.ranges is not None
        self.visits = [(s, n) for s in stretches for n in range(self._windows_in(s))]
        self.sampler = part_class(phase.optimisation.sampler, "sampler")(phase, self)
        self._order: tuple[tuple[int, ...], np.ndarray]
        self._order = (), np.asarray(self.sampler.epoch(np.random.default_rng(0)))

    def classes_in(self, window: tuple[Stretch, int]) -> set[int]:
        """The numbers of the classes that it has, or that its recording is tagged with."""
        stretch, visit = window
        if self.anywhere:
            return set()
        if stretch.label is not None:
            return {stretch.label}
        seconds = (stretch.stop - stretch.start) / self._windows_in(stretch)
        start, own = stretch.start + visit * seconds, self.events.get(stretch.recording, NO_EVENTS)
        labels = cut_events(own[own[:, 3] > LIKELY], start, start + seconds)[:, 2].astype(int)
        return {*labels.tolist(), *self.tags.get(stretch.recording, ())}

    def _known_parts(self, whole: Stretch) -> list[Stretch]:
        assert self.ranges is not None
        ranges = self.ranges.get(whole.recording, NO_EVENTS[:, :3])
        if self.kind == "weak":  # A tag is of all the recording, whatever its row's times.
            ranges[:, :2] = 0, whole.stop
        parts = known_stretches(cut_events(ranges, 0, whole.stop), self.system.window_seconds)
        if parts and self.system.fits_window(whole.stop):
            return [whole]
        return [Stretch(whole.recording, start, stop) for start, stop in parts]

    def _windows_in(self, stretch: Stretch) -> int:
        seconds = stretch.stop - stretch.start
        if self.trimmed or self.system.fits_window(seconds):
            return 1
        return math.ceil(seconds / self.system.window_seconds)

    def draw(self, key: tuple[int, ...], position: int, chance: float) -> Clip:
        """The clip at `position` of the endless sequence that `key` seeds; `chance` places it."""
        size, windows = len(self._order[1]), self.sampler.windows
        epoch, index = divmod(position, max(size, 1))
        if self._order[0] != (key := (*key, epoch)):
            self._order = key, (order := np.asarray(self.sampler.epoch(np.random.default_rng(key))))
            fits = size and order.shape == (size,) and order.dtype.kind in "iu"
            if not (fits and 0 <= order.min() <= order.max() < len(windows)):
                raise UserError(
                    f"{type(self.sampler).__name__}.epoch must return whole numbers below "
                    f"{len(windows)}, one or more, and as many in every epoch"
                )
        stretch, visit = windows[self._order[1][index]]
        name, (start, seconds) = stretch.recording, self._place(stretch, visit, chance)
        if stretch.label is not None:
            events = np.array([[0, seconds, stretch.label, 1]])
        else:
            events = cut_events(self.events.get(name, NO_EVENTS), start, start + seconds)
        known = None
        if self.ranges is not None:
            classes = len(self.store.folder.classes)
            known = known_in(self.ranges[name], start, seconds, classes, self.system)
            known = None if known_frames(known, self.system, classes).all() else known
        tags, weight = self.tags.get(name, ()), 1 / self._windows_in(stretch)
        return Clip(self, name, start, seconds, events, tags, weight, known)

    def _place(self, stretch: Stretch, visit: int, chance: float) -> tuple[float, float]:
        """A window's start, and the seconds of audio in it."""
        start, seconds = stretch.start, stretch.stop - stretch.start
        window, duration = (
            self.system.window_seconds,
            self.store.folder.durations[stretch.recording],
        )
        spare = seconds - window
        if not self.system.fits_window(seconds):
            if self.trimmed:
                start += chance * spare
            else:  # Some windows are pushed against the ends, which would else be rarely heard.
                centre = (visit + chance) * seconds / self._windows_in(stretch)
                start += min(max(centre - window / 2, 0), spare)
        elif not self.trimmed and seconds < duration:  # Anywhere in a window of what surrounds it.
            return min(max(start + chance * spare, 0), duration - window), window
        return start, min(seconds, window)
