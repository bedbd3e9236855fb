"""What a phase tells as it goes: the bar, the log, history.jsonl and TensorBoard."""

import json
import logging
import time
from collections import defaultdict
from pathlib import Path
from textwrap import indent
from typing import Any

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from sed.config.files import as_yaml
from sed.files import write_text
from sed.progress import progress

log = logging.getLogger(__name__)


class TrainLogger:
    """Only the main process writes."""

    def __init__(
        self, folder: Path, history: list[dict[str, Any]], step: int, last: int, is_main: bool
    ) -> None:
        self.folder, self.history, self.first, self.last = folder, history, step, last
        self.board = (
            SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1) if is_main else None
        )
        self.bar = progress(None, folder.name, is_main, total=last, initial=step, unit="step")
        self.terms: dict[str, list[float]] = defaultdict(list)
        self.started = time.monotonic()
        self.took = self.waited = 0.0

    def settings(self, values: dict[str, Any]) -> None:
        if self.board is not None:  # Its text is Markdown, which leaves indented lines alone.
            self.board.add_text("settings", indent(as_yaml(values, {}), "    "), self.first)

    def step(self, terms: dict[str, float], took: float, waited: float) -> None:
        """The step `took` so many seconds, of which it `waited` some for its batch."""
        for name, value in terms.items():
            self.terms[name].append(value)
        self.took += took
        self.waited += waited
        self.bar.set_postfix(loss=f"{terms['loss']:.3f}", refresh=False)
        self.bar.update()

    def training(self, step: int) -> None:
        left = (time.monotonic() - self.started) / (step - self.first) * (self.last - step)
        means = {name: sum(values) / len(values) for name, values in self.terms.items()}
        waiting = self.waited / self.took
        speed = {"step_seconds": self.took / len(self.terms["loss"]), "data_wait": waiting}
        self._record(step, "train", means | speed, f"{tqdm.format_interval(left)} left")
        self.terms.clear()
        self.took = self.waited = 0.0

    def validation(self, step: int, metrics: dict[str, float], name: str) -> None:
        self._record(step, "dev", metrics, name)

    def _record(self, step: int, split: str, values: dict[str, float], remark: str) -> None:
        self.history.append({"step": step, "split": split, **values})
        if self.board is None:
            return
        for name, value in values.items():
            self.board.add_scalar(f"{split}/{name}", value, step)
        figures = "  ".join(f"{name} {value:.4g}" for name, value in values.items())
        self.bar.clear()
        log.info("step %d/%d  %-5s %s  (%s)", step, self.last, split, figures, remark)

    def save(self) -> None:
        write_text(
            self.folder / "history.jsonl", "".join(json.dumps(row) + "\n" for row in self.history)
        )

    def close(self) -> None:
        self.bar.close()
        if self.board is not None:
            self.board.close()
