"""Giving a model folder its ONNX graph, which is kept only if it agrees with torch.

The graph's convolutions and linear layers can then be turned into 8-bit integers.
"""

import json
import logging
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import torch
from onnx import compose, helper, numpy_helper
from torch import Tensor

from sed.config import System
from sed.errors import UserError
from sed.files import atomic_path
from sed.models.backend import TorchBackend, load_network
from sed.models.tracing import trace
from sed.runtime.model_card import MODEL_GRAPH, MODEL_WEIGHTS, ModelCard
from sed.runtime.onnx import (
    CHECKSUM_BYTES,
    CHECKSUM_KEY,
    EMBEDDINGS,
    SOURCE_KEY,
    GraphBackend,
    checksum,
    one_line,
    onnxruntime,
    open_graph,
    session_options,
    source_of,
)

log = logging.getLogger(__name__)
TOLERANCE = 1e-3
EMBEDDING_TOLERANCE = 1e-2  # Of their largest value, since they have no scale of their own.
MOST_PASSES = 64  # Of a sampler. Each is written out in the graph, and takes a second to export.
WEIGHTED = ("Conv", "Gemm", "MatMul")  # The operators that become integers.
# The operators that can stay in integers between those.
BETWEEN = ("Relu", "Pad")
# Narrower convolutions, which come first, lose the most accuracy and gain the least time.
LEAST_CHANNELS = 128
Feed = dict[str, np.ndarray]


def add_graph(folder: Path) -> None:
    """Bring the model's graph up to date, or say why it has none. Its parts must be importable."""
    card, path = ModelCard.read(folder), folder / MODEL_GRAPH
    with suppress(UserError, FileNotFoundError):
        open_graph(folder, card)
        return
    path.unlink(missing_ok=True)
    try:
        graph = checked_graph(folder, card)
    except UserError as error:
        log.warning("warning: %s, so only torch will run the model", error)
    else:
        write_graph(folder, card, graph)


def checked_graph(folder: Path, card: ModelCard, change: Callable[[bytes], bytes] = bytes) -> bytes:
    """Of the weights in `folder`, with the settings of `card`. `change` acts on whole windows'."""
    log.info("Making the ONNX graph, and checking it against torch")
    graph = change(_traced(folder, card, card.system))
    if not (short := card.system.shortened(card.decoding.short_frames)):
        return graph
    return _either(graph, _traced(folder, card, short), short, card.system.frames)


def _either(whole: bytes, short: bytes, system: System, frames: int) -> bytes:
    """One graph, which gives `short`, of `system`, the windows that it has room for."""
    model, other = onnx.load_from_string(whole), onnx.load_from_string(short)
    inputs, outputs = list(model.graph.input), list(model.graph.output)
    slow = compose.add_prefix_graph(model.graph, "whole/", rename_inputs=False)
    quick = compose.add_prefix_graph(other.graph, "short/")
    numbers = {"zero": [0], "one": [1], "stop": [system.window_samples], "most": [system.frames]}
    numbers["lacking"] = [0, 0, 0, 0, frames - system.frames, 0]
    node = helper.make_node
    quick.node.insert(0, node("Slice", ["samples", "zero", "stop", "one"], ["short/samples"]))
    quick.node.insert(0, node("Identity", ["valid_frames"], ["short/valid_frames"]))
    for output in quick.output:
        if len(dims := output.type.tensor_type.shape.dim) == 3:
            quick.node.append(node("Pad", [output.name, "lacking"], [f"{output.name}/padded"]))
            output.name, dims[1].dim_value = f"{output.name}/padded", frames
    del slow.input[:], quick.input[:]
    nodes = [
        node("LessOrEqual", ["valid_frames", "most"], ["fits"]),
        node("If", ["fits"], [one.name for one in outputs], then_branch=quick, else_branch=slow),
    ]
    constants = [numpy_helper.from_array(np.array(v, np.int64), k) for k, v in numbers.items()]
    model.graph.CopyFrom(helper.make_graph(nodes, "either", inputs, outputs, constants))
    return model.SerializeToString()


