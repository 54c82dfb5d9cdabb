"""Figures that compare methods."""

import math
from itertools import cycle

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, ScalarFormatter

from optuna_caboil.analysis import _canvas
from optuna_caboil.analysis._canvas import BEST_MARK, COLOURS, GREY, describe, label
from optuna_caboil.analysis._comparison import Comparison, Measure
from optuna_caboil.analysis._statistics import ENOUGH_SEEDS, median_interval
from optuna_caboil.analysis.records import StudyRecord
from optuna_caboil.analysis.text import show

_LINE_STYLES = [(colour, dashes) for dashes in ("-", "--", "-.") for colour in COLOURS]
_GRID_POINTS = 600


def draw_progress(comparison: Comparison) -> Figure:
    """Each method's best score against cumulative cost: the median over seeds, and its band."""
    sample = comparison.sample
    height = 4.4 + 0.1 * len(comparison.methods)
    figure, (axes,) = _canvas.panels(comparison.title, 1, 1, size=(8.6, height))
    handles: list[Artist] = []
    medians = []
    names = _canvas.distinct_labels(list(comparison.methods), 30)
    for name, runs, (colour, dashes) in zip(
        names, comparison.methods.values(), cycle(_LINE_STYLES)
    ):
        costs, median, low, high = _band(runs, comparison.floor)
        band = "95% band" if len(runs) >= ENOUGH_SEEDS else "range"
        seeds = f"median of {len(runs)} with {band}" if len(runs) > 1 else "one search"
        text = f"{name}: {show(float(median[-1]))}, {seeds}"
        axes.fill_between(costs, low, high, step="post", color=colour, alpha=0.16, linewidth=0)
        handles += axes.step(costs, median, dashes, where="post", color=colour, label=text)
        axes.plot(costs[-1], median[-1], color=colour, **BEST_MARK)
        medians.append((median, high[-1], low[-1]))

    for target in comparison.targets:
        line = axes.axhline(target, color=GREY, linewidth=0.7, linestyle=":", label="Target")
    if comparison.targets:
        handles.append(line)
    horizon = f"Areas are taken up to {show(comparison.horizon)} {label(sample.cost_unit)}"
    handles.append(axes.axvline(comparison.horizon, color=GREY, linewidth=0.7, label=horizon))

    ends = [end for _, *final_band in medians for end in final_band]
    keep = np.array([*comparison.targets, *(end for end in ends if end != comparison.floor)])
    scores = np.concatenate([median for median, _, _ in medians])
    _canvas.focus_on_good_scores(axes, scores, sample.sign, keep)
    axes.set_xlim(left=0)
    x_label = f"Cumulative cost ({label(sample.cost_unit)})"
    describe(axes, "", x_label, f"Best {label(sample.metric)} so far")
    _canvas.legend_below(axes, handles)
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
    """For each measure, a box plot of the runs beside a bar plot of the medians."""
    size = (5.2, 1.15 + 0.3 * len(comparison.methods))
    figure, every = _canvas.panels(comparison.title, 2 * len(comparison.measures), 2, size)
    for measure, boxes, bars in zip(comparison.measures, every[::2], every[1::2], strict=True):
        values = [measure.values(runs) for runs in comparison.methods.values()]
        _draw_boxes(boxes, measure, values)
        _draw_bars(bars, measure, values)
        positions = range(len(values))
        boxes.set_yticks(positions, _canvas.distinct_labels(list(comparison.methods), 30))
        bars.set_yticks([])
        for axes in (boxes, bars):
            axes.set_ylim(len(values) - 0.5, -0.5)
            # The default puts a factor such as 1e8 in the corner, on top of the axis label.
            usual = 1e-4 < np.abs(axes.get_xlim()).max() < 1e6
            if not usual and isinstance(axes.xaxis.get_major_formatter(), ScalarFormatter):
                axes.xaxis.set_major_formatter(EngFormatter())
    return figure


