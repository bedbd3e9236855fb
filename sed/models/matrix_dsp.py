"""Signal processing as matrix products, which ONNX Runtime runs many times faster."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

FILTER_BLOCK, BANDS_AT_ONCE = 32, 16


def as_columns(waveforms: Tensor, size: int, hop: int, count: int) -> Tensor:
    """(batch, samples) to (batch, size, count): a column every `hop` samples, then zeros."""
    spanned = -(-size // hop)
    lacking = (count + spanned - 1) * hop - waveforms.shape[1]
    hops = F.pad(waveforms, (0, lacking)).unflatten(1, (-1, hop)).mT
    return torch.cat([hops[:, : size - n * hop, n : n + count] for n in range(spanned)], dim=1)


def matrix_energy(waveforms: Tensor, fft: int, hop: int, window: Tensor) -> tuple[Tensor, Tensor]:
    """|STFT|², (batch, rows, time), and each row's frequency bin, or -1 where it is a repeat.

    This is one step of Cooley and Tukey's FFT: with fft = p·q, sample q·a + b and bin j + p·k, a
    sum over a and then one over b. The audio is real, so j stops at p / 2, and a bin past fft / 2
    stands for its mirror image.
    """
    q = next(n for n in range(math.isqrt(fft // 2), 0, -1) if fft % n == 0)
    p, before, used = fft // q, (fft - len(window)) // 2, -(-len(window) // q)
    j = np.arange(p // 2 + 1)[:, None]
    bins = j + p * np.arange(q)
    over_a = np.exp(-2j * np.pi * j * np.arange(used) / p)
    over_b = np.exp(-2j * np.pi * bins[..., None] * np.arange(q) / fft)
    first = np.stack([over_a.real, over_a.imag], axis=1).reshape(-1, used)
    second = np.block([[over_b.real, -over_b.imag], [over_b.imag, over_b.real]])

    waveforms = F.pad(waveforms[:, None], (fft // 2, fft // 2), mode="reflect")[:, 0]
    count = (waveforms.shape[1] - fft) // hop + 1
    # Leaving out the zeros around a short window changes only the phases.
    window = F.pad(window, (0, used * q - len(window)))
    frames = as_columns(waveforms[:, before:], used * q, hop, count) * window[:, None]
    halfway = _tensor(first) @ frames.reshape(-1, used, q * count)
    parts = _tensor(second) @ halfway.reshape(-1, len(j), 2 * q, count)
    real, imaginary = (parts * parts).chunk(2, dim=2)

    distinct, rows = np.unique(np.minimum(bins, fft - bins), return_index=True)
    bin_of_row = np.full(bins.size, -1)
    bin_of_row[rows] = distinct
    return (real + imaginary).flatten(1, 2), torch.from_numpy(bin_of_row)


def banded_product(filters: Tensor, energy: Tensor) -> Tensor:
    """`filters @ energy`, where a few filters at a time meet only the rows that they weigh."""
    parts = []
    for some in filters.split(BANDS_AT_ONCE):
        rows = some.any(0).nonzero()[:, 0] if some.any() else torch.zeros(1, dtype=torch.long)
        parts.append(some[:, rows] @ energy.index_select(1, rows))
    return torch.cat(parts, 1)


def matrix_filter(waveforms: Tensor, kernels: Tensor, stride: int) -> Tensor:
    """`conv1d` of (batch, 1, samples) with (filters, 1, taps), several steps to a product."""
    filters, _, taps = kernels.shape
    steps = (waveforms.shape[2] - taps) // stride + 1
    block = -(-FILTER_BLOCK // filters)
    shifts = [(n * stride, (block - 1 - n) * stride) for n in range(block)]
    banded = torch.cat([F.pad(kernels[:, 0], shift) for shift in shifts])
    columns = as_columns(waveforms[:, 0], banded.shape[1], block * stride, -(-steps // block))
    filtered = (banded @ columns).mT.reshape(len(waveforms), -1, filters)
    return filtered[:, :steps].mT


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))
