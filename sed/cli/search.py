"""Find the likeliest places of each class in an archive, from a few examples, with no training.

EXAMPLES is a folder of recordings in which a few events are marked, or of cut-outs in a folder for
each class. The table is as that of `detect`. Judge it with `review`, and give the verdicts to
--labels for a better search.
"""

import argparse
import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import sed
from sed.cli.detect import Output, format_named_by
from sed.cli.hardware import keep_freed_memory
from sed.cli.label_options import add_label_options
from sed.cli.options import Parser, positive_int
from sed.errors import UserError
from sed.files import atomic_folder
from sed.formats.audio import AudioSource, name_recordings, printable
from sed.formats.detections import Detected
from sed.formats.labels import ReadOptions
from sed.formats.manifest import Listened
from sed.formats.recorders import Start
from sed.formats.text import refuse_all
from sed.preparation.own.examples import read_examples
from sed.progress import progress
from sed.runtime.hardware import runs_graphs
from sed.runtime.ranking import best_places

log = logging.getLogger(__name__)


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("examples", type=Path, metavar="EXAMPLES", help="marked recordings, or folders of cut-outs")
    add("inputs", nargs="+", metavar="ARCHIVE", help="audio files, or folders of them")
    add("--count", type=positive_int, default=100, help="places for each class (default: 100)")
    add("--out", help="a .tsv, .csv or .json file (default: standard output)", metavar="PATH")
    add("--model_out", type=Path, metavar="DIR", help="a new folder, to keep the model in")
    labels = "verdicts on the archive, or labels of the examples; may be repeated"
    add("--labels", "--judged", type=Path, action="append", default=[], metavar="PATH", help=labels)
    add_label_options(parser)
    add("--channel", type=positive_int, help="the one to listen to, from 1 (default: their mix)")
    # What `Output` asks of `detect`'s options.
    parser.set_defaults(clock=False, recorder_zone=None, timezone=None)
    parser.set_defaults(model=["search"], min_seconds=0.0, join_seconds=0.0)


def run(options: argparse.Namespace) -> None:
    options.format, kept = format_named_by(options.out or ""), options.model_out
    if kept and kept.exists() and (kept.is_file() or any(kept.iterdir())):
        raise UserError(f"{kept} exists: take another --model_out")
    paths = name_recordings(list(map(Path, options.inputs)))
    (out := Output(options, paths)).check()
    if out.files:
        raise UserError(f"--out {options.out} is a folder: name a file, such as found.tsv")
    reading = replace(ReadOptions.parse(options.columns, options.encoding), channel=options.channel)
    examples, rejected = read_examples(options.examples, options.labels, paths, reading)

    sources = {name: AudioSource(path, channel=options.channel) for name, path in paths.items()}

    from sed.experiment.few_shot import fit_model

    keep_freed_memory()
    with atomic_folder(kept.resolve()) if kept else TemporaryDirectory() as folder:
        fit_model(examples, rejected, sources, Path(folder))
        if runs_graphs():
            from sed.models.onnx_export import add_graph

            add_graph(Path(folder))
        detector = sed.load(folder)
    assert examples.events is not None
    events = examples.events.set_index("event_label")
    lengths = (events["offset"] - events["onset"]).groupby(level=0).median()[list(detector.classes)]
    step, rules, faults, done = detector.frame_seconds, detector.rules(), list[str](), []
    lengths = lengths.clip(step, detector.predictor.system.window_seconds).to_numpy()
    with progress(None, "Searching", unit="s", unit_scale=True) as bar:
        pieces = detector.outputs(sources, faults.append, lambda _, seconds: bar.update(seconds))
        with closing(pieces):
            found = best_places(pieces, lengths, step, options.count)
    for name in filter(found.__contains__, paths):
        places, info = found[name]
        facts = printable(name), paths[name], info.duration
        highest = min(info.sample_rate, detector.sample_rate) / 2
        detected = Detected(*facts, highest, rules.rows(places, step), options.channel)
        done.append((detected, Listened(*facts, Start(None, ""), info.lost, options.channel)))
    out.write(out.table, done, rules)
    refuse_all(faults, most=len(paths))
