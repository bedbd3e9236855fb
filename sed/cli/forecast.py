"""The rehearsal and the checks before a long run, and what they print."""

import os
import platform
import shutil
import sys
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import torch

from sed.cli.hardware import choose_device
from sed.cli.trial import Recipe, Trial, one_clip
from sed.errors import UserError
from sed.experiment.building import fetch_weights
from sed.experiment.costs import PhaseCost, cpu_flops_per_second
from sed.experiment.record import WEIGHTS
from sed.experiment.rehearsal import peak_memory, step_seconds
from sed.experiment.sizes import CorpusSize
from sed.training.devices import GIB, describe

# A GPU is given enough clips to fill a validation's batch, and steps to get past compilation.
CLIPS = {"cuda": 32, "cpu": 2}
STEPS = {"cuda": 10, "cpu": 4}
# A CPU takes one step on one clip where the real step would cost more than this.
CPU_STEP_FLOPS = 1e11


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def preflight(recipe: Recipe, scratch: Path) -> None:
    """Only the weights can stop the run: the rest are estimates."""
    try:
        corpus = recipe.corpus_size(scratch)
        costs = recipe.costs(corpus, scratch)
        if not recipe.options.ngpu:
            _warn_of_the_cpu(recipe, costs)
        say(_disk(recipe, corpus, costs))
    except UserError as error:  # As with a corpus that states no sizes and is not yet downloaded.
        say(f"Time and disk cannot be estimated yet: {error}")
    for job in recipe.jobs.values():
        if not (job.folder / WEIGHTS).exists():
            fetch_weights(job)


def rehearse(recipe: Recipe, scratch: Path) -> None:
    options, gpus = recipe.options, min(1, recipe.options.ngpu)
    device = torch.device(choose_device(gpus))
    processes = max(1, options.ngpu) * options.num_nodes
    ffmpeg = shutil.which("ffmpeg") or "not found; clips from YouTube need it"
    print(f"Device: {describe(device)}")
    print(f"Python {platform.python_version()}, torch {torch.__version__}, ffmpeg: {ffmpeg}")
    print(f"Pretrained weights: {_look_for_weights(recipe)}", flush=True)
    corpus = recipe.corpus_size(scratch)
    costs = recipe.costs(corpus, scratch)
    if not gpus:
        _warn_of_the_cpu(recipe, costs)
    trial, total = Trial(recipe, corpus, scratch / "trial", CLIPS[device.type]), 0.0
    for name, job in recipe.jobs.items():
        real, cost = job.phase.optimisation, costs[name]
        steps = min(real.max_steps, STEPS[device.type])
        settings: dict[str, object] = {"validations": 1, "restarts": 0, "log_steps": 1}
        whole = gpus or cost.clip_flops * cost.batch_size <= CPU_STEP_FLOPS
        if whole:  # One process takes in turn the micro-batches of all.
            settings |= {"max_steps": steps, "accumulate": job.run.accumulate * processes}
        else:
            settings |= {
                "max_steps": min(steps, 1),
                "accumulate": 1,
                "batch": one_clip(job, corpus),
            }
        folder = trial.train(name, settings, gpus)
        facts = [
            cost.precision(device),
            "the real batch" if whole else "a batch of one clip",
            f"peak memory {peak_memory(device) / GIB:.1f} GiB",
        ]
        if steps:
            step = step_seconds(folder) * (1 if whole else cost.batch_size) / processes
            seconds = step * _flops(recipe, name, cost) / (cost.clip_flops * cost.batch_size)
            facts += [f"{step:.3g} s a step", f"{_duration(seconds)} for {real.max_steps:,} steps"]
            total += seconds
        print(f"{name}: {', '.join(facts)}", flush=True)
    trial.export_decode_and_score(gpus)
    print(f"Export, decoding and scoring: peak memory {peak_memory(device) / GIB:.1f} GiB")
    print(f"Time: about {_duration(total)} to train, validate and decode")
    print(_disk(recipe, corpus, costs))
    print("The rehearsal passed; nothing was kept")


def _flops(recipe: Recipe, phase: str, cost: PhaseCost) -> float:
    """Of a phase. The last one's include tuning and decoding."""
    decoded = []
    if phase == recipe.last:
        decoded = recipe.options.test_sets + ["dev"] * (set(cost.job.decoding.tune) != {"none"})
    return cost.training_flops + cost.validation_flops + cost.decoding_flops(decoded)


def _warn_of_the_cpu(recipe: Recipe, costs: dict[str, PhaseCost]) -> None:
    if recipe.options.preset.name == "small":
        return
    flops = sum(_flops(recipe, name, cost) for name, cost in costs.items())
    cpu = torch.device("cpu")
    speed = cpu_flops_per_second(costs[recipe.last].precision(cpu))
    say(
        f"No GPU is in use: on {describe(cpu)} the preset "
        f"{recipe.options.preset.name} takes at least {_duration(flops / speed)}. "
        "--preset small is the same method, sized for a CPU"
    )


def _look_for_weights(recipe: Recipe) -> str:
    try:
        with patch.dict(os.environ, SED_OFFLINE="1"):
            for job in recipe.jobs.values():
                fetch_weights(job)
    except UserError as error:
        if "SED_OFFLINE" not in str(error):
            raise
        missing = str(error).partition(",")[0]
        return str(error) if os.environ.get("SED_OFFLINE") else f"{missing}; the run downloads it"
    return "none are missing"


def _disk(recipe: Recipe, corpus: CorpusSize, costs: dict[str, PhaseCost]) -> str:
    options, rate = recipe.options, recipe.jobs[recipe.last].phase.system.sample_rate
    download = 0 if options.corpus else corpus.download_bytes
    needs = {
        "the download": (options.local.parent / "downloads", download),
        "the dump": (options.dumpdir / str(rate), corpus.dump_bytes(rate)),
        "the experiment": (options.exp, sum(cost.disk_bytes for cost in costs.values())),
    }
    parts = ", ".join(f"{size / 1e9:.1f} for {name}" for name, (_, size) in needs.items() if size)
    lines = [f"Disk: about {sum(size for _, size in needs.values()) / 1e9:.1f} GB ({parts})"]
    wanted: Counter[Path] = Counter()
    for folder, size in needs.values():
        if size:
            written = sum(path.lstat().st_size for path in folder.rglob("*"))
            wanted[_mount_point(folder)] += max(0, round(size) - written)
    for mount, size in wanted.items():
        if size > (free := shutil.disk_usage(mount).free):
            lines.append(
                f"WARNING: {size / 1e9:.1f} GB more are needed on {mount}, which has "
                f"{free / 1e9:.1f} GB free: make room, or use --dumpdir and --expdir"
            )
    return "\n".join(lines)


def _mount_point(folder: Path) -> Path:
    folder = folder.resolve()
    return next(filter(os.path.ismount, [folder, *folder.parents]))


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"
