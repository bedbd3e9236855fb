"""The options that choose a model, how it runs, the names of its classes and their thresholds."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import sed
from sed.cli.hardware import keep_freed_memory
from sed.cli.options import Parser, boolean, positive_int
from sed.config.decoding import SAMPLING_KEYS
from sed.labels.classes import find_class
from sed.models.ready_made import READY_MADE
from sed.runtime.detector import Detector
from sed.runtime.hardware import BACKENDS
from sed.runtime.postprocessing import per_class


def add_model_options(parser: Parser) -> None:
    add = parser.add_argument
    models = f"a model's folder, or one of {', '.join(READY_MADE)}; repeat it for an ensemble"
    add("--model", required=True, action="append", help=models)
    add("--class_map", type=Path, metavar="FILE", help="a table of the model's classes and yours")
    add("--threshold", action="append", default=[], metavar="[CLASS=]VALUE", help="may be repeated")
    add("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    add("--backend", choices=BACKENDS, default="auto", help="(default: onnx on a CPU, else torch)")
    add("--trust_code", type=boolean, default=False, help="import the code that the model names")


def add_sampling_options(parser: Parser) -> None:
    meaning = "for a diffusion decoder (default: the model's)"
    for key in SAMPLING_KEYS:
        parser.add_argument(f"--{key}", type=positive_int, help=meaning)


def sampling_of(options: argparse.Namespace) -> dict[str, int]:
    return {key: value for key, value in vars(options).items() if key in SAMPLING_KEYS and value}


def open_model(
    options: argparse.Namespace, classes: Sequence[str] | None, names: Mapping[str, str]
) -> Detector:
    """For some of its `classes` or all, under the user's `names` and at the user's thresholds."""
    keep_freed_memory()
    detector = sed.load(
        options.model,
        options.device,
        trust_code=options.trust_code,
        backend=options.backend,
        classes=classes,
        **sampling_of(options),
    )
    rules = replace(detector.postprocessing, names=names)
    known = [*rules.classes, *(label for label in names if not find_class(label, rules.classes))]
    for entry in sorted(options.threshold, key=lambda entry: "=" in entry):
        rules = rules.with_thresholds(per_class([entry], known, "--threshold"))
    detector.postprocessing = rules
    return detector
