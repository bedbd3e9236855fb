"""Everything that is wrong with data folders, in one pass."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.formats.audio import AudioSource, as_source, probe_audio, stream_audio
from sed.formats.datadir import DataFolder, read_data_folder
from sed.formats.labels.reading import OFFSET_SLACK, overruns
from sed.formats.labels.tables import ANNOTATED
from sed.formats.tables import column_key
from sed.formats.text import a_few, refuse_all
from sed.preparation.corpus import Corpus, Subset, is_training
from sed.preparation.duplicates import find_originals
from sed.preparation.fingerprints import fingerprint_of
from sed.preparation.sets import (
    classes_by_recording,
    classes_in,
    events_outside,
    labels_in,
    merge_certain,
    never_absent,
)
from sed.preparation.splitting import file_of, find_leaks

DURATION_SLACK = 0.1  # seconds
FAR = 10.0  # Seconds past the end. An event must also overrun by its recording's length.
EARLY = 1 / 3  # Of a recording.
LEAST_REST = 30.0  # Seconds after the last event.
SET_FILES = ("wav.scp", "utt2dur", "events.tsv", "tags.tsv")


@dataclass
class Findings:
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    folders: list[DataFolder] = field(default_factory=list)


def find_sets(path: Path) -> list[Path]:
    """The set at `path`, or those directly inside it."""
    for candidates in [path], sorted(path.glob("[!.]*")):
        if sets := [one for one in candidates if any((one / name).exists() for name in SET_FILES)]:
            return sets
    raise UserError(f"{path} holds no data folder (no wav.scp): `./run.sh --stage 0` makes them")


def check_sets(paths: Sequence[Path], jobs: int = 1, decode: bool = False) -> Findings:
    found = Findings()
    for path in dict.fromkeys(paths):
        try:
            found.folders.append(read_data_folder(path, found.faults.append))
        except UserError as error:
            found.faults.append(str(error))
    leaks = _leaks(found.folders, jobs)
    for folder in found.folders:
        found.faults += _audio_faults(folder, jobs, decode)
        if folder.annotated is not None and folder.annotated.empty:
            found.faults.append(f"nothing is known in {folder.path}: add rows to {ANNOTATED}")
        silent = [name for name, source in folder.audio.items() if _is_silent(source)]
        found.warnings += _label_warnings(folder) + silence_warnings(folder, silent)
    found.faults += _class_lists(found.folders) + leaks
    found.faults = list(dict.fromkeys(found.faults))
    found.warnings += class_warnings(found.folders)
    return found


def class_warnings(folders: Sequence[DataFolder]) -> list[str]:
    """Classes that look like misspellings, or that cannot be learned or tuned."""
    labels, spellings = labels_in(folders), defaultdict(list)
    for label in sorted(labels):
        spellings[column_key(label) or label].append(repr(label))
    warnings = [
        f"{' and '.join(alike)} count as different classes: respell them if they are one"
        for alike in spellings.values()
        if len(alike) > 1
    ]
    training = [folder for folder in folders if is_training(folder.path.name)]
    if training and (unseen := sorted(labels - classes_in(training))):
        warnings.append(f"no training set has {a_few(unseen, 10)}: the model cannot learn them")
    if unopposed := never_absent(training):
        warnings.append(
            f"no training set says where {a_few(unopposed, 10)} is absent, so the model may hear "
            "it everywhere: reject some detections of it, or label some recordings in full"
        )
    dev = [folder for folder in folders if folder.path.name == "dev"]
    if dev and (untuned := sorted(labels - classes_in(dev))):
        warnings.append(f"dev has no {a_few(untuned, 10)}: their thresholds cannot be tuned")
    return warnings


def overrun_warnings(corpus: Corpus, sets: dict[str, DataFolder]) -> list[str]:
    """Of a user's events that end after their audio. Those that end far past it are refused."""
    faults, late = [], []
    for subset, events, durations in _strong_subsets(corpus, sets):
        for row, excess in overruns(events, durations).items():
            name, offset = events.loc[row, ["filename", "offset"]]
            late.append(subset.places[row])
            if excess > max(FAR, durations[name]):
                faults.append(
                    f"{late[-1]}: the event ends at {offset:g} s in {durations[name]:g} s of "
                    "audio; give its times in seconds, not in samples or milliseconds"
                )
    refuse_all(faults)
    warning = (
        f"{len(late)} events end over a second after their audio ({a_few(late)}): "
        "is it cut short, or do they run on into the next file?"
    )
    return [warning] if late else []


