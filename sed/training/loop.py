"""The training loop."""

import logging
import signal
import time
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import nn

from sed.config import Optimisation, Run
from sed.data.batches import Batch, Batches
from sed.errors import UserError
from sed.models.weights import snapshot
from sed.training.checkpoints import load_checkpoint, newest_first, save_checkpoint
from sed.training.devices import describe, is_out_of_memory
from sed.training.distributed import DistributedContext
from sed.training.interrupts import StopRequest, deferred_signals
from sed.training.loader import micro_batches_of
from sed.training.logger import TrainLogger
from sed.training.task import Task
from sed.training.update import Updater, eager

log = logging.getLogger(__name__)


class Validation(NamedTuple):
    score: float
    """Higher is better."""
    metrics: dict[str, float]


class Validator(Protocol):
    """Validation in two parts, so that processes can share the first."""

    def predict(self, network: Any, rank: int, size: int) -> Any:
        """Run the network on the share of process `rank` of `size`. A signal may cut it short."""

    def score(self, shares: list[Any]) -> Validation:
        """The result from every process's share, the same however many there are."""


class Loop:
    """Schedules span `planned_steps`; training that goes on past them keeps their last values."""

    def __init__(
        self,
        task: Task,
        validator: Validator,
        folder: Path,
        settings: Optimisation,
        run: Run,
        planned_steps: int,
        world: DistributedContext,
    ) -> None:
        self.task, self.folder, self.world = task.to(world.device), folder, world
        self.settings, self.run, self.planned_steps = settings, run, max(1, planned_steps)
        self.validator, self.updater = validator, Updater(task, world, run.fast)
        self.step, self.seconds = 0, 0.0
        self.history: list[dict[str, Any]] = []
        self.best: dict[str, dict[str, Any]] = {}
        if state := load_checkpoint(folder):
            task.load_state_dict(state["method"])
            # Up to 0.3.0, AdamW's state was followed by that of a Muon with no weights.
            for optimiser, saved in zip(self.updater.optimisers, state["optimisers"], strict=False):
                optimiser.load_state_dict(saved)
            self.step, self.seconds = state["step"], state["seconds"]
            self.history, self.best = state["history"], state["best"]
            # A CPU's run is exact only if it goes on as it began; before version 2, in float32.
            began = world.device.type, settings.precision, state.get("precision", "float32")
            if began == ("cpu", "auto", "float32"):
                self.updater.precision = "float32"
            log.info("Resuming from step %d", self.step)

    def train(self, batches: Batches) -> dict[str, dict[str, Any]]:
        """Return each candidate's best `score`, with its `step` and `weights`."""
        world, last = self.world, self.settings.max_steps
        processes = f", {world.size} processes" * (world.size > 1)
        log.info(
            "Training on %s in %s%s", describe(world.device), self.updater.precision, processes
        )
        if not self.step:
            with torch.no_grad(), self.updater.autocast():
                world.on_main(lambda: self.task.eval().fit(batches))
            world.copy_from_main(self.task.state_dict().values())
        with (
            closing(
                TrainLogger(self.folder, self.history, self.step, last, world.is_main)
            ) as logger,
            deferred_signals() as stop,
            micro_batches_of(batches, range(self.step, last), self.run, world) as steps,
        ):
            logger.settings(self.task.phase.as_json())
            if self._validation_is_due():  # A signal cut it short, or the phase has no steps.
                self._end_step(logger, stop, time.monotonic())
            while self.step < last:
                started = time.monotonic()
                micro_batches = next(steps)
                waited = time.monotonic() - started
                figures = self._update(micro_batches)
                logger.step(figures, time.monotonic() - started, waited)
                if self.step == last or self.step % self.run.log_steps == 0:
                    logger.training(self.step)
                self._end_step(logger, stop, started)
            world.on_main(logger.save)
        return self.best

    def _update(self, micro_batches: list[Batch]) -> dict[str, float]:
        self.task.train()
        progress = min(1, self.step / self.planned_steps)
        try:
            figures = self.updater.step(micro_batches, self.step, progress)
        except FloatingPointError as error:
            mend = "lower lr, or set precision float32, under a new --tag"
            raise self._failure(f"not finite: {error}", mend) from error
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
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

    def _end_step(self, logger: TrainLogger, stop: StopRequest, started: float) -> None:
        """Validate and save where that is due, and answer a signal."""
        if self._validation_is_due():
            self._validate(logger, stop)
        self.seconds += time.monotonic() - started
        stopped, step = self._anyone_asks(stop), self.step
        due = step % self.run.checkpoint_steps == 0 or step == self.settings.max_steps
        if step and (stopped or due):
            self.world.on_main(lambda: self._save(logger))
        if stopped:
            log.info("Stopped and saved at step %d: the same command goes on", step)
            raise SystemExit(128 + (stop.signal_number or signal.SIGTERM))

    def _anyone_asks(self, stop: StopRequest) -> bool:
        return bool(self.world.total(torch.tensor(stop.signal_number, device=self.world.device)))

    def _restart_is_due(self) -> bool:
        parts, planned = self.settings.restarts + 1, self.planned_steps
        return 0 < self.step < planned and evenly_spaced(self.step, parts, planned)

    def _validation_is_due(self) -> bool:
        """Read from the history, so that a checkpoint saved in mid-validation still owes it."""
        step, settings = self.step, self.settings
        regular = step > 0 and evenly_spaced(step, settings.validations, self.planned_steps)
        return (regular or step == settings.max_steps or self._restart_is_due()) and not any(
            (row["step"], row["split"]) == (step, "dev") for row in self.history
        )

    def _validate(self, logger: TrainLogger, stop: StopRequest) -> None:
        self.task.eval()
        # Each process's batch statistics have seen its own share of the last batch.
        self.world.copy_from_main(self.task.buffers())
        networks, results = self.task.candidates(), {}
        for name, network in networks.items():
            if (result := self._score(network, stop)) is None:
                return
            results[name] = result
        for name, result in results.items():
            if name not in self.best or result.score >= self.best[name]["score"]:
                weights = snapshot(networks[name])
                self.best[name] = {"score": result.score, "step": self.step, "weights": weights}
        winner = max(results, key=lambda name: results[name].score)
        logger.validation(self.step, results[winner].metrics, winner)
        if self._restart_is_due():
            self._restart()

    def _score(self, network: nn.Module, stop: StopRequest) -> Validation | None:
        """None if a signal came first."""
        world, validator = self.world, self.validator
        # Eager, since validation's shapes would each be compiled anew.
        with torch.no_grad(), self.updater.autocast(), eager():
            share = stop.unless_stopped(lambda: validator.predict(network, world.rank, world.size))
        if self._anyone_asks(stop):
            return None
        shares = world.gather(share)
        return world.on_main(lambda: stop.unless_stopped(lambda: validator.score(shares)))

    def _restart(self) -> None:
        best = max(self.best.values(), key=lambda entry: entry["score"])
        self.task.restart_from(best["weights"])
        for optimiser in self.updater.optimisers:
            optimiser.state.clear()
        log.info("Restarting from the weights of step %d", best["step"])

    def _save(self, logger: TrainLogger) -> None:
        state = {
            "step": self.step,
            "seconds": self.seconds,
            "precision": self.updater.precision,
            "method": self.task.state_dict(),
            "optimisers": [optimiser.state_dict() for optimiser in self.updater.optimisers],
            "best": self.best,
            "history": self.history,
        }
        save_checkpoint(self.folder, state)
        logger.save()


def evenly_spaced(step: int, times: int, planned_steps: int) -> bool:
    """Whether `step` ends one of `times` equal parts of the plan, or of its continuation."""
    return step * times // planned_steps > (step - 1) * times // planned_steps
