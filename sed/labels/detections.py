"""A table of detections, read back as a DataFrame."""

import logging
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.events import COLUMNS, CONFIDENCE
from sed.formats.labels import ReadOptions, class_name
from sed.formats.labels.reading import unguarded
from sed.formats.text import check_readable
from sed.labels.classes import match_classes
from sed.labels.loader import label_files, load_annotations

log = logging.getLogger(__name__)
HEADERS = [*COLUMNS, CONFIDENCE], [*COLUMNS, CONFIDENCE, "clock_time"]
NAMES, NUMBERS = ["filename", "event_label"], ["onset", "offset", CONFIDENCE]
NEVER_EMPTY = ".tsv", ".csv", ".json"  # Unlike an Audacity track.


def read_detections(
    path: Path, options: ReadOptions | None = None, classes: Collection[str] = ()
) -> pd.DataFrame:
    """An event table whose names are categories. The confidence is NaN where the file has none.

    Known `classes` keep their spelling, even those that differ only in letter case.
    """
    options = options or ReadOptions()
    for file in label_files(path) if path.is_dir() else [path]:
        if file.suffix.lower() in NEVER_EMPTY and file.is_file() and not file.stat().st_size:
            raise UserError(f"{file} is empty, and has not even a header: run `detect` again")
    if path.is_dir() or (events := _as_written(path)) is None:
        labels = load_annotations([path], options, classes=classes)
        for note in labels.notes:
            log.info("%s", note)
        if labels.kind != "strong":
            raise UserError(f"{path} has no onsets and offsets: name what `detect` wrote")
        if len(labels.verdicts):
            log.info("%s has verdicts, which are applied. Only its own rows count.", path)
        events = labels.detections.astype(dict.fromkeys(NAMES, "category"))
    else:
        names = match_classes(events["event_label"].value_counts().to_dict(), classes)
        events["event_label"] = events["event_label"].map(names).astype("category")
    return events.reindex(columns=[*COLUMNS, CONFIDENCE])


def _as_written(path: Path) -> pd.DataFrame | None:
    """A clean table of `detect`'s own columns, which may have millions of rows.

    Anything else is for the label readers, which are many times slower and can name a fault.
    """
    check_readable(path)
    with path.open("rb") as file:
        header = file.readline(1000).decode(errors="replace").rstrip()
    separator = "\t" if "\t" in header else ","
    if header.split(separator) not in HEADERS:
        return None
    kinds = dict.fromkeys(NAMES, "category") | dict.fromkeys(NUMBERS, "float64")
    try:
        events = pd.read_csv(path, sep=separator, dtype=kinds, na_filter=False)
        events = events.assign(
            filename=events["filename"].cat.rename_categories(lambda n: unguarded(n.strip())),
            event_label=events["event_label"].cat.rename_categories(
                lambda name: unguarded(class_name(name))
            ),
        )
    except ValueError:
        return None
    named = all(
        name and name.isprintable() for column in NAMES for name in events[column].cat.categories
    )
    timed = (events["onset"] >= 0) & (events["onset"] <= events["offset"])
    regular = isinstance(events.index, pd.RangeIndex) and np.isfinite(events[NUMBERS]).all(
        axis=None
    )
    return events if named and regular and timed.all() else None
