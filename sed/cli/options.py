"""The option parser that every command uses."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from sed.config.files import phase_name
from sed.errors import UserError


class _Once(argparse._StoreAction):
    """argparse would keep the last of `--model A --model B`, and drop the other unremarked."""

    def __call__(self, parser: Any, options: Any, value: Any, name: str | None = None) -> None:
        if vars(options).setdefault("given", {}).setdefault(self.dest, str(value)) != str(value):
            parser.error(f"{name} is given twice, and takes one value")
        super().__call__(parser, options, value, name)


class Parser(argparse.ArgumentParser):
    """Options are declared with `_`, and may be typed with `-`. No abbreviations."""

    def __init__(self, command: str, description: str | None, **options: Any) -> None:
        super().__init__(
            prog=f"sed-recipes {command}",
            description=description,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **options,
        )
        self.register("action", None, _Once)
        self.words: Sequence[str] = ()
        self.describe_rest: Callable[[Sequence[str]], str] | None = None
        """Set by a command that takes further words, as `options.rest`: their help."""

    def parse_args(self, words: Any = None, namespace: Any = None) -> Any:
        self.words = words
        options, rest = self.parse_known_args(words, namespace)
        if rest and not self.describe_rest:
            # Inputs may stand on both sides of an option. What is still left over is an error.
            options, rest = self.parse_intermixed_args(words, namespace), []
        options.rest = rest
        return options

    def format_help(self) -> str:
        return super().format_help() + (
            self.describe_rest(self.words) if self.describe_rest else ""
        )

    def add_phase_option(self, required: bool = True) -> None:
        self.add_argument("--phase", required=required, type=phase_name, help="the phase's name")

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see `{self.prog} --help`)")


def with_underscores(arguments: Sequence[str]) -> list[str]:
    """Spell `--stop-stage=3` as `--stop_stage=3`."""
    name = re.compile(r"(?<=^--)[\w.-]+")
    return [name.sub(lambda found: found[0].replace("-", "_"), word) for word in arguments]


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() == "true"


def positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)
