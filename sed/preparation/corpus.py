"""What a preparation script returns: a corpus's sets, as its own files list them."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from sed.annotations import Annotations
from sed.errors import UserError
from sed.formats.audio import AudioSource
from sed.formats.labels import ReadOptions
from sed.labels.loader import load_annotations


@dataclass(frozen=True)
class Subset:
    """Recordings by id, with `events`, `tags` or neither. Their audio need not exist.

    `hold_out` moves shares of the recordings to other sets: `{"dev": 0.1}`.
    `places` tells, for messages, where each event was written. `missing` names recordings that
    are known to be gone, and take no part in a split. An event with a `confidence` is a soft
    label. With `annotated`, nothing is known outside its ranges, whose offsets may be infinite.
    """

    audio: Mapping[str, AudioSource | Path]
    events: pd.DataFrame | None = None
    tags: Mapping[str, Sequence[str]] | None = None
    segments: pd.DataFrame | None = None
    hold_out: Mapping[str, float] = field(default_factory=dict)
    places: Sequence[str] = ()
    missing: Sequence[str] = ()
    annotated: pd.DataFrame | None = None

    @classmethod
    def from_table(
        cls, table: Path, audio_folder: Path, hold_out: Mapping[str, float] | None = None
    ) -> "Subset":
        """The files that a table of events, of tags or of bare names lists."""
        labels = load_annotations([table], ReadOptions(soft=True))
        audio = {name: audio_folder / name for name in labels.recordings}
        return replace(cls.of(audio, labels), hold_out=hold_out or {})

    @classmethod
    def of(
        cls,
        audio: Mapping[str, AudioSource | Path],
        labels: Annotations,
        classes: Iterable[str] = (),
    ) -> "Subset":
        """`classes` are any that the labels may not name themselves."""
        annotated = labels.annotated({}, classes)
        return cls(audio, labels.events, labels.tags, places=labels.places, annotated=annotated)


@dataclass(frozen=True)
class Corpus:
    """Sets named `train…` are for training and `dev` is for tuning; the others are test sets.

    classes: in the models' order; by default the labels that occur, sorted.
    origin: maps an id to the video, session or site it comes from, or to None. Recordings of one
        origin never end up on both sides of a split.
    merge: whether to join same-class events that overlap or touch.
    unscored_classes: left out of detection mAP.
    faults: mistakes that the script found; they are listed together with any others.
    verdicts: of a user's own folders, any judged spans in the strongly labelled training audio.
    folds: for each, the ids of the first training set that it holds out, by their new set:
        `{"test": ids}`. A number deals that many folds.
    """

    sets: Mapping[str, Subset]
    classes: Sequence[str] = ()
    origin: Callable[[str], str | None] = lambda name: None
    merge: bool = True
    unscored_classes: Sequence[str] = ()
    faults: Sequence[str] = ()
    verdicts: pd.DataFrame | None = None
    folds: int | Sequence[Mapping[str, Collection[str]]] = ()


def is_training(name: str) -> bool:
    return name.startswith("train")


def locate(corpus: Path, relative: str, within: Sequence[str] = ()) -> Path:
    """`corpus/relative`, or the same inside one of the folders that archives unpack into."""
    for root in (corpus, *(corpus / folder for folder in within)):
        if (root / relative).exists():
            return root / relative
    raise UserError(
        f"{corpus} has no {relative}: name the corpus's top folder with --corpus DIR, "
        "or download it with `./run.sh --stage -1`"
    )


def tags_of(recordings: Iterable[str], events: pd.DataFrame | None) -> dict[str, tuple[str, ...]]:
    """The classes of each recording's events."""
    heard: dict[str, set[str]] = {name: set() for name in recordings}
    if events is not None:
        for name, label in zip(events["filename"], events["event_label"], strict=True):
            heard[name].add(label)
    return {name: tuple(sorted(labels)) for name, labels in heard.items()}
