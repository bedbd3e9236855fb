"""Clips per second and peak memory of each model, and of PaSST beside hear21passt.

Every cell is a process of its own, on random weights and 10 s clips. Run it on an idle machine.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from workbench import measure, phase_options, run, write_corpus

from sed.cli.hardware import keep_freed_memory
from sed.cli.main import parse_command
from sed.cli.train import job_of
from sed.experiment.sets import for_sets, predictor_of
from sed.experiment.training import build, open_stores
from sed.reporting.tables import document
from sed.training.devices import precision_on
from sed.training.distributed import DistributedContext
from sed.training.update import Updater

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# Clips in a batch: on a CPU, and on a GPU.
PRESETS = {
    "desed/jitter/paper": (1, 8),
    "urbansed/diffsed/paper": (8, 64),
    "desed/crnn/paper": (4, 48),
    "urbansed/jitter_diffsed/small": (16, 16),
    "urbansed/jitter/small": (16, 16),
}
RATED = "desed/jitter/paper"
"""Also held against the matrix rate, and against hear21passt."""
TASKS = ("training step", "detection", "PaSST alone")


def seconds_per_call(work: Callable[[], object]) -> float:
    """The best of three rounds of a second or more: the first warms up, and machines drift."""
    rounds = []
    for _ in range(3):
        started, calls = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < 1:
            work()
            if DEVICE.type == "cuda":
                torch.cuda.synchronize()
            calls += 1
        rounds.append(seconds / calls)
    return min(rounds)


def matrix_rate() -> float:
    """GFLOP/s of a large product, in the precision that training takes."""
    size = 8192 if DEVICE.type == "cuda" else 2048
    kind = getattr(torch, precision_on(DEVICE, "auto", fast=True, parameters=10**8))
    matrix, out = (torch.randn(size, size, device=DEVICE, dtype=kind) for _ in range(2))
    return 2 * size**3 / seconds_per_call(lambda: torch.mm(matrix, matrix, out=out)) / 1e9


def work_of(task: str, root: Path, preset: str, clips: int) -> Callable[[], object]:
    job = job_of(parse_command(["train", *phase_options(root, preset, clips), f"--exp={root}"]))
    trained, batches = build(job, stores := open_stores(job), world := DistributedContext(DEVICE))
    if task == "training step":
        updater, batch = Updater(trained.train(), world), batches[0, 0, 1]
        return lambda: updater.step([batch], 0, 0.5)
    network, store = trained.network.eval(), stores["train"]
    audio = np.stack([store.read(name) for name in list(store.places)[:clips]])
    if task == "detection":  # As stage 6 runs it.
        predictor = for_sets(predictor_of(network, job.decoding))
        return lambda: predictor.backend(audio, predictor.valid_frames([10] * clips))
    waveforms = torch.from_numpy(audio).to(DEVICE)
    if task == "hear21passt":
        return peer_passt(waveforms)
    return torch.no_grad()(lambda: network.encoder.encode_audio(waveforms).summary())


def peer_passt(waveforms: torch.Tensor) -> Callable[[], object]:
    from hear21passt.models.passt import get_model
    from hear21passt.models.preprocess import AugmentMelSTFT

    mel = AugmentMelSTFT(fmin_aug_range=10, fmax_aug_range=2000).to(DEVICE).eval()
    net = get_model("passt_s_swa_p16_128_ap476", pretrained=False).to(DEVICE).eval()
    return torch.no_grad()(lambda: net(mel(waveforms)[:, None]))


def one_row(task: str, root: str, preset: str, way: str) -> dict[str, float]:
    clips = PRESETS[preset][DEVICE.type == "cuda"]
    keep_freed_memory()
    work = work_of(task, Path(root), preset, clips)
    if way == "count":  # The counter cannot see into fused attention.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            work()
        return {"gflop": counter.get_total_flops() / clips / 1e9}
    row = {"clips": clips / seconds_per_call(work)}
    return row | (
        {"megabytes": torch.cuda.max_memory_allocated() / 2**20} if DEVICE.type == "cuda" else {}
    )


def measured(task: str, root: Path, preset: str, way: str = "fast") -> dict:
    run("dump", *phase_options(root, preset, 1))
    result = measure("-W", "ignore", __file__, "--row", task, root, preset, way)
    return {"megabytes": result.megabytes} | json.loads(result.output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--row", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.row:
        with contextlib.redirect_stdout(io.StringIO()):  # hear21passt prints every shape.
            row = one_row(*options.row)
        print(json.dumps(row))
        return
    rows, rate = [["Preset", "Work", "Clips/s", "MB", "Times hear21passt"]], matrix_rate()
    with tempfile.TemporaryDirectory() as scratch:
        write_corpus(root := Path(scratch), 64 if DEVICE.type == "cuda" else 16)
        for preset, task in product(options.presets, options.tasks):
            if task == "PaSST alone" and preset != RATED:
                continue
            found, ratio = measured(task, root, preset), ""
            if task == "PaSST alone":
                ratio = f"{found['clips'] / measured('hear21passt', root, preset)['clips']:.2f}"
            rows.append([preset, task, f"{found['clips']:.3g}", f"{found['megabytes']:.0f}", ratio])
            print(*rows[-1], sep="  ", file=sys.stderr)
            if (preset, task) == (RATED, "training step"):
                gflop = measured(task, root, preset, "count")["gflop"]
                share = found["clips"] * gflop / (rate := max(rate, matrix_rate()))
                print(f"{preset}, {task}: {gflop:.0f} GFLOP a clip, {share:.0%} of the matrix rate")
    print(document([rows], ".md"))
    print(f"\n{DEVICE.type}, {torch.get_num_threads()} threads: matrix rate {rate:.0f} GFLOP/s")


if __name__ == "__main__":
    main()
