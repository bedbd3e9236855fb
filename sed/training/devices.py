"""The device that a process works on: whether it works, its name and its precision."""

import resource
import sys

import torch

from sed.errors import UserError

GIB = 2**30
# A CPU's step on a smaller network is mostly overhead, and gains under a tenth from bfloat16.
LEAST_BFLOAT16_PARAMETERS = 200_000


def count_gpus(asked: int) -> int:
    present = torch.cuda.device_count()
    if asked > present:
        raise UserError(f"--ngpu is {asked}, and this machine shows {present} GPUs")
    return present if asked < 0 else asked


def choose_device(asked: int, job: int = 1) -> str:
    """The device of the `job`-th of several jobs, which take the GPUs in turn. It is tried out."""
    gpus = count_gpus(asked)
    return str(usable_gpu((job - 1) % gpus)) if gpus else "cpu"


def usable_gpu(index: int) -> torch.device:
    """Select a GPU and run a kernel on it: torch also counts cards that its build cannot drive."""
    device, name = torch.device("cuda", index), f"GPU {index}"
    try:
        torch.cuda.set_device(device)
        name += f" ({torch.cuda.get_device_name(device)})"
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except RuntimeError as error:
        mend = (
            "free it, or choose others with CUDA_VISIBLE_DEVICES"
            if is_out_of_memory(error)
            else "install a torch that suits the card and its driver (docs/gpus.md)"
        )
        raise UserError(
            f"{name} cannot run torch {torch.__version__} ({first_line(error)}): {mend}; "
            "--ngpu 0 uses the CPU"
        ) from error
    return device


def describe(device: torch.device) -> str:
    if device.type != "cuda":
        threads = torch.get_num_threads()
        return f"the CPU ({threads} thread{'s' * (threads > 1)})"
    card = torch.cuda.get_device_properties(device)
    return f"{card.name} ({card.total_memory / GIB:.0f} GiB)"


def peak_memory(device: torch.device) -> int:
    """The most bytes that this process has held there."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def precision_on(device: torch.device, precision: str, fast: bool, parameters: int) -> str:
    """What the setting `precision` comes to, for a network with so many parameters."""
    if precision != "auto":
        return precision
    if device.type == "cuda":
        pays = torch.cuda.is_bf16_supported(including_emulation=False)
    else:  # Every CPU with AMX has these instructions too.
        pays = torch.cpu._is_avx512_bf16_supported() and parameters >= LEAST_BFLOAT16_PARAMETERS
    return "bfloat16" if pays and fast else "float32"


def is_out_of_memory(error: BaseException) -> bool:
    """Only CUDA's caching allocator has a type for it; the CPU's and the libraries have words."""
    signs = "can't allocate memory", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED"
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        sign in str(error) for sign in signs
    )


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
