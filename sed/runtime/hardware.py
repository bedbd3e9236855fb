"""Whether torch would find a GPU. Asking torch takes seconds, and most of a gigabyte."""

import ctypes
import os
from importlib.util import find_spec
from pathlib import Path

BACKENDS = ("auto", "onnx", "torch")


def torch_has_gpu() -> bool:
    if not (spec := find_spec("torch")) or not spec.origin:
        return False
    libraries = Path(spec.origin).parent / "lib"
    if any(libraries.glob("*torch_hip*")):
        return Path("/dev/kfd").exists()
    return any(libraries.glob("*torch_cuda*")) and _cuda_devices() > 0


def _cuda_devices() -> int:
    """As the driver counts them, which heeds CUDA_VISIBLE_DEVICES."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return 0 if failed else count.value


def runs_graphs() -> bool:
    """ONNX Runtime comes out later for a new Python than torch does."""
    return find_spec("onnxruntime") is not None


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