def _axis_label(measure: Measure) -> str:
    unit = label(measure.unit, 19)
    quantity = {"area": f"Mean best {unit}", "final_best": unit}.get(measure.key, f"Cost ({unit})")
    return f"{quantity}; {'higher' if measure.sign > 0 else 'lower'} is better"


def _draw_boxes(axes: Axes, measure: Measure, values: list[np.ndarray]) -> None:
    finite = np.concatenate(values)
    finite = finite[np.isfinite(finite)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 1.0)
    span = (high - low) or abs(high) or 1.0
    # Runs that never got there stay in the quartiles, at a place beyond all the others.
    never = low - 0.2 * span if measure.sign > 0 else high + 0.2 * span
    for position, (runs, colour) in enumerate(zip(values, cycle(COLOURS))):
        shown = np.where(np.isfinite(runs), runs, never)
        quartiles = np.quantile(shown, [0.25, 0.75], method="nearest")
        median = float(median_interval(runs)[0])
        box = {"q1": quartiles[0], "q3": quartiles[1], "whislo": shown.min(), "whishi": shown.max()}
        axes.bxp(
            [box | {"med": median if math.isfinite(median) else never}],
            [position],
            widths=0.6,
            orientation="horizontal",
            showfliers=False,
            manage_ticks=False,
            patch_artist=True,
            boxprops={"facecolor": (colour, 0.25), "edgecolor": colour},
            medianprops={"color": "black"},
        )
        spread = np.linspace(-0.22, 0.22, len(runs) + 2)[1:-1]
        axes.plot(shown, position + spread, ".", color=colour, markersize=4)
    if len(finite) < sum(map(len, values)):
        ticks = [t for t in axes.get_xticks() if low - 0.03 * span <= t <= high + 0.03 * span]
        ticks = ticks if len(finite) else []
        axes.set_xticks([*ticks, never], [*(f"{tick:g}" for tick in ticks), _never(measure)])
    describe(axes, f"{measure.title}: each search", _axis_label(measure))


def _draw_bars(axes: Axes, measure: Measure, values: list[np.ndarray]) -> None:
    intervals = np.array([median_interval(runs) for runs in values])
    finite = intervals[np.isfinite(intervals)]
    left, right = min(finite.min(initial=0), 0), max(finite.max(initial=0), 0)
    reach = 0.08 * ((right - left) or 1.0)
    best = (measure.sign * intervals[:, 0]).max()
    texts = []
    for position, ((median, *ends), runs) in enumerate(zip(intervals, values, strict=True)):
        reached = int(np.isfinite(runs).sum())
        text = show(float(median)) if math.isfinite(median) else _never(measure)
        if math.isfinite(median):
            axes.barh(position, median, 0.6, color=COLOURS[position % len(COLOURS)], alpha=0.7)
            shown = np.clip(ends, left - reach, right + reach)
            axes.plot(shown, [position] * 2, color="black", linewidth=1)
            for end, at, arrow in zip(ends, shown, "<>", strict=True):
                axes.plot(at, position, "|" if math.isfinite(end) else arrow, color="black", ms=5)
            text += " \N{BLACK STAR}" if len(values) > 1 and measure.sign * median == best else ""
        texts.append(text if reached == len(runs) else f"{text} ({reached} of {len(runs)} reached)")
    margin = axes.secondary_yaxis("right")
    margin.set_yticks(range(len(values)), texts)
    margin.tick_params(length=0, labelsize=9)
    margin.spines["right"].set_visible(False)
    if not np.isfinite(intervals[:, 0]).any():
        axes.set_xticks([])
        text = "No median: half or more of each\nmethod's searches did not get there"
        axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color=GREY)
    interval = "95% interval" if min(map(len, values)) >= ENOUGH_SEEDS else "range"
    describe(axes, f"Median and {interval}", _axis_label(measure))


def _never(measure: Measure) -> str:
    return "no score" if measure.target is None else "never"
