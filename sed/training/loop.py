"""The training loop."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from sed.config import Optimisation, Run
from sed.data.batches import Batch, Batches
from sed.errors import UserError
from sed.models.weights import snapshot
from sed.training.checkpoints import load_checkpoint, newest_first, save_checkpoint
from sed.training.distributed import DistributedContext
from sed.training.interrupts import deferred_signals, ignore_signals
from sed.training.logger import TrainLogger
from sed.training.method import Method
from sed.training.schedules import evenly_spaced
from sed.training.update import Updater

log = logging.getLogger(__name__)

WORKERS_PER_GPU = 4


class Loop:
    """Schedules span `planned_steps`; training that goes on past them keeps their last values."""

    def __init__(
        self,
        method: Method,
        folder: Path,
        settings: Optimisation,
        run: Run,
        planned_steps: int,
        world: DistributedContext,
    ) -> None:
        self.method, self.folder, self.world = method.to(world.device), folder, world
        self.settings, self.run, self.planned_steps = settings, run, max(1, planned_steps)
        self.updater = Updater(method, settings, world)
        self.step, self.seconds = 0, 0.0
        self.history: list[dict[str, Any]] = []
        self.best: dict[str, dict[str, Any]] = {}
        if state := load_checkpoint(folder):
            method.load_state_dict(state["method"])
            for optimiser, saved in zip(self.updater.optimisers, state["optimisers"], strict=True):
                optimiser.load_state_dict(saved)
            self.step, self.seconds = state["step"], state["seconds"]
            self.history, self.best = state["history"], state["best"]
            log.info("Resuming from step %d", self.step)

    def train(self, batches: Batches) -> dict[str, dict[str, Any]]:
        """Return each candidate's best `score`, with its `step` and `weights`."""
        last = self.settings.max_steps
        logger = TrainLogger(self.folder, self.history, self.step, last, self.world.is_main)
        pieces = self._pieces(batches)
        with closing(logger), deferred_signals() as signals:
            while self.step < last:
                started = time.monotonic()
                ours = [next(pieces) for _ in range(self.run.accumulate)]
                waited = time.monotonic() - started
                logger.step(self._update(ours), waited)
                self._after_step(logger)
                self.seconds += time.monotonic() - started
                stop = self.world.total(torch.tensor(len(signals), device=self.world.device)).item()
                if stop or self.step % self.run.checkpoint_steps == 0 or self.step == last:
                    self.world.on_main(lambda: self._save(logger))
                if stop:
                    log.info("Stopped and saved at step %d: the same command goes on", self.step)
                    raise SystemExit(128 + (signals or [15])[0])
            if not self.best:
                self._validate(logger)
            self.world.on_main(logger.save)
        return self.best

    def _pieces(self, batches: Batches) -> Iterator[Batch]:
        each, world, workers = self.run.accumulate, self.world, self.run.workers
        if batches.size < each * world.size:
            raise UserError(
                f"a batch of {batches.size} clips cannot be cut into {each * world.size} pieces: "
                "use fewer processes, or a lower accumulate"
            )
        if workers < 0:
            workers = WORKERS_PER_GPU if world.device.type == "cuda" else 0
        loader = DataLoader(
            batches,
            batch_size=None,
            sampler=(
                (step, world.rank * each + piece, world.size * each)
                for step in range(self.step, self.settings.max_steps)
                for piece in range(each)
            ),
            num_workers=workers,
            worker_init_fn=ignore_signals,
            # A forked worker would hold the experiment's lock after this process is killed.
            multiprocessing_context="spawn" if workers else None,
            generator=torch.Generator(),
        )
        return iter(loader)

    def _update(self, pieces: list[Batch]) -> dict[str, float]:
        self.method.train()
        try:
            figures = self.updater.step(pieces, self.step, min(1, self.step / self.planned_steps))
        except FloatingPointError as error:
            mend = "lower lr, or set precision float32, under a new --tag"
            raise self._failure(f"not finite: {error}", mend) from error
        except (RuntimeError, MemoryError) as error:
            if isinstance(error, RuntimeError) and "memory" not in str(error):
                raise
            mend = (
                f'add --train_args "--accumulate {2 * self.run.accumulate}", which keeps the batch'
            )
            raise self._failure("out of memory", mend) from error
        self.step += 1
        return figures

    def _failure(self, what: str, mend: str) -> UserError:
        saved = newest_first(self.folder)
        kept = f"The last good checkpoint is {saved[0]}" if saved else "No checkpoint was due yet"
        return UserError(f"step {self.step + 1}: {what}; {mend}. {kept}")

    def _after_step(self, logger: TrainLogger) -> None:
        settings, step = self.settings, self.step
        final = step == settings.max_steps
        restart = step < self.planned_steps and evenly_spaced(
            step, settings.restarts + 1, self.planned_steps
        )
        if final or step % self.run.log_steps == 0:
            logger.training(step)
        if final or restart or evenly_spaced(step, settings.validations, self.planned_steps):
            self._validate(logger)
        if restart:
            best = max(self.best.values(), key=lambda entry: entry["score"])
            self.method.restart_from(best["weights"])
            for optimiser in self.updater.optimisers:
                optimiser.state.clear()
            log.info("Restarting from the weights of step %d", best["step"])

    def _validate(self, logger: TrainLogger) -> None:
        self.method.eval()
        networks = self.method.candidates()
        results = self.world.on_main(
            lambda: {k: self.method.validate(v) for k, v in networks.items()}
        )
        for name, result in results.items():
            if name not in self.best or result.score >= self.best[name]["score"]:
                weights = snapshot(networks[name])
                self.best[name] = {"score": result.score, "step": self.step, "weights": weights}
        winner = max(results, key=lambda name: results[name].score)
        logger.validation(self.step, results[winner].metrics, winner)

    def _save(self, logger: TrainLogger) -> None:
        state = {
            "step": self.step,
            "seconds": self.seconds,
            "method": self.method.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self.updater.optimisers],
            "best": self.best,
            "history": self.history,
        }
        save_checkpoint(self.folder, state)
        logger.save()
