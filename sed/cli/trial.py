"""A recipe's own commands, run in a scratch folder on generated audio."""

import argparse
import io
import shlex
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path

import torch

from sed.cli import train
from sed.cli.main import parse_command, run_command
from sed.config.files import phases_of
from sed.data.sources import parse_batch
from sed.errors import UserError
from sed.experiment.building import Job
from sed.experiment.costs import PhaseCost, count_cost
from sed.experiment.rehearsal import generate_sets
from sed.experiment.sizes import CorpusSize, measured_size, stated_size


def quietly(*arguments: object) -> None:
    with redirect_stdout(io.StringIO()):
        run_command(list(map(str, arguments)))


class Recipe:
    """A preset with the options of `rehearse`, which are run.sh's."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        phases = phases_of(options.preset)
        if not phases:
            raise UserError(f"{options.preset} is not a preset: it has no phase's YAML file")
        names = phases[-1:] if options.init_model else phases
        self.jobs = {name: train.job_of(parse_command(self.train_command(name))) for name in names}
        self.last = names[-1]

    def train_command(self, phase: str) -> list[str]:
        """As utils/stages.sh writes it."""
        options, words = self.options, ["train", "--phase", phase]
        for name in "common", "decode", phase:
            words += ["--config", str(options.preset / f"{name}.yaml")]
        for name in "seed", "init_model", "exp", "datadir", "dumpdir":
            if (value := getattr(options, name)) is not None:
                words.append(f"--{name}={value}")
        return [*words, *shlex.split(options.train_args)]

    def corpus_size(self, scratch: Path) -> CorpusSize:
        """A recipe that has no data yet and states no sizes is prepared in `scratch`."""
        options = self.options
        if known := measured_size(options.datadir) or stated_size(options.local):
            return known
        given = ["--corpus", options.corpus] if options.corpus else []
        script, datadir = options.local / "prepare.py", scratch / "corpus" / "data"
        quietly("prepare", "--script", script, "--datadir", datadir, *given)
        prepared = measured_size(datadir)
        assert prepared is not None
        return prepared

    def costs(self, corpus: CorpusSize, scratch: Path) -> dict[str, PhaseCost]:
        trial = Trial(self, corpus, scratch / "counting", clips=1)
        alone = {"init": "", "distillation_weight": 0}  # No earlier phase is trained here.
        return {
            name: count_cost(job, trial.job(name, alone | {"batch": one_clip(job, corpus)}), corpus)
            for name, job in self.jobs.items()
        }


class Trial:
    """Each set that the recipe reads has `clips` generated clips."""

    def __init__(self, recipe: Recipe, corpus: CorpusSize, folder: Path, clips: int) -> None:
        self.recipe, self.folder, self.exp = recipe, folder, folder / "exp"
        self.folders = ["--datadir", folder / "data", "--dumpdir", folder / "dump"]
        names = {"dev", *recipe.options.test_sets}
        for job in recipe.jobs.values():
            settings = job.phase.optimisation
            names |= {settings.valid_set, *(spec.set_name for spec in parse_batch(settings.batch))}
        system = recipe.jobs[recipe.last].phase.system
        generate_sets(corpus, dict.fromkeys(sorted(names), clips), system, folder / "data")
        quietly("dump", "--sample_rate", system.sample_rate, *self.folders)

    def _options(self, phase: str, settings: Mapping[str, object]) -> argparse.Namespace:
        """Given for this phase alone and last, the settings win over all of the user's."""
        settings = {"pretrained": "random", "valid_pattern": "", **settings}
        forced = (f"--{phase}.{key}={value}" for key, value in settings.items())
        options = parse_command([*self.recipe.train_command(phase), *forced])
        options.exp, options.share, options.processes = self.exp, None, 1
        options.datadir, options.dumpdir = self.folder / "data", self.folder / "dump"
        return options

    def job(self, phase: str, settings: Mapping[str, object]) -> Job:
        return train.job_of(self._options(phase, settings))

    def train(self, phase: str, settings: Mapping[str, object], gpus: int) -> Path:
        """Returns the phase's folder, rid of its checkpoints."""
        options = self._options(phase, settings)
        options.ngpu = gpus
        torch.compiler.reset()  # A real phase has a process of its own.
        train.run(options)
        for checkpoint in (self.exp / phase).glob("checkpoint-*"):
            checkpoint.unlink()
        return self.exp / phase

    def export_decode_and_score(self, gpus: int) -> None:
        options, exp = self.recipe.options, ["--exp", self.exp]
        running = [*exp, *self.folders, "--ngpu", gpus]
        tuning = ["--config", options.preset / "decode.yaml", *shlex.split(options.decode_args)]
        quietly(
            "tune",
            *tuning,
            f"--train_args={options.train_args}",
            "--phase",
            self.recipe.last,
            *running,
        )
        quietly("decode", "--sets", *options.test_sets, *running)
        scoring = ["--datadir", self.folder / "data", "--bootstrap", 10]
        quietly("report", "--sets", *options.test_sets, *exp, *scoring)


def one_clip(job: Job, corpus: CorpusSize) -> str:
    """The smallest batch that will do: one clip of the best-labelled source."""
    spec = min(
        parse_batch(job.phase.optimisation.batch),
        key=lambda spec: ("strong", "weak", "unlabelled").index(
            corpus.of_set(spec.set_name)[0].labels
        ),
    )
    return f"{spec.set_name}{':segments' * spec.trimmed}=1"
