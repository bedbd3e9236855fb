"""One phase from start to finish: claiming its folder, training it, and keeping its result."""

import logging
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from sed.cache import digest, file_identity
from sed.data.store import AudioStore
from sed.errors import UserError
from sed.experiment.building import Job, build, build_validator, open_stores
from sed.experiment.leakage import history_for_training
from sed.experiment.record import WEIGHTS, PhaseRecord, open_phase
from sed.experiment.teachers import Teacher
from sed.files import atomic_path, exclusive, lock_for, move_aside, remove_partials
from sed.models.weights import (
    write_weights,
)
from sed.training.distributed import DistributedContext
from sed.training.loop import Loop

log = logging.getLogger(__name__)


def run_phase(job: Job, world: DistributedContext) -> None:
    stores = open_stores(job)
    teachers = job.teachers()
    with ExitStack() as locks:
        record = world.on_main(lambda: _claim(job, stores, teachers, locks))
        if record.result is not None:
            log.info("%s is trained and its inputs are unchanged: skipped", job.folder)
            return
        cards = {teacher.home: teacher.card for teacher in teachers}
        world.on_main(lambda: history_for_training(stores, job.init_model, cards).write(job.folder))
        method, batches = build(job, stores, world)
        validator = build_validator(job, stores, method)
        world.on_main(lambda: record.write(job.folder))
        if world.is_main:
            locks.enter_context(_logging_to(job.folder / "train.log"))
        settings = job.phase.optimisation
        loop = Loop(method, validator, job.folder, settings, job.run, record.planned_steps, world)
        loop.train(batches)
        world.on_main(lambda: _finish(loop, record))


def _claim(
    job: Job, stores: dict[str, AudioStore], teachers: list[Teacher], locks: ExitStack
) -> PhaseRecord:
    locks.enter_context(exclusive(job.folder.parent))
    start, settings = job.initial_weights, job.phase.optimisation
    classes = list(stores[settings.valid_set].folder.classes)
    if start and not job.init_model:
        made_by = (
            f"run its stage first (`./run.sh --stage 2` runs all that {job.folder.name} needs)"
        )
        if PhaseRecord.finished(start.parent, made_by).classes != classes:
            raise UserError(f"the classes changed since {start.parent}: `./run.sh --stage 2`")
    data = {name: store.fingerprint() for name, store in stores.items()}
    if teachers:
        data["teachers"] = digest([teacher.identity for teacher in teachers])
    wanted = PhaseRecord(
        settings=job.phase.as_json(),
        classes=classes,
        data=data,
        initial_weights=file_identity(start) if start else None,
        planned_steps=settings.max_steps,
        commit=_commit(),
    )
    record = open_phase(job.folder, wanted, job.force)
    if job.share and not job.folder.exists():
        # Decoding and valid_pattern count, since they decide which checkpoint wins.
        same = [wanted.settings, wanted.data, wanted.initial_weights, job.decoding.as_json()]
        same += filter(None, [job.run.valid_pattern])
        home = job.share.resolve() / f"{job.folder.name}-{digest(same)}"
        home.mkdir(parents=True, exist_ok=True)
        job.folder.parent.mkdir(parents=True, exist_ok=True)
        job.folder.symlink_to(home)
    if job.folder.is_symlink():
        locks.enter_context(lock_for(job.folder.resolve()))
        record = open_phase(job.folder, wanted, force=False)
    job.folder.mkdir(parents=True, exist_ok=True)
    remove_partials(job.folder)
    return record


def _finish(loop: Loop, record: PhaseRecord) -> None:
    winner = max(loop.best, key=lambda name: loop.best[name]["score"])
    for name, best in loop.best.items():
        path = loop.folder / (WEIGHTS if name == winner else f"best_{name}.safetensors")
        with atomic_path(path) as partial:
            write_weights(partial, best["weights"])
            if path.exists() and file_identity(path) != file_identity(partial):
                move_aside(path)
    best = loop.best[winner]
    result = {
        "steps": loop.step,
        "best_step": best["step"],
        "weights": winner,
        "score": best["score"],
        "seconds": round(loop.seconds, 1),
    }
    replace(record, result=result).write(loop.folder)
    log.info("Kept the %s of step %d in %s", winner, best["step"], loop.folder / WEIGHTS)


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logging.getLogger("sed").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("sed").removeHandler(handler)
        handler.close()


def _commit() -> str | None:
    """The checkout that this code runs from, if it is one."""
    root = Path(__file__).parents[2]
    if not ((root / ".git").exists() and shutil.which("git")):
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
