"""Find events in audio files and folders, or with the input `-` in live audio on a pipe.

With --out, the same command resumes where it stopped. Bad files are listed at the end, and do not
hold up the others. A file that `detect` did not write, or that was edited since, is never replaced.
The network's scores are kept in a cache, so a run with another threshold is quick.
"""

from __future__ import annotations

import argparse
import io
import logging
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

import sed
from sed.cache import digest
from sed.cli.clock_options import add_clock_options, clock_of
from sed.cli.hardware import add_backend_options, keep_freed_memory
from sed.cli.options import Parser, boolean, positive_int
from sed.config.decoding import SAMPLING_KEYS
from sed.errors import UserError
from sed.files import exclusive, naming_full_disk
from sed.formats.audio import AudioSource, name_recordings, printable
from sed.formats.audio.pcm import read_pipe
from sed.formats.detections import FORMATS, Detected, LiveText
from sed.formats.resume_cache import FOLDER_LEDGER, Origin, ResumeCache, ledger_of
from sed.formats.score_cache import ScoreCache
from sed.formats.text import refuse_all
from sed.loading import card_of, model_folders
from sed.models.ready_made import READY_MADE
from sed.runtime.files import FileJob, Reuse, detect_files
from sed.runtime.model_card import outputs_fingerprint
from sed.runtime.pipeline import Plan
from sed.runtime.postprocessing import per_class
from sed.runtime.replay import Replay

if TYPE_CHECKING:
    from sed.formats.recorders import Start
    from sed.runtime.detector import Detector

log = logging.getLogger(__name__)
PIPE_BYTES = 1 << 20


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", metavar="INPUT", help="audio files, folders of them, or - for a pipe")
    models = f"a model's folder, or one of {', '.join(READY_MADE)}; repeat it for an ensemble"
    add("--model", required=True, action="append", help=models)
    add("--classes", nargs="+", action="extend", metavar="CLASS", help="report only these")
    add("--list_classes", action="store_true", help="only print the model's classes")
    add("--out", help="one file; or a folder (ending in /), for a file per recording")
    add("--format", choices=FORMATS, help="(default: the suffix of --out, or tsv)")
    add("--threshold", action="append", default=[], metavar="[CLASS=]VALUE", help="may be repeated")
    add("--channel", type=positive_int, help="the one to listen to, from 1 (default: their mix)")
    add("--plot", type=Path, metavar="DIR", help="draw the events over spectrograms, in DIR")
    add(
        "--clock", type=boolean, help="add each onset's clock time; the next three options imply it"
    )
    add_clock_options(parser)
    add(
        "--cache_gb",
        type=_gigabytes,
        default=os.environ.get("SED_CACHE_GB") or "2",
        help="of scores kept for other thresholds (default: $SED_CACHE_GB, or 2)",
    )
    add("--sample_rate", type=positive_int, help="of raw 16-bit mono samples on the pipe")
    add("--delay", type=float, metavar="SECONDS", help="print live events sooner than by default")
    add_backend_options(parser)
    for key in SAMPLING_KEYS:
        add(f"--{key}", type=positive_int, help="for a diffusion decoder (default: the model's)")


def _gigabytes(text: str) -> float:
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise argparse.ArgumentTypeError(
        f"expected a number from 0 up, here or in SED_CACHE_GB: {text!r}"
    )


def run(options: argparse.Namespace) -> None:
    if options.list_classes:
        classes = card_of(options.model).classes
        _print("".join(f"{label}\n" for label in classes), sys.stdout.buffer)
        return
    options.inputs = options.inputs or _inputs_after(options.classes or [])
    keep_freed_memory()
    options.format = options.format or _format_named_by(options.out or "")
    if options.clock and options.format == "audacity":
        raise UserError("an Audacity track has no place for --clock: take another --format")
    if options.clock is None:
        options.clock = bool(options.time_pattern or options.recorder_zone or options.timezone)
    if "-" in options.inputs:
        _listen(options)
    elif options.sample_rate or options.delay is not None:
        raise UserError("--sample_rate and --delay are for live audio, with the input -")
    else:
        _detect_in_files(options)


def _inputs_after(classes: list[str]) -> list[str]:
    """Take back the inputs that `--classes` swallowed: the last word, and the paths before it."""
    if len(classes) < 2:
        raise UserError("no INPUT is given: name audio files or folders, or - for a pipe")
    inputs = [classes.pop()]
    while len(classes) > 1 and Path(last := classes[-1]).exists():
        if Path(last).is_dir() and os.sep not in last:  # Folders are often named after classes.
            break
        inputs.insert(0, classes.pop())
    return inputs


def _sampling(options: argparse.Namespace) -> dict[str, int]:
    return {key: getattr(options, key) for key in SAMPLING_KEYS if getattr(options, key)}


def _load(options: argparse.Namespace) -> tuple[Detector, dict[str, float]]:
    """The model, and the thresholds that were asked for."""
    detector = sed.load(
        options.model,
        options.device,
        trust_code=options.trust_code,
        backend=options.backend,
        classes=options.classes,
        **_sampling(options),
    )
    return detector, per_class(options.threshold, detector.classes, "--threshold")


