"""Every key: from layers of settings to its value, and its entry in `--help` and the manual."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from sed.config import ALL_GROUPS, System
from sed.config.fields import Key, Settings, keys_of
from sed.config.files import Layer
from sed.config.parts import USER_PART, Part, built_in, declaration, named_by, user_part
from sed.errors import UserError

REMOVED = {"overlay_rate": "0.2.0"}


class Resolved(NamedTuple):
    values: dict[str, Any]
    origins: dict[str, str]


@cache
def package_keys() -> dict[str, Key]:
    groups = [*ALL_GROUPS, *(part.Options for part in built_in())]
    return {key.name: key for group in groups for key in keys_of(group)}


def user_parts(layers: Iterable[Layer]) -> dict[str, type[Part]]:
    """Import the user's own parts that any of these layers names."""
    keys = package_keys()
    names: dict[str, None] = {}
    for layer in layers:
        for name in [name for name in layer.words if name in keys and keys[name].parts]:
            entries = (word.partition("=")[0] for word in layer.words[name])
            names |= dict.fromkeys(filter(USER_PART.fullmatch, entries))
    return {name: user_part(name) for name in names}


def keys_with(parts: Mapping[str, type[Part]]) -> dict[str, Key]:
    keys, core = dict(package_keys()), {key.name for group in ALL_GROUPS for key in keys_of(group)}
    for name, part in parts.items():
        own = {key.name: key for key in keys_of(part.Options)}
        if taken := sorted(own.keys() & core):
            raise UserError(f"{name} declares {taken[0]}, a key that every system has: rename it")
        keys |= own
    return keys


def resolve(layers: Sequence[Layer], keys: Mapping[str, Key]) -> Resolved:
    """What the layers set, themselves or through the `defaults` of the parts that they choose."""
    values: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for layer in layers:
        try:
            own = {name: key_named(name, keys).parse(words) for name, words in layer.words.items()}
            named = [(key, name) for key in own for name in named_by(keys[key], own[key])]
            parts = [
                (key, name, declaration(keys[key].parts, name, keys[key].choices))
                for key, name in named
            ]
        except UserError as error:
            raise UserError(f"{layer.origin}: {error}") from error
        for key, name, part in parts:
            if key == part.kind:  # An encoder that serves as a front end brings nothing.
                values |= part.defaults
                origins |= dict.fromkeys(part.defaults, f"{key} {name}")
        values |= own
        origins |= dict.fromkeys(own, layer.origin)
    return Resolved(values, origins)


def key_named(name: str, keys: Mapping[str, Key]) -> Key:
    if name in keys:
        return keys[name]
    if name in REMOVED:
        raise UserError(f"{name} was removed in release {REMOVED[name]}: delete it")
    near = difflib.get_close_matches(name, keys, 1, cutoff=0.75)
    hint = f"; did you mean {near[0]}?" if near else " (see --help)"
    raise UserError(f"{name} is not a key here{hint}")


def sections(
    groups: Sequence[type[Settings]], own: Mapping[str, type[Part]]
) -> Iterator[tuple[str, list[Key]]]:
    """Each group's keys, and then those of the parts that they can name, each key once."""
    parts_read = built_in() if System in groups else []
    yield from ((group.__doc__ or "", keys_of(group)) for group in groups)
    readers: dict[Key, list[tuple[str, str]]] = {}
    for name, part in [*((part.name, part) for part in parts_read), *own.items()]:
        for key in keys_of(part.Options):
            readers.setdefault(key, []).append((part.kind, name))
    by_title: dict[str, list[Key]] = {}
    for key, parts in readers.items():
        kind = parts[0][0].replace("_", " ").capitalize() + "s" * (len(parts) > 1)
        by_title.setdefault(f"{kind} {', '.join(name for _, name in parts)}", []).append(key)
    yield from by_title.items()


def described(key: Key) -> str:
    choices = [*key.choices, *(part.name for part in built_in(*key.parts) if key.parts)]
    choices = list(dict.fromkeys(choices)) + ["module:Class"] * bool(key.parts)
    return f"{key.meaning}. Choices: {', '.join(choices)}" if choices else key.meaning
