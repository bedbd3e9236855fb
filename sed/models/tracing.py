"""Writing a torch module as an ONNX graph of fixed shapes.

Of torch's two exporters this takes the older one, the tracer, and so pyproject.toml bounds torch.
The one built on `torch.export` gives a graph that is no faster, takes seconds more for the smallest
model, and refuses seeded generators. docs/architecture.md has the figures.
"""

import io
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from sed.models.matrix_dsp import matrix_filter

OPSET = 17
SHAPE_QUERIES = (Tensor.shape.__get__, Tensor.size, Tensor.numel, Tensor.__len__)  # type: ignore[attr-defined]
VALUE_QUERIES = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero", "__array__"}
VALUE_QUERIES |= {"__bool__", "__float__", "__int__", "__index__", "__contains__"}


def _as_reshape(func: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, *args, **kwargs: x.reshape(func(torch.empty(x.shape), *args, **kwargs).shape)


def _take_along_dim(x: Tensor, indices: Tensor, dim: int) -> Tensor:
    shape = list(x.shape)
    shape[dim] = indices.shape[dim]
    return x.gather(dim, indices.expand(shape))


def _split(x: Tensor, size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    pieces = torch.empty(x.shape).split(size, dim)
    return tuple(x.split_with_sizes([piece.shape[dim] for piece in pieces], dim))


def _repeat_interleave(x: Tensor, repeats: int, dim: int) -> Tensor:
    picks = torch.arange(x.shape[dim]).repeat_interleave(repeats)
    return x if len(picks) == x.shape[dim] else x.index_select(dim, picks)


def _unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    starts = torch.arange(0, x.shape[dim] - size + 1, step)
    picked = x.index_select(dim, (starts[:, None] + torch.arange(size)).flatten())
    return picked.unflatten(dim, (-1, size)).movedim(dim % x.dim() + 1, -1)


def _interpolated(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Linear interpolation of (batch, channels, steps), as a blend of whole rows."""
    steps = x.shape[2]
    places = F.interpolate(torch.arange(steps).double()[None, None], *args, **kwargs)[0, 0]
    before, rows = places.long(), x.mT
    low, high = (rows.index_select(1, n) for n in (before, (before + 1).clamp_max(steps - 1)))
    return (low + (high - low) * (places - before).float()[:, None]).mT


def _rfft(x: Tensor, n: int | None = None) -> Tensor:
    """ONNX has no complex numbers, so this gives what `view_as_real` would."""
    basis = torch.view_as_real(torch.fft.rfft(torch.eye(x.shape[-1]), n))
    return (x @ basis.flatten(1)).unflatten(-1, (-1, 2))


# What the tracer cannot translate, or not in all cases, in terms of what it can.
REWRITTEN: dict[Any, Callable[..., Any]] = {
    Tensor.mT.__get__: lambda x: x.transpose(-2, -1),  # type: ignore[attr-defined]
    Tensor.flatten: _as_reshape(Tensor.flatten),
    Tensor.unflatten: _as_reshape(Tensor.unflatten),
    Tensor.take_along_dim: _take_along_dim,
    Tensor.split: _split,
    Tensor.repeat_interleave: _repeat_interleave,
    Tensor.unfold: _unfold,
    torch.fft.rfft: _rfft,
    torch.view_as_real: lambda x: x,
    Tensor.copy_: lambda x, source: source.expand_as(x),
    Tensor.square: lambda x: x * x,
    torch.special.ndtr: lambda x: (1 + torch.erf(x * 0.5**0.5)) / 2,
}


def _changes_nothing(func: Any, args: Any) -> bool:
    """ONNX Runtime would copy the tensor all the same."""
    if func is Tensor.__getitem__:
        index = args[1] if isinstance(args[1], tuple) else (args[1],)
        slices = all(one is ... or isinstance(one, slice) for one in index)
        return slices and torch.empty(args[0].shape)[index].shape == args[0].shape
    return (func is torch.cat and len(args[0]) == 1) or (func is F.pad and not any(args[1]))


def _quicker(func: Any, args: Any, kwargs: Any) -> Callable[..., Tensor] | None:
    """What does the same in a fraction of ONNX Runtime's time."""
    if func is torch.conv1d and len(args) == 2 and kwargs.keys() == {"stride"}:  # Resampling.
        return matrix_filter if args[0].shape[1] == 1 else None
    if _changes_nothing(func, args):
        return lambda x, *_, **__: x[0] if func is torch.cat else x
    if func is Tensor.mean and len(args) == 2 and not kwargs and isinstance(args[1], int):
        return Tensor.squeeze if args[0].shape[args[1]] == 1 else None
    if func is F.pad and kwargs.get("mode") == "constant" and kwargs.get("value") is None:
        return lambda x, pad, **_: F.pad(x, pad, value=0.0)  # Then it joins the next convolution.
    return _interpolated if func is F.interpolate and kwargs.get("mode") == "linear" else None


def _tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(inner)


class FollowInputs(TorchFunctionMode):
    """Lets the tracer see only what depends on the inputs' values. All else is a constant.

    So shapes are plain numbers, and seeded noise is drawn once and stored in the graph. The tracer
    sees its own thread alone, so the constants are computed in the thread `untraced`.
    """

    def __init__(self, inputs: Sequence[Tensor], untraced: Executor) -> None:
        super().__init__()
        self.untraced = untraced
        self.dependent = WeakIdKeyDictionary(dict.fromkeys(inputs))

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        given = _tensors_in([args, kwargs])
        if func in SHAPE_QUERIES or not any(one in self.dependent for one in given):
            return self.untraced.submit(func, *args, **kwargs).result()
        if name in VALUE_QUERIES:
            raise ValueError(f"its code reads a tensor's values in Python, with {name}")
        if rewritten := REWRITTEN.get(func) or _quicker(func, args, kwargs):
            with self:
                return rewritten(*args, **kwargs)
        result = func(*args, **kwargs)
        for one in _tensors_in(args[0] if name == "__setitem__" else result):
            self.dependent[one] = None
        return result


class _Traced(nn.Module):
    def __init__(self, run: Callable[..., Mapping[str, Tensor]], owner: nn.Module) -> None:
        super().__init__()
        self.run, self.network = run, owner
        self.names: list[str] = []

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with ThreadPoolExecutor(1) as untraced, FollowInputs(inputs, untraced):
            found = self.run(*inputs)
        self.names.extend(found)
        return tuple(found.values())


@contextmanager
def _output_only_on_success() -> Iterator[None]:
    """When it fails, the exporter's C++ prints the whole graph on standard output."""
    with tempfile.TemporaryFile() as held, os.fdopen(os.dup(1), "wb") as output:
        os.dup2(held.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(output.fileno(), 1)
        held.seek(0)
        output.write(held.read())


def trace(
    run: Callable[..., Mapping[str, Tensor]], owner: nn.Module, inputs: Mapping[str, Tensor]
) -> bytes:
    """The graph of `run(*inputs.values())`, whose weights are those of `owner`."""
    traced, file = _Traced(run, owner).eval().requires_grad_(False), io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"), _output_only_on_success():
        torch.onnx.export(
            traced,
            tuple(inputs.values()),
            file,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=traced.names,  # Filled by the time that it is read.
            opset_version=OPSET,
            dynamo=False,
            do_constant_folding=False,  # It would copy a weight for each of its uses.
        )
    return file.getvalue()
