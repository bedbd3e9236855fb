"""Reading an authors' checkpoint without running its code, and telling which system it is of."""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sed.errors import UserError
from sed.models.encoders.classifier import under

# SEDT keeps its best score as a NumPy scalar. torch cannot list a file's objects before 1.6.
NUMPY_SCALAR = ("numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")
PROFILER_COUNTS = ("total_ops", "total_params")
# A name that only these systems have, of those in its row and below.
MARKS = {
    "class_embed.weight": ("sedt",),
    "atst_frame.atst.pos_embed": ("atst_sed",),
    "merge_weight": ("pmam",),
    "patch_transformer.cls_token": ("jitter", "mat_sed"),
    "backbone.cls_token": ("mat_sed",),
    "dense_softmax.weight": ("crnn",),
}
# Settings that a Lightning checkpoint holds, and that no tensor's shape would give away.
HYPER_PARAMETERS = {
    ("feats", "sample_rate"): 16000,
    ("feats", "n_window"): 2048,
    ("feats", "hop_length"): 256,
    ("feats", "n_mels"): 128,
    ("feats", "f_min"): 0,
    ("feats", "f_max"): 8000,
    ("scaler", "statistic"): "instance",
    ("scaler", "normtype"): "minmax",
    ("net", "pooling"): [[2, 2]] * 2 + [[1, 2]] * 5,
}


class Ignored:
    """Takes the place of any class or function that a file names, so that none of them runs."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_checkpoint(path: Path, system: str, network: str) -> dict[str, Tensor]:
    """The detector's tensors, under the authors' names. `network` is student or teacher."""
    content = _unpickled(path)
    tensors = _tensors_in(content, network)
    systems = next((systems for mark, systems in MARKS.items() if mark in tensors), ())
    if not systems:
        raise UserError(
            f"{path} holds no detector of {system}'s, nor of any other system that `convert` "
            "knows: docs/convert.md names the files"
        )
    if system not in systems:
        raise UserError(
            f"{path} looks like a checkpoint of {' or '.join(systems)}, not of {system}: "
            f"give --system {systems[0]}"
        )
    _refuse_other_stages(path, system, tensors.keys())
    if system == "crnn":
        _refuse_other_features(path, content.get("hyper_parameters"))
    return tensors


def _unpickled(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    try:
        zipped = zipfile.is_zipfile(path)
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipped else []
        stand_ins = [(type("Ignored", (Ignored,), {}), name) for name in {*names, *NUMPY_SCALAR}]
        with torch.serialization.safe_globals(stand_ins):  # type: ignore[arg-type]
            return torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)
    except PermissionError:
        raise
    except Exception as error:  # torch's own message advises loading it unsafely.
        raise UserError(
            f"{path} is damaged, is no checkpoint of torch, or holds objects that cannot be passed "
            "over safely: unpack it, fetch it again, or save its network's state_dict alone"
        ) from error


def _tensors_in(content: Any, network: str) -> dict[str, Tensor]:
    own = f"sed_{network}"
    for key in "model", own, "state_dict":
        if isinstance(content, Mapping) and isinstance(content.get(key), Mapping):
            content = content[key]
    entries = content.items() if isinstance(content, Mapping) else ()
    tensors = {
        ".".join(part for part in str(name).split(".") if part != "module"): value
        for name, value in entries
        if isinstance(value, Tensor) and not str(name).endswith(PROFILER_COUNTS)
    }
    return under(f"{own}.", tensors) or tensors


def _refuse_other_stages(path: Path, system: str, names: Collection[str]) -> None:
    if "mask_token" in names:
        raise UserError(
            f"{path} is from pretraining, and is no detector yet: take the best_student.pt or "
            "best_teacher.pt of a later phase"
        )
    if system == "crnn" and "cat_tf.weight" in names:
        raise UserError(f"{path} is the baseline with embeddings, which cannot be converted")


def _refuse_other_features(path: Path, stored: Any) -> None:
    for (group, key), value in HYPER_PARAMETERS.items():
        theirs = stored.get(group) if isinstance(stored, Mapping) else None
        if isinstance(theirs, Mapping) and theirs.get(key, value) != value:
            raise UserError(
                f"{path} was trained with {group}.{key} {theirs[key]}, and only the baseline's "
                f"{value} can be converted"
            )
