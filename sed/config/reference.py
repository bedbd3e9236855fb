"""Every key with its meaning, for `--help` and for the manual."""

from collections.abc import Iterator, Mapping, Sequence

from sed.config.fields import Key, Settings, keys_of
from sed.config.parts import Part, built_in


def sections(
    groups: Sequence[type[Settings]], own: Mapping[str, type[Part]]
) -> Iterator[tuple[str, list[Key]]]:
    """Each group's keys, and then those of the parts that they can name, each key once."""
    keys = [key for group in groups for key in keys_of(group)]
    yield from ((group.__doc__ or "", keys_of(group)) for group in groups)
    if not any(key.parts for key in keys):
        return
    readers: dict[Key, list[tuple[str, str]]] = {}
    for name, part in [*((part.name, part) for part in built_in()), *own.items()]:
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
