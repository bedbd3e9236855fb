"""Settings as options and flat YAML files. Later files win; the command line wins over all."""

import argparse
import difflib
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

import configargparse
import yaml

from sed.cli.options import Parser, boolean, positive_int
from sed.config import Augmentation, Decoding, Losses, Optimisation, Pretext, Run, System
from sed.config.fields import Settings
from sed.errors import UserError

ALL_GROUPS = (System, Optimisation, Augmentation, Losses, Pretext, Decoding, Run)


def add_settings(parser: Parser, groups: Sequence[type[Settings]]) -> None:
    parser.add_argument(
        "--config", type=Path, action="append", default=[], help="flat YAML; may be repeated"
    )
    for group in groups:
        section = parser.add_argument_group(group.__doc__)
        for key in fields(group):
            several = bool(get_args(key.type))
            kind: Any = get_args(key.type)[0] if several else key.type
            default: Any = key.default
            shown = " ".join(map(str, default)) if several else default
            section.add_argument(
                f"--{key.name}",
                type=boolean if kind is bool else kind,
                nargs="+" if several else None,
                choices=key.metadata["choices"] or None,
                metavar=None if key.metadata["choices"] else kind.__name__.upper(),
                help=f"{key.metadata['help']} (default: {shown})",
            )


def read_settings(options: argparse.Namespace, groups: Sequence[type[Settings]]) -> dict[str, Any]:
    """The values that the files and the command line give."""
    keys = [key.name for group in groups for key in fields(group)]
    layers = [*(_read_config(path, groups, keys) for path in options.config), options]
    return {k: v for layer in layers for k in keys if (v := getattr(layer, k)) is not None}


def _read_config(
    path: Path, groups: Sequence[type[Settings]], keys: list[str]
) -> argparse.Namespace:
    """Each file is parsed alone: given several, configargparse would drop all but the last."""
    parser = Parser("train", None, config_file_parser_class=configargparse.YAMLConfigFileParser)
    add_settings(parser, groups)
    try:
        text = path.read_text(encoding="utf-8-sig")
        values, unknown = parser.parse_known_args([], config_file_contents=text)
    except (UserError, UnicodeError) as error:
        raise UserError(f"{path}: {' '.join(str(error).split())}") from error
    if unknown:
        key = unknown[0].removeprefix("--").partition("=")[0]
        hint = "".join(
            f"; did you mean {near}?" for near in difflib.get_close_matches(key, keys, 1)
        )
        raise UserError(f"{path}: {key} is not a key of this file{hint}")
    # configargparse passes over these, which would quietly leave the default.
    if blank := [key for key, value in (yaml.safe_load(text) or {}).items() if value is None]:
        raise UserError(f"{path}: {blank[0]} has no value: give one, or delete the line")
    return values


def add_folders(parser: Parser) -> None:
    parser.add_argument("--datadir", type=Path, required=True, help="holds the data folders")
    parser.add_argument("--dumpdir", type=Path, required=True, help="holds their dumped audio")


def add_job_options(parser: Parser) -> None:
    parser.add_argument("--job", type=positive_int, default=1, help="this job's number, from 1")
    parser.add_argument("--num_jobs", type=positive_int, default=1, help="jobs that share the work")
