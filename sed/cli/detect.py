"""Find events in audio files and folders.

With --out, the same command resumes where it stopped. Bad files are listed at the end, and do not
hold up the others. A file that `detect` did not write, or that was edited since, is never replaced.
"""

import argparse
import os
import sys
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import sed
from sed.cli.hardware import keep_freed_memory
from sed.cli.options import Parser, positive_int
from sed.config.decoding import SAMPLING_KEYS
from sed.errors import UserError
from sed.formats.detections import FORMATS, Detected
from sed.formats.files import atomic_path, digest, exclusive
from sed.formats.resume_cache import FOLDER_LEDGER, ResumeCache, ledger_of
from sed.formats.text import refuse_all


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", metavar="INPUT", help="audio files, or folders of them")
    add("--model", type=Path, required=True, help="an exported model, such as exp/small/model")
    add("--out", help="one file; or a folder (ending in /), for a file per recording")
    add("--format", choices=FORMATS, help="(default: the suffix of --out, or tsv)")
    add("--threshold", action="append", default=[], metavar="[CLASS=]VALUE", help="may be repeated")
    add("--plot", type=Path, metavar="DIR", help="draw the events over spectrograms, in DIR")
    add("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    for key in SAMPLING_KEYS:
        add(f"--{key}", type=positive_int, help="for a diffusion decoder (default: the model's)")


def run(options: argparse.Namespace) -> None:
    from sed.runtime.card import model_fingerprint
    from sed.runtime.files import FileDetector, name_recordings
    from sed.runtime.postprocessing import per_class

    keep_freed_memory()
    options.format = options.format or _format_named_by(options.out or "")
    recordings, form = name_recordings(options.inputs), FORMATS[options.format]
    sampling = {key: getattr(options, key) for key in SAMPLING_KEYS if getattr(options, key)}
    detector = sed.load(options.model, options.device, **sampling)
    thresholds = per_class(options.threshold, detector.classes, "--threshold")
    detector.rules_for(thresholds)  # A mistake here is no fault of the files.
    table, separate = _outputs(options, list(recordings))
    memory = Path(options.out, FOLDER_LEDGER) if separate else table and ledger_of(table)
    with ExitStack() as stack:
        if memory:
            stack.enter_context(exclusive(table or memory))
        ledger = stack.enter_context(closing(ResumeCache(memory)))
        for path in [table] if table else separate.values():
            ledger.check_replaceable(path)
        setup = digest([model_fingerprint(options.model), thresholds, sampling])
        worker, results = FileDetector(detector, thresholds, setup, ledger), []
        for detected in worker.run(recordings):
            if separate:
                ledger.write(separate[detected.name], _encoded(form.text([detected])))
            else:
                results.append(detected)
            if options.plot:
                _plot(detected, options.plot)
        if table and results:
            ledger.write(table, _encoded(form.text(results)))
        elif results:
            sys.stdout.buffer.write(_encoded(form.text(results)))
            sys.stdout.flush()
    refuse_all(worker.faults, most=len(recordings))


def _format_named_by(out: str) -> str:
    suffix = Path(out).suffix.lower()
    if suffix in (".xls", ".xlsx", ".ods"):
        raise UserError(f"--out {out}: name it .csv or .tsv, which spreadsheets open")
    return suffix[1:] if suffix[1:] in FORMATS else "tsv"


def _outputs(options: argparse.Namespace, names: list[str]) -> tuple[Path | None, dict[str, Path]]:
    """The one output file, or else each recording's; neither for standard output."""
    out, suffix = options.out and Path(options.out), FORMATS[options.format].suffix
    if out and out.exists() and not (out.is_file() or out.is_dir()):
        raise UserError(f"{out} is no file or folder: without --out, events go to standard output")
    several_tracks = options.format == "audacity" and len(names) > 1
    if several_tracks and (not out or out.is_file()):
        raise UserError("an Audacity track is of one recording: add --out FOLDER")
    if not out or not (several_tracks or out.is_dir() or options.out.endswith(os.sep)):
        return out or None, {}
    stems = {name: str(Path(name).with_suffix("")) for name in names}
    uses = Counter(stems.values())
    return None, {
        name: out / f"{stem if uses[stem] == 1 else name}{suffix}" for name, stem in stems.items()
    }


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")  # File names need not be valid UTF-8.


def _plot(detected: Detected, folder: Path) -> None:
    from sed.reporting.pictures import pictures

    for start, png in pictures(detected):
        with atomic_path(folder / f"{detected.name}.{start}s.png") as partial:
            partial.write_bytes(png)
