"""Find events in audio files and folders, or in live audio on a pipe, such as the input `-`.

The network's scores are kept, so the same command resumes where it stopped, and another threshold
is quick. Bad files are listed at the end, and do not hold up the others. A file that `detect` did
not write, or that was edited since, is never replaced.
"""

import argparse
import logging
import os
import sys
from collections import Counter
from collections.abc import Generator, Mapping
from contextlib import closing, nullcontext, suppress
from functools import cache
from pathlib import Path

import numpy as np

from sed.cache import file_identity
from sed.cli.clock_options import add_clock_options, clock_of
from sed.cli.model_options import add_model_options, add_sampling_options, open_model, sampling_of
from sed.cli.options import Parser, boolean, positive_int
from sed.errors import UserError
from sed.files import exclusive, move_aside
from sed.formats.audio import AudioInfo, AudioSource, name_recordings, printable, probe_audio
from sed.formats.audio.pcm import RAW_FORMATS
from sed.formats.detections import FORMATS, Detected
from sed.formats.manifest import DamagedManifestError, Listened, Manifest, Manifests, hidden_beside
from sed.formats.recorders import Start
from sed.formats.text import refuse_all
from sed.labels.classes import find_class, named_classes, read_class_map
from sed.loading import scores_identity, shared_classes
from sed.progress import progress
from sed.runtime.detector import Detector
from sed.runtime.postprocessing import PostProcessing
from sed.runtime.score_cache import ScoreCache

log = logging.getLogger(__name__)
LIVE_OPTIONS = "sample_rate", "raw_format", "raw_channels", "delay", "onsets"


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("inputs", nargs="*", metavar="INPUT", help="audio files, folders of them, or - for a pipe")
    add_model_options(parser)
    add("--encoding", metavar="NAME", help="of a --class_map that is not Unicode, such as cp1252")
    add("--classes", nargs="+", action="extend", metavar="CLASS", help="report only these")
    add("--list_classes", action="store_true", help="only print the model's classes")
    for name, meaning in (
        ("--join_seconds", "join a class's events that are up to this far apart"),
        ("--min_seconds", "drop events that are shorter, after any joining"),
    ):
        add(name, type=_not_negative, default=0.0, metavar="SECONDS", help=meaning)
    add("--out", help="one file; or a folder (ending in /), for a file per recording")
    add("--format", choices=FORMATS, help="(default: the suffix of --out, or tsv)")
    add("--channel", type=positive_int, help="the one to listen to, from 1 (default: their mix)")
    add("--plot", type=Path, metavar="DIR", help="draw the events over spectrograms, in DIR")
    add("--clock", type=boolean, help="add each onset's clock time; the next three imply it")
    add_clock_options(parser)
    add(
        "--cache_gb",
        type=_not_negative,
        default=os.environ.get("SED_CACHE_GB") or "2",
        help="of scores kept for other thresholds (default: $SED_CACHE_GB, or 2)",
    )
    add_sampling_options(parser)
    add = parser.add_argument_group("live audio").add_argument
    add("--delay", type=float, metavar="SECONDS", help="print events sooner than by default")
    add("--onsets", type=boolean, default=False, help="also print a row as each event begins")
    add("--sample_rate", type=positive_int, help="of raw samples, which have no header")
    add("--raw_format", choices=RAW_FORMATS, help="of those, little-endian (default: s16)")
    add("--raw_channels", type=positive_int, metavar="N", help="of those (default: 1)")


def _not_negative(text: str) -> float:
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number from 0 up, not {text!r}")


def run(options: argparse.Namespace) -> None:
    if options.list_classes:
        classes = dict.fromkeys(_mapped(options).values()) or shared_classes(options.model)
        _print("".join(f"{label}\n" for label in classes))
        return
    options.inputs = options.inputs or _inputs_after(options.classes or [])
    options.format = options.format or format_named_by(options.out or "")
    if options.clock and options.format == "audacity":
        raise UserError("an Audacity track has no place for --clock: take another --format")
    if options.clock is None:
        options.clock = bool(options.time_pattern or options.recorder_zone or options.timezone)
    if any(map(_is_pipe, options.inputs)):
        from sed.cli.listening import listen

        listen(options, lambda: _load(options))
    elif live := [key for key in LIVE_OPTIONS if getattr(options, key)]:
        raise UserError(f"--{live[0]} is for live audio, with the input -")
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


