"""Which of a model's classes stand for each of the user's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.events import merge_touching
from sed.formats.class_map import read_class_map
from sed.formats.scores import FrameScores
from sed.formats.text import a_few


@dataclass(frozen=True)
class ClassMatch:
    """`names` has the user's class for each of the model's that is used."""

    names: Mapping[str, str]

    @classmethod
    def of(
        cls,
        model: Sequence[str],
        labelled: Sequence[str],
        table: Path | None,
        encoding: str | None,
        keep_others: bool,
    ) -> Self:
        """The table comes first, and then names that are alike.

        With `keep_others` and no table, the model's other classes are scored too, as in stage 7.
        """
        names = read_class_map(table, model, labelled, encoding, complete=True).detected
        if not (table or keep_others or not labelled):
            names = {theirs: ours for theirs, ours in names.items() if ours in labelled}
        if labelled and set(labelled).isdisjoint(names.values()):
            mend = "put those in the second column of" if table else "map its classes to them with"
            raise UserError(
                f"the model has none of the labels' classes ({a_few(labelled, 5)}): {mend} "
                "--class_map FILE (`detect --list_classes` shows the model's)"
            )
        return cls(names)

    @cached_property
    def classes(self) -> list[str]:
        return list(dict.fromkeys(self.names.values()))

    @property
    def pools(self) -> bool:
        return len(self.classes) < len(self.names)

    def events(self, events: pd.DataFrame) -> pd.DataFrame:
        """Under the user's names. A sound that several classes report counts once."""
        renamed = events.assign(event_label=events["event_label"].map(self.names).astype(str))
        return merge_touching(renamed) if self.pools else renamed

    def pooled(self, values: np.ndarray) -> np.ndarray:
        """From (..., len(names)) to each of the user's classes' highest: (..., len(classes))."""
        order, firsts = self._groups
        return np.maximum.reduceat(values[..., order], firsts, axis=-1) if self.pools else values

    def scores(self, scores: Mapping[str, FrameScores]) -> dict[str, FrameScores]:
        return {
            name: FrameScores(own.times, self.pooled(own.values)) for name, own in scores.items()
        }

    @cached_property
    def _groups(self) -> tuple[np.ndarray, np.ndarray]:
        group = pd.Index(self.classes).get_indexer(list(self.names.values()))
        order = np.argsort(group, kind="stable")
        return order, np.searchsorted(group[order], np.arange(len(self.classes)))
