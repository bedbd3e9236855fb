"""What a user's labels leave unsaid: unlabelled recordings, other classes, and unheard time.

To take something for unknown only loses some negatives. To take it for absent teaches the model to
miss it, so that is never done unasked.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sed.annotations import (
    ACCEPTED,
    DETECTION,
    EVENT,
    RANGE,
    REJECTED,
    STRONG,
    TAG,
    WEAK,
    Annotations,
    Row,
)
from sed.formats.labels import NotLabelsError, class_name
from sed.formats.text import a_few
from sed.intervals import EVERY_CLASS
from sed.labels.classes import match_classes
from sed.labels.discovery import LabelSearch
from sed.preparation.own.sources import ALL, Sources

log = logging.getLogger(__name__)
MOST_NAMED = 10  # Unread files.
Rows = dict[str, list[Row]]


def settle_coverage(
    labels: Annotations, search: LabelSearch, sources: Sources, roles: Mapping[str, str]
) -> Annotations:
    """The labels, with what the user's choices say of the rest. `roles` has each recording's."""
    rows = {name: list(own) for name, own in labels.rows.items()}
    if mixed := [name for name, own in rows.items() if _drop_tags(own)]:
        log.warning("warning: where a recording has times, its tags are unused (%s)", a_few(mixed))
    unknown = _unknown_recordings(rows, search, sources)
    bare = [one for one in roles if not (kind_of(rows.get(one, ())) or one in search.faulty)]
    quiet = _without_events([one for one in bare if one not in unknown], rows, search, sources)
    # They are weakly labelled where the other recordings of their role are.
    kinds = {(roles[name], kind_of(own)) for name, own in rows.items()}
    timed = {role for role, kind in kinds if kind == STRONG}
    for one in quiet:
        is_weak = roles[one] not in timed and ((roles[one], WEAK) in kinds or not timed)
        rows.setdefault(one, []).append(Row(WEAK if is_weak else STRONG))
    _cover_classes(rows, search, sources, roles)
    if isinstance(seconds := sources.listened, float | int):
        for own in rows.values():
            if _has(own, STRONG) and not _has(own, RANGE):
                own.append(Row(RANGE, 0.0, seconds))
    return replace(labels, rows=rows)


def kind_of(rows: Sequence[Row]) -> str | None:
    """Whether a recording's labels are strong or weak. None if nothing is known of it."""
    said = {row.is_weak for row in rows if row.kind in (STRONG, WEAK, ACCEPTED, REJECTED)}
    return STRONG if False in said else WEAK if said else None


def _has(rows: Sequence[Row], *kinds: str) -> bool:
    return any(row.kind in kinds for row in rows)


def _has_ranges(rows: Sequence[Row]) -> bool:
    return any(row.kind == RANGE and row.offset > 0 for row in rows)


def _drop_tags(rows: list[Row]) -> bool:
    """A recording is in one set, and so has labels of one kind."""
    if is_mixed := any(row.is_weak for row in rows) and kind_of(rows) == STRONG:
        rows[:] = [row for row in rows if not row.is_weak]
    return is_mixed


def _unknown_recordings(rows: Rows, search: LabelSearch, sources: Sources) -> set[str]:
    """Those of which nothing is known though no label is amiss. Any labels of them are dropped.

    They have no row in an annotated.tsv, or lie in a folder that only a review speaks of.
    """
    reviews = (one for one in search.files.values() if not (one.kinds[STRONG] or one.kinds[WEAK]))
    judged = {name for one in reviews if one.kind != "unlabelled" for name in one.rows}
    unknown = {name for name, own in rows.items() if _has(own, RANGE) and not _has_ranges(own)}
    unknown -= judged
    if dropped := [one for one in sorted(unknown) if _has(rows.pop(one), EVENT, DETECTION, TAG)]:
        log.warning(
            "warning: %d recordings have labels, but no row in annotated.tsv (%s)",
            *(len(dropped), a_few(dropped)),
        )
    if judged:  # A review reaches only some recordings, and may miss a whole folder.
        labelled = {search.folder_of(one) for one, own in rows.items() if _has(own, STRONG, WEAK)}
        labelled -= set(map(search.folder_of, judged))
        for one in search.index.paths.keys() - search.faulty:
            own = rows.get(one, ())
            if not (kind_of(own) or _has_ranges(own) or search.folder_of(one) in labelled):
                unknown.add(one)
    if unknown and sources.without_labels == "unlabelled":
        log.info("%d recordings of which nothing is known are taken as unlabelled", len(unknown))
    elif unknown:
        log.info(
            "%d recordings have no verdict or annotated range, and are left out (%s). "
            "`new --without_labels unlabelled` trains on them as unlabelled audio",
            *(len(unknown), a_few(sorted(unknown))),
        )
    return unknown


