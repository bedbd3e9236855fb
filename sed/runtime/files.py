"""Detecting in many files: naming them, skipping what is done, and carrying on past bad ones."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from sed.errors import UserError
from sed.formats.audio import find_audio, probe_audio
from sed.formats.detections import Detected, Detection
from sed.formats.files import digest
from sed.formats.resume_cache import ResumeCache
from sed.progress import progress
from sed.runtime.detector import Detector

log = logging.getLogger(__name__)


def name_recordings(inputs: Sequence[Path]) -> dict[str, Path]:
    """Each file under its name within its input, or where those clash, its longer path."""
    found: dict[Path, str] = {}
    for given in inputs:
        if not given.is_dir():
            found.setdefault(Path(os.path.normpath(given.absolute())), given.name)
        elif files := find_audio(given):
            for path in files:
                found.setdefault(
                    Path(os.path.normpath(path.absolute())), path.relative_to(given).as_posix()
                )
        else:
            raise UserError(f"{given} holds no audio files")
    if max(Counter(found.values()).values()) > 1:
        root = os.path.commonpath(list(found))
        return {path.relative_to(root).as_posix(): path for path in found}
    return {name: path for path, name in found.items()}


class FileDetector:
    """`setup` stands for the model and the options: results of another are not reused."""

    def __init__(
        self, detector: Detector, thresholds: Mapping[str, float], setup: str, ledger: ResumeCache
    ) -> None:
        self.detector, self.thresholds, self.setup, self.ledger = (
            detector,
            thresholds,
            setup,
            ledger,
        )
        self.faults: list[str] = []
        self.skipped = 0

    def run(self, recordings: Mapping[str, Path]) -> Iterator[Detected]:
        with progress(
            None,
            "Detecting",
            total=len(recordings),
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
        ) as self.bar:
            for done, (name, path) in enumerate(recordings.items(), start=1):
                try:
                    detected = self._detect(name, path)
                except (UserError, OSError) as error:
                    self.faults.append(str(error))
                else:
                    yield detected
                self.bar.update(done - self.bar.n)
        if self.skipped:
            log.info("%d of %d files were done already: skipped", self.skipped, len(recordings))

    def _detect(self, name: str, path: Path) -> Detected:
        info, status = probe_audio(path), path.stat()
        key = digest([self.setup, str(path), status.st_size, status.st_mtime_ns])
        rows = self.ledger.result(key)
        if rows is None:
            events = self.detector.detect(
                path,
                threshold=self.thresholds,
                on_progress=lambda seconds: self.bar.update(0.99 * seconds / info.duration),
            )
            rows = events[list(Detection._fields)].to_numpy().tolist()
            self.ledger.remember(key, rows)
        else:
            self.skipped += 1
        highest = min(info.sample_rate, self.detector.sample_rate) / 2
        return Detected(name, path, info.duration, highest, [Detection(*row) for row in rows])
