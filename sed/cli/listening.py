"""`detect` on a pipe, as a service runs it. Whatever ends the input, the output is whole."""

import argparse
import io
import logging
import os
import signal
import sys
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from sed.cli.clock_options import clock_of
from sed.errors import UserError
from sed.files import naming_full_disk
from sed.formats.audio.pcm import RAW_FORMATS, Encoding
from sed.formats.audio.pipe import Blocks, Pipe, read_pipe
from sed.formats.detections import LiveText
from sed.runtime.detector import Detector

log = logging.getLogger(__name__)
PIPE_BYTES = 1 << 20
SIGNALS = "SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU"
CLOCK_SLACK = 0.5  # Seconds by which a source's buffers may hold audio back.


def listen(options: argparse.Namespace, load: Callable[[], Detector]) -> None:
    _check(options)
    (given,), out = options.inputs, options.out and Path(options.out)
    zone, raw = clock_of(options).shown_zone if options.clock else None, None
    if options.sample_rate:
        subtype = RAW_FORMATS[options.raw_format or "s16"]
        raw = Encoding(options.sample_rate, options.raw_channels or 1, subtype)
    with ExitStack() as stack:
        source: Any = sys.stdin.buffer if given == "-" else stack.enter_context(open(given, "rb"))  # noqa: PTH123
        if source.isatty():
            raise UserError("live audio comes on a pipe, as in: arecord | sed-recipes detect … -")
        with suppress(ImportError, AttributeError, OSError):
            import fcntl  # A larger pipe holds the audio while the network is busy.

            fcntl.fcntl(source, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        stack.enter_context(_ended_by_signals(source))
        pipe, clock = Pipe(source), WallClock(zone)
        detector = load()
        clock.note_first_bytes(pipe)
        encoding, blocks = read_pipe(pipe, raw, "standard input" if given == "-" else given)
        stream = detector.stream(
            encoding.rate,
            delay=options.delay,
            onsets=options.onsets,
            min_seconds=options.min_seconds,
            join_seconds=options.join_seconds,
            channel=options.channel,
            channels=encoding.channels,
        )
        starts = f", and announced within {stream.onset_delay:.3g} s of their starts"
        log.info(
            "Listening. Events are printed within %.3g s of their ends%s.",
            *(stream.delay, starts * options.onsets),
        )
        if out:
            out.parent.mkdir(parents=True, exist_ok=True)
        stack.enter_context(naming_full_disk(out or Path("the output")))
        file = stack.enter_context(out.open("xb")) if out else sys.stdout.buffer
        text = LiveText(options.format, options.clock)

        def show(lines: str) -> None:
            file.write(lines.encode())
            file.flush()

        def show_events(events: np.ndarray) -> None:
            for event in stream.rules.rows(events, detector.frame_seconds) if len(events) else ():
                show(text.line(event, clock.start_for(event.onset)))

        show(text.opening)
        try:
            for block, rate in clock.following(blocks):
                show_events(stream.push_block(block, rate))
        finally:
            show_events(stream.finish())
            show(text.closing(stream.seconds))


def _check(options: argparse.Namespace) -> None:
    if len(options.inputs) > 1 or options.plot or options.format == "raven":
        raise UserError("a pipe is no file: it takes no other input, --plot or --format raven")
    if options.time_pattern or options.recorder_zone:
        raise UserError("live audio goes by this machine's clock: of the zones, give --timezone")
    if options.onsets and options.format == "audacity":
        raise UserError("an Audacity track has no place for --onsets: take another --format")
    if (options.raw_format or options.raw_channels) and not options.sample_rate:
        raise UserError("raw samples need their --sample_rate too")
    if options.out and (Path(options.out).exists() or options.out.endswith(os.sep)):
        raise UserError(f"--out {options.out}: live events cannot be made again: name a new file")


@contextmanager
def _ended_by_signals(source: io.BufferedReader) -> Iterator[None]:
    """A signal ends the input after what has arrived, and takes its effect after the block."""
    caught: list[int] = []

    def end_input(number: int, _: object) -> None:
        caught.append(number)
        if len(caught) > 1:
            return
        with TemporaryFile(buffering=0) as rest:
            with suppress(OSError):
                blocked = os.get_blocking(source.fileno())
                os.set_blocking(source.fileno(), False)
                with suppress(BlockingIOError):
                    rest.write(os.read(source.fileno(), PIPE_BYTES))
                os.set_blocking(source.fileno(), blocked)
            rest.seek(0)
            os.dup2(rest.fileno(), source.fileno())  # A read that was waiting goes on here.

    numbers = [getattr(signal, name) for name in SIGNALS if hasattr(signal, name)]
    may_handle = threading.current_thread() is threading.main_thread()
    heeded = (n for n in numbers if may_handle and signal.getsignal(n) != signal.SIG_IGN)  # nohup
    before = {number: signal.signal(number, end_input) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


class WallClock:
    """The time of day in a stream. It is set anew where the source pauses, or its clock drifts."""

    def __init__(self, zone: tzinfo | None) -> None:
        self.zone = zone
        self.places, self.starts = [0.0], [time.time()]
        """From each of these seconds on, the stream is as if it had begun at that time."""

    def note_first_bytes(self, pipe: Pipe) -> None:
        """A source that is there by the time that the model is loaded began with this program."""
        asked = time.time()
        pipe.peek(1)
        if time.time() - asked > CLOCK_SLACK:
            self.starts[0] = time.time()

    def following(self, blocks: Blocks) -> Blocks:
        seconds, asked = 0.0, time.time()
        for block, rate in blocks:
            now, length = time.time(), len(block) / rate
            start = now - seconds - length
            # Audio that had to be waited for has only just been recorded.
            if now - asked > length / 2 and abs(start - self.starts[-1]) > CLOCK_SLACK:
                self.places.append(seconds)
                self.starts.append(start)
            yield block, rate
            seconds, asked = seconds + length, time.time()

    def start_for(self, onset: float) -> datetime:
        """The start to which `onset` is to be added, in the zone that holds at the onset."""
        start = self.starts[bisect_right(self.places, onset) - 1]
        then = datetime.fromtimestamp(start + onset, UTC).astimezone(self.zone)
        return (then.astimezone(UTC) - timedelta(0, onset)).astimezone(then.tzinfo)
