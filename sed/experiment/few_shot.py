"""A model from a few examples, in closed form.

The network's projection whitens its frozen features, and its layer norm then makes a product a
cosine. Each class's row of the frame head is a linear discriminant against the archive.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sed.config import Decoding, System
from sed.download.weights import fetch
from sed.errors import UserError
from sed.formats.audio import AudioSource, probe_audio, read_audio
from sed.formats.audio.samples import has_signal
from sed.formats.datadir import DataFolder
from sed.models.audioset import MN04
from sed.models.backend import TorchBackend
from sed.models.network import Network
from sed.models.weights import find_pretrained, load_pretrained, snapshot, write_weights
from sed.preparation.own.examples import fit_system
from sed.runtime.model_card import MODEL_WEIGHTS, ModelCard
from sed.runtime.postprocessing import PostProcessing
from sed.runtime.predictor import Predictor
from sed.runtime.windows import Window

SAMPLED_WINDOWS, SAMPLED_FRAMES = 256, 8000  # Of the archive, however large it is.
SPAN_FRAMES = 8
BEDS, BEDS_HEARD = 16, 2  # Windows of the archive. A cut-out is heard over the likest of them.
BANDS, MOST_RISE = 16, 1000  # The power that its best band may have, over the bed's.
RIDGE = 3.0  # Times the mean variance.
REJECTED = 0.015  # A rejected span's weight, where the whole archive has 1.
# For marked events and for cut-outs, on a scale from the archive's mean, 0, to the examples', 1.
THRESHOLDS, SLOPE = (0.5, 0.2), 8.0

Start = tuple[AudioSource, float]


@torch.no_grad()
def fit_model(
    examples: DataFolder, rejected: pd.DataFrame, archive: Mapping[str, AudioSource], folder: Path
) -> None:
    sources = _some_of(archive)
    durations = {str(source): end for source, end in sources.items()}
    system = fit_system(examples, durations, lambda _: fetch(MN04))
    with torch.random.fork_rng(devices=[]):
        network = Network(system, examples.classes)
    load_pretrained(network, find_pretrained(system, "public"))
    decoding = Decoding.of({"median_seconds": "0", "window_overlap": 0.125})
    predictor = Predictor(TorchBackend(network, decoding), system, decoding)
    starts = _spread_over(sources, system.window_seconds)
    if not (beds := list(islice(_readable(starts, predictor), BEDS))):
        raise UserError("the archive is silent or damaged wherever it was tried: check its files")
    step = 1 + len(starts) * system.frames // SAMPLED_FRAMES
    heard = _encoded(network, predictor, _readable(starts, predictor))
    plain, blended = torch.cat([pair[:, ::step].clone() for pair in heard], 1)
    assert examples.events is not None
    known = examples.events, rejected.assign(cut_out=False)
    good, bad = (_by_class(network, predictor, examples, spans, beds) for spans in known)
    _whiten(network, torch.cat([plain, *(span for own in good.values() for span in own)]))
    _discriminate(network, blended, good, bad)
    pasted = examples.events.groupby("event_label")["cut_out"].mean()[list(examples.classes)]
    head: Any = network.frame_head
    head.classify.bias -= SLOPE * torch.tensor(np.interp(pasted, [0, 1], THRESHOLDS))
    write_weights(folder / MODEL_WEIGHTS, snapshot(network))
    rules = PostProcessing.fixed(decoding, examples.classes)
    ModelCard(examples.classes, system, decoding, rules, {"made_by": "search"}).write(folder)


def _some_of(archive: Mapping[str, AudioSource]) -> dict[AudioSource, float]:
    """With their durations. The search itself reports the bad files."""
    sources, durations, faults = list(archive.values()), {}, []
    for number in np.random.default_rng(0).permutation(len(sources)):
        try:
            durations[sources[number]] = probe_audio(sources[number]).duration
        except (UserError, OSError) as error:
            faults.append(str(error))
        if len(durations) == SAMPLED_WINDOWS:
            break
    if not durations:
        raise UserError(faults[0])
    return durations


def _window(source: AudioSource, start: float, predictor: Predictor) -> Window:
    system = predictor.system
    samples = read_audio(source, system.sample_rate, start, start + system.window_seconds)
    return Window(0, len(samples) / system.sample_rate, samples)


def _spread_over(durations: Mapping[AudioSource, float], seconds: float) -> list[Start]:
    starts: list[Start] = []
    for source, end in durations.items():
        count = max(1, min(SAMPLED_WINDOWS // len(durations), round(end / seconds)))
        starts += ((source, (n + 0.5) * max(0, end - seconds) / count) for n in range(count))
    return starts


def _readable(starts: Iterable[Start], predictor: Predictor) -> Iterator[Window]:
    for source, start in starts:
        with suppress(UserError):
            if has_signal((window := _window(source, start, predictor)).samples):
                yield window


def _encoded(network: Any, predictor: Predictor, windows: Iterable[Window]) -> Iterator[Tensor]:
    """(2, frames, features) of each window: before and after the surroundings are blended in."""
    for batch in predictor.batches(windows):
        samples, counts = map(torch.from_numpy, predictor.inputs(batch))
        frames = network.encoder.frames(network.features(samples))
        blended = network.encoder.blended(frames, torch.arange(frames.shape[1]) < counts[:, None])
        for *pair, count in zip(frames, blended, counts, strict=True):
            yield torch.stack(pair)[:, :count]


def _by_class(
    network: Network,
    predictor: Predictor,
    examples: DataFolder,
    spans: pd.DataFrame,
    beds: Sequence[Window],
) -> dict[str, list[Tensor]]:
    """A few frames of each span, heard in a window as the archive's are."""
    system, found, shared = predictor.system, defaultdict(list), defaultdict(list)
    seconds = system.window_seconds
    for span in spans.itertuples():
        # On a grid, so that spans which lie close together share a window.
        start = round(2 * (span.onset + span.offset - seconds) / seconds) * seconds / 4
        start = max(0.0, min(start, examples.durations[span.filename] - seconds))
        for bed in range(BEDS_HEARD) if span.cut_out else [None]:
            shared[span.filename, start, bed].append(span)

    def windows() -> Iterator[Window]:
        for name, start, bed in shared:
            window = _window(examples.audio[name], start, predictor)
            yield window if bed is None else _over(window.samples, beds, bed, system)

    heard = zip(shared.items(), _encoded(network, predictor, windows()), strict=True)
    for ((name, start, bed), own), (plain, blended) in heard:
        frames = blended if bed is None else plain  # A cut-out's surroundings are not its own.
        start -= 0 if bed is None else max(0, seconds - examples.durations[name]) / 2
        for span in own:
            onset, offset = np.clip([span.onset - start, span.offset - start], 0, seconds)
            times = np.linspace(onset, offset, 2 * SPAN_FRAMES + 1)[1::2]
            places = np.minimum(times // system.frame_seconds, len(frames) - 1).astype(int)
            found[span.event_label].append(frames[places])
    return found


def _over(sound: np.ndarray, beds: Sequence[Window], rank: int, system: System) -> Window:
    """In the middle of a bed that is like its own noise floor, which must not become a cue."""

    def spectrum(samples: np.ndarray) -> np.ndarray:
        """The log of each band's median power."""
        size = max(4 * BANDS, min(system.hop_samples, len(samples)))
        blocks = np.resize(samples, (max(1, len(samples) // size), size))
        power = np.abs(np.fft.rfft(blocks * np.hanning(size))) ** 2 / size
        bands = np.array_split(power[:, 1:], BANDS, axis=1)
        return np.log([np.median(band.mean(axis=1)) + 1e-16 for band in bands])

    sound = sound[: system.window_samples] - sound.mean()
    above = spectrum(sound) - np.array([spectrum(bed.samples) for bed in beds])
    floors = np.quantile(above, 0.25, axis=1)
    chosen = np.argsort(np.abs(above - floors[:, None]).mean(axis=1))[rank % len(beds)]
    # A clean sound has no floor to match, and the bed goes on beneath it.
    level = max(floors[chosen], above[chosen].max() - np.log(MOST_RISE))
    mixed = np.resize(beds[chosen].samples, system.window_samples)
    ramp = np.arange(len(sound)) / system.hop_samples * 2
    fade = np.sin(np.minimum(ramp, ramp[::-1]).clip(max=1) * np.pi / 2)
    middle = mixed[(len(mixed) - len(sound)) // 2 :][: len(sound)]
    middle *= np.sqrt(1 - fade**2 * np.exp(floors[chosen] - level))
    middle += fade * sound * np.exp(-level / 2)
    return Window(0, system.window_seconds, mixed)


def _whiten(network: Any, frames: Tensor) -> None:
    """Onto the principal axes. Faint ones stay faint, and the more so in a small archive."""
    variances, axes = torch.linalg.eigh(frames.T.cov())
    floor = variances.sum() / min(len(variances), len(frames) / 5)
    weight = (axes / (variances + floor).sqrt()).T[-network.system.width :]
    network.projection[0].load_state_dict({"weight": weight, "bias": -weight @ frames.mean(0)})


def _discriminate(
    network: Any, archive: Tensor, good: Mapping[str, list[Tensor]], bad: Mapping[str, list[Tensor]]
) -> None:
    """What any class's examples share counts for less, and so does what a rejected span has."""
    archive = network.projection(archive)
    mean, spread = archive.mean(0), archive.T.cov(correction=0)

    def vectors(spans: list[Tensor]) -> Tensor:
        frames = torch.stack(spans) if spans else torch.zeros(0, 1, network.encoder.width)
        return network.projection(frames).mean(1) - mean

    positives = {label: vectors(good[label]) for label in network.classes}
    every, head = torch.cat(list(positives.values())), network.frame_head.classify
    spread += every.T @ every / len(every) + RIDGE * spread.diag().mean() * torch.eye(len(mean))
    for row, (label, own) in enumerate(positives.items()):
        wrong = vectors(bad.get(label, []))
        weight = torch.linalg.solve(spread + REJECTED * wrong.T @ wrong, own.mean(0))
        head.weight[row] = SLOPE * weight / (own.mean(0) @ weight)
        head.bias[row] = -head.weight[row] @ mean