def _detect_in_files(options: argparse.Namespace) -> None:
    recordings = name_recordings([Path(given) for given in options.inputs])
    table, separate = _outputs(options, list(recordings))
    starts = _starts(options, recordings)
    detector, thresholds = _load(options)
    plan = detector.plan(thresholds)

    def detected(job: FileJob) -> Detected:
        return job.detected(plan, starts[job.name].time if starts else None)

    def text_of(jobs: list[FileJob]) -> str:
        return FORMATS[options.format].text(list(map(detected, jobs)), options.clock)

    def note_on(jobs: list[FileJob]) -> object:
        from sed.formats.coverage import Covered, as_note

        covered = (Covered(printable(j.name), j.path, j.duration, starts[j.name]) for j in jobs)
        return as_note(covered, detector.classes)

    with ExitStack() as stack:
        ledger = None
        if memory := Path(options.out, FOLDER_LEDGER) if separate else table and ledger_of(table):
            stack.enter_context(exclusive(table or memory))
            ledger = stack.enter_context(closing(ResumeCache(memory)))
            if table:
                ledger.check_replaceable(table)
            for name, path in separate.items():
                ledger.check_replaceable(path, recordings[name])
        reuse = stack.enter_context(_reusing(options, plan, ledger))
        jobs = [
            FileJob(name, AudioSource(path, channel=options.channel), reuse)
            for name, path in recordings.items()
        ]
        for job in stack.enter_context(closing(detect_files(plan, jobs))):
            if ledger and separate:
                origin = Origin(job.path, job.identity)
                ledger.write(separate[job.name], text_of([job]).encode(), note_on([job]), origin)
            if options.plot:
                from sed.reporting.spectrograms import write_pictures

                write_pictures(detected(job), options.plot / job.name)
        good = [job for job in jobs if not job.fault]
        if good and ledger and table:
            ledger.write(table, text_of(good).encode(), note_on(good))
        elif good and not separate:
            _print(text_of(good), sys.stdout.buffer)
    detector.warn_of_missing_band(good)
    refuse_all([job.fault for job in jobs if job.fault], most=len(jobs))


def _starts(options: argparse.Namespace, recordings: dict[str, Path]) -> dict[str, Start]:
    """They are read only if they are shown, or noted for `summarise`."""
    if not (options.clock or options.out or options.format == "json"):
        return {}
    from sed.monitoring.clock import describe_starts

    clock = clock_of(options)
    starts = clock.in_zones({name: clock.start_of(path) for name, path in recordings.items()})
    if options.clock:
        describe_starts({printable(name): start for name, start in starts.items()})
    return starts


@contextmanager
def _reusing(
    options: argparse.Namespace, plan: Plan, ledger: ResumeCache | None
) -> Iterator[Reuse]:
    choices = [sed.__version__, options.backend, plan.classes, _sampling(options)]
    model = list(map(outputs_fingerprint, model_folders(options.model)))
    rules = [vars(rule) for rule in plan.rules.by_class.values()]
    reuse = Reuse(ledger, digest([model, choices, rules]))
    if not options.cache_gb or options.trust_code:  # Such code may lie anywhere, and change.
        yield reuse
        return
    runner = [type(plan.predictor.backend).__name__, options.device, _state_of_code()]
    with closing(ScoreCache(options.cache_gb * 1e9)) as scores:
        yield reuse._replace(replay=Replay(scores, plan, digest([model, choices, runner])))


def _state_of_code() -> list[int]:
    """In a checkout, the code changes without a new version."""
    home = Path(sed.__file__).parent
    folders = (home / name for name in ("formats", "runtime", "models", "diffusion", "config"))
    return sorted(file.stat().st_mtime_ns for folder in folders for file in folder.rglob("*.py"))


def _listen(options: argparse.Namespace) -> None:
    out = options.out and Path(options.out)
    if len(options.inputs) > 1 or options.plot or options.clock or options.format == "raven":
        raise UserError(
            "the input - is no file: it takes no other input, --plot, --clock or --format raven"
        )
    if out and (out.exists() or options.out.endswith(os.sep)):
        raise UserError(f"--out {out}: live events cannot be made again, so name a new file")
    pipe = cast(io.BufferedIOBase, sys.stdin.buffer)
    if pipe.isatty():
        raise UserError("the input - reads a pipe, as in: arecord | sed-recipes detect --model M -")
    with suppress(ImportError, AttributeError, OSError):
        import fcntl  # Where a pipe can be enlarged, it holds the audio while the network is busy.

        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
    detector, thresholds = _load(options)
    encoding, blocks = read_pipe(pipe, options.sample_rate)
    stream = detector.stream(
        encoding.rate,
        thresholds,
        delay=options.delay,
        channel=options.channel,
        channels=encoding.channels,
    )
    log.info("Listening. Events are printed within %.2f s of their ends.", stream.delay)
    text, interrupted = LiveText(options.format, "-"), False
    with ExitStack() as stack:
        if out:
            out.parent.mkdir(parents=True, exist_ok=True)
        stack.enter_context(naming_full_disk(out or Path("the output")))
        file = stack.enter_context(out.open("xb")) if out else sys.stdout.buffer
        _print(text.opening, file)
        while True:
            try:
                block = next(blocks)
            except (StopIteration, KeyboardInterrupt) as end:  # Ctrl-C loses no event.
                interrupted = isinstance(end, KeyboardInterrupt)
                break
            if len(events := stream.push_block(block)):
                _print(text.lines(stream.plan.detections(events)), file)
        _print(text.lines(stream.plan.detections(stream.finish())), file)
        _print(text.closing(stream.seconds), file)
    if interrupted:
        raise KeyboardInterrupt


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


def _print(text: str, file: IO[bytes]) -> None:
    file.write(text.encode())
    file.flush()
