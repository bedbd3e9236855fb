"""Which classes the labels of each folder cover.

A folder of speech labels says nothing of the dogs in it. Taking a class for unknown only loses
some negatives, while taking it for absent teaches the model to miss it.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from sed.formats.labels import class_name
from sed.formats.text import Report, a_few
from sed.preparation.own.found import Found
from sed.preparation.own.sources import ALL, Sources

log = logging.getLogger(__name__)


def cover_folders(
    sources: Sources, roles: Mapping[Path, str], found: Found, report: Report
) -> None:
    """Limit the recordings that are labelled in full to the classes of their folders."""
    told = {} if sources.covers == ALL else dict(sources.covers)
    given = {*sources.train, *sources.valid, *sources.test, *told}
    members: dict[Path, list[Path]] = defaultdict(list)
    for path in found.said:
        members[next(one for one in (path, *path.parents) if one in given)].append(path)
    every = found.classes()
    for folder, named in told.items():
        if not any(path.is_relative_to(folder) for path in found.said):
            report(f"covers: {folder} has no labelled recording; name a folder of the audio")
        if named != ALL and (strangers := sorted(set(map(class_name, named)) - every)):
            report(f"covers: no label has the class {a_few(map(repr, strangers))}; respell it")
    own = {folder: _own_classes(paths, found) for folder, paths in members.items()}
    of_role: dict[str, set[str]] = defaultdict(set)
    for path, said in found.said.items():
        of_role[roles[path]].update(span.event_label for span in said.events)
    differ = any(own[one] and of_role[roles[paths[0]]] - own[one] for one, paths in members.items())
    if differ and sources.covers == ALL:
        log.info("The folders have different classes, and each is taken to cover all of them")
    if sources.covers == ALL or not (differ or told):
        return
    lines = []
    for folder, paths in sorted(members.items()):
        if not (complete := [path for path in paths if found.said[path].complete]):
            continue
        words = [told[one] for one in (folder, *folder.parents) if one in told]
        classes = own[folder] if differ else set()
        if words:
            classes = set() if words[0] == ALL else set(map(class_name, words[0]))
        if is_limited := classes and every - classes:
            for path in complete:
                found.said[path].limit_to(classes)
        lines.append(f"  {folder}: {a_few(sorted(classes), 20) if is_limited else 'all classes'}")
    log.info(
        "Each folder is taken to cover these classes, and to say nothing of the others:\n%s\n"
        "To change that, give `new --covers DIR CLASS...` or `--covers all`, or set covers in the "
        "recipe's local/recordings.yaml",
        "\n".join(lines),
    )


def _own_classes(paths: Collection[Path], found: Found) -> set[str]:
    """No class, for a folder that makes sense only beside the others.

    That is one without events, or one whose clips all have the same tags.
    """
    labelled = [found.said[path] for path in paths if found.said[path].complete]
    heard = {frozenset(span.event_label for span in said.labelled) for said in labelled}
    if len(heard) == 1 and not any(said.timed for said in labelled):
        return set()
    return set().union(*heard, *(said.covers or () for said in labelled))
