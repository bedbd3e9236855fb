"""The set that each recording was put in, kept so that a later split moves none of them."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from sed.cache import digest
from sed.errors import UserError
from sed.files import check_version, read_json, write_json
from sed.formats.datadir import DataFolder, read_data_folder
from sed.preparation.fingerprints import try_fingerprint

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
PLACEMENTS = "split.json"
Shares = dict[str, dict[str, float]]


class Placement(NamedTuple):
    set_name: str
    name: str
    path: str
    sound: str
    """The last two are hashes, or empty where they are not known."""


@dataclass
class Placements:
    rows: list[Placement] = field(default_factory=list)
    """Also those of recordings that are gone, as they may come back."""
    shares: Shares | None = None
    """What was held out of each set."""
    divided_origins: int | None = None
    """How many origins lie in several sets, as they may in a split that was taken over."""

    @classmethod
    def read(cls, datadir: Path) -> Self:
        """Without the file, the data folders show where the recordings are."""
        path = datadir / PLACEMENTS
        if not path.exists():
            rows = []
            for listing in sorted(datadir.glob("[!.]*/wav.scp")):
                folder = read_data_folder(listing.parent, report=lambda fault: None)
                rows += [row._replace(sound="") for row in _rows(folder)]
                rows += [Placement(folder.path.name, name, "", "") for name in folder.missing]
            return cls(rows)
        try:
            content = read_json(path)
            rows = [Placement(*row) for row in content["rows"]]
            found = cls(rows, content["shares"], content["divided_origins"])
        except (UserError, KeyError, TypeError):
            log.warning("%s is damaged: the split is read from the data folders", path)
            path.unlink()
            return cls.read(datadir)
        check_version(path, content.get("format_version"), FORMAT_VERSION)
        return found

    def write(self, datadir: Path) -> None:
        write_json(datadir / PLACEMENTS, {"format_version": FORMAT_VERSION, **asdict(self)})

    def take(self, sets: Mapping[str, DataFolder], shares: Shares) -> dict[tuple[str, str], str]:
        """The earlier set of each (set, id) that has one. Their rows are removed, for `add`.

        A recording is known by its sound if it was moved or renamed, by its path if it was edited,
        and by its id if it was missing.
        """
        before, self.shares = self.shares or {}, shares
        if any(
            before.get(name, {}).get(target, share) != share
            for name, held_out in shares.items()
            for target, share in held_out.items()
        ):
            log.warning("The shares to hold out have changed, so the sets are split anew")
            self.rows, self.divided_origins = [], None
        earlier, new = {}, [row for folder in sets.values() for row in _rows(folder)]
        for fields in ("path", "sound"), ("name", "sound"), ("sound",), ("path",), ("name",):
            old = defaultdict(list)
            for row in self.rows:
                old[tuple(getattr(row, name) for name in fields)].append(row)
            for row in new:
                key = tuple(getattr(row, name) for name in fields)
                if row[:2] not in earlier and all(key) and old[key]:
                    earlier[row[:2]] = old[key].pop().set_name
            self.rows = [row for rows in old.values() for row in rows]
        return earlier

    def add(self, sets: Mapping[str, DataFolder]) -> None:
        self.rows = sorted(self.rows + [row for folder in sets.values() for row in _rows(folder)])


def _rows(folder: DataFolder) -> list[Placement]:
    return [
        Placement(
            folder.path.name,
            name,
            digest([str(source.path.absolute()), source.key]),
            digest(sound.as_text()) if (sound := try_fingerprint(source, whole=False)) else "",
        )
        for name, source in folder.audio.items()
    ]
