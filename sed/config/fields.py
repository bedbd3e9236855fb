"""How a setting is declared, checked, and read from a flat mapping."""

import math
from collections.abc import Mapping
from dataclasses import field, fields
from typing import Any, ClassVar, Self

from sed.errors import UserError

FRACTION = (0, 1)
POSITIVE = (1e-9, math.inf)


def setting(
    default: Any,
    meaning: str,
    choices: tuple[str, ...] = (),
    within: tuple[float, float] = (0, math.inf),
) -> Any:
    return field(default=default, metadata={"help": meaning, "choices": choices, "within": within})


class Settings:
    """The base of frozen dataclasses whose fields are made by `setting`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __post_init__(self) -> None:
        for key in fields(self):
            given, choices = getattr(self, key.name), key.metadata["choices"]
            low, high = key.metadata["within"]
            for value in given if isinstance(given, tuple) else [given]:
                if choices and value not in choices:
                    raise UserError(f"{key.name} is {value!r}: choose from {', '.join(choices)}")
                if isinstance(value, int | float) and not low <= value <= high:
                    bounds = "above 0" if (low, high) == POSITIVE else f"from {low} to {high}"
                    raise UserError(f"{key.name} is {value}: it must be {bounds}")

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """Pick this record's keys out of `values`. Those absent keep their defaults."""
        found = {key.name: values[key.name] for key in fields(cls) if key.name in values}
        return cls(**{k: tuple(v) if isinstance(v, list) else v for k, v in found.items()})

    def as_json(self) -> dict[str, Any]:
        values = {key.name: getattr(self, key.name) for key in fields(self)}
        return {k: list(v) if isinstance(v, tuple) else v for k, v in values.items()}
