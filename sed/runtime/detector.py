"""A model, ready to find events in any audio. `Detector.outputs` is the one way through it."""

from __future__ import annotations

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sed.errors import UserError
from sed.formats.audio import AudioInfo, AudioSource, name_recordings, printable
from sed.formats.audio.arrays import ArrayRecording, checked_rate
from sed.formats.text import Report, a_few, refuse
from sed.labels.classes import named_classes
from sed.runtime.batching import Recordings, batches_of
from sed.runtime.outputs import Outputs, as_frames, concatenated, time_decimals
from sed.runtime.postprocessing import PostProcessing, PostProcessor
from sed.runtime.predictor import Embedder, Predictor
from sed.runtime.score_cache import ScoreCache, ScoreWriter
from sed.runtime.windows import Stitcher, Window

if TYPE_CHECKING:
    import pandas as pd

    from sed.runtime.stream import Stream

log = logging.getLogger(__name__)
NARROW_SHARE = 0.9  # 44.1 kHz audio lacks next to nothing of what a 48 kHz model hears.

Audio = str | PathLike[str] | Iterable[str | PathLike[str]] | ArrayLike
Threshold = float | Mapping[str, float] | None
Progress = Callable[[str, float], object]


class Piece(NamedTuple):
    """Some of a recording's stitched outputs. Its last piece has the `info`."""

    name: str
    outputs: Outputs
    info: AudioInfo | None


