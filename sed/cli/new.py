"""Write a recipe for your own recordings, with a folder for each method.

Labels are tables (TSV, CSV, Excel) of events or of clip tags, or the files of Audacity, Raven,
Kaleidoscope, Praat, ELAN, Sonic Visualiser or Label Studio, or JAMS or RTTM. They may say only
part, as the verdicts of `review` do. Sets that are not given are split off. Isolated sounds, in a
folder for each class, are mixed into labelled clips.
"""

import io
import logging
import os
import shlex
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from sed.cli.label_options import add_source_options, sources_of
from sed.cli.mix import add_background_options
from sed.cli.options import Parser, positive_int
from sed.config import System
from sed.config.files import flow
from sed.download.weights import fetch
from sed.errors import UserError
from sed.formats.datadir import DataFolder
from sed.formats.text import a_few
from sed.models.audioset import MN04
from sed.preparation.build import build_sets, summary
from sed.preparation.checking import (
    class_warnings,
    labelled_only_early,
    overrun_warnings,
    range_warnings,
)
from sed.preparation.corpus import Corpus, is_training
from sed.preparation.own import recipe
from sed.preparation.own.autoconfig import BEST_ENCODER, fit_presets
from sed.preparation.own.isolated import MIXED, looks_isolated, mix_isolated
from sed.preparation.own.recordings import read_recordings
from sed.preparation.own.scale import Choice
from sed.preparation.own.sources import ALL, CHOICES, write_sources
from sed.preparation.sets import classes_in, known_events, never_absent

log = logging.getLogger(__name__)
ENOUGH = 20  # Labelled recordings in a test set, and events of each class, as the scorer has it.
PATHS = {
    "train": "labelled audio; folders are searched at any depth",
    "valid": "labelled audio to tune on, the set `dev` (default: 10%% of --train)",
    "test": "labelled audio to report on (default: 15%% of --train)",
    "unlabelled": "more training audio, without labels",
}


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="the new recipe's folder")
    for name, text in PATHS.items():
        add(
            f"--{name}",
            type=Path,
            action="append",
            metavar="AUDIO_DIR",
            help=f"{text}; may be repeated",
        )
    add_source_options(parser)
    add(
        "--covers",
        nargs="+",
        action="append",
        default=[],
        metavar=("DIR", "CLASS"),
        help="the classes that a folder was labelled for, or `all`; `--covers all` says so of "
        "every folder (default: where the folders' classes differ, those that it has labels of)",
    )
    add(
        "--split_by",
        choices=CHOICES["split_by"],
        default="recording",
        help="folder: keep each top-level subfolder, such as a site or a session, within one set",
    )
    add("--folds", type=positive_int, metavar="N", help="cross-validate, in place of one test set")
    add(
        "--sounds",
        type=Path,
        metavar="DIR",
        help="in place of --train: a folder of isolated sounds for each class",
    )
    add_background_options(parser)
    add(
        "--encoder",
        default="auto",
        metavar="NAME",
        help="the pretrained encoder, or none (default: the best at hand)",
    )
    add("--nj", type=positive_int, default=os.cpu_count() or 1, help="files probed at once")


def run(options: Namespace) -> None:
    folder = options.folder.resolve()
    recipe.refuse_to_overwrite(folder)
    sounds = _isolated_sounds(options)
    if options.folds and (options.test or sounds):
        raise UserError("--folds makes test sets of --train: it takes no --test or isolated sounds")
    if not sounds:
        _write(options, None)
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".mix-", dir=folder.parent) as scratch:
        options.train = [mixed := Path(scratch, MIXED)]
        hold_out = not (options.valid and options.test)
        beds = options.backgrounds, options.unlabelled or ()
        mix_isolated(sounds, *beds, mixed, hold_out, options.negatives)
        _write(options, mixed)


def _isolated_sounds(options: Namespace) -> Path | None:
    if bool(options.train) == bool(options.sounds):
        raise UserError("give labelled recordings with --train, or isolated sounds with --sounds")
    if options.sounds:
        return options.sounds
    told = options.labels or options.without_labels != "error" or options.split_by != "recording"
    if not told and len(options.train) == 1 and looks_isolated(options.train[0]):
        return options.train[0]
    if options.backgrounds:
        raise UserError("--backgrounds are for isolated sounds: name those with --sounds")
    return None


