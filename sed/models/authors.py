"""Checkpoints of the published systems' own code: reading one without running it, telling which
system it is of, and giving its tensors our names and shapes. docs/convert.md describes them."""

import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sed.config import System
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
# Each pattern is tried in turn at the start of a name, on what the earlier ones left.
GRU = {
    r"rnn\.rnn\.": "context.gru.",
    r"dense\.": "frame_head.classify.",
    r"dense_softmax\.": "frame_head.attention.",
}
ATST = {
    r"atst_frame\.atst\.(patch_embed\.)?": "encoder.",
    r"cat_tf\.": "projection.1.",
}
PASST = {
    r"(patch_transformer|backbone)\.": "encoder.",
    r"out_norm\.": "projection.0.",
    r"decoder\.encoder_blocks\.": "context.layers.",
    r"(context.*)\.attn\.": r"\1.attention.",
    r"(context.*)\.in_proj\.": r"\1.qkv.",
    r"(context.*)\.linear_pos\.": r"\1.position.",
    r"(context.*)\.pos_bias_u": r"\1.content_bias",
    r"(context.*)\.pos_bias_v": r"\1.position_bias",
    r"(context.*)\.fc1\.": r"\1.0.",
    r"(context.*)\.fc2\.": r"\1.3.",
    r"classifier\.": "frame_head.classify.",
    r"at_adpater\.1\.": "tagger.",  # So spelt.
    r"at_adpater\.0\.": "clip_pooling.",
    r"f_pool_module\.": "band_pooling.",
    r"(.*)\.f_att_token": r"\1.query",
    r"(.*)\.frequency_att\.": r"\1.attention.",
    r"(.*)\.out_proj\.": r"\1.out.",
}
PMAM = {
    r"out_norm\.": "band_pooling.norm.",
    r"transformer_projector\.": "projection.1.",
    r"cnn_projector\.": "branch.project.1.",
    r"merge_weight": "branch.gain",
}
SEDT = {
    r"backbone\.0\.body\.conv0\.": "encoder.colour.",
    r"backbone\.0\.body\.": "encoder.resnet.",
    r"input_proj\.": "projection.0.",
    r"transformer\.encoder\.": "context.",
    r"transformer\.decoder\.": "decoder.transformer.",
    r"(context.*)\.self_attn\.": r"\1.attention.",
    r"(.*)\.self_attn\.": r"\1.among_queries.",
    r"(.*)\.multihead_attn\.": r"\1.to_audio.",
    r"(.*)\.out_proj\.": r"\1.out.",
    r"(.*)\.linear1\.": r"\1.mlp.0.",
    r"(.*)\.linear2\.": r"\1.mlp.3.",
    r"class_embed\.": "decoder.transformer.classify.",
    r"weak_class_embed\.": "decoder.transformer.tag.",
    **{rf"bbox_embed\.layers\.{n}\.": f"decoder.transformer.locate.{2 * n}." for n in range(3)},
}
RENAMED = {
    "crnn": GRU,
    "atst_sed": GRU | ATST,
    "jitter": PASST,
    "mat_sed": PASST,
    "pmam": PASST | PMAM,
    "sedt": SEDT,
}
UNUSED = ("encoder.head.", "encoder.head_dist.", "encoder.mask_embed")
GATED_LAYER = re.compile(r"cnn\.cnn\.(conv|batchnorm|glu|cg)(\d+)\.(.*)")
PLACE_IN_LAYER = {"conv": 0, "batchnorm": 1, "glu": 2, "cg": 2}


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


def settings_shown_by(tensors: Mapping[str, Tensor]) -> dict[str, object]:
    """The authors' options that a file's names give away."""
    shown: dict[str, object] = {"context_gating": "cnn.cnn.cg0.linear.weight" in tensors}
    return shown | ({"tag_pooling": "attention"} if "at_adpater.0.f_att_token" in tensors else {})


def translated(tensors: Mapping[str, Tensor], name: str, system: System) -> dict[str, Tensor]:
    """Those of the published system `name`. A tensor that is not known keeps its name."""
    ours: dict[str, Tensor] = {}
    for key, value in tensors.items():
        for old, new in RENAMED[name].items():
            key = re.sub(f"^{old}", new, key)
        if not key.startswith(UNUSED):
            ours |= _reshaped(key, value, system)
    return ours


def _reshaped(key: str, value: Tensor, system: System) -> Iterator[tuple[str, Tensor]]:
    layer, _, kind = key.rpartition(".")
    if found := GATED_LAYER.fullmatch(key):
        encoder = "encoder" if system.branch == "none" else "branch.encoder"
        if value.dim() > 1:  # Their image is (time, band), and their gate a linear layer.
            value = value.mT if found[1] == "conv" else value[..., None, None]
        yield f"{encoder}.layers.{5 * int(found[2]) + PLACE_IN_LAYER[found[1]]}.{found[3]}", value
    elif kind.startswith("in_proj_"):
        for part, third in zip(("query", "key", "value"), value.tensor_split(3), strict=True):
            yield f"{layer}.{part}.{kind.removeprefix('in_proj_')}", third
    elif kind in ("content_bias", "position_bias"):
        yield key, value[:, None]
    elif key == "encoder.pos_embed":  # Row 0 is a class token's.
        yield key, value[0, 1:]
    elif key == "projection.1.weight" and system.encoder == "atst_frame":
        # One layer reads the CNN's channels and then ATST's. Ours is the sum of two.
        yield "branch.project.1.weight", value[:, : system.branch_width]
        yield "branch.project.1.bias", torch.zeros(len(value))
        yield "branch.gain", torch.ones(1)
        yield key, value[:, system.branch_width :]
    elif key == "query_embed.weight":
        yield "decoder.transformer.tag_query", value[None, :1]
        yield "decoder.table", value[1:]
    elif key == "projection.0.weight" and value.dim() == 4:
        yield key, value.flatten(1)
    else:
        yield key, value
        if key.startswith("encoder.resnet.") and kind == "running_mean":  # Frozen, so uncounted.
            yield f"{layer}.num_batches_tracked", torch.tensor(0)
