"""When recordings began, and in which time zone. A zone that nobody stated is never assumed."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path

from sed.errors import UserError
from sed.formats.recorders import Start, is_triggered, start_in_file, start_in_name
from sed.formats.text import a_few

log = logging.getLogger(__name__)
YEARS = range(1971, 2200)
RESET_YEARS = (1980, 2000)  # A clock that has lost its power starts again in these, or in 1970.
BY_PATTERN = "--time_pattern"
SLACK = timedelta(seconds=5)  # Between the times in a file's name and in its metadata.
OFFSET = re.compile(r"(?:UTC|GMT|Z)?(?:([-+])(\d\d?)(?::?([0-5]\d))?)?", re.IGNORECASE)
DIRECTIVES = {"Y": r"\d{4}", "j": r"\d{3}", "f": r"\d{1,6}", "z": r"(?:Z|[-+]\d\d:?\d\d)"}
DIRECTIVES |= {"b": "[A-Za-z]{3}", "p": "[AaPp][Mm]"} | dict.fromkeys("ymdHIMS", r"\d\d")


def time_zone(text: str) -> tzinfo:
    """`UTC`, `UTC+10`, `-03:30`, or a name such as `Europe/Berlin`."""
    if text and (found := OFFSET.fullmatch(text)) and int(found[2] or 0) <= 14:
        offset = timedelta(hours=int(found[2] or 0), minutes=int(found[3] or 0))
        return timezone(-offset if found[1] == "-" else offset)
    from zoneinfo import ZoneInfo

    with suppress(LookupError, ValueError, OSError):
        if "/" in text:  # CET and the like are taken for fixed offsets, and some are not.
            return ZoneInfo(text)
    raise UserError(f"{text!r} is no time zone: write UTC, UTC+10, UTC-3:30 or Europe/Berlin")


def zone_name(time: datetime) -> str:
    return "unknown" if time.tzinfo is None else str(time.tzinfo)


class TimePattern:
    """`strptime`'s directives, found anywhere in a path. `*` stands for any text."""

    def __init__(self, text: str) -> None:
        pieces = re.split(r"(%.?|\*+)", text)
        self.directives = [piece[1:] for piece in pieces if piece.startswith("%")]
        given = set(self.directives)
        dated = given & {"Y", "y"} and ({"j"} <= given or ("d" in given and given & {"m", "b"}))
        timed = "H" in given or {"I", "p"} <= given
        if not (
            dated and timed and given <= set(DIRECTIVES) and len(given) == len(self.directives)
        ):
            raise UserError(
                f"--time_pattern {text}: give the year, day and hour, as in %Y%m%d_%H%M%S, with "
                f"each of {' '.join(f'%{key}' for key in DIRECTIVES)} at most once"
            )
        if text.count("*") > 3:
            raise UserError(f"--time_pattern {text}: use at most three *")
        whole = r"(?:(?<!\d)|(?!\d))"  # A match neither begins nor ends within a number.
        self.regex = re.compile(whole + "".join(map(self._regex, pieces)) + whole)

    @staticmethod
    def _regex(piece: str) -> str:
        if piece.startswith("%"):
            return f"({DIRECTIVES[piece[1]]})"
        return "[^/]*?" if piece.startswith("*") else re.escape(piece)

    def start(self, path: Path) -> Start:
        """The last match, since a folder above the file may be named after a time too."""
        layout = " ".join(f"%{key}" for key in self.directives)
        for found in list(self.regex.finditer(path.as_posix()))[-1:]:
            with suppress(ValueError):
                return Start(datetime.strptime(" ".join(found.groups()), layout), BY_PATTERN)
        return Start(None, "no match for --time_pattern")


