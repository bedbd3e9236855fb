"""Config files: flat YAML, which may `include` other files or a whole preset's folder."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from sed.errors import UserError

PHASES = ("warmup", "pretrain", "adapt", "finetune", "train")
# A phase of an earlier round, such as round1_pretrain, or round1_beats_adapt of the model `beats`.
PHASE = re.compile(rf"(?:round(\d+)_(\w+_)?)?({'|'.join(PHASES)})")
COMMON, DECODE = "common.yaml", "decode.yaml"
MOST_INCLUDES = 20


class Layer(NamedTuple):
    """What one file, or the command line, says."""

    origin: str
    words: dict[str, list[str]]


def layers_of(path: Path) -> list[Layer]:
    """What the file includes, and then the file. It may be absent if its preset inherits it."""
    if not (layers := _layers(path, ())):
        raise UserError(f"{path}: no such config file")
    return layers


def phases_of(preset: Path) -> list[str]:
    """In the order of training: a warm-up, the earlier rounds, and the last round."""
    folders = {preset, *(Path(layer.origin).parent for layer in _layers(preset / COMMON, ()))}
    files = (file for folder in folders for file in folder.glob("round*.yaml"))
    rounds = {
        found[0]: (int(found[1]), found[2] or "", PHASES.index(found[3]))
        for file in files
        if (found := PHASE.fullmatch(file.stem))
    }
    names = [PHASES[0], *sorted(rounds, key=rounds.__getitem__), *PHASES[1:]]
    return [phase for phase in names if _layers(preset / f"{phase}.yaml", ())]


def phase_name(text: str) -> str:
    if not PHASE.fullmatch(text):
        raise UserError(
            f"{text} is no phase: the phases are {', '.join(PHASES)}, "
            "and those of an earlier round, such as round1_pretrain"
        )
    return text


def preset_layers(preset: Path) -> dict[str, list[Layer]]:
    """By file, for each that the preset has or inherits."""
    names = (f"{stem}.yaml" for stem in ("common", "decode", *phases_of(preset)))
    return {name: layers for name in names if (layers := _layers(preset / name, ()))}


def _layers(path: Path, through: tuple[Path, ...]) -> list[Layer]:
    if len(through) > MOST_INCLUDES:
        raise UserError(f"{through[0]}: its includes go round in a circle, through {path}")
    layers = []
    # A folder that common.yaml includes lends each of its files to the file of that name here.
    if path.stem == "decode" or PHASE.fullmatch(path.stem):
        for folder in filter(Path.is_dir, _read(path.with_name(COMMON))[0]):
            layers += _layers(folder / path.name, (*through, path))
    included, words = _read(path)
    for other in included:
        found = _layers(other / path.name if other.is_dir() else other, (*through, path))
        if not found:
            raise UserError(f"{path} includes {other}, where there is no such config: mend it")
        layers += found
    layers += [Layer(os.path.relpath(path), words)] if path.is_file() else []
    # A file that comes in twice counts where it came first, and so undoes nothing.
    return list({layer.origin: layer for layer in layers}.values())


@lru_cache(maxsize=1024)
def _parsed(text: bytes) -> Any:
    """A preset's includes lead to the same files many times over."""
    return yaml.safe_load(text)


def _read(path: Path) -> tuple[list[Path], dict[str, list[str]]]:
    """The file's includes and its keys; none of either where it is absent."""
    try:
        content = _parsed(path.read_bytes()) if path.is_file() else None
    except yaml.YAMLError as error:
        raise UserError(f"{path}: {' '.join(str(error).split())}") from error
    if not isinstance(content := content or {}, dict):
        raise UserError(f"{path}: write each setting on a line of its own, as `key: value`")
    words = {}
    for key, value in content.items():
        if value is None:
            raise UserError(f"{path}: {key} has no value: give one, or delete the line")
        if isinstance(value, dict):
            raise UserError(f"{path}: {key} is not a key: settings are flat, with no sections")
        words[str(key)] = list(map(str, value if isinstance(value, list) else [value]))
    home = path.resolve().parent
    return [Path(os.path.normpath(home / name)) for name in words.pop("include", [])], words


def as_yaml(values: Mapping[str, Any], comments: Mapping[str, str]) -> str:
    """One line for each key."""
    lines = []
    for key, value in values.items():
        comment = f"  # {' '.join(comments[key].split())}" if key in comments else ""
        lines.append(f"{key}: {flow(value)}{comment}\n")
    return "".join(lines)


def flow(value: object) -> str:
    """A value as YAML on one line."""
    several: Iterable[object] = value if isinstance(value, list | tuple) else [value]
    text = yaml.safe_dump(list(several), default_flow_style=True, width=2**30, allow_unicode=True)
    return text.strip() if several is value else text.strip()[1:-1]
