"""How a setting is declared, checked, and read from a flat mapping."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform, get_args, get_type_hints

from sed.errors import UserError

FRACTION = (0, 1)
POSITIVE = (1e-9, math.inf)


def setting(
    default: Any,
    meaning: str,
    choices: tuple[str, ...] = (),
    within: tuple[float, float] = (0, math.inf),
    parts: tuple[str, ...] = (),
) -> Any:
    """A key of a config file. Its values name `parts` of those kinds, or are among `choices`.

    Stored models rely on the default for a key added after they were written: never change one.
    """
    rules = {"meaning": meaning, "choices": choices, "within": within, "parts": parts}
    return field(default=default, metadata=rules)


class Key(NamedTuple):
    name: str
    type: type
    several: bool
    default: Any
    meaning: str = ""
    choices: tuple[str, ...] = ()
    within: tuple[float, float] = (-math.inf, math.inf)
    parts: tuple[str, ...] = ()

    def parse(self, words: Sequence[str]) -> Any:
        if not words or (len(words) > 1 and not self.several):
            wanted = "one value or more" if self.several else "one value"
            raise UserError(f"{self.name} takes {wanted}, and has {len(words)}")
        try:
            values = [boolean(word) if self.type is bool else self.type(word) for word in words]
        except ValueError:
            wanted = {bool: "true or false", int: "a whole number"}.get(self.type, "a number")
            raise UserError(f"{self.name} is {' '.join(words)!r}: expected {wanted}") from None
        return self.checked(tuple(values) if self.several else values[0])

    def checked(self, given: Any) -> Any:
        low, high = self.within
        if self.several:
            given = tuple(given) if isinstance(given, list | tuple) else (given,)
        for value in given if self.several else [given]:
            if self.choices and not self.parts and value not in self.choices:
                raise UserError(f"{self.name} is {value!r}: choose from {', '.join(self.choices)}")
            if isinstance(value, int | float) and not low <= value <= high:
                bounds = "above 0" if self.within == POSITIVE else f"from {low} to {high}"
                raise UserError(f"{self.name} is {value}: it must be {bounds}")
        return given


def boolean(text: str) -> bool:
    return bool(("false", "true").index(text.lower()))


@dataclass_transform()
class Settings:
    """A group of keys. Each subclass is a frozen dataclass, whose fields `setting` makes."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    def __post_init__(self) -> None:
        for key in keys_of(type(self)):
            object.__setattr__(self, key.name, key.checked(getattr(self, key.name)))

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Pick this group's keys out of `values`. Those absent keep their defaults."""
        return cls(**{key.name: values[key.name] for key in keys_of(cls) if key.name in values})

    def as_json(self) -> dict[str, Any]:
        values = {key.name: getattr(self, key.name) for key in keys_of(type(self))}
        return {k: list(v) if isinstance(v, tuple) else v for k, v in values.items()}


def _keys_of(group: type[Settings]) -> list[Key]:
    """A field without a plain default is no key."""
    hints, keys = get_type_hints(group), []
    for found in fields(group):
        if isinstance(found.default, str | int | float | tuple):
            inner = get_args(hints[found.name])
            kind = inner[0] if inner else hints[found.name]
            keys.append(Key(found.name, kind, bool(inner), found.default, **found.metadata))
    return keys


keys_of: Callable[[type[Settings]], list[Key]] = cache(_keys_of)  # type: ignore[assignment]
