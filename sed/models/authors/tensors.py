"""The authors' tensors, under our names and in our shapes."""

import re
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from sed.config import System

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
