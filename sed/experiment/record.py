"""A phase's folder: what it started with, what came of it, and whether a run may go on in it."""

import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from sed.config import Phase
from sed.config.resolution import REMOVED
from sed.errors import UserError
from sed.files import check_version, move_aside, read_json, write_json

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
RECORD = "phase.json"
WEIGHTS = "weights.safetensors"


@dataclass(frozen=True)
class PhaseRecord:
    settings: dict[str, Any]
    """Version 1 has every key of its release, whether the phase's parts read it or not."""
    classes: list[str]
    data: dict[str, str]
    """A fingerprint of each set, and of any teachers."""
    initial_weights: str | None
    """A fingerprint of the weights that it started from."""
    planned_steps: int
    commit: str | None = None
    result: dict[str, Any] | None = None
    """Written last: `steps`, `best_step`, `weights`, `score` and `seconds`."""

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (folder / RECORD).exists():
            return None
        content = read_json(folder / RECORD)
        check_version(folder / RECORD, content.pop("format_version", None), FORMAT_VERSION)
        stored = content["settings"]
        return cls(**content | {"settings": stored | Phase.of(stored).as_json()})

    @classmethod
    def finished(cls, folder: Path, made_by: str) -> Self:
        record = cls.read(folder)
        if record is None or record.result is None or not (folder / WEIGHTS).exists():
            raise UserError(f"{folder} has not finished training: {made_by}")
        return record

    def write(self, folder: Path) -> None:
        write_json(folder / RECORD, {"format_version": FORMAT_VERSION, **asdict(self)})

    def differences(self, wanted: Self) -> dict[str, str]:
        found = {
            key: f"{key} was {self.settings[key]} and is now {new}"
            for key, new in wanted.settings.items()
            if self.settings.get(key, new) != new
        }
        if "teachers" in self.data.keys() & wanted.data.keys():  # They count wherever they lie.
            found.pop("teachers", None)
        for name in sorted(self.data.keys() & wanted.data.keys()):
            if self.data[name] != wanted.data[name]:
                what = "the teachers" if name == "teachers" else f"the audio or labels of {name}"
                found[f"data {name}"] = f"{what} changed"
        if self.initial_weights != wanted.initial_weights:
            found["initial weights"] = "the weights that it starts from changed"
        return found


def open_phase(folder: Path, wanted: PhaseRecord, force: bool) -> PhaseRecord:
    """The record to train under. It has a `result` if there is nothing left to do."""
    old = PhaseRecord.read(folder)
    if old is None:
        return wanted
    for key, value in old.settings.items():
        if value and key in REMOVED:
            log.warning("%s began with %s %s; any further steps go without", folder, key, value)
    differences = old.differences(wanted)
    if not differences:
        return old if (folder / WEIGHTS).exists() else replace(old, result=None)
    longer = list(differences) == ["max_steps"] and wanted.planned_steps > old.settings["max_steps"]
    if longer and not folder.is_symlink() and not _has_successor(folder):
        log.info("Training %s further, to step %d", folder, wanted.planned_steps)
        return replace(
            wanted, settings=old.settings | wanted.settings, planned_steps=old.planned_steps
        )
    if force:
        log.info("Moved %s aside, to %s", folder, move_aside(folder))
        return wanted
    if not any(folder.glob("checkpoint-*")) and not (folder / WEIGHTS).exists():
        return wanted  # Nothing was learned under the old settings.
    further = "; to train further, start at the last training stage" if longer else ""
    raise UserError(
        f"{folder} was trained otherwise: {'; '.join(differences.values())}. Undo that to go on, "
        f"take a new --tag, or add --force true to move it aside and start again{further}"
    )


def _has_successor(folder: Path) -> bool:
    siblings = (PhaseRecord.read(path.parent) for path in folder.parent.glob(f"*/{RECORD}"))
    return any(other and other.settings["init"] == folder.name for other in siblings)