@dataclass(frozen=True)
class Clock:
    """`recorder_zone` is that of the starts that state none. All are converted to `shown_zone`."""

    pattern: TimePattern | None = None
    recorder_zone: tzinfo | None = None
    shown_zone: tzinfo | None = None

    def or_zones(self, recorder_zone: str | None = None, shown_zone: str | None = None) -> "Clock":
        """With these where it has none."""
        recorder, shown = (None if z is None else time_zone(z) for z in (recorder_zone, shown_zone))
        return Clock(self.pattern, self.recorder_zone or recorder, self.shown_zone or shown)

    def start_of(self, path: Path) -> Start:
        """As the recording states it."""
        if self.pattern:
            return self.pattern.start(path)
        if is_triggered(path.name):
            return Start(None, "triggered: expand it with AudioMoth's configuration app")
        named, inside = start_in_name(path.name), None
        with suppress(OSError):  # Whoever reads its audio will say what is wrong.
            inside = start_in_file(path) if path.is_file() else None
        if not (named and named.time and inside and inside.time):
            return inside or named or Start(None, "no time in its name or metadata")
        # Editors write BWF too, with the time of the export.
        first, other = (named, inside) if inside.source == "BWF" else (inside, named)
        if not _agree(named.time, inside.time):
            return first._replace(source=f"{first.source}, which the {other.source} contradicts")
        return named if named.time.tzinfo and not inside.time.tzinfo else first

    def in_zones(self, starts: Mapping[str, Start]) -> dict[str, Start]:
        settled = {name: self._in_recorder_zone(start) for name, start in starts.items()}
        if not self.shown_zone:
            return settled
        if bare := [name for name, (time, _) in settled.items() if time and not time.tzinfo]:
            raise UserError(
                f"--timezone cannot convert the start of {a_few(bare)}, which states no zone: "
                "add --recorder_zone with the one that the recorder was set to, such as UTC"
            )
        return {
            name: Start(time and time.astimezone(self.shown_zone), source)
            for name, (time, source) in settled.items()
        }

    def _in_recorder_zone(self, start: Start) -> Start:
        time, source = start
        if time and time.year not in YEARS:
            return Start(None, f"dated {time.year}, so its clock was not set")
        if time and time.year in RESET_YEARS and source != BY_PATTERN:
            mend = "if that is the year, give --time_pattern"
            return Start(None, f"dated {time.year}, so its clock was not set; {mend}")
        if not time or time.tzinfo or not self.recorder_zone:
            return start
        time = time.replace(tzinfo=self.recorder_zone)
        if time.utcoffset() != time.replace(fold=1).utcoffset():
            return Start(None, f"in an hour that {self.recorder_zone} skips or repeats")
        return Start(time, source)


def _agree(named: datetime, inside: datetime) -> bool:
    """A name without a zone may be in the metadata's, or in UTC."""
    if named.tzinfo and inside.tzinfo:
        return abs(named - inside) <= SLACK
    readings = [inside.replace(tzinfo=None)]
    if inside.tzinfo and inside.year in YEARS:
        readings.append(inside.astimezone(UTC).replace(tzinfo=None))
    return any(abs(named.replace(tzinfo=None) - reading) <= SLACK for reading in readings)


def describe_starts(starts: Mapping[str, Start]) -> None:
    """Log where the times come from and which zone they are in, and warn of what is in doubt."""
    kinds, warnings = Counter[tuple[str, str]](), defaultdict(list)
    for name, (time, source) in starts.items():
        if not time:
            warnings[f"no start ({source})"].append(name)
        elif source.endswith("contradicts"):
            mend = "; to go by the name, give --time_pattern" * (not source.startswith("name"))
            warnings[f"a start from the {source}{mend}"].append(name)
        if time:
            kinds[source.partition(",")[0], zone_name(time)] += 1
    for (source, zone), count in kinds.items():
        advice = {
            "unknown": "as the recorder's clock read, in no stated zone (--recorder_zone names it)",
            "UTC": "in UTC (for local time, add --timezone)",
        }
        log.info("Starts of %s: %s, %s.", recordings(count), source, advice.get(zone, f"in {zone}"))
    for warning, names in warnings.items():
        log.warning("warning: %s with %s: %s", recordings(len(names)), warning, a_few(names))


def recordings(count: int) -> str:
    return f"{count:,} recording{'s' * (count != 1)}"
