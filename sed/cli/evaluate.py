"""Score a model, unchanged, on a folder of labelled audio, which is read as `new` reads it.

sed-recipes evaluate --model exp/small/model site/ --out site_results
sed-recipes evaluate --model yamnet site/ --class_map classes.tsv --json
sed-recipes evaluate --model exp/small/model site/ --target_false_alarms 10 --out quiet
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import sed
from sed.cli.hardware import add_backend_options, keep_freed_memory
from sed.cli.label_options import add_source_options, sources_of
from sed.cli.options import Parser, positive_int
from sed.cli.score import POSITIVE, SHARE
from sed.errors import UserError
from sed.formats.audio import printable
from sed.formats.class_map import find_class
from sed.models.ready_made import READY_MADE, is_ready_made
from sed.reporting.tables import plain_summary
from sed.runtime.model_card import ModelCard
from sed.runtime.postprocessing import per_class


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("audio", type=Path, metavar="AUDIO_DIR", help="searched at any depth; or a data folder")
    add(
        "--model",
        action="append",
        required=True,
        help=f"a model's folder, or one of {', '.join(READY_MADE)}; repeated, an ensemble",
    )
    add("--class_map", type=Path, metavar="FILE", help="a table of the model's classes and yours")
    add("--out", type=Path, metavar="DIR", help="write the report, as stage 7 does")
    add("--threshold", action="append", default=[], metavar="[CLASS=]VALUE", help="as for `detect`")
    add("--json", action="store_true", help="print the results as `score --json` does")
    add_source_options(parser)
    add("--bootstrap", type=positive_int, default=1000, help="resamples (default: %(default)s)")
    add_backend_options(parser)
    group = parser.add_argument_group("set each class's threshold, in a copy of the model in --out")
    add = group.add_mutually_exclusive_group().add_argument
    add("--target_precision", type=SHARE, metavar="X", help="for at least this precision")
    add("--target_false_alarms", type=POSITIVE, metavar="N", help="for at most so many an hour")


def run(options: argparse.Namespace) -> None:
    from sed.experiment.class_matching import ClassMatch
    from sed.experiment.evaluating import evaluate_model, read_labelled_audio
    from sed.experiment.leakage import DataHistory
    from sed.loading import card_of, model_folders
    from sed.scoring.curves import expected_figures

    keep_freed_memory()
    models, sources = (
        model_folders(options.model),
        sources_of(options, train=(options.audio.resolve(),)),
    )
    if options.out:
        from sed.experiment import evaluation_folder as folder  # Slow to import.

        folder.check_folder(options.out, models, sources.train[0])
    first, *others = cards = list(map(ModelCard.read, models))
    shared = [one for one in first.classes if all(find_class(one, c.classes) for c in others)]
    labelled = read_labelled_audio(sources, shared)
    targets = options.target_precision, options.target_false_alarms
    if any(targets) and labelled.data.events is None:
        raise UserError(f"{options.audio} has only tags, and thresholds need onsets and offsets")
    trained = not any(map(is_ready_made, cards))
    match = ClassMatch.of(
        shared, labelled.data.classes, options.class_map, options.encoding, trained
    )
    card, used = card_of(models, match.names), list(match.names)
    detector = sed.load(
        models, options.device, trust_code=options.trust_code, backend=options.backend, classes=used
    )
    thresholds = per_class(options.threshold, detector.classes, "--threshold")
    detector.postprocessing = detector.postprocessing.with_thresholds(thresholds)
    model = replace(
        card, classes=detector.classes, postprocessing=detector.postprocessing
    ).as_json()
    history = DataHistory.read(models)
    scored = evaluate_model(detector, model, history, labelled, match, options.bootstrap)
    if any(targets):
        assert scored.scores is not None
        highest = match.pooled(detector.postprocessing.thresholds)
        present = dict(zip(match.classes, highest, strict=True))
        expected = expected_figures(scored.reference, scored.scores, present, *targets)
        scored.results["thresholds"] = expected
    _print(scored.results, options.json)
    if options.out:
        title = printable(f"{' + '.join(options.model)} on {sources.train[0].name}")
        folder.write_evaluation(options.out, title, models, model, scored)
        if any(targets) and scored.results["thresholds"]:
            folder.write_tuned_model(options.out / "model", models, card, match, scored)


def _print(results: dict[str, Any], as_json: bool) -> None:
    if as_json:
        figures = {k: v for k, v in results.items() if k not in ("provenance", "format_version")}
        print(json.dumps(figures, indent=2, allow_nan=False))
    else:
        print(plain_summary(results, per_class=True))
