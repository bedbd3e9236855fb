"""The table of `activity` as a picture: events an hour in colour, and no recording in grey."""

import io
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.patches import Patch

from sed.reporting.figures import drawing, legend_text

MOST_SITES = 12
MOST_CLASSES = {"hour": 6, "day": 20, "hour_of_day": 20}
SILENT, UNRECORDED = "white", "#b4b4b4"
COLOURS = colormaps["YlGnBu"].with_extremes(bad=UNRECORDED, under=SILENT)


def heat_map(table: pd.DataFrame, by: str, form: str) -> bytes:
    """A row of panels for each site. By the hour, each class has a panel of days against hours."""
    sites, of_sites = _commonest(table, "site", MOST_SITES, "sites")
    classes, of_classes = _commonest(table, "event_label", MOST_CLASSES[by], "classes")
    table = table[table["site"].isin(sites) & table["event_label"].isin(classes)]
    columns = len(classes) if by == "hour" else 1
    height = 2.1 if by == "hour" else 0.9 + 0.22 * len(classes)
    with drawing(1) as (figure, _):
        figure.clear()
        figure.set_size_inches(max(8, 1.6 + 2.8 * columns), 1.1 + height * len(sites))
        panels = figure.subplots(len(sites), columns, squeeze=False)
        colours = _scale(table["count_per_hour"].to_numpy())
        for row, (site, own) in zip(panels, table.groupby("site", sort=False), strict=True):
            zone = own["time_zone"].iloc[0].replace("unknown", "the recorder's clock")
            if by == "hour":
                for panel, label in zip(row, classes, strict=True):
                    _days_by_hours(panel, own[own["event_label"] == label], colours)
                    panel.set_title(f"{_short(site)}: {_short(label)}", loc="left", fontsize=9)
                    panel.set_xlabel(f"Hour ({zone})")
                    panel.tick_params(labelleft=panel is row[0])
            else:
                _classes_by_periods(row[0], own, by, classes, colours)
                row[0].set_title(_short(site), loc="left", fontsize=10)
                row[0].set_xlabel(f"{'Day' if by == 'day' else 'Hour of the day'} ({zone})")
        bar = figure.colorbar(panels[0, 0].images[0], ax=panels, extend="max", aspect=30)
        bar.set_label("Events per hour recorded")
        keys = (SILENT, "Recorded, no event"), (UNRECORDED, "No recording")
        patches = [Patch(facecolor=colour, edgecolor="grey", label=text) for colour, text in keys]
        figure.legend(handles=patches, loc="outside lower center", ncols=2)
        if of_sites or of_classes:
            figure.suptitle(f"The busiest {' and '.join(filter(None, (of_sites, of_classes)))}")
        figure.savefig(picture := io.BytesIO(), format=form, dpi=130)
    return picture.getvalue()


def _commonest(table: pd.DataFrame, column: str, most: int, kind: str) -> tuple[list[str], str]:
    """Those with most events, and what to say of them if they are not all."""
    counts = table.groupby(column)["count"].sum().sort_values(ascending=False, kind="stable")
    return list(counts.index[:most]), f"{most} of {len(counts)} {kind}" * (len(counts) > most)


def _scale(rates: np.ndarray) -> PowerNorm:
    """A period with a sliver of recording may have any rate, so the highest do not set the top."""
    above = rates[rates > 0]
    return PowerNorm(0.5, 1e-9, np.percentile(above, 98) if len(above) else 1)


def _days_by_hours(panel: Axes, own: pd.DataFrame, colours: PowerNorm) -> None:
    hours = own["hour"].to_numpy().astype("U13").astype("datetime64[h]")
    first = hours.min().astype("datetime64[D]")
    cells = (hours - first).astype(int)
    size = (cells.max() // 24 + 1) * 24
    counts, recorded = (
        np.bincount(cells, own[column].fillna(0).to_numpy(float), size).reshape(-1, 24)
        for column in ("count", "hours_recorded")
    )
    _paint(panel, counts / np.where(recorded > 0, recorded, np.nan), colours)
    places = _spaced(len(counts), 7)
    panel.set_yticks(places + 0.5, np.datetime_as_string(first + places))
    panel.set_xticks(range(0, 25, 6))


def _classes_by_periods(
    panel: Axes, own: pd.DataFrame, by: str, classes: Sequence[str], colours: PowerNorm
) -> None:
    rates = own.pivot(index="event_label", columns=by, values="count_per_hour").loc[list(classes)]
    _paint(panel, rates.to_numpy(float), colours)
    panel.set_yticks(np.arange(len(classes)) + 0.5, list(map(_short, classes)))
    if by == "day":
        places = _spaced(rates.shape[1], 6)
        panel.set_xticks(places + 0.5, rates.columns[places])
    else:
        panel.set_xticks(range(0, 25, 3))


def _paint(panel: Axes, rates: np.ndarray, colours: PowerNorm) -> None:
    extent = (0, rates.shape[1], len(rates), 0)
    panel.imshow(rates, COLOURS, colours, aspect="auto", extent=extent, interpolation_stage="rgba")
    panel.grid(False)
    panel.spines[:].set(visible=True, color="grey")


def _spaced(count: int, most: int) -> np.ndarray:
    return np.arange(0, count, -(-count // most))


def _short(name: str) -> str:
    return legend_text(name).strip()
