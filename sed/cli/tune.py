"""Tune post-processing on dev, and export EXP/model. Tuning again runs no network."""

import argparse
from pathlib import Path

from sed.cli.configs import add_folders, add_settings, read_settings
from sed.cli.hardware import add_gpu_option, count_gpus, keep_freed_memory
from sed.cli.options import Parser
from sed.config import Decoding
from sed.formats.files import exclusive


def add_options(parser: Parser) -> None:
    parser.add_argument("--exp", type=Path, required=True, help="the experiment's folder")
    parser.add_argument("--phase", required=True, help="the phase whose weights are exported")
    add_folders(parser)
    add_gpu_option(parser)
    add_settings(parser, [Decoding])


def run(options: argparse.Namespace) -> None:
    decoding = Decoding.of(read_settings(options, [Decoding]))
    from sed.experiment.export import export_model

    keep_freed_memory()
    device = "cuda" if count_gpus(options.ngpu) else "cpu"
    with exclusive(options.exp):
        export_model(
            options.exp / options.phase, decoding, options.datadir, options.dumpdir, device
        )