def _traced(folder: Path, card: ModelCard, system: System) -> bytes:
    decoding = card.decoding
    if system.decoder != "none" and decoding.sampling_steps * decoding.noise_draws > MOST_PASSES:
        raise UserError(f"an ONNX graph holds sampling_steps × noise_draws up to {MOST_PASSES}")
    network = load_network(system, card.classes, folder / MODEL_WEIGHTS, "cpu")
    backend = TorchBackend(network, decoding)

    def run(samples: Tensor, valid_frames: Tensor) -> dict[str, Tensor]:
        output = backend.forward(network.features(samples), valid_frames)
        found = backend.probabilities(output)
        if "recognition" not in system.tasks:
            del found["recognition"]
        return found | {EMBEDDINGS: network.embeddings(output.memory)}

    example = {
        "samples": torch.zeros(1, system.window_samples),
        "valid_frames": torch.tensor([system.frames]),
    }
    try:
        graph = _simplified(trace(run, network, example))
        _compare(GraphBackend(graph), run, system)
    except Exception as error:  # A part may be anyone's code, and fail in any way.
        raise UserError(f"the network cannot become an ONNX graph ({one_line(error)})") from error
    return graph


def write_graph(folder: Path, card: ModelCard, graph: bytes) -> None:
    """Protocol buffers merge when they are joined, so the metadata can simply follow the graph."""
    about = onnx.ModelProto()
    about.metadata_props.add(key=SOURCE_KEY, value=json.dumps(source_of(folder, card)))
    about.metadata_props.add(key=CHECKSUM_KEY, value="0" * CHECKSUM_BYTES)
    content = graph + about.SerializeToString()[:-CHECKSUM_BYTES]
    with atomic_path(folder / MODEL_GRAPH) as partial, partial.open("wb") as file:
        file.writelines([content, checksum(content)])


def _simplified(graph: bytes) -> bytes:
    """With constants folded now, and not at every start. This level keeps to standard operators."""
    options = session_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.disable_prepacking", "1")
    with tempfile.TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(path := Path(scratch, MODEL_GRAPH))
        onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        return path.read_bytes()


@torch.no_grad()
def _compare(graph: GraphBackend, run: Callable[..., dict[str, Tensor]], system: System) -> None:
    """Each side makes one pass for all its outputs, since a large network's takes many seconds."""
    given = _trial_windows(system)
    expected = {name: value.numpy() for name, value in run(*map(torch.from_numpy, given)).items()}
    tolerances = {
        "query_edges": TOLERANCE * system.window_seconds,
        EMBEDDINGS: EMBEDDING_TOLERANCE * np.abs(expected[EMBEDDINGS]).max(),
    }
    for name, found in graph.run(list(expected), *given).items():
        if not (gap := np.abs(found - expected[name]).max()) <= tolerances.get(name, TOLERANCE):
            raise ValueError(f"its {name} would differ from torch's by {gap:.2g}")


def _trial_windows(system: System) -> tuple[np.ndarray, np.ndarray]:
    """Calls and bursts over noise, in a full window and two quieter, padded ones."""
    random, count = np.random.default_rng(0), system.window_samples
    places, shares = np.linspace(0, 1, count), np.array([1, 0.6, 0.15])
    windows = 0.01 * random.standard_normal((len(shares), count))
    for window, share in zip(windows, shares, strict=True):
        for middle, spread, cycles in random.uniform((0, 0.01, 0.005), (share, 0.08, 0.1), (3, 3)):
            phase = 2 * np.pi * cycles * count * places * (1 + places / 2)
            call = np.sin(phase) + np.sin(2 * phase) / 2 + middle * random.standard_normal(count)
            window += 0.2 * call * np.exp(-(((places - middle) / spread) ** 2))
        window *= share**2 * (places <= share)
    return windows.astype(np.float32), np.ceil(shares * system.frames).astype(np.int64)


def quantised(graph: bytes, feeds: list[Feed]) -> bytes:
    """Each layer's range is fixed from `feeds`, so that it is the same for any later audio."""
    from onnxruntime import quantization

    model = onnx.load_from_string(graph)
    wanted = [one.name for one in model.graph.input]
    given = ({name: feed[name] for name in wanted} for feed in feeds)
    reader = SimpleNamespace(get_next=lambda: next(given, None))
    with tempfile.TemporaryDirectory() as scratch:
        # It logs needless advice at the root, where that would leave a handler behind.
        logging.root.addHandler(silence := logging.NullHandler())
        try:
            quantization.quantize_static(
                model,
                path := Path(scratch, "int8.onnx"),
                reader,
                op_types_to_quantize=[*WEIGHTED, *BETWEEN],
                nodes_to_quantize=_integer_layers(model.graph),
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # Else the sums overflow on x86 CPUs without VNNI.
            )
        finally:
            logging.root.removeHandler(silence)
        return path.read_bytes()


def _integer_layers(graph: onnx.GraphProto) -> list[str]:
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
