"""The cores, GPUs and libraries that are there to run a network. Nothing here imports torch."""

import ctypes
import math
import os
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

BACKENDS = ("auto", "onnx", "torch")
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def torch_has_gpu() -> bool:
    """Asking torch takes seconds, and most of a gigabyte."""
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
    """Those that the process may run on, within `OMP_NUM_THREADS` and a container's quota."""
    own = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(own, (asked.isdecimal() and int(asked)) or own, cpu_quota() or own)


@cache
def cpu_quota(cgroups: Path = CGROUPS, own: Path = OWN_CGROUPS) -> int | None:
    """The tightest limit on this process's control groups and those above them, in whole cores."""
    quotas = []
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, group = line.split(":", 2)
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for folder in Path(group), *Path(group).parents:
            with suppress(OSError, ValueError):  # No limit is "max" in version 2, and -1 in 1.
                home = cgroups / controllers / folder.relative_to("/")
                quota, period = " ".join((home / file).read_text() for file in files).split()
                quotas.append(math.ceil(int(quota) / int(period)))
    return min((quota for quota in quotas if quota > 0), default=None)
