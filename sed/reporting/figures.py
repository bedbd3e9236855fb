"""Plots: PSD-ROCs, thresholds, training curves and convergence."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sed.files import atomic_path
from sed.reporting.experiment import History, Series
from sed.reporting.tables import THRESHOLD_FIGURES, TITLES, title
from sed.scoring.psds import Curve, PsdRoc

MOST_CLASS_CURVES = 10
MOST_POINTS = 400


@contextmanager
def drawing(panels: int, width: float = 4.6) -> Iterator[tuple[Figure, list[Axes]]]:
    style = {
        "text.parse_math": False,  # A `$` in a name is a `$`.
        "svg.fonttype": "none",  # The browser draws the text, so every script shows.
        "svg.hashsalt": "sed",
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.color": "#ececec",
        "legend.frameon": False,
    }
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(width * panels + 1.8, 3.3), layout="constrained")
        yield figure, list(figure.subplots(1, panels, squeeze=False)[0])


def as_svg(figure: Figure) -> bytes:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()


def legend_text(name: str) -> str:
    shown = name if len(name) <= 32 else name[:31] + "…"
    return " " + shown  # Matplotlib hides a label that begins with `_`.


def class_legend(figure: Figure, heading: str, classes: int) -> None:
    """`heading` says which classes are drawn, if not all are."""
    entries, partly = figure.axes[0].get_legend_handles_labels(), classes > MOST_CLASS_CURVES
    figure.legend(*entries, loc="outside right center", title=heading if partly else None)


def heights_at(curve: Curve, rates: np.ndarray) -> np.ndarray:
    return np.append(0, curve[1])[np.searchsorted(curve[0], rates, side="right")]


def roc_figure(rocs: Mapping[str, PsdRoc], classes: Sequence[str]) -> bytes:
    """The PSD-ROCs, over the ROCs of the classes, or of the weakest ones where there are many."""
    first = next(iter(rocs.values()))
    weakest = [c for c in np.argsort(first.class_scores()) if first.classes[c].events[0]]
    with drawing(len(rocs)) as (figure, panels):
        for panel, (name, roc) in zip(panels, rocs.items(), strict=True):
            rates = np.linspace(0, roc.settings.max_efpr, MOST_POINTS)
            for label in sorted(weakest[:MOST_CLASS_CURVES]):
                own = heights_at(roc.classes[label].curve(roc.settings.max_efpr), rates)
                panel.plot(rates, own, linewidth=1, label=legend_text(classes[label]))
            overall = heights_at(roc.curve(), rates)
            panel.plot(rates, overall, color="black", linewidth=2, label=" PSD-ROC")
            panel.fill_between(rates, overall, color="black", alpha=0.06)
            panel.set(
                title=f"{title(name)} {roc.score():.3f}",
                xlabel="Effective false positives per hour",
                ylabel="True-positive rate",
                xlim=(0, rates[-1]),
                ylim=(0, 1.02),
            )
        class_legend(figure, "Weakest classes", len(weakest))
        return as_svg(figure)


def threshold_figure(curves: pd.DataFrame) -> bytes:
    """From `threshold_curves`: the classes, or the commonest ones where there are many."""
    events = curves.groupby("event_label", sort=False)["events"].first()
    with drawing(len(THRESHOLD_FIGURES), width=3.1) as (figure, panels):
        for label in events.index[np.sort(np.argsort(-events.to_numpy())[:MOST_CLASS_CURVES])]:
            own = curves[curves["event_label"] == label]
            for panel, column in zip(panels, THRESHOLD_FIGURES, strict=True):
                panel.plot(own["threshold"], own[column], linewidth=1, label=legend_text(label))
        for panel, heading in zip(panels, THRESHOLD_FIGURES.values(), strict=True):
            panel.set(title=heading, xlabel="Threshold", xlim=(0, 1), ylim=(0, 1.02))
        panels[-1].set_yscale("symlog", linthresh=1)
        rates = np.nan_to_num([line.get_ydata() for line in panels[-1].lines])
        panels[-1].set_ylim(0, 1 + 1.2 * rates.max())
        panels[-1].yaxis.set_major_formatter("{x:,.0f}")
        class_legend(figure, "Commonest classes", len(events))
        return as_svg(figure)


def plot_series(panel: Axes, series: Series, label: str | None, color: str | None = None) -> None:
    """A long series is drawn as the means of runs of steps."""
    runs = np.array_split(np.array(list(series.items())), min(len(series), MOST_POINTS))
    steps, values = np.array([run.mean(axis=0) for run in runs]).T
    marker = "." if len(steps) < 30 else None
    panel.plot(steps, values, label=label, color=color, marker=marker, linewidth=1.3)
    panel.set_xlabel("Step")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))


def training_figure(history: History, best_step: int | None) -> bytes | None:
    losses = {split: own["loss"] for split, own in history.items() if "loss" in own}
    scores = {title(name): series for name, series in history["dev"].items() if name in TITLES}
    groups = {name: own for name, own in (("Loss", losses), ("Dev scores", scores)) if own}
    if not groups:
        return None
    with drawing(len(groups)) as (figure, panels):
        for panel, (heading, group) in zip(panels, groups.items(), strict=True):
            for name, series in group.items():
                plot_series(panel, series, name)
            if best_step is not None:
                panel.axvline(best_step, color="grey", linestyle=":", label="best step")
            panel.set(title=heading, xlim=(0, None))
            panel.legend()
        return as_svg(figure)


def save_convergence_figure(path: Path, runs: Mapping[str, Sequence[Series]], metric: str) -> None:
    """Every run's dev metric, in its system's colour, with its best step dotted."""
    with drawing(1, width=6) as (figure, (panel,)):
        for number, (system, seeds) in enumerate(runs.items()):
            for seed, series in enumerate(seeds):
                plot_series(panel, series, None if seed else f" {system}", f"C{number}")
                best = max(series, key=series.__getitem__)
                panel.axvline(best, color=f"C{number}", linestyle=":", linewidth=1)
                panel.plot(best, series[best], "o", color=f"C{number}")
        panel.set(ylabel=f"{title(metric)} on dev", xlim=(0, None))
        figure.legend(loc="outside right center")
        with atomic_path(path) as partial:
            figure.savefig(partial, dpi=150)
