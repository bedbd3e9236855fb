"""Compiling a network's repeated blocks. They share their code, so it takes seconds."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

from sed.training.devices import first_line

log = logging.getLogger(__name__)


def eager() -> AbstractContextManager[None]:
    """Inside, compiled blocks run as they are written."""
    return torch.compiler.set_stance("force_eager")


def compile_blocks(model: nn.Module, loss: Callable[[], Tensor]) -> bool:
    """Compile each submodule whose class has `compilable = True`; return whether they run.

    Compilation is lazy, and that of the backward pass too, so `loss` is computed and
    differentiated once as a trial. That leaves the model's buffers and gradients as they were.
    """
    blocks = [module for module in model.modules() if getattr(module, "compilable", False)]
    if not blocks:
        return False
    buffers = [buffer.clone() for buffer in model.buffers()]
    try:
        for block in blocks:
            block.compile()
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        torch.autograd.grad(loss(), trained, allow_unused=True)
    except Exception as error:  # A fault that is not the compiler's shows again in the step.
        cause = first_line(getattr(error, "inner_exception", error))
        log.warning("Compilation failed (%s): going on in eager mode", cause)
        return False
    finally:
        for buffer, before in zip(model.buffers(), buffers, strict=True):
            buffer.copy_(before)
    log.info("Compiled %d blocks", len(blocks))
    return True
