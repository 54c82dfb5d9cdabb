"""The report's figures: of one search, its front, a parameter, a run, and methods compared."""

import math
from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from optuna_caboil.analysis._canvas import (
    STAR,
    describe,
    fit_scores,
    label,
    log_scale_if_wide,
    panels,
)
from optuna_caboil.analysis._charts import BLUE, GREEN, GREY, ORANGE, RED, by_state, winner_group
from optuna_caboil.analysis._comparison import ENOUGH_SEEDS, Comparison, median_interval
from optuna_caboil.analysis._effects import Effect
from optuna_caboil.analysis._run import COLUMN_TITLES, RunSummary
from optuna_caboil.analysis.front_answer import FrontAnswer
from optuna_caboil.analysis.records import FINISHED, STOPPED, StudyRecord
from optuna_caboil.analysis.text import show

_METHOD_STYLES = list(product(("-", "--", "-."), (BLUE, RED, GREEN, ORANGE, GREY, "black")))
_UPRIGHT_CHOICES = 4
_DOT: dict[str, Any] = {"linestyle": "none", "marker": "o", "ms": 4, "color": "black", "lw": 1}


def study_panels(study: StudyRecord) -> list[str]:
    """Those that the study has data for."""
    has_curves = any(len(run.points) for run in study.runs)
    return ["progress"] * bool(study.scored) + ["curves"] * has_curves


def draw_study(study: StudyRecord, names: list[str], title: str = "") -> Figure:
    figure, every = panels(len(names), 2, title=title)
    for name, axes in zip(names, every, strict=True):
        (_draw_progress if name == "progress" else _draw_curves)(axes, study)
    return figure


def _draw_progress(axes: Axes, study: StudyRecord) -> None:
    for group in by_state(study.scored):
        axes.plot(*group.against_cost(study), ".", color=group.colour, ms=7, label=group.name)
    axes.step(study.cumulative_cost, study.best_so_far, "k", where="post", label="Best so far")
    baseline = [run.score for run in study.scored if run.number == study.baseline]
    for score in baseline:
        axes.axhline(score, color=RED, linestyle="--", linewidth=1, label="Baseline")
    winner = winner_group(study)
    axes.plot(*winner.against_cost(study), label=winner.name, **STAR)
    axes.set_xlim(left=0)
    describe(axes, "Best score against cost", f"Cumulative cost ({study.cost_unit})", study.metric)
    scores = [run.score for run in study.scored]
    fit_scores(axes, scores, study.sign, [winner.runs[0].score, *baseline])


def _draw_curves(axes: Axes, study: StudyRecord) -> None:
    drawn, best = [run for run in study.runs if len(run.points)], study.winner
    for name, colour, runs in by_state(drawn):
        lines, alpha = [run.points for run in runs], 0.6 if len(drawn) < 100 else 0.25
        axes.add_collection(LineCollection(lines, colors=colour, linewidths=0.7, alpha=alpha))
        marker = "x" if runs[0].state == STOPPED else "."
        axes.plot(*np.array([line[-1] for line in lines]).T, marker, color=colour, ms=4, label=name)
    if best is not None and len(best.points):
        axes.plot(*best.points.T, color="black", linewidth=1.4, label=f"Trial {best.number}")
    axes.locator_params(axis="x", integer=True)
    up = study.metric if study.curve_is_score else "Reported value"
    describe(axes, "Learning curves", "Reported step", up)
    reported = np.concatenate([run.points[:, 1] for run in drawn])
    if not log_scale_if_wide(axes, "y", reported) and best and study.curve_is_score:
        keep = [*best.points[:, 1], reported[np.argmax(study.sign * reported)]]
        fit_scores(axes, [run.points[-1, 1] for run in drawn], study.sign, keep)


