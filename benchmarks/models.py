"""Clips per second and peak memory of each model, with the fast path and without, and of its peer.

Every row is a process of its own, on random weights and 10 s clips. Run it on an idle machine.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from workbench import measure, phase_options, write_corpus

from sed.cli import train
from sed.cli.hardware import keep_freed_memory
from sed.cli.main import run_command
from sed.cli.options import Parser
from sed.experiment.phase import build, open_stores
from sed.experiment.sets import predictor_of
from sed.models import fast_path
from sed.reporting.tables import markdown_table
from sed.runtime.windows import Window
from sed.training.distributed import DistributedContext
from sed.training.update import Updater

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# Clips in a batch: on a CPU, and on a GPU.
PRESETS = {
    "desed/jitter/paper": (1, 8),
    "urbansed/diffsed/paper": (8, 64),
    "urbansed/sedt/paper": (8, 64),
    "desed/crnn/paper": (4, 48),
    "urbansed/jitter_diffsed/small": (16, 16),
    "urbansed/jitter/small": (16, 16),
    "urbansed/diffsed/small": (16, 16),
}
RATED = "desed/jitter/paper"
"""Also held against the matrix rate, and against hear21passt."""
TASKS = ("hear21passt", "PaSST alone", "one pass", "training step", "detection", "loader")
ONLY_PATH = {"hear21passt": "plain", "PaSST alone": "fast", "loader": "fast"}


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
    size, kind = (8192, torch.bfloat16) if DEVICE.type == "cuda" else (2048, torch.float32)
    matrix, out = (torch.randn(size, size, device=DEVICE, dtype=kind) for _ in range(2))
    return 2 * size**3 / seconds_per_call(lambda: torch.mm(matrix, matrix, out=out)) / 1e9


def work_of(task: str, root: Path, preset: str, clips: int) -> Callable[[], object]:
    parser = Parser("train", None)
    train.add_options(parser)
    options = [*phase_options(root, preset, clips), f"--exp={root}", f"--fast={fast_path.enabled}"]
    job, world = train.job_of(parser.parse_args(options)), DistributedContext(DEVICE)
    method, batches = build(job, stores := open_stores(job), world)
    batch = batches[0, 0, 1]
    if task == "loader":
        steps = iter(range(10**9))
        return lambda: batches[next(steps), 0, 1]
    if task == "training step":
        updater = Updater(method.to(DEVICE).train(), job.phase.optimisation, world)
        return lambda: updater.step([batch], 0, 0.5)
    network, store = method.network.eval(), stores["train"]
    if task == "detection":
        windows = [Window(0, 10, store.read(name)) for name in list(store.places)[:clips]]
        return lambda: list(predictor_of(network, job.decoding).predict(windows))
    waveforms = batch.waveforms.to(DEVICE)
    if task == "hear21passt":
        return peer_passt(waveforms)
    part = network.encoder if task == "PaSST alone" else network
    return torch.no_grad()(lambda: part(network.front_end(waveforms)))


def peer_passt(waveforms: torch.Tensor) -> Callable[[], object]:
    from hear21passt.models.passt import get_model
    from hear21passt.models.preprocess import AugmentMelSTFT

    mel = AugmentMelSTFT(fmin_aug_range=10, fmax_aug_range=2000).to(DEVICE).eval()
    net = get_model("passt_s_swa_p16_128_ap476", pretrained=False).to(DEVICE).eval()
    return torch.no_grad()(lambda: net(mel(waveforms)[:, None]))


def one_row(task: str, root: str, preset: str, path: str) -> dict[str, float]:
    clips = PRESETS[preset][DEVICE.type == "cuda"]
    if path != "plain":
        keep_freed_memory()
    with fast_path.use(path != "plain"):
        work = work_of(task, Path(root), preset, clips)
        if path == "count":  # The counter cannot see into fused attention.
            with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
                work()
            return {"gflop": counter.get_total_flops() / clips / 1e9}
        row = {"clips": clips / seconds_per_call(work)}
    return row | (
        {"megabytes": torch.cuda.max_memory_allocated() / 2**20} if DEVICE.type == "cuda" else {}
    )


def measured(task: str, root: Path, preset: str, path: str) -> dict[str, float]:
    result = measure("-W", "ignore", __file__, "--row", task, root, preset, path)
    return {"megabytes": result.megabytes} | json.loads(result.output)


def cell(task: str, root: Path, preset: str, path: str) -> tuple[float, str]:
    """Clips a second, and the table's text for them."""
    if path != ONLY_PATH.get(task, path):
        return 0, ""
    row = measured(task, root, preset, path)
    memory = "" if task == "loader" else f" ({row['megabytes']:.0f} MB)"
    return row["clips"], f"{row['clips']:.{3 if row['clips'] < 1000 else 5}g}{memory}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--row", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.row:
        with contextlib.redirect_stdout(io.StringIO()):  # hear21passt prints every shape.
            row = one_row(*options.row)
        print(json.dumps(row))
        return
    rates, rows, achieved = [matrix_rate()], [], {}
    with tempfile.TemporaryDirectory() as scratch:
        write_corpus(root := Path(scratch), 64 if DEVICE.type == "cuda" else 16)
        for preset in options.presets:
            run_command(["dump", *phase_options(root, preset, 1)])
            for task in TASKS if preset == RATED else TASKS[-3:]:
                clips, fast = cell(task, root, preset, "fast")
                if preset == RATED and task in ("one pass", "training step"):
                    rates.append(matrix_rate())
                    achieved[task] = clips, measured(task, root, preset, "count")["gflop"]
                rows.append([preset, task, fast, cell(task, root, preset, "plain")[1]])
                print(*rows[-1], sep="  ", file=sys.stderr)
            rates.append(matrix_rate())
    print(markdown_table([["Preset", "Work", "Clips/s, fast", "Clips/s, plain"], *rows]))
    rate = max(rates)
    print(f"\n{DEVICE.type}, {torch.get_num_threads()} threads: matrix rate {rate:.0f} GFLOP/s")
    for task, (clips, gflop) in achieved.items():
        print(f"{RATED}, {task}: {gflop:.0f} GFLOP a clip, {clips * gflop / rate:.0%} of that rate")


if __name__ == "__main__":
    main()
