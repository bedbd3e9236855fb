"""Which recordings a model has heard, so that a later split cannot tune or test on them."""

from collections.abc import Iterable
from pathlib import Path

from sed.errors import UserError
from sed.formats.datadir import DataFolder
from sed.formats.files import check_version, digest, read_json, write_json
from sed.formats.text import a_few

FORMAT_VERSION = 1
HEARD = "heard.json"
Marks = dict[str, list[str]]
"""Each set's recordings, as hashes: a model that is passed on names no file."""


def marks_of(folder: DataFolder) -> list[str]:
    return [digest([str(source.path.resolve()), source.key]) for source in folder.audio.values()]


def write_heard(home: Path, heard: Marks) -> None:
    write_json(home / HEARD, {"format_version": FORMAT_VERSION, "sets": heard})


def read_heard(homes: Iterable[Path]) -> Marks:
    """Of these phases or models together. A model works without the file."""
    heard: Marks = {}
    for path in filter(Path.exists, (home / HEARD for home in homes)):
        content = read_json(path)
        check_version(path, content.get("format_version"), FORMAT_VERSION)
        for name, marks in content["sets"].items():
            heard[name] = sorted({*heard.get(name, ()), *marks})
    return heard


def refuse_moved(heard: Marks, name: str, folder: DataFolder) -> None:
    """The set `name` must hold nothing that the model heard as part of another."""
    clips = dict(zip(marks_of(folder), folder.audio, strict=True))
    for other, marks in heard.items():
        if other != name and (moved := sorted(clips[mark] for mark in marks if mark in clips)):
            raise UserError(
                f"{len(moved)} recordings of {name} ({a_few(moved)}) were in {other} when the "
                "model was made: restore that split, or train again with `./run.sh --tag NEW`"
            )
