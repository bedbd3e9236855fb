"""Label files. `read_labels` recognises a file's format, and a module per format reads it."""

from sed.formats.labels.durations import read_durations
from sed.formats.labels.known import events_and_ranges
from sed.formats.labels.model import (
    Labels,
    NotLabelsError,
    check_event,
    check_times,
    class_name,
    join_labels,
)
from sed.formats.labels.options import ReadOptions
from sed.formats.labels.recognition import LABEL_SUFFIXES, read_labels
from sed.formats.labels.sheet import OFFSET, ONSET, require_column
from sed.formats.labels.tags import join_tags

__all__ = [
    "LABEL_SUFFIXES",
    "OFFSET",
    "ONSET",
    "Labels",
    "NotLabelsError",
    "ReadOptions",
    "check_event",
    "check_times",
    "class_name",
    "events_and_ranges",
    "join_labels",
    "join_tags",
    "read_durations",
    "read_labels",
    "require_column",
]
