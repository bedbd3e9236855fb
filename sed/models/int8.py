"""A graph's convolutions and linear layers in 8-bit integers."""

import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

import sed.runtime.onnx  # noqa: F401  It turns off the telemetry of ONNX Runtime.

WEIGHTED = ("Conv", "Gemm", "MatMul")
# The operators that can stay in integers between those.
BETWEEN = ("Relu", "Pad")
# Narrower convolutions, which come first, lose the most accuracy and gain the least time.
LEAST_CHANNELS = 128
Feed = dict[str, np.ndarray]


class _Reader:
    def __init__(self, feeds: Iterator[Feed]) -> None:
        self.feeds = feeds

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def quantised(graph: bytes, feeds: list[Feed]) -> bytes:
    """Each layer's range is fixed from `feeds`, so that it is the same for any later audio."""
    from onnxruntime import quantization

    model = onnx.load_from_string(graph)
    wanted = [one.name for one in model.graph.input]
    reader = _Reader({name: feed[name] for name in wanted} for feed in feeds)
    with tempfile.TemporaryDirectory() as scratch:
        # It logs needless advice at the root, where that would leave a handler behind.
        logging.root.addHandler(silence := logging.NullHandler())
        try:
            quantization.quantize_static(
                model,
                path := Path(scratch, "int8.onnx"),
                reader,
                op_types_to_quantize=[*WEIGHTED, *BETWEEN],
                nodes_to_quantize=_layers(model.graph),
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # Else the sums overflow on x86 CPUs without VNNI.
            )
        finally:
            logging.root.removeHandler(silence)
        return path.read_bytes()


def _layers(graph: onnx.GraphProto) -> list[str]:
    """The front end is not among them, as its matrices multiply from the left."""
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    names, outputs = [], set()
    for node in graph.node:
        if node.op_type in BETWEEN:
            chosen = node.input[0] in outputs
        elif chosen := node.op_type in WEIGHTED and node.input[1] in shapes:
            groups = next((one.i for one in node.attribute if one.name == "group"), 1)
            shape = shapes[node.input[1]]
            # Integer kernels take no scale for each of a stack of matrices, as attention has.
            chosen = (
                shape[1] * groups >= LEAST_CHANNELS if node.op_type == "Conv" else len(shape) == 2
            )
        if chosen:
            names.append(node.name)
            outputs.update(node.output)
    return names
