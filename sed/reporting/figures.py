"""Plots: PSD-ROCs, thresholds, training curves and convergence, and the style of all pictures."""

import io
import logging
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager, get_font
from matplotlib.ticker import MaxNLocator

from sed.files import atomic_path
from sed.reporting.tables import THRESHOLD_FIGURES, TITLES, best_of, title

if TYPE_CHECKING:  # Slow to import, and pictures of detections need neither.
    from sed.reporting.experiment import History, Series
    from sed.scoring.psds import Curve, PsdRoc

log = logging.getLogger(__name__)
MOST_CLASS_CURVES = 10
MOST_POINTS = 400
FONT = "DejaVu Sans"  # Matplotlib's own.
STYLE = {
    "text.parse_math": False,  # A `$` in a name is a `$`.
    "svg.fonttype": "none",  # The browser draws the text, so every script shows.
    "svg.hashsalt": "sed",
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
COLOURS = [matplotlib.colors.to_hex(colour) for colour in matplotlib.color_sequences["tab10"]]
DASHES = ((), (4, 1.5), (1, 1.2), (5, 1.2, 1, 1.2))  # They tell lines apart on paper.


@cache
def _font_with(letter: str) -> str | None:
    fonts = (font for font in fontManager.ttflist if not font.name.startswith("Last Resort"))
    ours_first = sorted(fonts, key=lambda font: (font.name != FONT, font.name))
    return next((f.name for f in ours_first if get_font(f.fname).get_char_index(ord(letter))), None)


@contextmanager
def drawing(names: Iterable[str] = (), form: str = "png") -> Iterator[dict[str, str]]:
    """Our style, with fonts for users' `names`. It yields each name as it should be written.

    Letters that no installed font has are spelt as numbers, since boxes all look alike.
    """
    names = list(names)
    fonts = {} if form == "svg" else {c: _font_with(c) for name in names for c in name}
    lacking = {ord(letter): f"<{ord(letter):X}>" for letter, font in fonts.items() if not font}
    if lacking:
        _warn_of_fonts()
    families = [FONT, *sorted(set(filter(None, fonts.values())) - {FONT}), "sans-serif"]
    style: Any = STYLE | {"font.family": families}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield {name: name.translate(lacking) for name in names}


@cache
def _warn_of_fonts() -> None:
    log.warning(
        "warning: no installed font has some letters of the names, so the picture gives their "
        "Unicode numbers: install one, such as Noto Sans CJK, and clear Matplotlib's cache"
    )


def wrapped(name: str, width: int) -> str:
    """Names may differ only at their ends, so none is cut."""
    return textwrap.fill(name, width)


class Plot(NamedTuple):
    """For a page: an SVG for each panel, which wrap on a phone, and a legend to be set as text."""

    panels: dict[str, bytes]
    legend: list[tuple[str, dict[str, Any]]]
    caption: str = ""


def _line(number: int) -> dict[str, Any]:
    return {"color": COLOURS[number % len(COLOURS)], "dashes": DASHES[number % len(DASHES)]}


@contextmanager
def _panel(panels: dict[str, bytes], heading: str) -> Iterator[Axes]:
    """Axes that end up in `panels`. Their place is fixed, as a layout engine doubles the time."""
    with drawing():
        figure = Figure(figsize=(3.6, 2.8))
        axes = figure.add_axes((0.18, 0.17, 0.77, 0.73))
        axes.set_title(heading, y=1)
        axes.grid(color="#ececec")
        yield axes
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    panels[heading] = svg.getvalue()


def heights_at(curve: "Curve", rates: np.ndarray) -> np.ndarray:
    return np.append(0, curve[1])[np.searchsorted(curve[0], rates, side="right")]


def roc_plot(rocs: Mapping[str, "PsdRoc"], classes: Sequence[str]) -> Plot:
    """The PSD-ROCs, over the ROCs of the classes, or of the weakest ones where there are many."""
    first = next(iter(rocs.values()))
    weakest = [c for c in np.argsort(first.class_scores()) if first.classes[c].events[0]]
    lines = {label: _line(n) for n, label in enumerate(sorted(weakest[:MOST_CLASS_CURVES]))}
    overall_line: dict[str, Any] = {"color": "black", "dashes": ()}
    panels: dict[str, bytes] = {}
    for name, roc in rocs.items():
        with _panel(panels, f"{title(name)} {roc.score():.3f}") as axes:
            rates = np.linspace(0, roc.settings.max_efpr, MOST_POINTS)
            for label, line in lines.items():
                own = heights_at(roc.classes[label].curve(roc.settings.max_efpr), rates)
                axes.plot(rates, own, linewidth=1.2, **line)
            overall = heights_at(roc.curve(), rates)
            axes.plot(rates, overall, linewidth=2, **overall_line)
            axes.fill_between(rates, overall, color="black", alpha=0.06)
            axes.set(xlabel="Effective false positives an hour", xlim=(0, rates[-1]))
            axes.set(ylabel="True-positive rate", ylim=(0, 1.02))
    legend = [("PSD-ROC", overall_line), *((classes[c], line) for c, line in lines.items())]
    return Plot(panels, legend, _only("weakest", len(weakest)))


def threshold_plot(curves: pd.DataFrame, in_use: Mapping[str, float]) -> Plot:
    """From `threshold_curves`: the classes, or the commonest ones where there are many."""
    events = curves.groupby("event_label", sort=False)["events"].first()
    shown = events.index[np.sort(np.argsort(-events.to_numpy())[:MOST_CLASS_CURVES])]
    drawn = {label: curves[curves["event_label"] == label] for label in shown}
    legend = [(label, _line(number)) for number, label in enumerate(shown)]
    panels: dict[str, bytes] = {}
    for column, heading in THRESHOLD_FIGURES.items():
        with _panel(panels, heading) as axes:
            for label, line in legend:
                at, values = drawn[label]["threshold"], drawn[label][column]
                axes.plot(at, values, linewidth=1.2, **line)
                if label in in_use:
                    dot = in_use[label], np.interp(in_use[label], at, values)
                    axes.plot(*dot, "o", color=line["color"], clip_on=False, gid="in-use")
            axes.set(xlabel="Threshold", xlim=(0, 1), ylim=(0, 1.02))
            if column == "false_alarms":
                most = max(own[column].fillna(0).max() for own in drawn.values())
                axes.set_yscale("symlog", linthresh=1)
                axes.set_ylim(0, 1 + 1.2 * most)
                axes.yaxis.set_major_formatter("{x:,.0f}")
    dots = "The dots are the thresholds in use. " * bool(in_use)
    return Plot(panels, legend, dots + _only("commonest", len(events)))


def _only(kind: str, classes: int) -> str:
    some = classes > MOST_CLASS_CURVES
    return f"These are the {MOST_CLASS_CURVES} {kind} of {classes} classes." * some


def _plot_series(axes: Axes, series: "Series", **style: Any) -> None:
    """A long series is drawn as the means of runs of steps."""
    runs = np.array_split(np.array(list(series.items())), min(len(series), MOST_POINTS))
    steps, values = np.array([run.mean(axis=0) for run in runs]).T
    axes.plot(steps, values, marker="." if len(steps) < 30 else None, linewidth=1.3, **style)
    axes.set_xlabel("Step")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def training_plot(history: "History", best_step: int | None) -> Plot:
    groups = {
        "Loss": {f"Loss on {name}": own["loss"] for name, own in history.items() if "loss" in own},
        "Scores on dev": {title(k): own for k, own in history["dev"].items() if k in TITLES},
    }
    plot = Plot({}, [], "The grey line is the best step." * (best_step is not None))
    for heading in filter(groups.get, groups):
        with _panel(plot.panels, heading) as axes:
            for name, series in groups[heading].items():
                plot.legend.append((name, line := _line(len(plot.legend))))
                _plot_series(axes, series, **line)
            if best_step is not None:
                axes.axvline(best_step, color="grey", linewidth=1)
            axes.set_xlim(0, None)
    return plot


def save_convergence_figure(
    path: Path, runs: Mapping[str, Sequence["Series"]], metric: str
) -> None:
    """Every run's dev metric, in its system's colour, with a dot at its best step."""
    with drawing(runs, path.suffix.lower()[1:]) as written:
        figure = Figure(figsize=(6, 3.3 + 0.22 * len(runs)), layout="constrained")
        axes = figure.subplots()
        for number, (system, seeds) in enumerate(runs.items()):
            line, name = _line(number), f" {wrapped(written[system], 60)}"  # `_` would hide it.
            for seed, series in enumerate(seeds):
                _plot_series(axes, series, label=None if seed else name, **line)
                best = best_of(metric)(series, key=series.__getitem__)
                axes.plot(best, series[best], "o", color=line["color"], gid="best")
        axes.set(ylabel=f"{title(metric)} on dev", xlim=(0, None))
        axes.grid(color="#ececec")
        figure.legend(loc="outside lower left")
        with atomic_path(path) as partial:
            figure.savefig(partial, dpi=150)
