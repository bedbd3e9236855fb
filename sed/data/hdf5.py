"""Writing HDF5 files safely."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py


@contextmanager
def new_hdf5(path: Path) -> Iterator[h5py.File]:
    """Yield an empty file. A full disk is one error, at the end."""
    with _ForgivingFile(path, "w+") as target:
        try:
            with h5py.File(target, "w") as file:
                yield file
        finally:
            if target.error:
                raise target.error


class _ForgivingFile(io.FileIO):
    """Keeps a failed write from HDF5, which could then not close its objects, and would crash."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error.with_traceback(None)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error.with_traceback(None)
            return size or 0
