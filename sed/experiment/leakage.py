"""Which recordings a model was trained and tuned on, so that it is never tested on them."""

import logging
import os
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from sed.cache import digest, file_identity
from sed.data.store import AudioStore
from sed.errors import UserError
from sed.files import check_version, read_json, write_json
from sed.formats.audio import AudioSource
from sed.formats.datadir import read_data_folder
from sed.formats.text import a_few
from sed.preparation.corpus import is_training
from sed.preparation.duplicates import group_copies
from sed.preparation.fingerprints import Fingerprint, try_fingerprint
from sed.runtime.model_card import HISTORY, MODEL_WEIGHTS, ModelCard

log = logging.getLogger(__name__)
FORMAT_VERSION = 2
SCORING = (
    "were in {other} when the model was made: take them out of {name}, or split anew and train "
    "again with `./run.sh --tag NEW`"
)
FINE_TUNING = (
    "were in {other} when the --init_model was made: take them out of {name}, or add the new "
    "recordings to that model's own recipe, which keeps its split"
)
TEACHING = (
    "were in {other} when a teacher was made: take them out of {name}, or train the teacher on "
    "this recipe's split"
)
TRAINING = "are in {other} too: remove them from {other}"


@dataclass
class Recordings:
    """A set's recordings, without their names: a model that is passed on names no file."""

    hashes: set[str] = field(default_factory=set)
    """Of their paths, which outlast an edit of the audio, and in version 1 of their samples."""
    fingerprints: set[Fingerprint] = field(default_factory=set)

    def among(self, paths: Mapping[str, str], ours: Mapping[str, Fingerprint]) -> set[str]:
        """Which other recordings are these, from their paths' hashes and their fingerprints."""
        known = sorted(self.fingerprints, key=lambda one: one.bits)
        firsts = group_copies([*known, *ours.values()], len(known))[len(known) :]
        copies = {clip for clip, first in zip(ours, firsts, strict=True) if first < len(known)}
        return copies | {clip for clip in paths if paths[clip] in self.hashes}


@dataclass
class DataHistory:
    sets: defaultdict[str, Recordings] = field(default_factory=lambda: defaultdict(Recordings))
    ancestors: list[dict[str, str]] = field(default_factory=list)
    """The models that this one was fine-tuned from or taught by, oldest first."""

    @classmethod
    def read(cls, homes: Iterable[Path]) -> Self:
        """Of these phases or models together. A model works without the file."""
        history = cls()
        for path in filter(Path.exists, (home / HISTORY for home in homes)):
            content = read_json(path)
            try:
                check_version(path, content.get("format_version"), FORMAT_VERSION)
                for name, saved in content["sets"].items():
                    saved = saved if content["format_version"] > 1 else {"hashes": saved}
                    texts = saved.get("fingerprints", ())
                    history.sets[name].hashes.update(saved["hashes"])
                    history.sets[name].fingerprints.update(map(Fingerprint.from_text, texts))
                earlier = content.get("ancestors", ())
                history.ancestors += [one for one in earlier if one not in history.ancestors]
            except (AttributeError, KeyError, TypeError, ValueError, zlib.error) as error:
                raise UserError(
                    f"{path} is damaged: restore it, or for a model run `./run.sh --stage 5`"
                ) from error
        return history

    def write(self, home: Path) -> None:
        sets = {
            name: {
                "hashes": sorted(one.hashes),
                "fingerprints": sorted(map(Fingerprint.as_text, one.fingerprints)),
            }
            for name, one in self.sets.items()
        }
        content = {"format_version": FORMAT_VERSION, "ancestors": self.ancestors, "sets": sets}
        write_json(home / HISTORY, content)

    def add(self, name: str, store: AudioStore) -> None:
        self.sets[name].hashes.update(_path_hashes(store.folder.audio).values())
        self.sets[name].fingerprints.update(_fingerprints(store).values())

    def add_audio(self, name: str, audio: Mapping[str, AudioSource]) -> None:
        self.sets[name].hashes.update(_path_hashes(audio).values())
        self.sets[name].fingerprints.update(_audio_fingerprints(audio).values())

    def recognised(self, audio: Mapping[str, AudioSource]) -> dict[str, set[str]]:
        """The recordings that each set has, or has a copy of."""
        paths, ours = _path_hashes(audio), _audio_fingerprints(audio if self.sets else {})
        return {name: theirs.among(paths, ours) for name, theirs in self.sets.items()}

    def refuse_leakage(self, name: str, store: AudioStore, advice: str = SCORING) -> None:
        """The set `name` must hold nothing that the model met as part of another."""
        paths, ours = _path_hashes(store.folder.audio), _fingerprints(store)
        samples = store.sample_hashes
        for other, theirs in self.sets.items():
            if other == name:
                continue
            leaks = theirs.among(paths, ours)
            leaks |= {clip for clip in ours if digest(samples[clip]) in theirs.hashes}
            if leaks:
                found = f"{len(leaks)} recordings of {name} ({a_few(sorted(leaks))})"
                raise UserError(f"{found} {advice.format(name=name, other=other)}")


def history_for_training(
    stores: Mapping[str, AudioStore], init_model: Path | None, teachers: Mapping[Path, ModelCard]
) -> DataHistory:
    """A new phase's history. Leakage is refused now, and not when the training is over."""
    earlier = {init_model: ModelCard.read(init_model)} if init_model else {}
    history, held_out = DataHistory.read(earlier := earlier | dict(teachers)), _held_out(stores)
    for home, card in earlier.items():
        if not (theirs := DataHistory.read([home])).sets:
            log.warning("%s has no %s, so leakage from its data goes unseen", home, HISTORY)
        for name, store in held_out.items():
            theirs.refuse_leakage(name, store, FINE_TUNING if home == init_model else TEACHING)
        ancestor = {"model": str(home.resolve())}
        if home == init_model:
            ancestor["weights"] = file_identity(home / MODEL_WEIGHTS)
        ancestor["selected_on"] = card.provenance.get("selected_on", "dev")
        history.ancestors.append(ancestor | ({"role": "teacher"} if home in teachers else {}))
    for name, store in stores.items():
        history.add(name, store)
    for name, store in held_out.items():
        history.refuse_leakage(name, store, TRAINING)
    return history


def _held_out(stores: Mapping[str, AudioStore]) -> dict[str, AudioStore]:
    """The tuning and test sets beside these. Stage 6 checks any that is not dumped yet."""
    one, found = next(iter(stores.values())), {}
    for listing in sorted(one.folder.path.parent.glob("[!.]*/wav.scp")):
        if not is_training(name := listing.parent.name):
            with suppress(UserError):
                folder = read_data_folder(listing.parent)
                found[name] = AudioStore(folder, one.dumpdir, one.sample_rate)
    return found


def _fingerprints(store: AudioStore) -> dict[str, Fingerprint]:
    """Of the recordings that are not silent."""
    return {n: one for shard in store.shards for n, one in shard.fingerprints().items() if one}


def _audio_fingerprints(audio: Mapping[str, AudioSource]) -> dict[str, Fingerprint]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = zip(audio, pool.map(try_fingerprint, audio.values()), strict=True)
        return {name: one for name, one in found if one}


def _path_hashes(audio: Mapping[str, AudioSource]) -> dict[str, str]:
    return {clip: digest([str(one.path.resolve()), one.key]) for clip, one in audio.items()}
