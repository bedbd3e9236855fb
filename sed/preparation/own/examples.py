"""A few examples of each class, and the network that suits their scale."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from sed.config import System
from sed.errors import UserError
from sed.events import COLUMNS, event_table
from sed.formats.audio import (
    AudioSource,
    find_audio,
    printable,
    probe_audio,
    read_audio,
    stream_audio,
)
from sed.formats.datadir import DataFolder
from sed.formats.labels import ReadOptions, class_name
from sed.formats.labels.reading import check_times
from sed.formats.text import a_few, refuse
from sed.labels.discovery import LabelSearch
from sed.labels.loader import load_annotations
from sed.preparation.own.autoconfig import fit_encoder
from sed.preparation.own.scale import Timing, fit_band, fit_collar, fit_frames

log = logging.getLogger(__name__)
LONGEST_CUT_OUT = 600.0
COMPARED_SAMPLES = 1e8  # In looking for the cut-outs' origins, which takes a few seconds.
FEWEST_SAMPLES, PROBE_SAMPLES, SAME_WAVEFORM = 128, 8192, 0.98
QUIET = 0.1  # Of a cut-out's peak. What is fainter at its ends is not the sound.


def read_examples(
    folder: Path, labels: Sequence[Path], archive: Mapping[str, Path], options: ReadOptions
) -> tuple[DataFolder, pd.DataFrame]:
    """The examples, with a column `cut_out`, and the rejected spans. Recordings go by their paths.

    Those of `labels` that hold verdicts are about the archive, and the others about `folder`.
    """
    judged = [path for path in labels if len(load_annotations([path], options).verdicts)]
    paths = {printable(path): path for path in find_audio(folder.resolve())}
    search = LabelSearch(paths, [folder.resolve()], options, refuse)
    marked = search.search([path.resolve() for path in labels if path not in judged])
    events = marked.present[COLUMNS]
    if events.empty:
        events = _in_class_folders(folder.resolve(), paths, list(map(str, search.unread.values())))
    rejected, notes = marked.verdicts.query("right == 0")[COLUMNS], marked.notes
    notes = [*notes, *(f"Not taken for labels: {why}." for why in search.unread.values())]
    if judged:
        heard = {printable(path): path for path in archive.values()}
        said = load_annotations(judged, options, heard, set(events["event_label"]))
        events = pd.concat([events, said.present[COLUMNS]])
        rejected = pd.concat([rejected, said.verdicts.query("right == 0")[COLUMNS]])
        paths, notes = paths | heard, [*notes, *said.notes]
    for note in notes:
        log.warning("warning: %s", note)
    spans = pd.concat([events, rejected], ignore_index=True)
    audio = {name: AudioSource(paths[name], channel=options.channel) for name in spans["filename"]}
    durations = {name: probe_audio(source).duration for name, source in audio.items()}
    check_times(spans[["filename", "onset"]], spans["filename"], durations, refuse)
    rejected = rejected[rejected["offset"] < math.inf]
    events = events.drop_duplicates(ignore_index=True)
    events["cut_out"] = events["offset"] == math.inf  # A tagged recording is one too.
    cuts = events[events["cut_out"]]
    sources = [AudioSource(path, channel=options.channel) for path in archive.values()]
    for row in cuts.itertuples():
        name, span = row.filename, _sounding(audio[row.filename])
        if origin := _origin(audio[name], span[0], sources, COMPARED_SAMPLES / len(cuts)):
            name, span = printable(origin[0].path), span - span[0] + origin[1]
            audio[name], durations[name] = origin[0], probe_audio(origin[0]).duration
        events.loc[row.Index, [*COLUMNS[:3], "cut_out"]] = name, *span, not origin
    classes = tuple(sorted(set(events["event_label"])))
    return DataFolder(folder, audio, durations, classes, events), rejected


def _in_class_folders(folder: Path, paths: Mapping[str, Path], unread: list[str]) -> pd.DataFrame:
    if not paths or any(path.parent == folder for path in paths.values()):
        raise UserError(
            f"{folder} has no examples: mark events in its recordings, or give it a folder of "
            f"cut-outs for each class{f' ({a_few(unread)})' if unread else ''}"
        )
    classes = {name: printable(path.relative_to(folder).parts[0]) for name, path in paths.items()}
    rows = ((name, 0.0, math.inf, class_name(label)) for name, label in classes.items())
    return event_table(rows)


def _sounding(source: AudioSource) -> np.ndarray:
    rate = probe_audio(source).sample_rate
    samples = read_audio(source, rate, 0, LONGEST_CUT_OUT)
    if not (swing := np.abs(samples - np.median(samples))).any():
        raise UserError(f"{source} is silent: remove it from the examples")
    return (np.flatnonzero(swing > QUIET * swing.max())[[0, -1]] + [0, 1]) / rate


def _origin(
    cut: AudioSource, onset: float, sources: Sequence[AudioSource], budget: float
) -> tuple[AudioSource, float] | None:
    """Where the archive has the same waveform. There the sound has its true surroundings."""
    rate = probe_audio(cut).sample_rate
    probe = np.diff(read_audio(cut, rate, onset, onset + PROBE_SAMPLES / rate))
    others = (one for one in sources if one.path.resolve() != cut.path.resolve())
    for source in sorted(others, key=lambda one: one.path.stem not in cut.path.stem):
        held, first = np.zeros(0), 0
        with suppress(UserError, OSError):  # The search reports that.
            for block in stream_audio(source, rate) if len(probe) >= FEWEST_SAMPLES else ():
                steps = np.diff(held := np.append(held, block))
                if (budget := budget - len(block)) < 0:
                    return None
                if (count := len(steps) - len(probe) + 1) > 0:
                    size, sums = 1 << len(steps).bit_length(), np.append(0, np.cumsum(steps**2))
                    products = np.fft.irfft(
                        np.fft.rfft(steps, size) * np.fft.rfft(probe, size).conj()
                    )
                    energies = (sums[len(probe) :] - sums[:count]).clip(1e-12) * (probe @ probe)
                    if (fits := products[:count] / np.sqrt(energies + 1e-30)).max() > SAME_WAVEFORM:
                        return source, (first + fits.argmax()) / rate
                    held, first = held[count:], first + count
    return None


def fit_system(
    examples: DataFolder, durations: Mapping[str, float], fetch: Callable[[str], object]
) -> System:
    """`durations` are of the archive. A frame is about a third of an example, in four hops."""
    assert examples.events is not None
    if not (length := (examples.events["offset"] - examples.events["onset"]).median()):
        raise UserError(f"most labels in {examples.path} are points: give each sound its end too")
    choices = fit_band(examples)
    rate = choices["sample_rate"].value
    hop = max(1, round(fit_collar(Timing(1.4 * length, math.inf)).value / 10 * rate)) / rate
    choices |= fit_frames(replace(examples, durations=dict(durations)), 10 * hop, rate)
    frame, window = choices["frame_seconds"].value, choices["window_seconds"].value
    choices |= fit_encoder("auto", rate, frame, window, fetch)
    settings = {key.removeprefix("common."): choice.value for key, choice in choices.items()}
    if alone := len(settings["front_end"]) == 1:
        why = choices["front_end"].reason.partition(". The recipe")[0]
        log.warning("warning: searching by the spectrogram alone, which finds far less: %s", why)
    settings |= {"method": "search", "encoder": "stack", "context": "none", "frame_head": "pooled"}
    settings |= {"hop_seconds": hop, "level": "raised", "level_seconds": 10 * frame}
    return System.of(settings | {"remove_background": True, "width": 128 if alone else 512})
