"""Label files. `read_labels` detects a file's format, and a module for each format reads it."""

from sed.formats.labels.format_detection import LABEL_SUFFIXES, read_annotated, read_labels
from sed.formats.labels.reading import NotLabelsError, ReadOptions, class_name
from sed.formats.labels.sheet import OFFSET, ONSET, require_column
from sed.formats.labels.tables import read_durations

__all__ = [
    "LABEL_SUFFIXES",
    "OFFSET",
    "ONSET",
    "NotLabelsError",
    "ReadOptions",
    "class_name",
    "read_annotated",
    "read_durations",
    "read_labels",
    "require_column",
]
