"""Stage 6: a set's output in DCASE's formats. Jobs share out the dump's shards."""

import logging
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from sed.data.feature_cache import FeatureCache
from sed.data.store import AudioStore, Shard
from sed.errors import UserError
from sed.experiment.sets import cache_for, predict_set, recognise_segments
from sed.formats.files import atomic_folder, atomic_path, digest, lock_for, read_json, write_json
from sed.formats.scores import score_table_name, write_score_table
from sed.runtime.detector import Detector

log = logging.getLogger(__name__)


class SetDecoder:
    def __init__(self, detector: Detector, model: str, store: AudioStore, folder: Path) -> None:
        """`model` is the model's fingerprint. Output of other inputs in `folder` is deleted."""
        if store.folder.classes != detector.classes:
            raise UserError(
                f"{store.folder.path} has other classes than the model: `./run.sh --stage 2`"
            )
        self.detector, self.store, self.folder = detector, store, folder
        self.stamp = {"inputs": digest([model, store.fingerprint()])}
        with lock_for(folder):
            started = folder / "started.json"
            if not started.exists() or read_json(started) != self.stamp or self._lost_files():
                shutil.rmtree(folder, ignore_errors=True)
                write_json(started, self.stamp)

    def _lost_files(self) -> bool:
        return self.done and not all(
            (self.folder / n).exists() for n in read_json(self.folder / "done.json")["files"]
        )

    @property
    def done(self) -> bool:
        return (self.folder / "done.json").exists()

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
                    chances = recognise_segments(self.detector.predictor, self.store, ours)
                    tables["segments"] = self._by_class("segment", list(ours["segment"]), chances)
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
            files = sorted(path.name for path in self.folder.glob("[!.]*") if path.name != "parts")
            write_json(self.folder / "done.json", self.stamp | {"files": files})
            shutil.rmtree(self.folder / "parts")
            log.info("Decoded %s", self.folder)

    def _part(self, shard: Shard) -> Path:
        return self.folder / "parts" / shard.path.stem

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

    def _by_class(self, key: str, names: Sequence[str], chances: np.ndarray) -> pd.DataFrame:
        table = pd.DataFrame(chances, columns=list(self.detector.classes))
        table.insert(0, key, names, allow_duplicates=True)
        return table