def format_named_by(out: str) -> str:
    suffix = Path(out).suffix.lower()
    if suffix in (".xls", ".xlsx", ".ods"):
        raise UserError(f"--out {out}: name it .csv or .tsv, which spreadsheets open")
    return suffix[1:] if suffix[1:] in FORMATS else "tsv"


def _is_pipe(given: str) -> bool:
    return given == "-" or Path(given).is_fifo() or Path(given).is_char_device()


def _mapped(options: argparse.Namespace) -> dict[str, str]:
    """The model's classes that `--class_map` keeps, or that are named beside it, and the user's."""
    if not options.class_map:
        return {}
    classes = shared_classes(options.model)
    names = read_class_map(options.class_map, classes, (), options.encoding, complete=True).detected
    ours = list(dict.fromkeys(names.values()))
    others = [label for label in classes if label not in names and not find_class(label, ours)]
    named = (find_class(entry.rpartition("=")[0], others) for entry in options.threshold)
    wanted = {*ours, *named}
    if options.classes:
        wanted = set(named_classes(options.classes, ours + others))
    names |= {label: label for label in others}
    return {label: name for label, name in names.items() if name in wanted}


def _load(options: argparse.Namespace) -> Detector:
    names = _mapped(options)
    return open_model(options, list(names) or options.classes, names)


def _detect_in_files(options: argparse.Namespace) -> None:
    paths = name_recordings([Path(given) for given in options.inputs])
    stated, shown = _starts(options, paths)
    out, faults, done = Output(options, paths), list[str](), {}
    with exclusive(out.scores) if out.scores else nullcontext():
        out.check()
        detector = _load(options)
        rules = detector.rules(None, options.min_seconds, options.join_seconds)
        model = scores_identity(options.model, detector), options.device, sampling_of(options)
        scores = ScoreCache(model, rules, options.cache_gb * 1e9, out.scores)
        sources = {name: AudioSource(path, channel=options.channel) for name, path in paths.items()}
        with closing(_events(detector, rules, sources, scores, faults)) as running:
            for name, events, info in running:
                facts = printable(name), paths[name], info.duration
                highest = min(info.sample_rate, detector.sample_rate) / 2
                rows = rules.rows(events, detector.frame_seconds)
                detected = Detected(*facts, highest, rows, options.channel, shown[name].time)
                listened = Listened(*facts, stated[name], info.lost, options.channel)
                if out.files:
                    listened = listened._replace(identity=file_identity(paths[name]))
                    out.write(out.files[name], [(detected, listened)], rules)
                else:
                    done[name] = detected, listened
                if options.plot:
                    from sed.reporting.spectrograms import write_pictures

                    write_pictures(detected, options.plot / name)
        if done:
            out.write(out.table, [done[name] for name in paths if name in done], rules)
    if hits := len(scores.hits):
        log.info("%d of %d files had their scores in the cache: skipped", hits, len(paths))
    refuse_all(faults, most=len(paths))


def _events(
    detector: Detector,
    rules: PostProcessing,
    sources: Mapping[str, AudioSource],
    scores: ScoreCache,
    faults: list[str],
) -> Generator[tuple[str, np.ndarray, AudioInfo], None, None]:
    """With a progress bar, on which a long recording moves as it is heard."""
    shape, shares = "{l_bar}{bar}| {elapsed}<{remaining}", dict[str, float]()

    @cache
    def duration_of(name: str) -> float:
        with suppress(UserError, OSError):  # Its own reading reports that.
            return probe_audio(sources[name]).duration
        return np.inf

    def heard(name: str, seconds: float) -> None:
        share = min(seconds / duration_of(name), 1 - shares[name]) if name in shares else 0
        shares[name] = shares.get(name, 0) + share
        bar.update(share)

    with progress(None, "Detecting", total=len(sources), bar_format=shape) as bar:
        pieces = detector.outputs(sources, faults.append, None if bar.disable else heard, scores)
        with closing(pieces):
            for found in detector.events(pieces, rules):
                bar.update(1 - shares.pop(found[0], 0))
                yield found


