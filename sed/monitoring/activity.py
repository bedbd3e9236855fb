"""Events counted by site, class and period of the clock, beside the time that was recorded."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.formats.text import a_few
from sed.intervals import touching
from sed.monitoring.clock import zone_name

log = logging.getLogger(__name__)
PERIODS = ("hour", "day", "hour_of_day")
HOUR, DAY = 3600, 86_400
STEP = 900  # Seconds. Every zone begins its hours, and changes its offset, on this grid.
MOST_YEARS, MOST_ROWS = 15, 10_000_000
OVERLAP_SHARE = 0.02  # Starts are rounded to the second, and a sampling clock drifts.


class Placed(NamedTuple):
    """A recording, in space and in time. `classes` were listened for in it; if none, all were."""

    site: str
    start: datetime
    duration: float
    lost: Sequence[tuple[float, float]] = ()
    classes: frozenset[str] = frozenset()


def activity(
    recordings: Mapping[str, Placed], events: pd.DataFrame, classes: Sequence[str], by: str
) -> pd.DataFrame:
    """A row for each site, class and period from the site's first recording to its last.

    The column `filename` of `events` has keys of `recordings`. Other events, and those of other
    classes, are left out. An event counts where it begins, and its seconds where they lie.
    """
    sites: dict[str, dict[str, Placed]] = defaultdict(dict)
    for key, one in recordings.items():
        sites[one.site][key] = one
    _check_size(sites, len(classes), by)
    labels = events["event_label"].astype("category").cat.set_categories(classes).cat.codes
    events = events.assign(label=labels.astype(int))[labels >= 0]
    at_site = pd.Series({key: one.site for key, one in recordings.items()})
    rows = events.groupby(events["filename"].map(at_site), observed=True).indices
    tables = [
        _site_table(site, sites[site], events.iloc[rows.get(site, [])], classes, by)
        for site in sorted(sites)
    ]
    return pd.concat(tables, ignore_index=True)


def _instant(time: datetime) -> float:
    """A time without a zone counts as it reads."""
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _check_size(sites: Mapping[str, Mapping[str, Placed]], classes: int, by: str) -> None:
    hours = []
    for site, own in sites.items():
        zones = {zone_name(one.start): name for name, one in own.items()}
        if len(zones) > 1:
            mend = "--recorder_zone and --timezone" if "unknown" in zones else "--timezone"
            raise UserError(
                f"the site {site} has recordings in several time zones "
                f"({a_few(f'{name} in {zone}' for zone, name in zones.items())}): add {mend}"
            )
        first = min(own, key=lambda name: _instant(own[name].start))
        last = max(own, key=lambda name: _instant(own[name].start) + own[name].duration)
        begins, ends = own[first].start, own[last].start
        hours.append((_instant(ends) + own[last].duration - _instant(begins)) / HOUR)
        if hours[-1] > MOST_YEARS * 366 * 24:
            raise UserError(
                f"the site {site} runs from {begins:%Y-%m-%d} ({first}) to "
                f"{ends:%Y-%m-%d} ({last}), over the limit of {MOST_YEARS} years: if a "
                "clock was reset, leave its recordings out with --since or --until"
            )
    periods = {"hour": sum(hours), "day": sum(hours) / 24, "hour_of_day": max(hours)}[by]
    if max(periods * classes, sum(hours)) > MOST_ROWS:
        raise UserError(
            f"{classes} classes over {sum(hours) / 24:,.0f} days of all sites pass the limit of "
            f"{MOST_ROWS:,} rows: add --by day, --classes, --since or --until"
        )


def _site_table(
    site: str, own: Mapping[str, Placed], events: pd.DataFrame, classes: Sequence[str], by: str
) -> pd.DataFrame:
    first = min((one.start for one in own.values()), key=_instant)
    origin = _instant(first.replace(hour=0, minute=0, second=0, microsecond=0)) - DAY
    starts = np.array([_instant(one.start) - origin for one in own.values()])
    durations = np.array([one.duration for one in own.values()])
    stops = starts + durations
    _warn_of_overlap(site, list(own), starts, stops)
    edges, walls = _periods(origin, starts.min(), stops.max(), first.tzinfo, by)
    recorded = _recorded(edges, starts, own.values(), classes)

    which, label = pd.Index(list(own)).get_indexer(events["filename"]), events["label"].to_numpy()
    lengths = durations[which]
    onsets = np.minimum(events["onset"].to_numpy(), lengths - np.minimum(1e-5, lengths))
    offsets = np.minimum(events["offset"].to_numpy(), lengths)
    cells = _period_of(edges, starts[which] + onsets) * len(classes) + label
    counts = np.bincount(cells, minlength=len(walls) * len(classes)).reshape(len(walls), -1)
    order, heads = touching(which * len(classes) + label, onsets, offsets)
    begins, chains = starts[which[order[heads]]], order[heads]
    ends = begins + np.maximum.reduceat(offsets[order], heads)
    seconds = _spread(edges, begins + onsets[chains], ends, label[chains], len(classes))

    if by == "hour_of_day":
        names, pooling = np.arange(24), walls.hour.to_numpy() == np.arange(24)[:, None]
        recorded, counts, seconds = (pooling @ one for one in (recorded, counts * 1.0, seconds))
    else:
        names = _period_names(walls, edges[:-1] + origin, first.tzinfo, by)
    hours = recorded.ravel().round(6) / HOUR
    heard = np.where(hours > 0, 1, np.nan)
    return pd.DataFrame(
        {
            "site": site,
            by: np.repeat(names, len(classes)),
            "event_label": np.tile(np.array(classes, object), len(names)),
            "count": pd.array(counts.ravel() * heard, "Int64"),
            "seconds": (seconds.ravel() * heard).round(3) + 0.0,
            "hours_recorded": hours.round(6) + 0.0,
            "count_per_hour": (counts.ravel() / (hours * heard)).round(3),
            "time_zone": zone_name(first),
        }
    )


def _recorded(
    edges: np.ndarray, starts: np.ndarray, recordings: Iterable[Placed], classes: Sequence[str]
) -> np.ndarray:
    """(periods, classes): the seconds that were listened to for each class."""
    kinds: dict[frozenset[str], int] = {}
    rows = []
    for start, one in zip(starts, recordings, strict=True):
        kind = kinds.setdefault(one.classes, len(kinds))
        # A stretch that runs backwards counts against the rest.
        spans = (0, one.duration), *((stop, onset) for onset, stop in one.lost)
        rows += [(start + begins, start + ends, kind) for begins, ends in spans]
    begins, ends, columns = map(np.array, zip(*rows, strict=True))
    listened = [[not kind or label in kind for label in classes] for kind in kinds]
    return _spread(edges, begins, ends, columns, len(kinds)) @ np.array(listened, float)


def _periods(
    origin: float, start: float, stop: float, zone: tzinfo | None, by: str
) -> tuple[np.ndarray, pd.DatetimeIndex]:
    """The edges of the days or hours that hold `start` to `stop`, and what the clock reads as each
    begins. Times count from `origin`. Where summer time ends, an hour comes twice."""
    grid = np.arange(0, stop + 2 * DAY, STEP).astype(int)
    instants = pd.to_datetime(grid + round(origin), unit="s", utc=True)
    walls = instants.tz_convert(zone or UTC).tz_localize(None)
    floors = walls.floor("D" if by == "day" else "h")
    begins = np.append(True, floors[1:] != floors[:-1]) | ((walls == floors) & (by != "day"))
    edges = grid[begins]
    first, last = _period_of(edges, np.array([start, max(start, stop - 1e-6)]))
    return edges[first : last + 2], walls[begins][first : last + 1]


def _period_names(
    walls: pd.DatetimeIndex, instants: np.ndarray, zone: tzinfo | None, by: str
) -> np.ndarray:
    """ISO 8601. An hour has its offset from UTC, if that is known."""
    names = np.datetime_as_string(walls.to_numpy(), "D" if by == "day" else "m").astype(object)
    if by == "day" or zone is None:
        return names
    offsets, places = np.unique(walls.as_unit("s").asi8 - instants.round(), return_inverse=True)
    texts = [
        f"{'-+'[s >= 0]}{datetime.min + timedelta(seconds=abs(s)):%H:%M}" for s in offsets.tolist()
    ]
    return names + np.array(texts, object)[places]


def _period_of(edges: np.ndarray, times: np.ndarray) -> np.ndarray:
    return np.searchsorted(edges[1:-1], times, side="right")


def _spread(
    edges: np.ndarray, starts: np.ndarray, stops: np.ndarray, columns: np.ndarray, count: int
) -> np.ndarray:
    """(periods, count): the seconds of each column's intervals in each period.

    An interval takes the periods from its start's up to its stop's, less what comes before its
    start, and with what comes before its stop. So its length costs no time.
    """
    running, rest = np.zeros((2, len(edges) - 1, count))
    for times, sign in (starts, 1), (stops, -1):
        periods = _period_of(edges, times)
        np.add.at(running, (periods, columns), sign)
        np.add.at(rest, (periods, columns), sign * (edges[periods] - times))
    return running.cumsum(axis=0) * np.diff(edges)[:, None] + rest


def _warn_of_overlap(
    site: str, names: Sequence[str], starts: np.ndarray, stops: np.ndarray
) -> None:
    order = np.argsort(starts, kind="stable")
    shared = (
        np.minimum(np.maximum.accumulate(stops[order])[:-1], stops[order][1:]) - starts[order][1:]
    )
    beyond = shared - 1 - OVERLAP_SHARE * (stops - starts)[order][1:]
    if (beyond > 0).any():
        log.warning(
            "warning: recordings of the site %s overlap in time, as %s does, and each is counted: "
            "remove any copies, or tell the recorders apart with --site",
            site,
            names[order[1 + beyond.argmax()]],
        )
