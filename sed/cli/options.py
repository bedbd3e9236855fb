"""The option parser that every command uses."""

import argparse
import re
from collections.abc import Sequence
from typing import NoReturn

import configargparse

from sed.errors import UserError


class Parser(configargparse.ArgumentParser):
    """Options are declared with `_`, and may be typed with `-`. No abbreviations."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(
            prog=f"sed-recipes {command}",
            description=description,
            allow_abbrev=False,
            add_config_file_help=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see `{self.prog} --help`)")


def with_underscores(arguments: Sequence[str]) -> list[str]:
    """Spell `--stop-stage=3` as `--stop_stage=3`."""
    name = re.compile(r"(?<=^--)[\w-]+")
    return [name.sub(lambda found: found[0].replace("-", "_"), word) for word in arguments]


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() == "true"


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)
