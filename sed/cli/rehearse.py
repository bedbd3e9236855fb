"""Try a preset's every stage for a few steps, on generated audio; download and keep nothing.

It prints the device, each phase's precision and peak memory, and the time and disk that training
needs. `./run.sh --rehearse true` gives the options.
"""

import argparse
import logging
import platform
import shutil
import signal
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sed.cli.configs import add_folders
from sed.cli.options import Parser, boolean, positive_int
from sed.config import System
from sed.config.training import parse_batch
from sed.download.weights import NotDownloadedError, offline
from sed.experiment.phase import WEIGHTS, PhaseRecord

if TYPE_CHECKING:
    from sed.experiment.rehearsal import Recipe

log = logging.getLogger(__name__)
# A GPU is given enough clips to fill a validation's batch, and steps to get past compilation.
CLIPS = {"cuda": 32, "cpu": 2}
STEPS = {"cuda": 10, "cpu": 4}
# On a CPU, a larger network takes one step on one clip.
LARGE_PARAMETERS = 5_000_000


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--preset", type=Path, required=True, help="a folder of conf/")
    add("--local", type=Path, required=True, help="the corpus's local/")
    add("--exp", type=Path, required=True, help="the real run's experiment; only looked at")
    add_folders(parser)
    add("--test_sets", nargs="+", required=True, help="the sets that the real run decodes")
    add("--corpus", type=Path, help="the corpus, where it is on disk already")
    add("--train_args", default="", help="as run.sh's")
    add("--decode_args", default="", help="as run.sh's")
    add("--seed", type=int)
    add("--init_model", type=Path, help="the real run fine-tunes this exported model")
    add("--ngpu", type=int, default=-1, help="a node's GPUs in the real run (default: all here)")
    add("--num_nodes", type=positive_int, default=1)
    add(
        "--preflight",
        type=boolean,
        default=False,
        help="true: train nothing, but fetch the pretrained weights and warn if there is no GPU",
    )


def run(options: argparse.Namespace) -> None:
    from sed.experiment.rehearsal import Recipe
    from sed.training.devices import count_gpus

    recipe = Recipe(options)
    if options.ngpu < 0:
        options.ngpu = count_gpus(options.ngpu)
    if not options.ngpu and options.preset.name != "small":
        log.warning(
            "No GPU is in use, and on a CPU a published system takes days or weeks: "
            "--rehearse true measures that. --preset small is the same method, sized for a CPU"
        )
    if options.preflight:
        _fetch_weights(recipe)
        return
    with ExitStack() as stack:
        # The scratch folder holds gigabytes, and must go on SIGTERM too.
        before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        stack.callback(signal.signal, signal.SIGTERM, before)
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="sed-rehearsal-"))
        _rehearse(recipe, Path(scratch))
    print("The rehearsal passed; nothing was kept")


def _fetch_weights(recipe: "Recipe") -> None:
    """Of the phases that are yet to be trained, and that start from no earlier weights."""
    from sed.models.pretrained import find_pretrained

    options, with_weights = recipe.options, set()
    for name, values in recipe.phases.items():
        if values["init"] in with_weights or options.init_model:
            with_weights.add(name)
        elif values["max_steps"] or name == list(recipe.phases)[-1]:
            with_weights.add(name)
            if not (options.exp / name / WEIGHTS).exists():
                find_pretrained(System.of(values), values["pretrained"])


def _rehearse(recipe: "Recipe", scratch: Path) -> None:
    import torch

    from sed.experiment.rehearsal import KINDS, kind_of, step_seconds
    from sed.training.devices import GIB, describe

    options, gpus = recipe.options, min(1, recipe.options.ngpu)
    device, processes = (
        torch.device("cuda" if gpus else "cpu"),
        max(1, options.ngpu) * options.num_nodes,
    )
    ffmpeg = shutil.which("ffmpeg") or "not found; clips from YouTube need it"
    print(f"Device: {describe(device)}")
    print(f"Python {platform.python_version()}, torch {torch.__version__}, ffmpeg: {ffmpeg}")
    try:
        with offline():
            _fetch_weights(recipe)
        print("Pretrained weights: none are missing", flush=True)
    except NotDownloadedError as error:
        print(f"Pretrained weights: {error.name} is yet to be downloaded", flush=True)
    classes, real = recipe.corpus(scratch)
    recipe.generate_sets(classes, real, CLIPS[device.type], scratch / "data")

    brief, shortened = [], set()
    for name, values in recipe.phases.items():
        settings = {"pretrained": "random", "valid_pattern": "", "validations": 1, "restarts": 0}
        settings |= {"log_steps": 1, "max_steps": min(values["max_steps"], STEPS[device.type])}
        settings["accumulate"] = values["accumulate"] * processes  # One takes the shares of all.
        if not gpus and _is_large(values, len(classes)):
            specs = parse_batch(values["batch"])
            best = min(specs, key=lambda spec: KINDS.index(kind_of(spec.set_name, real)))
            settings |= {"max_steps": min(values["max_steps"], 1), "accumulate": 1}
            settings["batch"] = f"{best.set_name}{':segments' * best.trimmed}=1"
            shortened.add(name)
        brief += [f"--{name}.{key}={value}" for key, value in settings.items()]
    places = {"datadir": scratch / "data", "dumpdir": scratch / "dump", "expdir": scratch}
    waiting, seconds, size = dict(recipe.phases), 0.0, 0
    with closing(recipe.run(brief, stage=1, tag="exp", ngpu=gpus, nj=1, **places)) as lines:
        for _ in lines:
            for name in list(waiting):
                record = PhaseRecord.read(folder := scratch / "exp" / name)
                if not (record and record.result):
                    continue
                values, result = waiting.pop(name), record.result
                size += sum(file.stat().st_size for file in folder.glob("*.safetensors"))
                for checkpoint in folder.glob("checkpoint-*"):
                    size += 2 * checkpoint.stat().st_size  # A real run keeps two.
                    checkpoint.unlink()
                if not result["steps"]:
                    print(f"{name}: no steps", flush=True)
                    continue
                clips = sum(spec.clips for spec in parse_batch(values["batch"]))
                step = step_seconds(folder) * (clips if name in shortened else 1) / processes
                seconds += step * (steps := values["max_steps"])
                print(
                    f"{name}: {result['precision']}, "
                    f"{'a batch of one clip' if name in shortened else 'the real batch'}, "
                    f"peak memory {result['peak_memory'] / GIB:.1f} GiB, {step:.3g} s a step, "
                    f"{_duration(step * steps)} for {steps:,} steps",
                    flush=True,
                )
    print(f"Time: about {_duration(seconds)} for the steps; validation and decoding come on top")
    rate = list(recipe.phases.values())[-1]["sample_rate"]
    dumped = sum(
        folder.durations[name]
        for folder in real.values()
        for name, source in folder.audio.items()
        if source.hdf5_rate != rate
    )
    dump = f"{4 * rate * dumped / 1e9:.1f} GB" if real else f"{4 * rate * 3.6e-6:.2f} GB an hour"
    print(f"Disk: about {size / 1e9:.1f} GB for the experiment, and {dump} for the dump")


def _is_large(values: Mapping[str, Any], classes: int) -> bool:
    from sed.config import Phase
    from sed.experiment.training import with_lookups
    from sed.models.network import Network

    network = Network(with_lookups(Phase.of(values)).system, list(map(str, range(classes))))
    return sum(weight.numel() for weight in network.parameters()) > LARGE_PARAMETERS


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