def _without_events(
    bare: Sequence[str], rows: Rows, search: LabelSearch, sources: Sources
) -> list[str]:
    """Those of the recordings without labels that have no events, by a range or the user's word.

    That holds for none whose labels may be in a file that was not read.
    """
    choice, report = sources.without_labels, search.report
    ranged = {name for name, own in rows.items() if _has_ranges(own)}
    if ranged and not search.faulty and all(f.kind == "unlabelled" for f in search.files.values()):
        report(
            "found ranges that were listened to, but no labels: add them with --labels, or if "
            "annotated.tsv holds the events, give it another name"
        )
    suspects = search.suspects(bare)
    plain = [one for one in bare if one not in ranged and one not in suspects]
    if plain and choice == "error":
        report(
            f"{len(plain)} recordings have no labels ({a_few(plain)}): label them, or say what "
            "that means with `new --without_labels no_events` or `--without_labels unlabelled` "
            "(in a recipe: without_labels in local/recordings.yaml)"
        )
    elif plain:
        log.info("%d recordings without labels are taken as %s", len(plain), choice)
    blocking = defaultdict(list)
    for one, reason in suspects.items() if choice != "unlabelled" else ():
        blocking[reason].append(one)
    for reason, names in blocking.items():
        report(f"{reason}. It may label {a_few(names)}, which no other file does")
    _name_unread(search, bool(bare), blocking)
    return [one for one in bare if (choice == "no_events" or one in ranged) and one not in suspects]


def _name_unread(search: LabelSearch, bare: bool, blocking: Collection[str]) -> None:
    """Why a file holds no labels matters only where a recording has none."""
    others = {
        f: None for f, e in search.unread.items() if isinstance(e, NotLabelsError) and not bare
    }
    if others:
        log.info("%d other files hold no labels (%s)", len(others), a_few(others))
    reasons = [str(error) for file, error in search.unread.items() if file not in others]
    reasons = [reason for reason in reasons if reason not in blocking]
    for reason in reasons[:MOST_NAMED]:
        log.warning("warning: not taken for labels: %s", reason)
    if len(reasons) > MOST_NAMED:
        log.warning("warning: nor were %d more files", len(reasons) - MOST_NAMED)


def _cover_classes(
    rows: Rows, search: LabelSearch, sources: Sources, roles: Mapping[str, str]
) -> None:
    """Limit the recordings that are labelled in full to the classes of their folders."""
    paths, present = search.index.paths, Annotations(rows).present
    every = set(present["event_label"])
    told: dict[Path, set[str]] = {}
    for folder, named in ({} if sources.covers == ALL else sources.covers).items():
        told[folder] = set(
            match_classes(map(class_name, () if named == ALL else named), every).values()
        )
        if not any(paths[one].is_relative_to(folder) for one, own in rows.items() if kind_of(own)):
            search.report(f"covers: {folder} has no labelled recording; name a folder of the audio")
        if strangers := a_few(map(repr, sorted(told[folder] - every))):
            search.report(f"covers: no label has the class {strangers}; respell it")
    given, members = {*search.folders, *told}, defaultdict(list)
    for name in (name for name, own in rows.items() if _has(own, STRONG, WEAK)):
        members[next(one for one in (paths[name], *paths[name].parents) if one in given)].append(
            name
        )
    own = {
        folder: _own_classes([rows[name] for name in names]) for folder, names in members.items()
    }
    of_role = present.groupby(present["filename"].map(roles))["event_label"].unique()
    differ = any(
        own[folder] and set(of_role.get(roles[names[0]], ())) - own[folder]
        for folder, names in members.items()
    )
    if differ and sources.covers == ALL:
        log.info("The folders have different classes, and each is taken to cover all of them")
    if sources.covers == ALL or not (differ or told):
        return
    lines = []
    for folder, names in sorted(members.items()):
        words = (told[one] for one in (folder, *folder.parents) if one in told)
        classes = next(words, own[folder] if differ else set())
        if is_limited := classes and every - classes:
            for name in names:
                rows[name] = _narrowed(rows[name], sorted(classes))
        lines.append(f"  {folder}: {a_few(sorted(classes), 20) if is_limited else 'all classes'}")
    log.info(
        "Each folder is taken to cover these classes, and to say nothing of the others:\n%s\n"
        "To change that, give `new --covers DIR CLASS...` or `--covers all`, or set covers in the "
        "recipe's local/recordings.yaml",
        "\n".join(lines),
    )


def _own_classes(recordings: Sequence[Sequence[Row]]) -> set[str]:
    """No class, for a folder that makes sense only beside the others.

    That is one without events, or one whose clips all have the same tags.
    """
    kinds = EVENT, DETECTION, TAG, STRONG, WEAK
    heard = {frozenset(row.event_label for row in rows if row.kind in kinds) for rows in recordings}
    if len(heard) == 1 and not any(_has(rows, STRONG) for rows in recordings):
        return set()
    return set().union(*heard) - {EVERY_CLASS}


def _narrowed(rows: Sequence[Row], classes: Sequence[str]) -> list[Row]:
    """A table that names the classes that it covers keeps its own word."""
    general = {row for row in rows if row.kind in (STRONG, WEAK) and not row.event_label}
    narrow = [row._replace(event_label=label) for row in general for label in classes]
    return [row for row in rows if row not in general] + narrow
