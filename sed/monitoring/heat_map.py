"""The table of `activity` as a picture, in which each class has a scale of its own."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from sed.reporting.figures import drawing, wrapped

MOST_SITES = 12
MOST_CLASSES = {"hour": 6, "day": 20, "hour_of_day": 20}
LINE = 0.17  # The inches that a line of text takes.
COLOURS = ListedColormap(colormaps["YlGnBu"](np.linspace(0.2, 1, 128))).with_extremes(under="white")
SHARES = PowerNorm(0.5, 1e-9, 1)
# A plain grey would pass for a rate on paper.
UNRECORDED: dict[str, Any] = {"facecolor": "#ececec", "edgecolor": "#b4b4b4", "hatch": "////"}


def heat_map(table: pd.DataFrame, by: str, form: str) -> bytes:
    """A panel for each site. By the hour, each of its classes has one, of days against hours."""
    sites, of_sites = _commonest(table, "site", MOST_SITES, "sites")
    classes, of_classes = _commonest(table, "event_label", MOST_CLASSES[by], "classes")
    table = table[table["site"].isin(sites) & table["event_label"].isin(classes)]
    tops = {c: _top(table.loc[table["event_label"] == c, "count_per_hour"]) for c in classes}
    columns = min(len(classes), 3) if by == "hour" else 1
    rows = -(-len(classes) // columns) if by == "hour" else 1
    with drawing([*sites, *classes], form) as written:
        names = {c: wrapped(f"{written[c]} (to {top:,g}/h)", 25) for c, top in tops.items()}
        lines = 1 + max(name.count("\n") for name in names.values())
        text = LINE * lines
        height = 0.4 + (rows * (1.9 + text) if by == "hour" else 0.6 + (text + 0.05) * len(names))
        heights = [height] * len(sites) + [0.8]
        figure = Figure(figsize=(8, sum(heights) + 0.2), layout="constrained")
        *parts, foot = figure.subfigures(len(heights), squeeze=False, height_ratios=heights)[:, 0]
        for part, (site, own) in zip(parts, table.groupby("site", sort=False), strict=True):
            zone = own["time_zone"].iloc[0].replace("unknown", "the recorder's clock")
            part.suptitle(wrapped(written[site], 70), x=0.01, ha="left", size=12)
            for number, label in enumerate(classes if by == "hour" else ()):
                panel = part.add_subplot(rows, columns, number + 1)
                _days_by_hours(panel, own[own["event_label"] == label], tops[label])
                panel.set_title(names[label], loc="left")
                panel.set_xlabel(f"Hour ({zone})", size=9)
                panel.tick_params(labelleft=not number % columns)
            if by != "hour":
                _classes_by_periods(panel := part.add_subplot(), own, by, tops)
                panel.set_yticks(np.arange(len(names)) + 0.5, list(names.values()))
                panel.set_xlabel(f"{'Day' if by == 'day' else 'Hour of the day'} ({zone})")
        scale, key = foot.subplots(1, 2, width_ratios=[2, 1])
        bar = figure.colorbar(panel.images[0], scale, orientation="horizontal", extend="max")
        bar.set_ticks([1e-9, 0.1, 0.25, 0.5, 1], labels=["0", "10%", "25%", "50%", "100%"])
        bar.set_label("Detections an hour, as a share of the rate beside the class's name")
        silent = Patch(facecolor="white", edgecolor="grey", label="No detection")
        key.legend(handles=[silent, Patch(label="No recording", **UNRECORDED)], loc="center")
        key.set_axis_off()
        if of_sites or of_classes:
            figure.suptitle(f"The busiest {' and '.join(filter(None, (of_sites, of_classes)))}")
        figure.savefig(picture := io.BytesIO(), format=form, dpi=130)
    return picture.getvalue()


def _commonest(table: pd.DataFrame, column: str, most: int, kind: str) -> tuple[list[str], str]:
    """Those with most events, and what to say of them if they are not all."""
    counts = table.groupby(column)["count"].sum().sort_values(ascending=False, kind="stable")
    return list(counts.index[:most]), f"{most} of {len(counts)} {kind}" * (len(counts) > most)


def _top(rates: pd.Series) -> float:
    """A period with a sliver of recording may have any rate, so the highest do not set the top."""
    return float(f"{rates[rates > 0].quantile(0.98):.2g}") if (rates > 0).any() else 1.0


def _days_by_hours(panel: Axes, own: pd.DataFrame, top: float) -> None:
    hours = own["hour"].to_numpy().astype("U13").astype("datetime64[h]")
    first = hours.min().astype("datetime64[D]")
    cells = (hours - first).astype(int)
    size = (cells.max() // 24 + 1) * 24
    counts, recorded = (
        np.bincount(cells, own[column].fillna(0).to_numpy(float), size).reshape(-1, 24)
        for column in ("count", "hours_recorded")
    )
    _paint(panel, counts / np.where(recorded > 0, recorded, np.nan) / top)
    places = _spaced(len(counts), 7)
    panel.set_yticks(places + 0.5, np.datetime_as_string(first + places))
    panel.set_xticks(range(0, 25, 6))


def _classes_by_periods(panel: Axes, own: pd.DataFrame, by: str, tops: Mapping[str, float]) -> None:
    rates = own.pivot(index="event_label", columns=by, values="count_per_hour").loc[list(tops)]
    _paint(panel, rates.div(list(tops.values()), axis=0).to_numpy(float))
    if by == "day":
        places = _spaced(rates.shape[1], 4)
        panel.set_xticks(places + 0.5, rates.columns[places])
    else:
        panel.set_xticks(range(0, 25, 3))


def _paint(panel: Axes, shares: np.ndarray) -> None:
    extent = (0, shares.shape[1], len(shares), 0)
    panel.patch.set(**UNRECORDED)
    panel.imshow(shares, COLOURS, SHARES, aspect="auto", extent=extent, interpolation_stage="rgba")
    panel.spines[:].set(visible=True, color="grey")


def _spaced(count: int, most: int) -> np.ndarray:
    return np.arange(0, count, -(-count // most))
