"""The review page: one file that needs no network, with a clip for each picked detection."""

import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pandas as pd

from sed.formats.audio import AudioSource, probe_audio
from sed.formats.labels.sheet import NOTHING
from sed.formats.text import FORMULA, table_text
from sed.monitoring.review_table import HEADER, review_rows
from sed.progress import progress
from sed.reporting.clips import media
from sed.reporting.templates import data_url, render

CONTEXT, SHORTEST = 1.0, 4.0  # Seconds as played: on each side of a detection, and in all.
HEIGHT = 256  # pixels


def item_view(pick: dict[str, Any], source: AudioSource, slow: int) -> dict[str, Any]:
    onset, offset = pick["onset"], pick["offset"]
    margin = max(CONTEXT / slow, (SHORTEST / slow - (offset - onset)) / 2)
    start, stop = max(onset - margin, 0), min(offset + margin, probe_audio(source).duration)
    clip = media(source, start, stop, slow, HEIGHT)
    if "fault" not in clip:
        clip["image"] = data_url(clip["image"], "image/jpeg")
        clip["sound"] = data_url(clip["sound"], "audio/mpeg")
    confidence = None if math.isnan(pick["confidence"]) else pick["confidence"]
    return pick | clip | {"start": start, "stop": stop, "confidence": confidence}


def render_review(
    picks: pd.DataFrame,
    audio: Mapping[str, AudioSource],
    classes: Sequence[str],
    *,
    name: str,
    identity: str,
    slow: int,
    command: str,
) -> str:
    """The browser keeps the verdicts under `identity`, and saves them as `name`.tsv.

    `classes` are offered for relabelling, and `command` gives the precision.
    """
    records = picks.to_dict("records")
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        views = pool.map(lambda pick: item_view(pick, audio[pick["filename"]], slow), records)
        items = list(progress(views, "Cutting clips", total=len(records)))
    for item, cells in zip(items, review_rows(picks), strict=True):
        item["cells"] = table_text([cells]).removesuffix("\n")
    data = {
        "identity": identity,
        "table": f"{name}.tsv",
        "header": HEADER,
        "formula": FORMULA.pattern,
        "nothing": sorted(NOTHING),
        "classes": list(classes),
        "slow": slow,
        "items": items,
    }
    return render("monitoring/review.html", name=name, command=command, data=data)
