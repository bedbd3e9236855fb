"""Which recordings a model has heard, so that a later split cannot tune or test on them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from sed.data.store import AudioStore
from sed.errors import UserError
from sed.formats.files import check_version, digest, read_json, write_json
from sed.formats.text import a_few
from sed.preparation.copies import MOST_COPIES

FORMAT_VERSION = 1
HEARD = "heard.json"
Marks = Counter[str]
"""Hashes of a set's paths and of its sounds: a model that is passed on names no file."""


def marks_of(store: AudioStore) -> Marks:
    return _counted(_paths(store), store.sounds())


def write_heard(home: Path, heard: Mapping[str, Marks]) -> None:
    sets = {name: sorted(marks.elements()) for name, marks in heard.items()}
    write_json(home / HEARD, {"format_version": FORMAT_VERSION, "sets": sets})


def read_heard(homes: Iterable[Path]) -> defaultdict[str, Marks]:
    """Of these phases or models together. A model works without the file."""
    heard: defaultdict[str, Marks] = defaultdict(Counter)
    for path in filter(Path.exists, (home / HEARD for home in homes)):
        content = read_json(path)
        check_version(path, content.get("format_version"), FORMAT_VERSION)
        for name, marks in content["sets"].items():
            heard[name] |= Counter(marks)
    return heard


def refuse_moved(heard: Mapping[str, Marks], name: str, store: AudioStore) -> None:
    """The set `name` must hold nothing that the model heard as part of another."""
    paths, sounds = _paths(store), store.sounds()
    sets = [_counted(paths, sounds), *heard.values()]
    fillers = {mark for marks in sets for mark, count in marks.items() if count > MOST_COPIES}
    marked = [*paths.items(), *sounds.items()]
    telling = [(clip, mark) for clip, mark in marked if mark not in fillers]
    for other, marks in heard.items():
        if other != name and (moved := sorted({clip for clip, mark in telling if mark in marks})):
            raise UserError(
                f"{len(moved)} recordings of {name} ({a_few(moved)}) were in {other} when the "
                f"model was made: take them out of {name}, or split anew and train again with "
                "`./run.sh --tag NEW`"
            )


def _counted(paths: dict[str, str], sounds: dict[str, str]) -> Marks:
    """A recording's path outlasts an edit of its audio, and its sound a move."""
    return Counter(set(paths.values())) + Counter(sounds.values())


def _paths(store: AudioStore) -> dict[str, str]:
    sources = store.folder.audio.items()
    return {clip: digest([str(source.path.resolve()), source.key]) for clip, source in sources}
