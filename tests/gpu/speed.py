"""speed.py PRESET...: a step of each method's last phase, as it trains and in eager float32."""

import statistics
import sys
import tempfile
from pathlib import Path

import torch
from torch.utils.benchmark import timer

from sed.cli.main import parse_command, run_command
from sed.config import Decoding, Phase, Run
from sed.experiment.phase import TrainingJob
from sed.experiment.rehearsal import Recipe
from sed.experiment.training import build, open_stores
from sed.training.devices import choose_device
from sed.training.distributed import DistributedContext
from sed.training.update import Updater

WARM_UP, TIMED = 2, 3


def step_time(job, world, fast):
    """Of a batch that is loaded already."""
    torch.compiler.reset()
    task, batches = build(job, open_stores(job), world)
    updater = Updater(task.to(world.device).train(), world, fast)
    parts = job.run.accumulate
    micro_batches, times = [batches[0, n, parts] for n in range(parts)], []
    for step in range(WARM_UP + TIMED):
        started = timer()  # It waits for the GPU.
        updater.step(micro_batches, step, 0.5)
        times.append(timer() - started)
    mode = f"{'compiled' if updater.compiled else 'eager'} {updater.precision}"
    return statistics.median(times[WARM_UP:]), mode


def compare(preset, scratch, world):
    nowhere = [f"--{name}={scratch / name}" for name in ("exp", "datadir", "dumpdir")]
    where = [f"--preset={preset}", f"--local={preset.parents[2] / 'local'}", *nowhere]
    recipe = Recipe(parse_command(["rehearse", *where, "--test_sets=dev"]))
    recipe.generate_sets(*recipe.corpus(scratch), clips=4, datadir=scratch / "datadir")
    alone = {"init": "", "pretrained": "random", "distillation_weight": 0}
    values = recipe.last | alone
    run_command(["dump", f"--sample_rate={values['sample_rate']}", *nowhere[1:]])
    settings = Phase.of(values), Decoding.of(values), Run.of(values)
    job = TrainingJob(*settings, *(scratch / name for name in ("exp", "datadir", "dumpdir")))
    fast, mode = step_time(job, world, fast=True)
    try:
        plain, plain_mode = step_time(job, world, fast=False)
    except torch.OutOfMemoryError:
        return f"{fast:.3f} s in {mode}; eager float32 does not fit"
    return (
        f"{fast:.3f} s in {mode}, {plain:.3f} s in {plain_mode}: {plain / fast:.1f} times as fast"
    )


def main(presets):
    world = DistributedContext(torch.device(choose_device(-1)))
    by_method = {preset.parents[1].name: preset for preset in reversed(presets)}
    for preset in sorted(by_method.values()):
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{preset.parents[1]}: {compare(preset, Path(scratch), world)}", flush=True)


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
