"""The places that a detector scores highest. Only those and a few frames are held."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sed.formats.audio import AudioInfo
from sed.runtime.detector import Piece
from sed.runtime.outputs import CLASS, NO_EVENTS, SCORE
from sed.runtime.postprocessing import BLOCK_VALUES


def best_places(
    pieces: Iterable[Piece], lengths: np.ndarray, step: float, count: int
) -> dict[str, tuple[np.ndarray, AudioInfo]]:
    """Each class's `count` highest peaks, as events of its length, by recording.

    A peak is the highest within half of that length, of scores that are averaged over as much.
    """
    reaches = np.maximum(1, (lengths / 2 / step).astype(int))
    margin, best, floors = 2 * reaches.max(), np.zeros((0, 5)), np.zeros(len(lengths))
    open_: dict[str, tuple[int, int, np.ndarray, list[np.ndarray]]] = {}
    done: list[tuple[str, AudioInfo]] = []
    for name, outputs, info in pieces:
        assert outputs.frames is not None
        # The first frame that is held, the first that is yet to be tried, and the peaks so far.
        first, start, found, held = open_.pop(name, (0, 0, NO_EVENTS, []))
        held.append(outputs.frames)
        if info or sum(map(len, held)) > 4 * margin + BLOCK_VALUES // len(lengths):
            frames = np.concatenate(held)
            stop = first + len(frames) - (0 if info else margin)
            at, column, score = _peaks(frames, reaches)
            new = (start <= at + first) & (at + first < stop) & (score >= floors[column])
            edges = (at + first + 0.5)[:, None] * step + np.outer(lengths[column], [-1, 1]) / 2
            found = _highest(
                np.vstack([found, np.column_stack([edges, column, score])[new]]), count
            )
            first, start, held = stop - margin, stop, [frames[-2 * margin :]]
        if not info:
            open_[name] = first, start, found, held
            continue
        found[:, :CLASS] = found[:, :CLASS].clip(0, info.duration)
        best = np.vstack([best, np.column_stack([found, np.full(len(found), len(done))])])
        done.append((name, info))
        if len(best) > 2 * count * len(lengths):
            best = _highest(best, count)
            for label in np.flatnonzero(np.bincount(best[:, CLASS].astype(int)) == count):
                floors[label] = best[best[:, CLASS] == label, SCORE].min()
    best = _highest(best, count)
    numbers = np.unique(best[:, -1]).astype(int)
    return {done[n][0]: (best[best[:, -1] == n, :-1], done[n][1]) for n in numbers}


def _peaks(frames: np.ndarray, reaches: np.ndarray) -> tuple[np.ndarray, ...]:
    """Their frames, columns and scores. Of a flat top only the first frame counts."""

    def around(scores: np.ndarray, reach: int) -> np.ndarray:
        return sliding_window_view(np.pad(scores, ((reach, reach), (0, 0)), "edge"), len(scores), 0)

    smooth, highest = np.empty((2, *frames.shape))
    for reach in np.unique(reaches):
        own = reaches == reach
        smooth[:, own] = around(frames[:, own].astype(float), reach // 2).mean(0).T
        highest[:, own] = around(smooth[:, own], reach).max(0).T
    at, column = np.nonzero((smooth == highest) & (np.diff(smooth, axis=0, prepend=0) > 0))
    return at, column, smooth[at, column]


def _highest(places: np.ndarray, count: int) -> np.ndarray:
    places = places[np.lexsort((-places[:, SCORE], places[:, CLASS]))]
    return places[np.arange(len(places)) - places[:, CLASS].searchsorted(places[:, CLASS]) < count]
