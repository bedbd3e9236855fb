"""Write a model with its ONNX graph, which runs without torch. --out may be the model itself."""

import argparse
from pathlib import Path

from sed.cli.model_options import add_sampling_options, sampling_of
from sed.cli.options import Parser, boolean
from sed.errors import UserError
from sed.models.ready_made import model_folder


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--model", required=True, help="a model's folder, or the name of a ready-made one")
    add("--out", type=Path, required=True, help="the folder to write")
    add("--int8", type=boolean, default=False, help="8-bit layers; prints what they cost on dev")
    add("--datadir", type=Path, help="holds the set dev, for --int8 (default: the recipe's data)")
    add("--trust_code", type=boolean, default=False, help="import the model's own parts")
    add("--force", type=boolean, default=False, help="move another model in --out aside")
    add_sampling_options(parser)


def run(options: argparse.Namespace) -> None:
    if options.datadir and not options.int8:
        raise UserError("--datadir is for calibration: add --int8 true")
    from sed.experiment.deployment import deploy

    model = model_folder(options.model)
    dev = _find_dev(model, options.datadir) if options.int8 else None
    sampling = sampling_of(options)
    if costs := deploy(model, options.out, sampling, dev, options.trust_code, options.force):
        print(costs)


def _find_dev(model: Path, datadir: Path | None) -> Path:
    """A recipe keeps its models in CORPUS/METHOD/exp/TAG/model, and its sets in CORPUS/data."""
    places = [datadir] if datadir else [home / "data" for home in model.resolve().parents[:4]]
    for place in places:
        if (place / "dev" / "wav.scp").is_file():
            return place / "dev"
    where = f"in {datadir}" if datadir else f"in a recipe around {model}"
    raise UserError(
        f"--int8 is calibrated on the set dev, and there is none {where}: "
        "give --datadir the folder that holds it, such as egs/demo/data"
    )
