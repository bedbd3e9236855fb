"""Tune post-processing on dev, and export EXP/model. Tuning again runs no network.

The model is a trained --phase, or the ensemble of every --model.
"""

import argparse
import shlex
from pathlib import Path

from sed.cli.configs import add_folders, add_settings, print_settings, read_settings, typed_layers
from sed.cli.decode import add_members_options
from sed.cli.hardware import add_gpu_option, keep_freed_memory
from sed.cli.options import Parser, boolean
from sed.config import Decoding
from sed.config.files import COMMON, DECODE, layers_of
from sed.errors import UserError
from sed.experiment.export import export_phase
from sed.files import exclusive


def add_options(parser: Parser) -> None:
    parser.add_argument("--exp", type=Path, required=True, help="the experiment's folder")
    parser.add_argument("--phase", default="", help="the phase whose weights are exported")
    add_members_options(parser)
    add_folders(parser)
    add_gpu_option(parser)
    parser.add_argument(
        "--train_args", default="", help="training's; its decoding keys count here too"
    )
    parser.add_argument("--graph", type=boolean, default=True, help="false writes no ONNX graph")
    add_settings(parser, [Decoding])


def run(options: argparse.Namespace) -> None:
    typed = typed_layers(shlex.split(options.train_args), "--train_args")
    # Training validates with the decoding keys of common.yaml and --train_args too.
    common = [path.with_name(COMMON) for path in options.config if path.name == DECODE]
    first = [layer for path in common if path.exists() for layer in layers_of(path)]
    second = [typed[name] for name in ("", options.phase) if name in typed]
    resolved = read_settings(options, [Decoding], first, second)
    decoding = Decoding.with_options(resolved.values)
    if options.print_config:
        print_settings(decoding.as_json(), resolved)
        return
    if bool(options.phase) == bool(options.model):
        raise UserError("give either --phase, or a --model for each member of an ensemble")
    keep_freed_memory()
    exp, folders = options.exp, (options.datadir, options.dumpdir)
    with exclusive(exp):
        if options.phase:
            export_phase(exp / options.phase, decoding, *folders, options.ngpu, options.graph)
            return
        from sed.experiment.ensembles import export_ensemble
        from sed.training.devices import choose_device

        device = choose_device(options.ngpu)
        export_ensemble(options.model, exp, decoding, *folders, device, options.trust_code)
