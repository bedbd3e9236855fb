"""The network and its parts: front ends, encoders, context networks and heads."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sed.models.network import Network

__all__ = ["Network"]


def __getattr__(name: str) -> object:
    """`Network` is imported when it is asked for, since models are looked up without torch."""
    if name != "Network":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from sed.models.network import Network

    return Network
