"""The review page: one file that needs no network, with a clip for each picked detection."""

import math
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.formats.audio import AudioSource, Recording
from sed.formats.labels.sheet import NOTHING
from sed.formats.text import FORMULA, table_text
from sed.monitoring.review import HEADER, LONGEST, check_length, review_rows
from sed.progress import progress
from sed.reporting.spectrograms import Sound, audible_speed, clip, pitch_of, prominence
from sed.reporting.templates import render

CONTEXT = 1.0  # Seconds as played, at least, on each side of a detection.
ENOUGH_SAMPLES = 500_000  # Of a long detection. At a low rate they last longer than `LONGEST`.
POINT = 0.1  # Seconds that are shown of a detection without length.
Item = dict[str, Any]


def _middle(item: Item, longest: float) -> tuple[float, float]:
    spare = max(item["offset"] - item["onset"] - longest, 0) / 2
    return round(item["onset"] + spare, 6), round(item["offset"] - spare, 6)


def _margin(seconds: float) -> float:
    """Of the picture, so that the detection takes a fifth of its width or more."""
    return min(2 * (seconds or POINT), math.sqrt(seconds or POINT))


def _stretches(recording: Recording, spans: Sequence[tuple[float, float]]) -> Iterator[Sound]:
    """The sounds of spans that are sorted by their starts."""
    rate = recording.sample_rate
    seeks = getattr(recording.reader, "format", "") != "aac"  # Bare AAC is decoded from the top.
    blocks, held, end = recording.blocks(), np.zeros(0, np.float32), 0
    for start, stop in spans:
        first, last = round(start * rate), round(stop * rate)
        if seeks and first > end:
            blocks, held, end = recording.blocks(first / rate), held[:0], first
        parts = [held[max(len(held) - (end - first), 0) :]]
        while end < last and (block := next(blocks, None)) is not None:
            if (skip := max(first - end, 0)) < len(block):
                parts.append(block[skip:].mean(axis=1))
            end += len(block)
        held = np.concatenate(parts)
        yield Sound(held[: last - first], rate, first / rate)


def _cut(source: AudioSource, items: Sequence[Item], folder: Path) -> None:
    """Put the audio around one recording's items into `folder`, and note what stands out in it."""
    recording = Recording(source)
    longest = max(LONGEST, ENOUGH_SAMPLES / recording.sample_rate)
    for item in items:
        onset, offset = item["read"] = _middle(item, longest)
        margin = max(_margin(offset - onset), CONTEXT)
        item["around"] = max(onset - margin, 0), offset + margin
    items = sorted(items, key=lambda item: item["around"])
    sounds = _stretches(recording, [item["around"] for item in items])
    try:
        for item, sound in zip(items, sounds, strict=True):
            onset, offset = item["read"]
            if not len(sound.samples) or sound.stop <= onset:
                raise UserError(f"{source} ends before {onset:g} s")
            item["prominence"] = prominence(sound, np.array([[onset, max(offset, onset + 1e-3)]]))
            np.save(file := folder / f"{id(item)}.npy", sound.samples)
            item["kept"] = file, sound.rate, sound.start
    except UserError as error:  # Damage costs only some clips, but other audio stops the command.
        check_length(source, max(item["onset"] for item in items))
        for item in items:
            item["fault"] = str(error)


def _view(item: Item, prominences: Sequence[np.ndarray], slow: int | None) -> Item:
    """A close-up, and for a short detection its surroundings. A verdict is on what is played."""
    view = {key: item[key] for key in ("filename", "onset", "offset", "event_label", "confidence")}
    if "kept" not in item:
        return view | {"fault": item["fault"], "clips": []}
    file, rate, start = item["kept"]
    sound, pitch = Sound(np.load(file), rate, start), pitch_of(prominences, rate)
    speed = 1 / slow if slow else audible_speed(pitch)
    onset, offset = _middle(item, min(LONGEST * speed, max(LONGEST, ENOUGH_SAMPLES / rate)))
    near, far = _margin(offset - onset), CONTEXT * min(speed, 1)
    clips = [clip(sound.between(onset - near, offset + near), pitch, speed)]
    if far > 1.5 * near:
        clips.append(clip(sound.between(onset - far, offset + far), pitch, speed, height=64))
    whole = {"whole": item["offset"] - item["onset"]} if onset > item["onset"] + 1e-6 else {}
    return view | whole | {"onset": onset, "offset": offset, "clips": clips}


def review_items(
    picks: pd.DataFrame, audio: Mapping[str, AudioSource], slow: int | None
) -> list[Item]:
    """A class's clips share a frequency axis and a speed, so all are read before any is drawn."""
    items, workers = picks.to_dict("records"), min(os.cpu_count() or 1, 8)
    by_recording, by_class = defaultdict(list), defaultdict(list)
    for item in items:
        by_recording[audio[item["filename"]]].append(item)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(workers) as pool:
        cuts = pool.map(lambda own: _cut(own[0], own[1], Path(folder)), by_recording.items())
        list(progress(cuts, "Reading", total=len(by_recording)))
        for item in items:
            if "kept" in item:
                by_class[item["event_label"]].append(item["prominence"])
        views = pool.map(lambda item: _view(item, by_class[item["event_label"]], slow), items)
        return list(progress(views, "Drawing", total=len(items)))


def render_review(items: Sequence[Item], **page: Any) -> str:
    """`page` has its `name`, the `channel`, the `classes` to relabel with, the `command` that gives
    the precision, and the `identity` under which the browser keeps the verdicts."""
    for item, cells in zip(items, review_rows(pd.DataFrame(items)), strict=True):
        item["cells"] = table_text([cells]).removesuffix("\n")
        item["confidence"] = None if math.isnan(item["confidence"]) else item["confidence"]
    table = {"header": HEADER, "formula": FORMULA.pattern, "nothing": sorted(NOTHING)}
    return render("monitoring/review.html", data=page | table | {"items": items})
