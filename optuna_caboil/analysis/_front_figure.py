"""The figure of a front: its main objective against each of the others."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from optuna_caboil.analysis import _canvas
from optuna_caboil.analysis._canvas import BEST_MARK
from optuna_caboil.analysis._colours import GREEN, GREY, RED, STATE_COLOURS
from optuna_caboil.analysis.front_answer import FrontAnswer
from optuna_caboil.analysis.records import FINISHED, STOPPED
from optuna_caboil.analysis.text import show


def draw_front(found: FrontAnswer) -> Figure:
    others = [k for k in range(len(found.metrics)) if k != found.main]
    figure, every = _canvas.panels("", len(others), 1, _canvas.PANEL)
    for across, axes in zip(others, every, strict=True):
        _draw(axes, found, [across, found.main])
    return figure


def _draw(axes: Axes, found: FrontAnswer, pair: list[int]) -> None:
    def mark(name: str, values: list[Any], linestyle: str = "none", **style: Any) -> None:
        points = _points(values, pair)
        if len(points := points[np.isfinite(points).all(axis=1)]):
            axes.plot(*points.T, label=name, linestyle=linestyle, **style)

    runs = [run for run in found.record.runs if run.state in (FINISHED, STOPPED)]
    finished = [run for run in runs if run.state == FINISHED]
    stopped = [run.values for run in runs if run.state == STOPPED]
    # Once it is confirmed, the line must not lead through a row that the table calls beaten.
    members = [
        p.values for p in (found.unbeaten if found.confirmed else map(found.point, found.members))
    ]
    mark("Stopped", stopped, marker="x", markersize=4, color=STATE_COLOURS[STOPPED])
    counting = [run.values for run in finished if not np.isnan(run.score)]
    mark("Finished", counting, marker=".", color=STATE_COLOURS[FINISHED], alpha=0.6)
    breaking = [run.values for run in finished if np.isnan(run.score)]
    mark("Breaks a limit", breaking, marker="+", color=GREY)
    # With more objectives, a line through two of them would zigzag.
    line = {"linestyle": "-", "drawstyle": "steps-post"} if len(found.metrics) == 2 else {}
    mark("Front", members, marker="o", markersize=4, linewidth=1, color="black", **line)
    rows = [row.values for row in found.rows]
    if found.confirmed:
        mark("Confirmed mean", rows, marker="s", markersize=5, color=GREEN)
    own = [row.values for row in found.rows if row.trial == found.baseline]
    mark("Baseline", own, marker="D", markersize=8, fillstyle="none", color=RED, zorder=4)
    if found.knee:
        mark(
            "Knee", [found.knee.values], marker="o", markersize=11, fillstyle="none", color="black"
        )
    if found.winner:
        mark("Best", [found.winner.values], **BEST_MARK)
    for row, place in zip(found.rows, _points(rows, pair), strict=True):
        number = str(row.trial.number)
        axes.annotate(number, place, (-5, 6), textcoords="offset points", ha="right", fontsize=8)

    x, y = _points([run.values for run in runs], pair).T
    _canvas.log_scale_if_wide(axes, "x", x)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: show(float(value))))
    kept = _points([*members, *rows], pair)[:, 1]
    _canvas.cut_off_outliers(axes, y[np.isfinite(y)], found.signs[pair[1]], kept)
    across, up = (_canvas.label(found.metrics[k]) for k in pair)
    if len(early := y[np.isnan(x) & np.isfinite(y)]):
        style: dict[str, Any] = {
            "transform": axes.get_yaxis_transform(),
            "color": STATE_COLOURS[STOPPED],
        }
        name = "Stopped, not measured"
        axes.plot(np.full(len(early), 0.012), early, "_", label=name, **style)
    better = ["higher" if found.signs[k] > 0 else "lower" for k in pair]
    _canvas.describe(axes, "", f"{across} ({better[0]} is better)", f"{up} ({better[1]} is better)")
    _canvas.legend_below(axes, columns=4)


def _points(values: list[Any], pair: list[int]) -> np.ndarray:
    return np.array([[each[k] for k in pair] for each in values], dtype=float).reshape(-1, 2)
