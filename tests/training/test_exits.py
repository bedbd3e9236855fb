"""However training ends, nothing is left running and the cause is named truly."""

import os
import random
import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import RATE, ROOT, built, folders, train, train_arguments, words
from torch import nn

from sed.cli.main import run_command
from sed.config import Run
from sed.errors import UserError
from sed.training import loader
from sed.training.devices import choose_device, is_out_of_memory, precision_on
from sed.training.distributed import DistributedContext
from sed.training.update import Updater, compile_blocks

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]


@pytest.mark.parametrize(
    "launcher", [[], [*TORCHRUN, "--nproc-per-node=2"]], ids=["one process", "two"]
)
def test_an_exception_ends_every_process(tone_corpus, tmp_path, launcher):
    step = random.Random(len(launcher)).randrange(1, 8)
    arguments = train_arguments(tone_corpus, tmp_path, max_steps=30, workers=1)
    script = Path(__file__).with_name("faulty.py")
    with subprocess.Popen(
        [sys.executable, *launcher, script, str(step), *arguments],
        stderr=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    ) as process:
        assert b"failing\n" in process.stderr
        try:  # Workers inherit the pipe, so it closes only when the last of them is gone.
            said = process.communicate(timeout=20)[1].decode()
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    assert process.returncode > 0
    assert "illegal memory access" in said
    assert "out of memory" not in said


@pytest.mark.parametrize(
    ("error", "is_it"),
    [
        (torch.OutOfMemoryError("Tried to allocate 2.00 GiB"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"), True),
        (MemoryError(), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (RuntimeError("unsupported memory format"), False),
    ],
)
def test_only_a_failed_allocation_is_out_of_memory(error, is_it):
    assert is_out_of_memory(error) is is_it


def test_a_card_that_runs_no_kernel_is_named_before_any_work(tone_corpus, tmp_path, monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with ...")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
    monkeypatch.setattr(torch, "ones", no_kernel)
    message = r"GPU 0 \(Tesla V100\) cannot run .*no kernel image is available\): install"
    with pytest.raises(UserError, match=message):
        run_command(
            [
                "train",
                *words(
                    exp=tmp_path / "exp", phase="train", sample_rate=RATE, **folders(tone_corpus)
                ),
            ]
        )
    with pytest.raises(UserError, match=message):
        choose_device(-1)
    assert not list(tmp_path.glob("exp/*/*"))


def test_the_log_names_the_device_and_the_precision(tone_corpus, tmp_path, caplog):
    caplog.set_level("INFO", "sed")
    train(tone_corpus, tmp_path, max_steps=0, precision="bfloat16")
    assert re.search(
        "Training on the CPU .* in bfloat16", (tmp_path / "train/train.log").read_text()
    )


@pytest.mark.parametrize(("major", "precision"), [(7, "float32"), (8, "bfloat16")])
def test_auto_is_bfloat16_only_where_the_card_has_it(monkeypatch, major, precision):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(major=major))
    assert precision_on(torch.device("cuda"), "auto", True, parameters=10) == precision
    assert precision_on(torch.device("cuda"), "auto", False, parameters=10) == "float32"


@pytest.mark.parametrize(
    ("native", "parameters", "precision"),
    [(True, 10**6, "bfloat16"), (True, 10**4, "float32"), (False, 10**8, "float32")],
)
def test_auto_on_a_cpu_is_bfloat16_where_it_pays(monkeypatch, native, parameters, precision):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert precision_on(torch.device("cpu"), "auto", True, parameters) == precision


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_memory_is_pinned_for_a_gpu(monkeypatch, device):
    asked = {}
    monkeypatch.setattr(loader, "DataLoader", lambda _, **options: asked.update(options) or [])
    world = DistributedContext(torch.device(device))
    with loader.micro_batches_of(SimpleNamespace(size=4), range(1), Run(workers=0), world):
        assert asked["pin_memory"] is (device == "cuda")


def compiling_with(monkeypatch, backend):
    torch.compiler.reset()
    compile_module = nn.Module.compile
    monkeypatch.setattr(nn.Module, "compile", lambda self: compile_module(self, backend=backend))


def test_the_trial_of_compiled_blocks_leaves_no_trace(monkeypatch):
    class Doubling(nn.Module):
        compilable = True

        def forward(self, x):
            return 2 * x

    graphs = []
    compiling_with(monkeypatch, lambda graph, _: graphs.append(graph) or graph)
    model = nn.Sequential(nn.BatchNorm1d(3), Doubling())
    assert compile_blocks(model, lambda: model(torch.rand(4, 3)).sum())
    assert len(graphs) == 1
    assert not model[0].running_mean.any()
    assert model[0].weight.grad is None


def test_without_a_compiler_training_goes_on_in_eager_mode(
    tone_corpus, tmp_path, monkeypatch, caplog
):
    def no_compiler(*_):
        raise RuntimeError("Failed to find C compiler")

    compiling_with(monkeypatch, no_compiler)
    figures = []
    for compiled in False, None:
        _, method, batches = built(train_arguments(tone_corpus, tmp_path))
        method.network.context.compilable = True
        world = DistributedContext(torch.device("cpu"))
        updater = Updater(method.train(), world)
        updater.compiled = compiled  # None, as on a GPU, has the first step try it.
        figures.append([updater.step([batches[n, 0, 1]], n, 0.5) for n in range(2)])
    assert figures[0] == figures[1]
    assert re.search("Failed to find C compiler.*eager mode", caplog.text)
