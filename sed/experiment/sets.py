"""Running a network over a dumped set."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress, count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax

from sed.cache import digest, file_identity
from sed.config import Decoding, System
from sed.config.parts import Part, code_digest
from sed.data.feature_cache import Extractor, FeatureCache
from sed.data.store import AudioStore
from sed.models.backend import TorchBackend, load_network
from sed.models.network import Network
from sed.models.weights import checksum
from sed.runtime.detector import Detector, whole
from sed.runtime.ensemble import Ensemble
from sed.runtime.outputs import Outputs
from sed.runtime.predictor import Predictor
from sed.runtime.windows import Window
from sed.training.devices import precision_on

BLOCK_SAMPLES = 2**20
RECOGNITION_VIEWS = 5
# A smaller network gains little, and in float32 it gives the scores that `detect` gives.
LARGE_PARAMETERS = 20_000_000


def predictor_of(network: Network, decoding: Decoding) -> Predictor:
    return Predictor(TorchBackend(network, decoding), network.system, decoding)


def load_predictor(
    settings: Mapping[str, Any],
    classes: Sequence[str],
    weights: Path,
    decoding: Decoding,
    device: str | None,
) -> Predictor:
    """Of a trained phase, from its record's `settings`."""
    network = load_network(System.among(settings), classes, weights, device)
    return for_sets(predictor_of(network, decoding))


def for_sets(predictor: Predictor) -> Predictor:
    """As stages 5 and 6 run it: a large network takes bfloat16 on a CPU that has it."""
    backend = predictor.backend
    if isinstance(backend, Ensemble):
        backend.predictors = list(map(for_sets, backend.predictors))
        return predictor
    assert isinstance(backend, TorchBackend)
    device, size = backend.network.device, sum(w.numel() for w in backend.network.parameters())
    pays = device.type == "cpu" and size >= LARGE_PARAMETERS
    if pays and precision_on(device, predictor.decoding.decode_precision, True, size) == "bfloat16":
        backend.precision = lambda: torch.autocast("cpu", torch.bfloat16)
    return predictor


class MemberCaches(FeatureCache):
    """For an ensemble whose members each take every recording of the set whole, as it is dumped."""

    def __init__(self, ensemble: Ensemble, store: AudioStore) -> None:
        super().__init__(store, None)
        self.ensemble = ensemble
        self.members = [cache_for(member, store) for member in ensemble.predictors]


def cache_for(predictor: Predictor, store: AudioStore) -> FeatureCache:
    if isinstance(ensemble := predictor.backend, Ensemble):
        longest, systems = (
            max(store.folder.durations.values()),
            (m.system for m in ensemble.predictors),
        )
        alike = all(s.sample_rate == store.sample_rate and s.fits_window(longest) for s in systems)
        return MemberCaches(ensemble, store) if alike else FeatureCache(store, None)
    assert isinstance(predictor.backend, TorchBackend)
    return FeatureCache(store, extractor_of(predictor.backend.network))


def extractor_of(network: Network) -> Extractor | None:
    """What fills the feature cache, if the network's features are worth keeping."""
    if not network.cached:
        return None

    @torch.no_grad()
    def compute(samples: np.ndarray) -> dict[str, np.ndarray]:
        features = network.features(torch.from_numpy(samples)[None].to(network.device))
        return {name: value[0].cpu().numpy() for name, value in features.items()}

    system, (settings, module) = network.system, network.feature_recipe()
    # An edit of a part's code changes its features too.
    files = {inspect.getfile(type(part)) for part in module.modules() if isinstance(part, Part)}
    code = sorted(file_identity(Path(file)) for file in files)
    code += [code_digest(system.user_parts)] if system.user_parts else []
    times = [system.sample_rate, system.window_seconds, system.hop_seconds, system.level]
    recipe = [settings, checksum(module.state_dict()), code, times, network.encoder_is_cached]
    return Extractor(system, digest(recipe), compute)


