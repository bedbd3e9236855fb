"""`sed.plot`: a stretch of a file or an array, with the rows of an event table."""

import logging
import math
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.events import COLUMNS, event_table
from sed.formats.arrays import ArrayRecording
from sed.formats.audio import AudioSource, Recording, printable
from sed.formats.detections import Detection
from sed.formats.labels.names import match_names
from sed.formats.samples import ToMono
from sed.formats.text import a_few
from sed.reporting.pictures import Picture, draw

log = logging.getLogger(__name__)
USUAL_SECONDS, MOST_SECONDS = 60, 600


def plot(
    audio: Any,
    events: pd.DataFrame | None,
    sample_rate: int | None,
    start: float,
    stop: float | None,
    channel: int | None,
) -> Picture:
    recording: Recording | ArrayRecording
    if isinstance(audio, str | PathLike):
        name = printable(Path(audio))
        recording = Recording(AudioSource(Path(audio).expanduser(), channel=channel))
    else:
        name, recording = "", ArrayRecording(audio, sample_rate, channel)
    rate, duration = round(recording.sample_rate), recording.duration
    stop = min(start + USUAL_SECONDS if stop is None else stop, duration)
    if not (start >= 0 and 1 / rate <= stop - start <= MOST_SECONDS):
        raise UserError(
            f"cannot plot {start:g} s to {stop:g} s: "
            f"choose up to {MOST_SECONDS} s of the recording's {duration:g} s"
        )
    mono = ToMono(rate, rate)
    samples = np.concatenate([*map(mono.push, recording.blocks(start, stop)), mono.flush()])
    rows = _rows_of(name, event_table() if events is None else events)[COLUMNS[1:]].to_numpy()
    found = [Detection(onset, offset, str(label), math.nan) for onset, offset, label in rows]
    part = f" ({start:g} s to {stop:g} s of {duration:g} s)" * (stop - start < duration)
    return draw(samples, rate, start, stop, found, (name + part).strip())


def _rows_of(name: str, events: pd.DataFrame) -> pd.DataFrame:
    """The table may be of many recordings. An array has no name to pick its own by."""
    if not (isinstance(events, pd.DataFrame) and set(COLUMNS[1:]) <= set(events)):
        raise UserError("the events must be a DataFrame with onset, offset and event_label")
    names = list(events["filename"].unique()) if "filename" in events else []
    if names in ([], [""]) or (len(names) == 1 and not name):
        return events
    if not name:
        raise UserError(f"the events are of several recordings ({a_few(names)}): pick one's rows")
    if not (own := match_names([name], names)):
        log.warning("warning: no event is of %s; they are of %s", name, a_few(names))
    return events[events["filename"].isin(list(own.values()))]
