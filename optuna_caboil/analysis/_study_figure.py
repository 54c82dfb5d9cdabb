"""The figure of one study."""

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from optuna_caboil.analysis import _canvas
from optuna_caboil.analysis._canvas import (
    BEST_COLOUR,
    BEST_MARK,
    COLOURS,
    GREY,
    STATE_COLOURS,
    describe,
    label,
)
from optuna_caboil.analysis._study_summary import (
    NEAR_BEST,
    cheapest_near_best,
    cost_by_state,
    cost_front,
)
from optuna_caboil.analysis.records import FINISHED, STOPPED, StudyRecord, TrialRecord
from optuna_caboil.analysis.text import show


def draw_study(study: StudyRecord) -> Figure:
    """Progress, curves, the cost model, the front and the spending; less what the study lacks."""
    has_data = {
        _draw_progress: study.scored,
        _draw_front: not study.metrics and cost_front(study),  # Not beside a true front.
        _draw_curves: any(len(run.points) for run in study.runs),
        _draw_predictions: study.predicted,
        _draw_spending: True,
    }
    drawers = [draw for draw, data in has_data.items() if data]
    figure, every = _canvas.panels(
        study.name, len(drawers), 2 if len(drawers) == 4 else 3, (4, 3.6)
    )
    for draw, axes in zip(drawers, every, strict=True):
        draw(axes, study)
    return figure


def _by_state(trials: list[TrialRecord]) -> dict[str, list[TrialRecord]]:
    groups = {state: [t for t in trials if t.state == state] for state in STATE_COLOURS}
    return {state: group for state, group in groups.items() if group}


def _dots(axes: Axes, state: str, x: list[float], y: list[float]) -> list:
    colour, name = STATE_COLOURS[state], state.capitalize()
    return axes.plot(x, y, ".", color=colour, markersize=5, alpha=0.7, label=name)


def _mark_winner(axes: Axes, study: StudyRecord, x: float, y: float | None = None) -> list:
    assert study.winner is not None
    score, number = study.winner.score, study.winner.number
    text = f"{study.winner_label}: {show(score)} (trial {number})"
    if y is not None:  # On its own curve, whose peak need not be its score.
        text = f"Winner: trial {number}"
    return axes.plot(x, score if y is None else y, color=BEST_COLOUR, label=text, **BEST_MARK)


def _draw_progress(axes: Axes, study: StudyRecord) -> None:
    spent = study.spent_by_end
    handles: list[Artist] = []
    for state, trials in _by_state(study.scored).items():
        handles += _dots(axes, state, [spent[t.number] for t in trials], [t.score for t in trials])
    handles += axes.step(
        study.cumulative_cost, study.best_so_far, where="post", color="black", label="Best so far"
    )
    if study.winner:
        handles += _mark_winner(axes, study, spent[study.winner.number])
    _focus(axes, study)
    x_label = f"Cumulative cost ({label(study.cost_unit)})"
    describe(axes, "Best score against cost", x_label, label(study.metric))
    _canvas.legend_below(axes, handles)


def _draw_front(axes: Axes, study: StudyRecord) -> None:
    for state, trials in _by_state(study.scored).items():
        _dots(axes, state, [t.cost for t in trials], [t.score for t in trials])
    unbeaten = cost_front(study)
    costs, scores = [t.cost for t in unbeaten], [t.score for t in unbeaten]
    handles: list[Artist] = [*axes.step(costs, scores, where="post", color="black", label="Front")]
    if study.winner:
        handles += _mark_winner(axes, study, study.winner.cost)
    if cheap := cheapest_near_best(study):
        text = (
            f"Cheapest within {NEAR_BEST:.0%}: {show(cheap.score)} for "
            f"{show(cheap.cost)} {label(study.cost_unit, 12)} (trial {cheap.number})"
        )
        handles += axes.plot(cheap.cost, cheap.score, "D", color=COLOURS[2], zorder=4, label=text)
    _canvas.log_scale_if_wide(axes, "x", np.array([t.cost for t in study.scored]))
    _focus(axes, study)
    x_label = f"Cost of the run ({label(study.cost_unit)})"
    describe(axes, "Score against cost", x_label, label(study.metric))
    _canvas.legend_below(axes, handles, columns=1)


