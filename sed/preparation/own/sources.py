"""Where a user's audio and labels are: the file local/recordings.yaml of a new recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

import yaml

from sed.errors import UserError
from sed.files import check_version, write_text
from sed.formats.text import read_text

FORMAT_VERSION = 3  # Adds `ignore`, `listened` and `folds`.
ALL: Literal["all"] = "all"
# Version 1 took every folder to cover every class, and every row for a certain event.
VERSION_1 = {"covers": ALL, "soft_labels": False}
ROLES = ("test", "valid", "train", "unlabelled")  # A file given twice goes to the first.
CHOICES = {
    "without_labels": ("error", "no_events", "unlabelled"),
    "split_by": ("recording", "folder"),
}
COMMENTS = {
    "train": "Folders of audio. A relative path starts at this file's folder.",
    "labels": "Tables, or folders of label files, besides those beside the audio.",
    "ignore": "Label files to pass over, as in [metadata.csv, 'old/*.txt'].",
    "listened": "For how many seconds from its start each recording was labelled (null: all).",
    "soft_labels": "Whether the confidences in tables that `labels` names are soft labels.",
    "covers": "The classes that each folder was labelled for, as in {/data/farm: [cow, pig],\n"
    "# /data/yard: all}, or just `all`. Where folders differ in their classes, one that is not\n"
    "# named here covers those that it has labels of, and says nothing of the others.",
    "without_labels": "A recording that no label file mentions: error, no_events or unlabelled.",
    "split_by": "What stays together when a set is split off: a recording, or a top-level folder.",
    "valid_share": "The shares split off the training audio when valid or test is empty.",
    "folds": "Cross-validate in so many folds, in place of one test set (null: no folds).",
    "columns": "Columns of label tables that have unusual names, as in [onset=tmin, label=text].",
    "encoding": "The encoding of label files that are not Unicode, such as cp1252.",
    "channel": "The one channel to use, counted from 1. With null the channels are mixed.",
}


@dataclass(frozen=True)
class Sources:
    train: tuple[Path, ...] = ()
    valid: tuple[Path, ...] = ()
    test: tuple[Path, ...] = ()
    unlabelled: tuple[Path, ...] = ()
    labels: tuple[Path, ...] = ()
    without_labels: str = "error"
    split_by: str = "recording"
    valid_share: float = 0.1
    test_share: float = 0.15
    columns: tuple[str, ...] = ()
    encoding: str | None = None
    channel: int | None = None
    soft_labels: bool = True
    covers: Mapping[Path, Sequence[str]] | Literal["all"] = field(default_factory=dict)
    ignore: tuple[str, ...] = ()
    listened: float | Literal["all"] | None = None
    folds: int | None = None


def write_sources(path: Path, sources: Sources) -> None:
    text = "# Stage 0 reads this file each time: edit it, or mend your labels, and run again.\n"
    text += f"format_version: {FORMAT_VERSION}\n"
    for name, value in vars(sources).items():
        text += f"\n# {COMMENTS[name]}\n" if name in COMMENTS else ""
        text += yaml.safe_dump({name: _plain(value)}, allow_unicode=True, width=10_000)
    write_text(path, text)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(one) for key, one in value.items()}
    return [str(one) for one in value] if isinstance(value, tuple | list) else value


def read_sources(path: Path) -> Sources:
    if not path.exists():
        raise UserError(
            f"{path} is absent: `sed-recipes new` writes it, "
            "or replace read_corpus in local/prepare.py with your own"
        )
    try:
        given = yaml.safe_load(read_text(path, "cp1252"))
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(given, dict) or not given.get("train"):
        raise UserError(f"{path} must name a folder of audio, as in `train: [/data/birds]`")
    check_version(path, version := given.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    given = VERSION_1 | given if version == 1 else given
    return Sources(**{name: _checked(path, name, value) for name, value in given.items()})


def _checked(path: Path, name: str, value: Any) -> Any:
    known = [one.name for one in fields(Sources)]
    if name not in known:
        raise UserError(f"{path}: no setting named {name!r}; choose from {', '.join(known)}")
    if name in CHOICES:
        if value not in CHOICES[name]:
            raise UserError(f"{path}: {name} must be one of {', '.join(CHOICES[name])}")
        return value
    if name.endswith("_share"):
        if not isinstance(value, float) or not 0 < value < 0.5:
            raise UserError(f"{path}: {name} must be above 0 and below 0.5")
        return value
    if name in ("channel", "folds"):
        if value is not None and (type(value) is not int or value < 1):
            raise UserError(f"{path}: {name} must be a whole number above 0, or null")
        return value
    if name == "soft_labels":
        if not isinstance(value, bool):
            raise UserError(f"{path}: soft_labels must be true or false")
        return value
    if name == "listened":
        if value not in (ALL, None) and not (type(value) in (int, float) and value > 0):
            raise UserError(f"{path}: listened must be a number of seconds, or all")
        return value if value in (ALL, None) else float(value)
    if name == "covers":
        return _covers(path, value or {})
    if name == "encoding":
        return value and str(value)
    if name == "columns" and isinstance(value, dict):
        return tuple(f"{role}={column}" for role, column in value.items())
    listed = value if isinstance(value, list) else [value] if value else []
    if name in ("columns", "ignore"):
        return tuple(filter(None, map(str, listed)))
    return tuple(_located(path, one) for one in listed)


def _covers(path: Path, value: Any) -> Any:
    if value == ALL:
        return value
    if not isinstance(value, dict) or not all(value.values()):
        raise UserError(
            f"{path}: covers must be all, or as in `covers: {{/data/farm: [cow, pig]}}`"
        )
    return {
        _located(path, folder): own
        if own == ALL
        else tuple(map(str, own if isinstance(own, list) else [own]))
        for folder, own in value.items()
    }


def _located(path: Path, written: object) -> Path:
    return (path.parent / Path(str(written)).expanduser()).resolve()
