"""The figures of one study: its best score against cost, and its runs' curves."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from optuna_caboil.analysis import _canvas
from optuna_caboil.analysis._canvas import BEST_MARK, describe, label
from optuna_caboil.analysis._colours import RED, STATE_COLOURS
from optuna_caboil.analysis.records import STOPPED, StudyRecord, by_state


def draw_study(study: StudyRecord) -> Figure:
    """Side by side."""
    if not (drawers := _drawers(study)):
        raise ValueError(f"Study {study.name!r} has neither a score nor a curve to draw.")
    figure, every = _canvas.panels(study.name, len(drawers), 2, _canvas.PANEL)
    for draw, axes in zip(drawers.values(), every, strict=True):
        draw(axes, study)
    return figure


def draw_panels(study: StudyRecord) -> dict[str, Figure]:
    """Each alone, for the page."""
    figures = {}
    for name, draw in _drawers(study).items():
        figures[name], (axes,) = _canvas.panels("", 1, 1, _canvas.PANEL)
        draw(axes, study)
    return figures


def _drawers(study: StudyRecord) -> dict[str, Callable[[Axes, StudyRecord], None]]:
    has_curves = any(len(run.points) for run in study.runs)
    progress = {"progress": _draw_progress} if study.scored else {}
    return progress | ({"curves": _draw_curves} if has_curves else {})


def _draw_progress(axes: Axes, study: StudyRecord) -> None:
    spent, winner = study.spent_by_end, study.winner
    assert winner is not None
    for state, runs in by_state(study.scored).items():
        x, y = [spent[run.number] for run in runs], [run.score for run in runs]
        axes.plot(x, y, ".", color=STATE_COLOURS[state], markersize=7, label=state.capitalize())
    axes.step(study.cumulative_cost, study.best_so_far, "k", where="post", label="Best so far")
    baseline = [run.score for run in study.scored if run.number == study.baseline]
    for score in baseline:
        axes.axhline(score, color=RED, linestyle="--", linewidth=1, label="Baseline")
    axes.plot(spent[winner.number], winner.score, label=study.winner_label, **BEST_MARK)
    scores = np.array([run.score for run in study.scored])
    # On a linear scale, the good losses would all lie on one line.
    if study.sign > 0 or not _canvas.log_scale_if_wide(axes, "y", scores):
        _canvas.cut_off_outliers(axes, scores, study.sign, np.array([winner.score, *baseline]))
    axes.set_xlim(left=0)
    x_label = f"Cumulative cost ({label(study.cost_unit)})"
    describe(axes, "Best score against cost", x_label, label(study.metric))
    _canvas.legend_below(axes, columns=3 if baseline else 2)


def _draw_curves(axes: Axes, study: StudyRecord) -> None:
    drawn = [run for run in study.runs if len(run.points)]
    for state, runs in by_state(drawn).items():
        lines = [run.points for run in runs]
        colour, alpha = STATE_COLOURS[state], 0.6 if len(drawn) < 100 else 0.25
        axes.add_collection(LineCollection(lines, colors=colour, linewidths=0.7, alpha=alpha))
        x, y = np.array([line[-1] for line in lines]).T
        marker, name = ("x", "Stopped here") if state == STOPPED else (".", state.capitalize())
        axes.plot(x, y, marker, color=colour, markersize=4, label=name)
    axes.autoscale_view()
    reported = np.concatenate([run.points[:, 1] for run in drawn])
    is_log = _canvas.log_scale_if_wide(axes, "y", reported)
    best = study.winner
    if best is not None and len(best.points) and study.curve_is_score:
        steps, values = best.points.T
        axes.plot(steps, values, color="black", linewidth=1.4, label=f"Trial {best.number}")
        if not is_log:
            ends = np.array([run.points[-1, 1] for run in drawn])
            keep = np.append(values, reported[np.argmax(study.sign * reported)])
            _canvas.cut_off_outliers(axes, ends, study.sign, keep)
    axes.locator_params(axis="x", integer=True)
    y_label = label(study.metric) if study.curve_is_score else "Reported value"
    describe(axes, "Learning curves", "Reported step", y_label)
    _canvas.legend_below(axes, columns=3)
