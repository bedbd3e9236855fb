"""Stage 6: a set's output in DCASE's formats. Jobs share out the dump's shards."""

import logging
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from sed.cache import Artifact, digest
from sed.data.feature_cache import FeatureCache
from sed.data.store import AudioStore, Shard
from sed.experiment.sets import cache_for, predict_set, recognise_segments
from sed.files import atomic_folder, atomic_path, lock_for
from sed.formats.scores import score_table_name, write_score_table
from sed.runtime.detector import Detector

log = logging.getLogger(__name__)
TABLES = ("events.tsv", "candidates.tsv", "tags.tsv", "segments.tsv")


class SetDecoder:
    def __init__(self, detector: Detector, store: AudioStore, decoded: Artifact) -> None:
        """Stale output in the folder of `decoded` is deleted."""
        self.detector, self.store, self.decoded = detector, store, decoded
        self.folder = folder = decoded.path
        self.outputs = [folder / name for name in TABLES]
        self.outputs += [folder / "scores" / score_table_name(name) for name in store.folder.audio]
        started = Artifact(folder / ".parts", "started.json", **self.decoded.inputs)
        with lock_for(folder):
            if not self.decoded.is_current() and (self.done or not started.is_current()):
                self._clear(unfinished=started.stamp.exists() and not self.done)
                started.save([])

    def _clear(self, unfinished: bool) -> None:
        """Any file but those that an earlier run left, and as it left them, is the user's."""
        if not unfinished:
            self.decoded.keep_edits(self.outputs)
        for path in *self.decoded.files(), *self.outputs, self.decoded.stamp:
            path.unlink(missing_ok=True)
        shutil.rmtree(self.folder / ".parts", ignore_errors=True)

    @property
    def done(self) -> bool:
        return self.decoded.stamp.exists()

    @cached_property
    def cache(self) -> FeatureCache:
        return cache_for(self.detector.predictor, self.store)

    def decode(self, shard: Shard) -> None:
        part, tasks = self._part(shard), self.detector.predictor.system.tasks
        with lock_for(self.folder.with_name(f"{self.folder.name}-{shard.path.stem}")):
            if self.done or part.exists():
                return
            tables = self._detect(list(shard.sources)) if "detection" in tasks else {}
            segments = self.store.folder.segments
            if "recognition" in tasks and segments is not None:
                ours = segments[segments["filename"].isin(shard.sources)]
                if len(ours):
                    probs = recognise_segments(
                        self.detector.predictor, self.store, ours, self.cache
                    )
                    tables["segments"] = self._by_class("segment", list(ours["segment"]), probs)
            with atomic_folder(part) as partial:
                for name, table in tables.items():
                    table.to_csv(
                        partial / f"{name}.tsv", sep="\t", index=False, lineterminator="\n"
                    )

    def finish(self) -> None:
        """Join the parts, unless other jobs are still at theirs."""
        with lock_for(self.folder):
            parts = [self._part(shard) for shard in self.store.shards]
            if self.done or not all(part.exists() for part in parts):
                return
            for name in {table.name for part in parts for table in part.iterdir()}:
                with atomic_path(self.folder / name) as partial, partial.open("wb") as whole:
                    for table in filter(Path.exists, (part / name for part in parts)):
                        header, rows = table.read_bytes().split(b"\n", 1)
                        whole.write(rows if whole.tell() else header + b"\n" + rows)
            self.decoded.save(filter(Path.exists, self.outputs))
            shutil.rmtree(self.folder / ".parts")
            log.info("Decoded %s", self.folder)

    def _part(self, shard: Shard) -> Path:
        return self.folder / ".parts" / digest(list(shard.sources))

    def _detect(self, names: list[str]) -> dict[str, pd.DataFrame]:
        predictor = self.detector.predictor
        outputs = dict(predict_set(predictor, self.store, self.cache, names))
        found = self.detector.postprocessing.apply(
            outputs, predictor.system.frame_seconds, self.store.folder.durations
        )
        for name, scores in found.scores.items():
            write_score_table(
                self.folder / "scores" / score_table_name(name), scores, self.detector.classes
            )
        tags = self._by_class("filename", names, np.stack([outputs[name].tags for name in names]))
        return {"events": found.events, "candidates": found.candidates, "tags": tags}

    def _by_class(self, key: str, names: Sequence[str], probs: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame(probs, columns=list(self.detector.classes))
        table.insert(0, key, names, allow_duplicates=True)
        return table
