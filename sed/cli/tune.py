"""Tune post-processing on dev, and export EXP/model. Tuning again runs no network.

The model is a trained --phase, or the ensemble of every --model.
"""

import argparse
import shlex
from pathlib import Path

from sed.cli.configs import add_folders, add_settings, print_settings, read_settings, typed_layers
from sed.cli.decode import add_members_options
from sed.cli.hardware import add_gpu_option, choose_device, keep_freed_memory
from sed.cli.options import Parser, boolean
from sed.config import Decoding
from sed.config.files import Layer
from sed.errors import UserError
from sed.files import exclusive
from sed.runtime.hardware import runs_graphs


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
    keys = Decoding().as_json()
    trained_with = [
        Layer(layer.origin, {key: words for key, words in layer.words.items() if key in keys})
        for layer in (typed[name] for name in ("", options.phase) if name in typed)
    ]
    resolved = read_settings(options, [Decoding], trained_with)
    decoding = Decoding.of(resolved.values)
    if options.print_config:
        print_settings(decoding.as_json(), resolved)
        return
    if bool(options.phase) == bool(options.model):
        raise UserError("give either --phase, or a --model for each member of an ensemble")
    from sed.experiment.ensembles import export_ensemble
    from sed.experiment.export import export_model

    keep_freed_memory()
    device = choose_device(options.ngpu)
    with exclusive(options.exp):
        if options.model:
            folders = options.datadir, options.dumpdir
            export_ensemble(
                options.model, options.exp, decoding, *folders, device, options.trust_code
            )
            return
        export_model(
            options.exp / options.phase, decoding, options.datadir, options.dumpdir, device
        )
        if options.graph and runs_graphs():
            from sed.models.onnx_export import add_graph

            add_graph(options.exp / "model")
