"""A model's ONNX graph, from one window's samples to its scores, as a back end of the detector.

The graph records what it was made from, and the file ends with a checksum of itself.
"""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from sed.cache import file_identity
from sed.config import Decoding, System
from sed.config.decoding import AFTER_THE_NETWORK, SAMPLING_KEYS
from sed.errors import UserError
from sed.runtime.hardware import usable_cores
from sed.runtime.model_card import CODE, MODEL_GRAPH, MODEL_WEIGHTS, ModelCard
from sed.runtime.outputs import WindowOutputs

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Else it reports its use to its makers.
import onnxruntime

FORMAT_VERSION = 1
SOURCE_KEY, CHECKSUM_KEY, CHECKSUM_BYTES = "sed_source", "sed_sha256", 64
EMBEDDINGS = "embeddings"  # The one output that is no field of `WindowOutputs`.
# The keys that act outside the graph. Any other, and so any new one, counts as part of it.
OUTSIDE = {
    "method",
    "window_overlap",
    "tag_gate",
    "min_seconds",
    "max_overlap",
    "vote",
    "average_views",
    "decode_precision",
    *AFTER_THE_NETWORK,
}
# The cores share each window of a network larger than this. Otherwise each takes its own windows,
# which is quicker, and needs their memory side by side.
LARGE_BYTES = 100_000_000
MOST_WORKERS = 16


class GraphBackend:
    """Each window is run alone, so its scores depend on nothing else, to the last bit."""

    def __init__(self, graph: bytes | Path) -> None:
        size = graph.stat().st_size if isinstance(graph, Path) else len(graph)
        options, cores = session_options(), usable_cores()
        self.workers = 1 if size > LARGE_BYTES else min(cores, MOST_WORKERS)
        self.batch_size = max(8, 2 * self.workers)
        options.intra_op_num_threads = cores // self.workers
        self.session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self.inputs = [one.name for one in self.session.get_inputs()]
        self.outputs = [one.name for one in self.session.get_outputs() if one.name != EMBEDDINGS]

    def __call__(self, windows: np.ndarray, valid_frames: np.ndarray) -> WindowOutputs:
        return WindowOutputs(**self.run(self.outputs, windows, valid_frames))

    def embed(self, windows: np.ndarray, valid_frames: np.ndarray) -> np.ndarray:
        return self.run([EMBEDDINGS], windows, valid_frames)[EMBEDDINGS]

    def run(
        self, names: list[str], windows: np.ndarray, valid_frames: np.ndarray
    ) -> dict[str, np.ndarray]:
        def run(n: int) -> list[np.ndarray]:
            given = {
                "samples": np.asarray(windows[n : n + 1], np.float32),
                "valid_frames": np.asarray(valid_frames[n : n + 1], np.int64),
            }
            return self.session.run(names, {name: given[name] for name in self.inputs})

        # Threads that are kept would be missing in a forked process.
        with ThreadPoolExecutor(self.workers) as pool:
            spread = pool.map if min(self.workers, len(windows)) > 1 else map
            found = zip(*spread(run, range(len(windows))), strict=True)
        return dict(zip(names, map(np.concatenate, found), strict=True))


def session_options() -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4  # Errors are raised anyway.
    # Threads that spin while they wait would take the cores from those that decode audio.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def source_of(folder: Path, card: ModelCard) -> dict[str, Any]:
    """All that decides the graph of the model in `folder`."""
    files = [folder / MODEL_WEIGHTS, *sorted((folder / CODE).rglob("*.py"))]
    return {
        "format_version": FORMAT_VERSION,
        "files": {
            path.relative_to(folder).as_posix(): file_identity(path)
            for path in files
            if path.exists()
        },
        "classes": len(card.classes),
        "system": card.system.as_json(),
        "decoding": card.decoding.as_json(),
    }


def checksum(content: bytes | memoryview) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def open_graph(folder: Path, card: ModelCard) -> GraphBackend:
    """The graph in `folder`, if it is whole, and computes what `card` and the weights would."""
    path = folder / MODEL_GRAPH
    if not _is_whole(path.read_bytes()):
        raise UserError(f"{path} is damaged")
    try:
        backend = GraphBackend(path)  # A session would keep any bytes that it was given.
    except Exception as error:  # Its errors have no base class of their own.
        raise UserError(f"ONNX Runtime cannot open {path} ({one_line(error)})") from error
    then = json.loads(backend.session.get_modelmeta().custom_metadata_map[SOURCE_KEY])
    now = source_of(folder, card)
    if then["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} is of a later release")
    for name, identity in now["files"].items():
        if then["files"].get(name, identity) != identity:
            raise UserError(f"{path} was made from another {name}")
    before = _inside(System.stored(then["system"]), Decoding.of(then["decoding"]), then["classes"])
    for key, value in _inside(card.system, card.decoding, now["classes"]).items():
        if before.get(key) != value:
            raise UserError(f"{path} was made with {key} {before.get(key)}, not {value}")
    return backend


def _is_whole(graph: bytes) -> bool:
    return checksum(memoryview(graph)[:-CHECKSUM_BYTES]) == graph[-CHECKSUM_BYTES:]


def _inside(system: System, decoding: Decoding, classes: int) -> dict[str, Any]:
    idle = OUTSIDE | set(SAMPLING_KEYS if system.decoder == "none" else ())
    settings = system.as_json() | decoding.before_postprocessing() | {"classes": classes}
    return {key: value for key, value in settings.items() if key not in idle}


def one_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]