def predict_set(
    predictor: Predictor,
    store: AudioStore,
    cache: FeatureCache,
    recordings: Iterable[str] | None = None,
    together: bool = False,
) -> Iterator[tuple[str, Outputs]]:
    """`together` lets recordings share batches: quicker, but not the same to the last bit."""
    names = list(store.places if recordings is None else recordings)
    counts = predictor.valid_frames([store.folder.durations[name] for name in names])
    if isinstance(cache, MemberCaches):
        members = zip(cache.ensemble.predictors, cache.members, strict=True)
        heard = [predict_set(member, store, own, names, together) for member, own in members]
        for name, frames, *found in zip(names, counts, *heard, strict=True):
            yield name, cache.ensemble.combined([outputs for _, outputs in found], frames)
        return
    whole_windows = compress(names, counts > predictor.decoding.short_frames)
    in_cache = cache.places.keys() & whole_windows
    for group in [names] if together else zip(names):
        cached = _from_cache(predictor, store, cache, [n for n in group if n in in_cache])
        dumped = {n: _Dumped(store, n) for n in group if n not in in_cache}
        fresh = whole(Detector(predictor).outputs(dumped))
        for name in group:
            yield name, next(fresh).outputs if name in dumped else next(cached)


def _from_cache(
    predictor: Predictor, store: AudioStore, cache: FeatureCache, names: list[str]
) -> Iterator[Outputs]:
    backend = predictor.backend
    assert isinstance(backend, TorchBackend)
    for batch in predictor.batches(names):
        seconds = [store.folder.durations[name] for name in batch]
        found = backend.from_cache([cache[name] for name in batch], predictor.valid_frames(seconds))
        yield from predictor.interpret(found, seconds)


class _Dumped:
    def __init__(self, store: AudioStore, name: str) -> None:
        self.store, self.name, self.sample_rate = store, name, store.sample_rate

    def blocks(self) -> Iterator[np.ndarray]:
        for start in count(0, BLOCK_SAMPLES):
            yield (block := self.store.read(self.name, start, start + BLOCK_SAMPLES))[:, None]
            if len(block) < BLOCK_SAMPLES:
                return


def recognise_segments(
    predictor: Predictor, store: AudioStore, segments: pd.DataFrame, cache: FeatureCache
) -> np.ndarray:
    """(segments, classes) probabilities."""
    decoding = predictor.decoding
    if decoding.recognise_by == "frames":
        probs = _by_frames(predictor, store, segments, cache)
    else:
        probs = _by_views(predictor, store, segments)
    if (normal := decoding.normal_in(store.folder.classes)) is None:
        return probs
    probs = probs * np.where(np.arange(probs.shape[1]) == normal, decoding.normal_weight, 1)
    return probs / probs.sum(1, keepdims=True)


def _by_frames(
    predictor: Predictor, store: AudioStore, segments: pd.DataFrame, cache: FeatureCache
) -> np.ndarray:
    """Each class's share of the frame scores in a segment, which is heard within its recording."""
    system, rows = predictor.system, segments.groupby("filename", sort=False).indices
    framewise = Predictor(predictor.backend, system, replace(predictor.decoding, output="frames"))
    edges = segments[["onset", "offset"]].to_numpy() / system.frame_seconds
    sums = {}
    for name, outputs in predict_set(framewise, store, cache, map(str, rows)):
        assert outputs.frames is not None
        for row in rows[name]:
            first = min(int(edges[row, 0]), len(outputs.frames) - 1)
            sums[row] = outputs.frames[first : int(edges[row, 1]) + 1].sum(0) + 1e-12
    return np.array([sums[row] / sums[row].sum() for row in range(len(segments))])


def _by_views(predictor: Predictor, store: AudioStore, segments: pd.DataFrame) -> np.ndarray:
    """The mean over evenly spaced windows that hold only the segment, or one where that is all."""
    rate, length = predictor.system.sample_rate, predictor.system.window_samples
    views = []
    for number, row in enumerate(segments.itertuples()):
        first, last = round(row.onset * rate), round(row.offset * rate)
        starts = np.unique(
            np.linspace(first, max(first, last - length), RECOGNITION_VIEWS).astype(int)
        )
        views += [(number, row.filename, start, min(last, start + length)) for start in starts]
    probs = predictor.recognise(
        Window(0, (stop - start) / rate, store.read(name, start, stop))
        for _, name, start, stop in views
    )
    owners = np.array([view[0] for view in views])
    if predictor.decoding.average_views == "probabilities":
        return pd.DataFrame(probs).groupby(owners).mean().to_numpy()
    logits = np.log(probs.clip(np.finfo(probs.dtype).tiny))  # Up to a constant for each view.
    return softmax(pd.DataFrame(logits).groupby(owners).mean().to_numpy(), axis=1)
