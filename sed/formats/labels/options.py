"""What a user tells the readers: `--columns` and `--encoding`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from sed.errors import UserError

ROLES = ("filename", "onset", "offset", "duration", "label", "confidence", "verdict", "new_label")
ALIASES = {"file": "filename", "event_label": "label", "start": "onset", "end": "offset"}
NONE = "none"  # The file has no such column, whatever its header suggests.


@dataclass(frozen=True)
class ReadOptions:
    """`columns` maps roles to names, for each file that has them; `met` collects those roles.

    With `soft`, a plain table's confidences are soft labels, whatever they look like.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    soft: bool = False
    met: set[str] = field(default_factory=set, compare=False)

    @classmethod
    def parse(cls, columns: Iterable[str], encoding: str | None) -> "ReadOptions":
        """From words such as `onset=tmin`."""
        named = {}
        for word in columns:
            role, _, name = (part.strip() for part in word.partition("="))
            role = ALIASES.get(role.lower(), role.lower())
            if role not in ROLES or not name:
                raise UserError(
                    f"--columns {word}: expected ROLE=NAME, with a role of {', '.join(ROLES)}"
                )
            named[role] = NONE if name.lower() == NONE else name
        try:
            "".encode(encoding or "utf-8")
        except LookupError as error:
            raise UserError(f"--encoding {encoding}: name one such as cp1252 or gbk") from error
        return cls(named, encoding)

    def ignores(self, role: str) -> bool:
        return self.columns.get(role) == NONE

    def unmet(self) -> list[str]:
        """A fault for each name that none of the files read so far had."""
        return [
            f"--columns {role}={name}: no label file has a column or tier of that name"
            for role, name in self.columns.items()
            if name != NONE and role not in self.met
        ]
