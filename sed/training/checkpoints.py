"""Checkpoints. Batches follow from the step, so no loader or generator state is among them."""

import logging
import zipfile
from pathlib import Path
from typing import Any

import torch

from sed.errors import UserError
from sed.files import atomic_path, check_version
from sed.models.weights import migrated

log = logging.getLogger(__name__)

FORMAT_VERSION = 2


def newest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("checkpoint-*.pt"), reverse=True)


def save_checkpoint(folder: Path, state: dict[str, Any]) -> None:
    """Write the state of `state["step"]`, and keep the checkpoint before it."""
    path = folder / f"checkpoint-{state['step']:09d}.pt"
    try:
        with atomic_path(path) as partial:
            torch.save({"format_version": FORMAT_VERSION, **state}, partial)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError.
        raise UserError(
            f"cannot write {path} ({str(error).splitlines()[0]}): free some space; "
            "the same command goes on from the last checkpoint"
        ) from error
    for old in [other for other in newest_first(folder) if other < path][1:]:
        old.unlink()


def load_checkpoint(folder: Path) -> dict[str, Any] | None:
    """The newest state that is whole."""
    for path in newest_first(folder):
        if not _is_whole(path):
            log.warning("%s is damaged; going back to the checkpoint before it", path)
            continue
        state = torch.load(path, map_location="cpu", weights_only=True)
        check_version(path, state.get("format_version"), FORMAT_VERSION)
        state["method"] = migrated(state["method"], state["format_version"])
        for best in state["best"].values():
            best["weights"] = migrated(best["weights"], state["format_version"])
        return state
    return None


def _is_whole(path: Path) -> bool:
    """torch.load would take changed bytes: it does not check the archive's checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, EOFError, ValueError):
        return False