def whole(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """One piece for each recording."""
    held = defaultdict(list)
    for name, outputs, info in pieces:
        held[name].append(outputs)
        if info:
            yield Piece(name, concatenated(held.pop(name)), info)


class Detector:
    def __init__(self, predictor: Predictor, postprocessing: PostProcessing | None = None) -> None:
        self.predictor, self.postprocessing = predictor, postprocessing or PostProcessing({})
        self.classes = tuple(self.postprocessing.by_class)
        self.sample_rate = predictor.system.sample_rate
        self.frame_seconds = predictor.system.frame_seconds
        self._narrow_rates: set[float] = set()

    def detect(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        threshold: Threshold = None,
        on_progress: Callable[[float], object] | None = None,
        *,
        min_seconds: float = 0.0,
        join_seconds: float = 0.0,
        channel: int | None = None,
        on_error: Report = refuse,
    ) -> pd.DataFrame:
        """The events in a file, a folder, a list of those, or samples at `sample_rate`.

        The columns are filename, onset, offset, event_label and confidence. `threshold` replaces
        the model's own, for all classes or for those it names. Events up to `join_seconds` apart
        become one, and then those under `min_seconds` are dropped. `channel` counts from 1.
        `on_progress` is told the seconds of each further stretch of audio that is done. With
        `on_error`, a bad file's message goes there, and the other files are done.
        """
        rules = self.rules(threshold, min_seconds, join_seconds)
        recordings = _recordings(audio, sample_rate, channel)
        told = (lambda _, seconds: on_progress(seconds)) if on_progress else None
        with closing(self.outputs(recordings, on_error, told)) as pieces:
            found = {name: events for name, events, _ in self.events(pieces, rules)}
        return rules.table({n: found[n] for n in recordings if n in found}, self.frame_seconds)

    def scores(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        filtered: bool = False,
        channel: int | None = None,
        on_error: Report = refuse,
    ) -> pd.DataFrame:
        """A row for each frame: filename, onset, offset, and each class's score.

        `filtered` gives them after the model's filters, as the thresholds see them. For a model
        with an event decoder, a frame has the confidence of the best proposal there.
        """
        rules, recordings = self.rules(), _recordings(audio, sample_rate, channel)
        filtered = filtered and self.predictor.decoding.output == "frames"
        return self._frame_table(recordings, on_error, self.classes, rules if filtered else None)

    def embed(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        on_error: Report = refuse,
    ) -> pd.DataFrame:
        """The rows of `scores`, with the frame's embedding in columns named 0, 1, 2 and so on.

        That is the context network's output, which the heads and the decoder are given.
        """
        embedder = Detector(Embedder(self.predictor))
        embedder._narrow_rates = self._narrow_rates
        return embedder._frame_table(_recordings(audio, sample_rate, channel), on_error)

    def stream(
        self,
        sample_rate: int,
        threshold: Threshold = None,
        *,
        delay: float | None = None,
        onsets: bool = False,
        min_seconds: float = 0.0,
        join_seconds: float = 0.0,
        channel: int | None = None,
        channels: int = 1,
    ) -> Stream:
        """Detect in live audio, with `push(samples)` and at the end `flush()`.

        At the model's own delay the events are those of the same audio in a file. A shorter `delay`
        costs time and some accuracy. Given the number of `channels`, it allows for mixing them.
        With `onsets`, an event also has a row as it begins, whose offset is NaN. If it then comes
        to nothing, a row whose confidence is NaN closes it.
        """
        from sed.runtime.stream import Stream

        rules, rate = self.rules(threshold, min_seconds, join_seconds), checked_rate(sample_rate)
        self._warn_if_narrow(rate, ["the stream"])
        return Stream(self.predictor, rules, rate, delay, channel, channels, onsets)

    @property
    def network(self) -> Any:
        """The `sed.models.Network` that it runs, in evaluation mode."""
        if not hasattr(self.predictor.backend, "network"):
            raise UserError('only a single model that is loaded with backend="torch" has a network')
        return self.predictor.backend.network

    def select(self, classes: str | Iterable[str]) -> Detector:
        """A detector for some of the classes. Their events are the same as among all."""
        chosen = named_classes([classes] if isinstance(classes, str) else classes, self.classes)
        rules = PostProcessing({label: self.postprocessing.by_class[label] for label in chosen})
        return Detector(self.predictor.select(list(map(self.classes.index, chosen))), rules)

    def rules(
        self, threshold: Threshold = None, min_seconds: float = 0.0, join_seconds: float = 0.0
    ) -> PostProcessing:
        if "detection" not in self.predictor.system.tasks:
            raise UserError("this model names given segments: it was not trained to find events")
        if threshold is not None and not isinstance(threshold, Mapping):
            threshold = dict.fromkeys(self.postprocessing.classes, threshold)
        rules = self.postprocessing.with_thresholds(threshold or {})
        return replace(rules, min_seconds=min_seconds, join_seconds=join_seconds)

    def outputs(
        self,
        recordings: Recordings,
        on_error: Report = refuse,
        on_progress: Progress | None = None,
        cache: ScoreCache | None = None,
    ) -> Generator[Piece, None, None]:
        """What the network says of the recordings, in pieces, before any filter or threshold.

        A bad recording has no last piece. `on_progress` is told a name, and more of its seconds.
        """
        stitchers = defaultdict[str, Stitcher](lambda: Stitcher(self.predictor.system))
        told, by_rate = defaultdict[str, float](float), defaultdict(list)
        writers: dict[str, ScoreWriter] = {}
        with closing(batches_of(recordings, self.predictor, cache)) as batches:
            for batch in batches:
                heard = self.predictor.predict(s[1] for s in batch if isinstance(s[1], Window))
                for name, outputs, info, key in batch:
                    if isinstance(outputs, str):
                        stitchers.pop(name, None), writers.pop(name, None)
                        on_error(outputs)
                        continue
                    if isinstance(window := outputs, Window):
                        outputs = stitchers[name].push(*next(heard))
                        seconds = window.first_frame * self.frame_seconds + window.seconds
                        if on_progress:
                            on_progress(name, (info.duration if info else seconds) - told[name])
                            told[name] = seconds
                    assert isinstance(outputs, Outputs)
                    if cache and key:
                        writers[name] = writers.get(name) or ScoreWriter(cache, key)
                        writers[name].push(outputs, info)
                    if info:
                        stitchers.pop(name, None), writers.pop(name, None)
                        by_rate[info.sample_rate].append(printable(name) or "the array")
                    yield Piece(name, outputs, info)
        for rate, names in by_rate.items():
            self._warn_if_narrow(rate, sorted(names))

    def events(
        self, pieces: Iterable[Piece], rules: PostProcessing
    ) -> Iterator[tuple[str, np.ndarray, AudioInfo]]:
        """Each recording's (events, 4), as soon as it is done. Its scores are not held."""
        open_ = defaultdict[str, PostProcessor](lambda: PostProcessor(rules, self.frame_seconds))
        for name, outputs, info in pieces:
            if info:
                end = round(info.duration * self.sample_rate) / self.sample_rate  # As resampled.
                yield name, open_[name].push(outputs, end), info
                del open_[name]
            else:
                open_[name].push(outputs)

    def _frame_table(
        self,
        recordings: Recordings,
        on_error: Report,
        columns: Sequence[str] = (),
        filters: PostProcessing | None = None,
    ) -> pd.DataFrame:
        import pandas as pd

        step, names, edges, values = self.frame_seconds, [], [np.zeros((0, 2))], []
        found = {piece.name: piece for piece in whole(self.outputs(recordings, on_error))}
        for name, outputs, info in (found.pop(name) for name in recordings if name in found):
            assert info
            frames = as_frames(outputs, max(1, math.ceil(info.duration / step - 1e-6)), step)
            values.append(filters.filtered(frames, step) if filters else frames)
            times = np.append(np.arange(len(frames)) * step, info.duration)
            edges.append(np.column_stack([times[:-1], times[1:]]).round(time_decimals(step)))
            names += [name] * len(frames)
        places = pd.DataFrame(np.concatenate(edges), columns=["onset", "offset"])
        places.insert(0, "filename", pd.Series(names, dtype=str))
        rows = np.concatenate(values or [np.zeros((0, len(columns)), np.float32)])
        table = pd.DataFrame(rows, columns=list(columns) or None, copy=False)
        return pd.concat([places, table], axis=1)

    def _warn_if_narrow(self, rate: float, names: Sequence[str]) -> None:
        """Once for each rate, so that a loop over files does not fill the screen."""
        if rate < NARROW_SHARE * self.sample_rate and rate not in self._narrow_rates:
            self._narrow_rates.add(rate)
            log.warning(
                "warning: the model listens up to %g kHz, but there is nothing above %g kHz in "
                "%s%s: higher sounds cannot be found there",
                self.sample_rate / 2000,
                rate / 2000,
                f"{len(names)} recordings, " if len(names) > 1 else "",
                a_few(names),
            )


def _recordings(audio: Any, sample_rate: int | None, channel: int | None) -> Recordings:
    given: Any = [audio] if isinstance(audio, str | PathLike) else audio
    given = list(given) if isinstance(given, Iterator) else given
    # An empty list names no files, but an empty array is one of samples.
    is_numeric = isinstance(given, np.ndarray) and given.dtype.kind not in "OU"
    is_list = isinstance(given, Iterable) and not is_numeric
    if not (is_list and all(isinstance(one, str | PathLike) for one in given)):
        return {"": ArrayRecording(given, sample_rate, channel)}
    paths = name_recordings([Path(one).expanduser() for one in given])
    return {printable(name): AudioSource(path, channel=channel) for name, path in paths.items()}
