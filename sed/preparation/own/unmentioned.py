"""What becomes of the recordings that no label file mentions."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from sed.formats.text import Report, a_few
from sed.preparation.own.found import Found, Said
from sed.preparation.own.sources import Sources

log = logging.getLogger(__name__)
MOST_NAMED = 10  # Unread files.


def settle_unmentioned(
    sources: Sources, roles: Mapping[Path, str], found: Found, report: Report
) -> None:
    """A recording that no label file mentions is never taken to be silent unasked.

    Nor is it when asked, while a file that was not read may hold its labels. An annotated range
    asks for that. Beside verdicts, or without a row in an annotated.tsv, a recording is unknown.
    """
    choice = sources.without_labels
    if found.ranges and not (found.said or found.faulty):
        report(
            "found ranges that were listened to, but no labels: add them with --labels, or if "
            "annotated.tsv holds the events, give it another name"
        )
    unknown = _unknown(sources, roles, found)
    bare = sorted(
        path
        for path, role in roles.items()
        if role != "unlabelled" and path not in found and path not in unknown
    )
    suspects = found.suspects(bare)
    unlisted = [path for path in bare if not found.ranges.get(path)]
    if choice == "error" and (plain := [path for path in unlisted if path not in suspects]):
        report(
            f"{len(plain)} recordings have no labels ({a_few(plain)}): label them, or say what "
            "that means with `new --without_labels no_events` or `--without_labels unlabelled` "
            "(in a recipe: without_labels in local/recordings.yaml)"
        )
    elif unlisted and choice != "error" and not (suspects and choice == "no_events"):
        log.info("%d recordings without labels are taken as %s", len(unlisted), choice)
    blocking = defaultdict(list)
    for path, reason in suspects.items() if choice != "unlabelled" else ():
        blocking[reason].append(path)
    for reason, paths in blocking.items():
        report(f"{reason}. It may label {a_few(paths)}, which no other file does")
    _name_unread(found, bool(bare), blocking)
    quiet = [path for path in bare if choice == "no_events" or found.ranges.get(path)]
    _add_without_events([path for path in quiet if path not in suspects], roles, found)


def _unknown(sources: Sources, roles: Mapping[Path, str], found: Found) -> set[Path]:
    """The recordings of which nothing is known, though no label is amiss."""
    unlisted = {path for path in found.limited - found.judged if not found.ranges.get(path)}
    if dropped := sorted(path for path in unlisted if found.said.pop(path, Said(True)).events):
        log.warning(
            "warning: %d recordings have labels, but no row in annotated.tsv (%s)",
            *(len(dropped), a_few(dropped)),
        )
    given = {*sources.train, *sources.valid, *sources.test}
    homes = {
        path: next(one for one in path.parents if one in given)
        for path, role in roles.items()
        if role != "unlabelled"
    }
    # A review reaches only some recordings, and may miss a whole folder.
    labelled = {homes[path] for path, said in found.said.items() if said.complete}
    reviewed = {homes[path] for path in found.judged} | (
        given - labelled if found.judged else set()
    )
    unknown = unlisted | {
        path
        for path, home in homes.items()
        if home in reviewed and path not in found and not found.ranges.get(path)
    }
    if unknown and sources.without_labels == "unlabelled":
        log.info("%d recordings of which nothing is known are taken as unlabelled", len(unknown))
    elif unknown:
        log.info(
            "%d recordings have no verdict or annotated range, and are left out (%s). "
            "`new --without_labels unlabelled` trains on them as unlabelled audio",
            *(len(unknown), a_few(sorted(unknown))),
        )
    return unknown


def _name_unread(found: Found, bare: bool, blocking: Collection[str]) -> None:
    others = set(found.others.values())
    reasons = [one.reason for one in found.unread if one.reason not in others]
    if bare:  # Then it matters why each was passed over.
        reasons += found.others.values()
    elif others:
        log.info("%d other files hold no labels (%s)", len(others), a_few(found.others))
    reasons = [reason for reason in reasons if reason not in blocking]
    for reason in reasons[:MOST_NAMED]:
        log.warning("warning: not taken for labels: %s", reason)
    if len(reasons) > MOST_NAMED:
        log.warning("warning: nor were %d more files", len(reasons) - MOST_NAMED)


def _add_without_events(paths: Sequence[Path], roles: Mapping[Path, str], found: Found) -> None:
    """They are weakly labelled where the other recordings of their role are."""
    timed = {roles[path] for path, said in found.said.items() if said.timed}
    weak = {roles[path] for path in found.said} - timed
    for path in paths:
        found.said[path] = Said(bool(timed) and roles[path] not in weak, complete=True)
