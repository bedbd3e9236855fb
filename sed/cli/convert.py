"""Make a model folder from a checkpoint that a published system's own code wrote."""

import argparse
import logging
from pathlib import Path

from sed.cli.options import Parser, boolean
from sed.errors import UserError
from sed.models.published_systems import SYSTEMS
from sed.runtime.hardware import runs_graphs

log = logging.getLogger(__name__)
# The options that only some systems take.
TAKEN_BY = {"network": ("crnn", "atst_sed"), "front_end": ("crnn",), "scaler": ("sedt",)}


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="the checkpoint; none of its code is run")
    add("--system", choices=list(SYSTEMS), required=True, help="whose code wrote it")
    add("--out", type=Path, required=True, metavar="DIR", help="the model folder to write")
    add(
        "--network",
        choices=("student", "teacher"),
        help="of a file that has both (default: crnn's student, and atst_sed's teacher)",
    )
    add(
        "--front_end",
        choices=("dcase2023", "dcase2024"),
        help="dcase2024 for a crnn trained with the baseline's code of April 2024 or later",
    )
    add("--scaler", type=Path, help="for sedt: its urbansed.json, or its folder of training audio")
    add(
        "--classes",
        nargs="+",
        default=(),
        metavar="NAME",
        help="in the file's order (default: DESED's, or for sedt URBAN-SED's)",
    )
    add("--graph", type=boolean, help="write the ONNX graph too (default: unless it has PaSST)")
    add("--force", type=boolean, default=False, help="move what is in --out aside")


def run(options: argparse.Namespace) -> None:
    for key, systems in TAKEN_BY.items():
        if getattr(options, key) and options.system not in systems:
            raise UserError(f"--{key} is only for --system {' or '.join(systems)}: leave it out")
    if len({name.casefold() for name in options.classes}) < len(options.classes):
        raise UserError("--classes names a class twice")
    from sed.experiment.conversion import Conversion, convert

    given = options.network, options.classes, options.front_end, options.scaler
    out = options.out.resolve()
    convert(Conversion(options.file, options.system, *given), out, options.force)
    if options.system == "crnn" and not options.front_end:
        log.warning(
            "warning: the mels are taken to span 0 to 1, as for the published file. One trained "
            "with the baseline's code of 29 April 2024 or later needs --front_end dcase2024"
        )
    # Checking a graph of sliding windows takes minutes, and torch runs them as quickly.
    slides = "local_seconds" in SYSTEMS[options.system].settings
    if (not slides if options.graph is None else options.graph) and runs_graphs():
        from sed.models.onnx_export import add_graph

        add_graph(out)
