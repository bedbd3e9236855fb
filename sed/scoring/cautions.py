"""Says when a test set is too small for a metric, or known only in part."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sed.scoring.bootstrap import Support
from sed.scoring.reference import Reference

LEAST_RECORDINGS = 20
LEAST_ITEMS = 20
LEAST_FALSE_POSITIVES = 10  # That a class may have within PSDS's range of rates.


class Caution(NamedTuple):
    reason: str  # As results.json gives it for a metric.
    note: str  # A clause of `too_small_notes`.


def too_small_notes(cautions: Iterable[Caution]) -> list[str]:
    """One sentence, however many figures it is about."""
    clauses = "; ".join(dict.fromkeys(caution.note for caution in cautions))
    return [f"The set is too small for the figures marked †: {clauses}."] if clauses else []


def support_cautions(support: Support) -> list[Caution]:
    cautions, noun = [], support.noun
    if support.recordings < LEAST_RECORDINGS:
        note = f"it has {support.recordings} recordings with labels, and needs {LEAST_RECORDINGS}"
        cautions.append(Caution("few recordings", note))
    items = support.class_items
    # The bias of an average over classes follows the mean of 1 / n, which rare classes rule.
    if items.any() and np.mean(1 / items) > 1.000001 / LEAST_ITEMS:
        note = f"it has {items.sum()} {noun}, and needs {LEAST_ITEMS}"
        if len(items) > 1:
            note = (
                f"{(items < LEAST_ITEMS).sum()} of {len(items)} classes have fewer than "
                f"{LEAST_ITEMS} {noun}, which biases averages over classes"
            )
        cautions.append(Caution(f"few {noun}", note))
    return cautions


def duration_cautions(seconds: float, max_efpr: float) -> list[Caution]:
    needed = 3600 * LEAST_FALSE_POSITIVES / max_efpr
    if seconds >= needed:
        return []
    note = (
        f"PSDS needs {needed / 60:.3g} minutes, since in {seconds:,.0f} s one false positive "
        f"counts as {3600 / seconds:.0f} an hour, and its curve ends at {max_efpr:g}"
    )
    return [Caution("little audio", note)]


def partial_notes(reference: Reference) -> list[str]:
    known = f"{len(reference.recordings)} of {len(reference.durations)} recordings"
    if reference.seconds.all():
        shares = reference.class_seconds / sum(reference.durations.values())
        spread = dict.fromkeys(f"{100 * share:.3g}%" for share in (shares.min(), shares.max()))
        known += f", and for a class {' to '.join(spread)} of the audio"
    notes = [f"Only the annotated ranges are scored: they are in {known}."]
    if checks := reference.spot_checks.sum():
        notes.append(
            f"Nothing is known around {checks} of the {len(reference.merged)} events, as with "
            "accepted detections. They cannot show what a model misses or how often it raises a "
            "false alarm, so set each figure beside the trivial detector's."
        )
    return notes
