"""Splitting a corpus: copies and origins stay on one side, and no recording changes sides."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace

from sed.errors import UserError
from sed.formats.audio import AudioSource
from sed.formats.datadir import DataFolder
from sed.formats.text import a_few
from sed.preparation.corpus import Corpus, is_training
from sed.preparation.duplicates import find_originals
from sed.preparation.mixtures import mixed_for
from sed.preparation.placements import Placements
from sed.preparation.splitting import (
    choose_held_out,
    drop_leaks,
    file_of,
    join,
    known_recordings,
    select,
)

log = logging.getLogger(__name__)


def split(corpus: Corpus, sets: dict[str, DataFolder], placements: Placements, jobs: int) -> None:
    """Add the held-out sets to `sets`, and drop what leaks from one into another."""
    originals = find_originals(
        (one for folder in sets.values() for one in folder.audio.values()), jobs
    )
    divided: set[str] = set()

    def identity(folder: DataFolder, name: str) -> set[Hashable]:
        origin, audio = corpus.origin(name), file_of(originals[folder.audio[name]])
        return {origin, audio} if origin and origin not in divided else {audio}

    drop_leaks(sets, identity)
    shares = {
        name: dict(subset.hold_out) for name, subset in corpus.sets.items() if subset.hold_out
    }
    earlier = placements.take(sets, shares) if shares else {}
    for name, targets in shares.items():
        listed = len(known_recordings(sets[name]))
        groups = _groups(sets[name], corpus.origin, originals)
        homes = mixed_for(sets[name]) | {
            clip: home
            for (listing, clip), home in earlier.items()
            if listing == name and (home in targets or is_training(home))
        }
        homes = {clip: home if home in targets else name for clip, home in homes.items()}
        # A late copy is dropped if its original is held out, so that the held-out set stays as is.
        settled = {groups[clip] for clip in homes if not corpus.origin(clip)}
        homes = {clip: name for clip, group in groups.items() if group in settled} | homes
        divided |= _divided_origins(homes, corpus.origin)
        for target, share in targets.items():
            folder, placed = sets[name], {clip: home == target for clip, home in homes.items()}
            held = choose_held_out(folder, max(1, round(share * listed)), groups, placed)
            log.info("%s: held out %d of %d clips for %s", name, len(held), listed, target)
            sets[name] = select(folder, folder.audio.keys() - held)
            moved = replace(select(folder, held), path=folder.path.with_name(target), missing=())
            sets[target] = join(sets[target], moved) if target in sets else moved
    if divided:
        fault = (
            f"the split that was made earlier divides {a_few(sorted(divided))} between sets: "
            "to split anew, move the recipe's data folder away and train with `--tag NEW`"
        )
        if placements.divided_origins is not None and len(divided) > placements.divided_origins:
            raise UserError(fault)
        log.warning("warning: %s", fault)
    placements.divided_origins = len(divided)
    drop_leaks(sets, identity)
    if shares:
        placements.add(sets)


def _groups(
    folder: DataFolder,
    origin: Callable[[str], str | None],
    originals: Mapping[AudioSource, AudioSource],
) -> dict[str, str]:
    """What each recording is held out with: its origin, or without one its copies."""
    firsts: dict[Hashable, str] = {}
    return {
        name: origin(name)
        or firsts.setdefault(file_of(originals[one]), f"{folder.path.name}/{name}")
        for name, one in folder.audio.items()
    }


def _divided_origins(homes: Mapping[str, str], origin: Callable[[str], str | None]) -> set[str]:
    found = defaultdict(set)
    for name, home in homes.items():
        found[origin(name)].add(home)
    return {one for one, sets in found.items() if one and len(sets) > 1}
