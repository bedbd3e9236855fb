"""Dispatch to a command's module, which has `add_options(parser)` and `run(options)`."""

import argparse
import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from sed import __version__
from sed.cli.options import Parser, with_underscores
from sed.errors import UserError
from sed.program import run_program

COMMANDS = {
    "new": "write a recipe for your own recordings",
    "detect": "find events in audio files",
    "search": "find the likeliest places of a sound, from a few examples of it",
    "review": "check detections by ear, for their precision and for labels",
    "summarise": "count detections by site, class and hour or day",
    "export": "write a model's ONNX graph, to run it without torch",
    "convert": "make a model of a checkpoint from a paper's own code",
    "score": "score any system's output",
    "evaluate": "score a model on a folder of labelled audio",
    "compare": "put experiments side by side",
    "mix": "make labelled soundscapes from isolated sounds",
    "rehearse": "try a recipe for a few steps, and estimate its time and disk",
    "fetch": "download published weights ahead, for offline machines",
    "prepare": "stage 0: write a corpus's data folders",
    "check": "stage 0: list what is wrong with data folders",
    "dump": "stage 1: decode and resample the audio",
    "train": "stages 2 to 4: run one training phase",
    "tune": "stage 5: tune post-processing and export the model",
    "decode": "stage 6: run the model on test sets",
    "report": "stage 7: score an experiment and write its report",
}


def usage() -> str:
    rows = "".join(f"  {name:<11}{job}\n" for name, job in COMMANDS.items())
    return f"usage: sed-recipes COMMAND [--help]   (or: python -m sed COMMAND)\n\n{rows}"


def run_command(arguments: Sequence[str]) -> None:
    command = arguments[0] if arguments else "--help"
    if command in ("-h", "--help"):
        print(usage(), end="")
    elif command == "--version":
        print(__version__)
    else:
        _module(command).run(parse_command(arguments))


def parse_command(arguments: Sequence[str]) -> argparse.Namespace:
    command, *rest = arguments
    module = _module(command)
    parser = Parser(command, module.__doc__)
    module.add_options(parser)
    return parser.parse_args(with_underscores(rest))


def _module(command: str) -> ModuleType:
    if command not in COMMANDS:
        raise UserError(f"no command named {command!r}; choose from {', '.join(COMMANDS)}")
    return importlib.import_module(f"sed.cli.{command}")


def main() -> None:
    # Imports make a million lasting objects: collecting among them slows start-up and exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # OpenMP's threads spin while they wait, which on a busy machine starves the one that works.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    run_program(lambda: run_command(sys.argv[1:]))