def labelled_only_early(corpus: Corpus, sets: dict[str, DataFolder]) -> str | None:
    """The question to ask where long recordings have labels only near their start."""
    for subset, events, durations in _strong_subsets(corpus, sets):
        ends = events.groupby("filename")["offset"].agg(["min", "max", "size"])
        ends["duration"] = ends.index.map(durations).astype(float)
        long = ends[ends["duration"] > LEAST_REST]
        if (ranges := subset.annotated) is not None:  # Its own ranges are the user's word.
            long = long[long.index.isin(ranges["filename"][ranges["offset"] == np.inf])]
        share = long["max"].clip(lower=1e-3) / long["duration"]
        # How likely it is, in powers of ten, that events at random times all come so early.
        chance = long["size"] * np.log10(share)
        early = (share < EARLY) & (long["duration"] - long["max"] > LEAST_REST)
        if not (early.mean() > 0.7 and chance[early].sum() < -3):
            # Where the sound comes in bouts, some of those come early.
            spread = (long["max"] - long["min"]) / long["duration"]
            bouts = ~early & (spread < EARLY) & (long["size"] > 2)
            early &= chance < -6
            early &= early.sum() > bouts.sum()
        if early.any():
            last = long["max"][early].max()
            return (
                f"{early.sum()} recordings have labels only in their first {last:g} s, of up to "
                f"{long['duration'][early].max():g} s ({a_few(long.index[early])}). If the rest "
                "has no events, add --listened all. If only the start of each recording was "
                f"labelled, say how many seconds, as in --listened {np.ceil(last):g}, or list what "
                "was listened to in an annotated.tsv"
            )
    return None


def _strong_subsets(
    corpus: Corpus, sets: dict[str, DataFolder]
) -> Iterator[tuple[Subset, pd.DataFrame, dict[str, float]]]:
    """With their events, and the durations that the finished sets have for them."""
    probed = {
        one.audio[n]: seconds for one in sets.values() for n, seconds in one.durations.items()
    }
    for subset in corpus.sets.values():
        if subset.events is not None:
            sources = {name: as_source(source) for name, source in subset.audio.items()}
            yield subset, subset.events, {n: probed[s] for n, s in sources.items() if s in probed}


def range_warnings(folder: DataFolder) -> list[str]:
    if folder.annotated is None or not (outside := events_outside(folder)):
        return []
    return [
        f"{folder.path.name}: {outside} labels lie outside what was listened for, and are neither "
        "trained on nor scored"
    ]


def silence_warnings(folder: DataFolder, silent: Collection[str]) -> list[str]:
    """Names those of the `silent` recordings that have events or tags."""
    classes = classes_by_recording(folder) if silent else {}
    if not (labelled := [name for name in silent if classes[name]]):
        return []
    return [
        f"{folder.path}: {len(labelled)} recordings are labelled but hold no sound "
        f"({a_few(labelled, 10)}): export them again, or remove them"
    ]


def _is_silent(source: AudioSource) -> bool:
    try:
        return not (fingerprint_of(source, whole=False) or fingerprint_of(source))
    except (UserError, OSError):  # That is a fault of its own.
        return False


def _class_lists(folders: Sequence[DataFolder]) -> list[str]:
    listed = [folder for folder in folders if folder.classes]
    return [
        f"{folder.path / 'classes.txt'} differs from {listed[0].path / 'classes.txt'}: "
        "list the same classes in the same order"
        for folder in listed
        if folder.classes != listed[0].classes
    ]


def _audio_faults(folder: DataFolder, jobs: int, decode: bool) -> list[str]:
    def fault(name: str) -> str | None:
        try:
            info = probe_audio(folder.audio[name])
            for _ in stream_audio(folder.audio[name], info.sample_rate) if decode else ():
                pass
        except UserError as error:
            return str(error)
        if abs(info.duration - folder.durations.get(name, info.duration)) > DURATION_SLACK:
            return (
                f"{folder.path / 'utt2dur'} gives {name} {folder.durations[name]:g} s, but its "
                f"audio lasts {info.duration:g} s: mend that line, or delete it"
            )
        return None

    if not folder.audio:
        return [f"{folder.path / 'wav.scp'} lists no recordings: add some, or delete the set"]
    with ThreadPoolExecutor(jobs) as pool:
        return list(filter(None, pool.map(fault, folder.audio)))


def _label_warnings(folder: DataFolder) -> list[str]:
    warnings = []
    if folder.missing and not is_training(folder.path.name):
        listed = len(folder.audio) + len(folder.missing)
        warnings.append(
            f"{folder.path} covers {len(folder.audio)} of {listed} clips: see missing.txt"
        )
    warnings += range_warnings(folder)
    if (events := folder.events) is None:
        return warnings
    if len(late := events["filename"][overruns(events, folder.durations).index]):
        warnings.append(
            f"{folder.path}: {len(late)} events end over {OFFSET_SLACK:g} s after their audio "
            f"({a_few(late.unique())}); is it cut short?"
        )
    if overlaps := len(events) - len(merge_certain(events)):
        warnings.append(f"{folder.path}: {overlaps} events overlap or touch others of their class")
    return warnings


def _leaks(folders: Sequence[DataFolder], jobs: int) -> list[str]:
    originals = find_originals((one for folder in folders for one in folder.audio.values()), jobs)
    sets = {str(folder.path): folder for folder in folders}
    leaks = find_leaks(sets, lambda folder, name: {file_of(originals[folder.audio[name]])})
    return [
        f"{path} shares {len(shared)} recordings with {guarded} ({a_few(shared)}): "
        f"remove them from {sets[path].path.name}"
        for path, guarded, shared in leaks
    ]