def _starts(
    options: argparse.Namespace, paths: dict[str, Path]
) -> tuple[dict[str, Start], dict[str, Start]]:
    """As the recordings state them, and in the user's zones. They are read only if of use."""
    if not (options.clock or options.out or options.format == "json"):
        return (unread := dict.fromkeys(paths, Start(None, ""))), unread
    from sed.monitoring.clock import describe_starts

    clock = clock_of(options)
    shown = clock.in_zones(stated := {name: clock.start_of(path) for name, path in paths.items()})
    if options.clock:
        describe_starts({printable(name): start for name, start in shown.items()})
    return stated, shown


class Output:
    """Where the events go: a file for each recording, one `table`, or else standard output."""

    def __init__(self, options: argparse.Namespace, paths: Mapping[str, Path]) -> None:
        self.options, self.paths, self.format = options, paths, FORMATS[options.format]
        self.manifests, self.files = Manifests(), dict[str, Path]()
        inputs = (Path(os.path.normpath(Path(one).absolute())) for one in options.inputs)
        self.root = Path(os.path.commonpath([p if p.is_dir() else p.parent for p in inputs]))
        self.table = out = Path(options.out) if options.out else None
        if out and out.exists() and not (out.is_file() or out.is_dir()):
            raise UserError(f"{out} is no file or folder: without --out, events are printed")
        several_tracks = options.format == "audacity" and len(paths) > 1
        if several_tracks and (not out or out.is_file()):
            raise UserError("an Audacity track is of one recording: add --out FOLDER")
        if out and (several_tracks or out.is_dir() or options.out.endswith(os.sep)):
            stems = {name: str(Path(name).with_suffix("")) for name in paths}
            uses, self.table = Counter(stems.values()), None
            for name, stem in stems.items():
                self.files[name] = out / f"{stem if uses[stem] == 1 else name}{self.format.suffix}"
        self.scores = out and (hidden_beside(out, "scores") if self.table else out / ".scores")
        """For those that do not fit in the cache."""

    def check(self) -> None:
        """Refuse now what would be refused after the work."""
        if self.table:
            self._check(self.table)
        for name, file in self.files.items():
            self._check(file, self.paths[name])

    def write(
        self, file: Path | None, done: list[tuple[Detected, Listened]], rules: PostProcessing
    ) -> None:
        options = self.options
        text = self.format.text([detected for detected, _ in done], options.clock)
        if not file:
            _print(text)
            return
        if file.exists() and file.read_bytes() != text.encode():
            try:
                if not (self.manifests.is_ours(file) or self._is_blank(file)):
                    raise _not_ours(file)
            except DamagedManifestError:
                log.warning("%s may hold your changes: moved to %s", file, move_aside(file).name)
        settings = {key: getattr(options, key) for key in ("model", "min_seconds", "join_seconds")}
        zones = options.recorder_zone, options.timezone
        manifest = Manifest(
            [one for _, one in done], rules.class_thresholds, *zones, settings, self.root
        )
        self.manifests.write(file, text, manifest)

    def _check(self, file: Path, recording: Path | None = None) -> None:
        """A file that has lost its manifest may yet turn out to be the very same as the new one."""
        if not file.exists() or self._is_blank(file):
            return
        try:
            manifest = self.manifests.of(file)
        except DamagedManifestError:
            return
        if not manifest:
            if not file.read_bytes().startswith(self.format.text([]).rstrip("]\n").encode()):
                raise _not_ours(file)
        elif manifest.edited and not self.manifests.is_ours(file):
            raise _not_ours(file)
        elif recording and recording.is_file():
            before = manifest.recordings[0]
            if before.path != recording and before.identity != file_identity(recording):
                raise UserError(
                    f"{file} holds the events of {before.path}, and would be replaced by those of "
                    f"{recording}: take another --out, or give both inputs in one command"
                )

    def _is_blank(self, file: Path) -> bool:
        """An empty Audacity track is not: it says that there is no event."""
        return not file.stat().st_size and bool(self.format.text([]))


def _not_ours(file: Path) -> UserError:
    return UserError(
        f"{file} exists, and is not as `detect` left it: move it, or take another --out"
    )


def _print(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
