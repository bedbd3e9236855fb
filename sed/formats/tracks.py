"""Audacity tracks."""

from pathlib import Path

from sed.formats.labels import Labels, read_labels


def read_audacity(path: Path, recording: str) -> Labels:
    return read_labels(path, recording=recording)