def draw_front(found: FrontAnswer) -> Figure:
    """The main objective against each of the others."""
    runs = found.record.runs
    finished = [run for run in runs if run.state == FINISHED]
    # Once it is confirmed, the line must not lead through a row that the table calls beaten.
    members = found.unbeaten if found.confirmed else list(map(found.point, found.members))
    # With more objectives, a line through two of them would zigzag.
    line = {"linestyle": "-", "drawstyle": "steps-post"} if len(found.metrics) == 2 else {}
    baseline = [row for row in found.rows if row.trial == found.baseline]
    marks: dict[str, tuple[list[Any], dict[str, Any]]] = {
        "Stopped": ([r for r in runs if r.state == STOPPED], {"marker": "x", "color": ORANGE}),
        "Finished": ([r for r in finished if not np.isnan(r.score)], {"color": BLUE, "alpha": 0.6}),
        "Breaks a limit": ([r for r in finished if np.isnan(r.score)], {"color": GREY}),
        "Front": (members, line),
        "Confirmed mean": (found.rows if found.confirmed else [], {"marker": "s", "color": GREEN}),
        "Baseline": (baseline, {"marker": "D", "ms": 8, "fillstyle": "none", "color": RED}),
        "Knee": ([found.knee] if found.knee else [], {"ms": 11, "fillstyle": "none"}),
        "Best": ([found.winner] if found.winner else [], STAR),
    }
    others = [k for k in range(len(found.metrics)) if k != found.main]
    figure, every = panels(len(others))
    for across, axes in zip(others, every, strict=True):
        pair = [across, found.main]
        for name, (items, style) in marks.items():
            if len(points := _points(items, pair)):
                axes.plot(*points.T, label=name, **_DOT | style)
        for row in found.rows:
            place, number = (row.values[across], row.values[found.main]), str(row.trial.number)
            axes.annotate(number, place, (-5, 6), textcoords="offset points", ha="right", size=8)
        better = ["higher" if sign > 0 else "lower" for sign in found.signs]
        x_label, y_label = (f"{found.metrics[k]} ({better[k]} is better)" for k in pair)
        describe(axes, "", x_label, y_label, columns=4)
        x, y = _points(runs, pair).T
        log_scale_if_wide(axes, "x", x)
        fit_scores(axes, y, found.signs[found.main], _points([*members, *found.rows], pair)[:, 1])
    return figure


def _points(items: list[Any], pair: list[int]) -> np.ndarray:
    """Two of each item's values, where both are known."""
    points = np.array([[item.values[k] for k in pair] for item in items], float).reshape(-1, 2)
    return points[np.isfinite(points).all(axis=1)]


def draw_effect(effect: Effect, study: StudyRecord) -> Figure:
    """The runs, the model's line, the values that do as well, and those that are ruled out."""
    line = effect.line
    assert line is not None
    axis, (figure, (axes,)) = line.axis, panels(size=(3.7, 2.7))
    # A fast starter's forecast may be a score that cannot be, such as a loss below 0.
    most = max((s for run, s in line.scores.items() if run.value is not None), default=np.inf)
    scores = study.sign * np.minimum(list(line.scores.values()), most)
    predicted = study.sign * line.predicted.clip(max=most)
    colours = [GREY if r.violates else ORANGE if r.value is None else BLUE for r in line.scores]
    axes.scatter([run.config[line.name] for run in line.scores], scores, 10, colours, alpha=0.7)
    axes.axvline(line.winner, color="black", linestyle=":", linewidth=1)
    bands = [] if math.isnan(effect.good_low) else [(effect.good_low, effect.good_high)]
    if axis.categorical:
        axes.hlines(predicted, line.values - 0.3, line.values + 0.3, "black", linewidth=1.2)
        bands = [(at - 0.5, at + 0.5) for at in line.good_values() if effect.good_choices]
        rotation = 90 if len(axis.choices) > _UPRIGHT_CHOICES else 0
        axes.set_xticks(line.values, [label(str(c), 12) for c in axis.choices], rotation=rotation)
    else:
        axes.plot(line.values, np.where(line.allowed, predicted, np.nan), "k", linewidth=1.2)
        if not (axis.log and log_scale_if_wide(axes, "x", line.values)):
            axes.locator_params(axis="x", integer=isinstance(axis.low, int))
    for band in bands:
        axes.axvspan(*band, color=GREEN, alpha=0.15, linewidth=0)
    advice = f"Still improving at the {effect.widen} end" if effect.widen else ""
    describe(axes, f"{line.name}: {effect.importance:.0%}", advice, study.metric)
    axes.xaxis.label.set_color(RED)
    fit_scores(axes, scores, study.sign, predicted)
    return figure