def _focus(axes: Axes, study: StudyRecord) -> None:
    scores = np.array([trial.score for trial in study.scored])
    marked = filter(None, [study.winner, cheapest_near_best(study)])
    _canvas.cut_off_outliers(axes, scores, study.sign, np.array([run.score for run in marked]))


def _draw_curves(axes: Axes, study: StudyRecord) -> None:
    curves = {run.number: run.points for run in study.runs}
    drawn = [run for run in study.runs if len(run.points)]
    handles: list[Artist] = []
    for state, trials in _by_state(drawn).items():
        lines = [curves[trial.number] for trial in trials]
        colour, alpha = STATE_COLOURS[state], 0.6 if len(drawn) < 100 else 0.25
        axes.add_collection(LineCollection(lines, colors=colour, linewidths=0.7, alpha=alpha))
        x, y = np.array([line[-1] for line in lines]).T
        marker, name = ("x", "Stopped here") if state == STOPPED else (".", state.capitalize())
        handles += axes.plot(x, y, marker, color=colour, markersize=4, label=name)
    axes.autoscale_view()
    reported = np.concatenate(list(curves.values()))[:, 1]
    is_log = _canvas.log_scale_if_wide(axes, "y", reported)
    best = study.winner
    if best is not None and len(best.points) and study.curve_is_score:
        steps, values = curves[best.number].T
        peak = np.argmax(study.sign * values)
        axes.plot(steps, values, color="black", linewidth=1.2)
        handles += _mark_winner(axes, study, steps[peak], float(values[peak]))
        if not is_log:
            ends = np.array([curves[trial.number][-1, 1] for trial in drawn])
            keep = np.append(values, reported[np.argmax(study.sign * reported)])
            _canvas.cut_off_outliers(axes, ends, study.sign, keep)
    axes.locator_params(axis="x", integer=True)
    y_label = label(study.metric) if study.curve_is_score else "Reported value"
    describe(axes, "Learning curves", "Reported step", y_label)
    _canvas.legend_below(axes, handles)


def _draw_predictions(axes: Axes, study: StudyRecord) -> None:
    handles: list[Artist] = []
    for state, trials in _by_state(study.predicted).items():
        real, predicted, spread = np.array(
            [(t.cost, t.predicted_cost, t.predicted_cost_std) for t in trials]
        ).T
        colour = STATE_COLOURS[state]
        axes.vlines(real, predicted - spread, predicted + spread, colour, linewidth=0.5, alpha=0.4)
        (dots,) = _dots(axes, state, list(real), list(predicted))
        if state != FINISHED:
            # The prediction is for the whole run, of which this is only the part that was paid.
            dots.set(marker=">", markersize=4, label=f"{state.capitalize()}: part of a run")
        handles.append(dots)
    costs = np.array([(t.cost, t.predicted_cost) for t in study.predicted])
    ends = (0.8 * costs.min(), 1.2 * costs.max())
    handles += axes.plot(ends, ends, ":", color=GREY, label="Exact prediction")
    for which in "xy":
        _canvas.log_scale_if_wide(axes, which, costs.ravel())
    axes.set(xlim=ends, ylim=ends)
    unit = label(study.cost_unit, 12)
    y_label = f"Predicted cost \N{PLUS-MINUS SIGN} deviation ({unit})"
    describe(axes, "Predicted against real cost", f"Real cost ({unit})", y_label)
    _canvas.legend_below(axes, handles)


def _draw_spending(axes: Axes, study: StudyRecord) -> None:
    spent = cost_by_state(study)
    costs = [part["cost"] for part in spent.values()]
    bars = axes.bar(
        [f"{state.capitalize()}\n({part['runs']})" for state, part in spent.items()],
        costs,
        color=[STATE_COLOURS[state] for state in spent],
    )
    total = study.total_cost or 1.0
    axes.bar_label(bars, [f"{show(cost)} ({cost / total:.0%})" for cost in costs], fontsize=8)
    axes.margins(y=0.1)
    thinking = (
        "" if np.isnan(study.think_seconds) else f"; think time {show(study.think_seconds)} s"
    )
    y_label = f"Cost ({label(study.cost_unit)})"
    describe(axes, f"Where the cost went{thinking}", "State (runs)", y_label)
