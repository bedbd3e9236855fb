"""Numba, where it is installed. A light install runs the same loops as they are written."""

from typing import Any

try:
    from numba import njit
except ModuleNotFoundError:

    def njit(**_: Any) -> Any:  # type: ignore[no-redef]
        return lambda function: function


__all__ = ["njit"]