def _write(options: Namespace, mixed: Path | None) -> None:
    folder = options.folder.resolve()
    folders = {
        name: tuple(dict.fromkeys(path.resolve() for path in getattr(options, name) or ()))
        for name in PATHS
    }
    covers = _covers(options.covers)
    sources = sources_of(options, **folders, split_by=options.split_by, covers=covers)
    corpus = read_recordings(sources)
    sets = build_sets(corpus, folder / "data", options.nj)
    warnings = overrun_warnings(corpus, sets)
    if not options.listened and (question := labelled_only_early(corpus, sets)):
        raise UserError(question)
    warnings += (warning for one in sets.values() for warning in range_warnings(one))
    _require_every_class(corpus, sets)
    if options.folds:  # The settings are fitted on the plain split, and serve every fold.
        build_sets(replace(corpus, folds=options.folds), folder / "data", options.nj, fold=1)
        sources = replace(sources, folds=options.folds)
    _require_negatives([one for name, one in sets.items() if is_training(name)])
    small, both = fit_presets(sets, corpus.verdicts, options.encoder, _fetch_encoder)
    with recipe.new_recipe(folder, strong="train" in sets) as draft:
        if mixed:
            shutil.move(mixed, draft / MIXED)
            sources = replace(sources, train=(Path("..", MIXED),))
        write_sources(draft / "local" / "recordings.yaml", sources)
        recipe.configure(draft, small, both, sets)
    for warning in warnings + class_warnings(list(sets.values())):
        log.warning("warning: %s", warning)
    steps = small["max_steps"]._replace(value=f"×{small['max_steps'].value:g}")
    _describe(options.folder, sets, both | small | {"max_steps": steps})
    if options.folds:
        print(f"That runs {options.folds} folds, whose sets take the place of those above.")
    elif not (options.test or mixed) and _is_small(sets["test"]):
        print("The test set is too small to mean much. With --folds 5, every recording is tested.")


def _is_small(test: DataFolder) -> bool:
    events = known_events(test)
    return min(events["filename"].nunique(), events["event_label"].value_counts().min()) < ENOUGH


def _covers(given: list[list[str]]) -> dict[Path, Sequence[str]] | Literal["all"]:
    if given == [[ALL]]:
        return ALL
    for folder, *classes in given:
        if not classes:
            raise UserError(f"--covers {folder}: give a folder and then its classes, or only `all`")
    return {Path(one).resolve(): ALL if own == [ALL] else tuple(own) for one, *own in given}


def _fetch_encoder(name: str) -> None:
    if name == BEST_ENCODER:  # It needs no torch to be found.
        fetch(MN04)
        return
    from sed.models.weights import find_pretrained

    find_pretrained(System.of({"front_end": ["plain", name]}), "public")


def _require_every_class(corpus: Corpus, sets: dict[str, DataFolder]) -> None:
    trained = classes_in(folder for name, folder in sets.items() if is_training(name))
    split_off = classes_in(folder for name, folder in sets.items() if name not in corpus.sets)
    if lost := sorted(split_off - trained):
        raise UserError(
            f"too few recordings to split off dev and test and still train on {a_few(lost)}: "
            "add more, cut long ones into several files, or give --valid and --test"
        )


def _require_negatives(training: list[DataFolder]) -> None:
    if (unopposed := never_absent(training)) and len(unopposed) == len(classes_in(training)):
        raise UserError(
            f"the training labels never say where {a_few(unopposed)} is absent, so a model would "
            "hear it everywhere. Reject some detections too, or list what was heard in full in an "
            "annotated.tsv beside the labels, or for folders of different classes add --covers all"
        )


def _describe(folder: Path, sets: dict[str, DataFolder], choices: dict[str, Choice]) -> None:
    classes = sets["dev"].classes
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal can show every class name.
        sys.stdout.reconfigure(errors="backslashreplace")
    print(f"{summary(sets)}\n\n{len(classes)} classes: {a_few(map(repr, classes), 20)}\n")
    print("Fitted to the data, in each method's conf/small/:")
    for name, choice in choices.items():
        key = name.removeprefix("common.").removeprefix("decode.")
        print(f"  {f'{key}: {flow(choice.value)}':<27} {choice.reason}")
    print(f"  {'batch':<28}drawn from {', '.join(filter(is_training, sets))}")
    if "train" not in sets:
        print(f"Left out {' and '.join(recipe.EVENT_METHODS)}: they need onsets and offsets.")
    if "common.absence_prior" in choices:
        print(f"{' and '.join(recipe.EVENT_METHODS)} have no such prior, and need fuller labels.")
    print(f"\nMethods: {', '.join(method.name for method in recipe.methods(folder))}. Next:")
    print(f"  cd {shlex.quote(str(folder / 'jitter'))} && ./run.sh")
