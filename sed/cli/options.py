"""The option parser that every command uses."""

import argparse
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NoReturn

import configargparse

from sed.errors import UserError

PHASES = ("warmup", "pretrain", "adapt", "finetune", "train")


class Parser(configargparse.ArgumentParser):
    """Options are declared with `_`, and may be typed with `-`. No abbreviations."""

    def __init__(self, command: str, description: str | None, **options: Any) -> None:
        super().__init__(
            prog=f"sed-recipes {command}",
            description=description,
            allow_abbrev=False,
            add_config_file_help=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **options,
        )

    def add_phase_option(self, required: bool = True) -> None:
        self.add_argument("--phase", required=required, choices=PHASES, help="the phase's name")

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see `{self.prog} --help`)")


def with_underscores(arguments: Sequence[str]) -> list[str]:
    """Spell `--stop-stage=3` as `--stop_stage=3`."""
    name = re.compile(r"(?<=^--)[\w.-]+")
    return [name.sub(lambda found: found[0].replace("-", "_"), word) for word in arguments]


def for_phase(arguments: Sequence[str]) -> list[str]:
    """Keep `--PHASE.KEY VALUE` as `--KEY VALUE` if that is the `--phase`, and else drop it."""
    phase = dict(pairwise(arguments)).get("--phase")
    general: list[str] = []
    specific: list[str] = []
    target = general
    for word in arguments:
        if word.startswith("--"):
            prefix, dot, key = word[2:].partition(".")
            target = general
            if dot and prefix in PHASES:
                target, word = specific if prefix == phase else [], f"--{key}"
        target.append(word)
    return general + specific


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() == "true"


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)
