"""Figures that compare methods."""

import math
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from optuna_caboil.analysis import _canvas
from optuna_caboil.analysis._canvas import describe, label
from optuna_caboil.analysis._colours import GREY, METHOD_COLOURS
from optuna_caboil.analysis._comparison import Comparison, Measure
from optuna_caboil.analysis._statistics import ENOUGH_SEEDS, FEWEST_FOR_MEDIAN, median_interval
from optuna_caboil.analysis.records import StudyRecord
from optuna_caboil.analysis.text import show

_LINE_STYLES = [(colour, dashes) for dashes in ("-", "--", "-.") for colour in METHOD_COLOURS]
_GRID_POINTS = 600


def draw_progress(comparison: Comparison) -> Figure:
    """Each method's best score against cumulative cost: the median over seeds, and its band."""
    sample = comparison.sample
    height = 4.4 + 0.1 * len(comparison.methods)
    figure, (axes,) = _canvas.panels(comparison.title, 1, 1, size=(8.6, height))
    medians, final_bands = [], []
    names = _canvas.distinct_labels(list(comparison.methods), 30)
    styles = cycle(_LINE_STYLES)
    for name, runs, (colour, dashes) in zip(names, comparison.methods.values(), styles):  # noqa: B905
        for group in [runs] if len(runs) >= FEWEST_FOR_MEDIAN else [[run] for run in runs]:
            costs, median, low, high = _band(group, comparison.floor)
            band = "95% band" if len(group) >= ENOUGH_SEEDS else "range"
            seeds = f"median of {len(group)} with {band}" if len(group) > 1 else "one search"
            text = f"{name}: {show(float(median[-1]))}, {seeds}"
            axes.fill_between(costs, low, high, step="post", color=colour, alpha=0.16, linewidth=0)
            # A leading underscore would keep a name out of the legend.
            axes.step(costs, median, dashes, where="post", color=colour, label=f" {text}")
            axes.plot(costs[-1], median[-1], "o", color=colour)
            medians.append(median)
            final_bands += [end for end in (low[-1], high[-1]) if end != comparison.floor]

    for index, target in enumerate(comparison.targets):
        axes.axhline(target, color=GREY, lw=0.7, linestyle=":", label="" if index else "Target")
    if comparison.has_area:
        horizon = f"Areas are taken up to {show(comparison.horizon)} {label(sample.cost_unit)}"
        axes.axvline(comparison.horizon, color=GREY, linewidth=0.7, label=horizon)
    keep = np.array([*comparison.targets, *final_bands])
    _canvas.focus_on_good_scores(axes, np.concatenate(medians), sample.sign, keep)
    axes.set_xlim(left=0)
    x_label = f"Cumulative cost ({label(sample.cost_unit)})"
    describe(axes, "", x_label, f"Best {label(sample.metric)} so far")
    _canvas.legend_below(axes, columns=2)
    return figure


def _band(
    runs: list[StudyRecord], floor: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Costs, the median at each, and its band. A run that has ended keeps its best score."""
    sign = runs[0].sign
    costs = np.unique(np.concatenate([run.cumulative_cost for run in runs]))
    costs = costs[np.unique(np.linspace(0, len(costs) - 1, _GRID_POINTS).round().astype(int))]
    scores = np.array([run.best_at(costs) for run in runs])
    median, *ends = median_interval(np.where(np.isnan(scores), -sign * math.inf, scores))
    begun = np.isfinite(median)
    worst = sign * np.nanmin([sign * floor, *(sign * run.first_score for run in runs)])
    low, high = (np.where(begun, np.where(np.isinf(end), worst, end), math.nan) for end in ends)
    return costs, np.where(begun, median, math.nan), low, high


def draw_measures(comparison: Comparison) -> Figure:
    """For each measure, a box plot of each method's searches."""
    size = (5.2, 1.15 + 0.3 * len(comparison.methods))
    figure, every = _canvas.panels(comparison.title, len(comparison.measures), 2, size)
    names = _canvas.distinct_labels(list(comparison.methods), 30)
    for measure, axes in zip(comparison.measures, every, strict=True):
        _draw_boxes(axes, measure, [measure.values(runs) for runs in comparison.methods.values()])
        axes.set_yticks(range(len(names)), names)
        axes.set_ylim(len(names) - 0.5, -0.5)
    return figure


def _draw_boxes(axes: Axes, measure: Measure, values: list[np.ndarray]) -> None:
    finite = np.concatenate(values)
    finite = finite[np.isfinite(finite)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
    span = (high - low) or abs(high) or 1.0
    # Runs that never got there stay in the quartiles, at a place beyond all the others.
    never = low - 0.2 * span if measure.sign > 0 else high + 0.2 * span
    for position, (runs, colour) in enumerate(zip(values, cycle(METHOD_COLOURS))):
        shown = np.where(np.isfinite(runs), runs, never)
        first, third = np.quantile(shown, [0.25, 0.75], method="nearest")
        median = float(median_interval(runs)[0])
        axes.barh(position, third - first, 0.6, first, color=colour, alpha=0.25)
        axes.vlines(median if math.isfinite(median) else never, position - 0.3, position + 0.3, "k")
        spread = np.linspace(-0.22, 0.22, len(runs) + 2)[1:-1]
        axes.plot(shown, position + spread, ".", color=colour, markersize=4)
    axes.use_sticky_edges = False
    ticks = [tick for tick in axes.get_xticks() if low - 0.03 * span <= tick <= high + 0.03 * span]
    labels = {tick: f"{tick:g}" for tick in ticks if len(finite)}
    labels |= {never: measure.missing} if len(finite) < sum(map(len, values)) else {}
    axes.set_xticks(list(labels), list(labels.values()))
    better = "higher" if measure.sign > 0 else "lower"
    describe(axes, measure.title, f"{label(measure.unit, 19)} ({better} is better)")