def draw_run(summary: RunSummary) -> Figure:
    """Each metric's curve with its best value marked, and the confusion matrix."""
    run, counter = summary.run, summary.counter
    if not (count := len(summary.metrics) + bool(run.confusion)):
        raise ValueError(f"Trial {run.number} has no curve: its objective reported no values.")
    figure, every = panels(count, 2 if count == 4 else 3, (4.2, 3.3), summary.title)
    for metric, axes in zip(summary.metrics, every, strict=False):
        rows, title = summary.epochs.dropna(subset=metric.name), f"Final {show(metric.final)}"
        axes.plot(rows[counter], rows[metric.name], ".-" if len(rows) <= 60 else "-", color=BLUE)
        if not math.isnan(metric.best):
            axes.plot(metric.best_at, metric.best, **STAR)
            title = f"Best {show(metric.best)} at {counter} {metric.best_at}"
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        is_partial = summary.rows_miss_validations and metric.name != "train_loss"
        across = COLUMN_TITLES[counter] + " (its last validation only)" * is_partial
        describe(axes, title, across, COLUMN_TITLES.get(metric.name, metric.name))
    if run.confusion:
        axes, matrix = every[-1], np.array(run.confusion["matrix"])
        image = axes.imshow(matrix, cmap="Blues", vmin=0, aspect="auto", interpolation="none")
        figure.colorbar(image, label="Examples")
        axes.locator_params(integer=True, nbins=10)
        describe(axes, f"Confusion at epoch {run.confusion['epoch']}", "Predicted", "True class")
    return figure


def draw_medians(comparison: Comparison) -> Figure:
    """Each method's best score against cumulative cost: the median over seeds, and its band."""
    sample, medians, keep = comparison.sample, [], list(comparison.targets)
    figure, (axes,) = panels(
        size=(8.6, 4.4 + 0.1 * len(comparison.methods)), title=comparison.title
    )
    for method, (dashes, colour) in zip(comparison.methods, cycle(_METHOD_STYLES)):
        for count, costs, median, low, high in comparison.bands(method):
            band = "95% band" if count >= ENOUGH_SEEDS else "range"
            seeds = f"median of {count} with {band}" if count > 1 else "one search"
            # A leading underscore would keep a name out of the legend.
            text = f" {label(method, 30)}: {show(float(median[-1]))}, {seeds}"
            axes.fill_between(costs, low, high, step="post", color=colour, alpha=0.16, linewidth=0)
            axes.step(costs, median, dashes, where="post", color=colour, label=text)
            axes.plot(costs[-1], median[-1], "o", color=colour)
            medians += median.tolist()
            keep += [end for end in (low[-1], high[-1]) if end != comparison.floor]
    for index, target in enumerate(comparison.targets):
        axes.axhline(target, color=GREY, lw=0.7, linestyle=":", label="" if index else "Target")
    if comparison.has_area:
        axes.axvline(comparison.horizon, color=GREY, lw=0.7, label="The area is taken up to here")
    axes.set_xlim(left=0)
    describe(axes, "", f"Cumulative cost ({sample.cost_unit})", f"Best {sample.metric} so far", 2)
    fit_scores(axes, medians, sample.sign, keep)
    return figure


def draw_measures(comparison: Comparison) -> Figure:
    """For each measure, a box plot of each method's searches."""
    names = [label(method, 30) for method in comparison.methods]
    size = 5.2, 1.15 + 0.4 * len(names)
    figure, every = panels(len(comparison.measures), 2, size, comparison.title)
    for measure, axes in zip(comparison.measures, every, strict=True):
        values = [measure.values(searches) for searches in comparison.methods.values()]
        finite = [value for value in np.concatenate(values) if np.isfinite(value)]
        low, high = min(finite, default=0.0), max(finite, default=0.0)
        # Searches that never got there stay in the quartiles, at a place beyond all the others.
        gap = 0.2 * ((high - low) or abs(high) or 1.0)
        shown = [own.clip(low - gap, high + gap) for own in values]
        medians = [median_interval(own)[0].clip(low - gap, high + gap) for own in values]
        style: dict[str, Any] = {"orientation": "horizontal", "whis": (0, 100), "widths": 0.6}
        axes.boxplot(shown, tick_labels=names, usermedians=medians, **style)
        for position, own in enumerate(shown, start=1):
            axes.plot(own, position + np.linspace(-0.2, 0.2, len(own) + 2)[1:-1], ".", color=BLUE)
        if len(finite) < sum(map(len, values)):
            ticks = {
                tick: f"{tick:g}" for tick in axes.get_xticks() if finite and low <= tick <= high
            }
            ticks[low - gap if measure.sign > 0 else high + gap] = measure.missing
            axes.set_xticks(list(ticks), list(ticks.values()))
        axes.invert_yaxis()
        better = "higher" if measure.sign > 0 else "lower"
        describe(axes, measure.title, f"{measure.unit} ({better} is better)")
    return figure
