"""The figure of one trial."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from optuna_caboil.analysis import _canvas
from optuna_caboil.analysis._canvas import BEST_MARK, describe, label
from optuna_caboil.analysis._colours import BLUE
from optuna_caboil.analysis._trial_summary import COLUMN_TITLES, TrialSummary
from optuna_caboil.analysis.text import show

_MOST_CLASSES_WITH_COUNTS = 12


def can_draw_trial(summary: TrialSummary) -> bool:
    return bool(summary.metrics or summary.trial.confusion)


def draw_trial(summary: TrialSummary) -> Figure:
    """Each metric's curve with its best value marked, and the confusion matrix."""
    trial = summary.trial
    if not can_draw_trial(summary):
        raise ValueError(f"Trial {trial.number} has no curve: its objective reported no values.")
    count = len(summary.metrics) + bool(trial.confusion)
    title = f"Trial {trial.number} of {summary.study.name}"
    figure, every = _canvas.panels(title, count, 2 if count == 4 else 3, (4, 3.3))
    for metric, axes in zip(summary.metrics, every, strict=False):
        _draw_metric(axes, summary, metric)
    if trial.confusion:
        _draw_confusion(every[-1], trial.confusion)
    return figure


def _draw_metric(axes: Axes, summary: TrialSummary, metric: dict[str, Any]) -> None:
    name, counter = metric["metric"], summary.counter
    rows = summary.epochs.dropna(subset=name)
    axes.plot(rows[counter], rows[name], ".-" if len(rows) <= 60 else "-", color=BLUE)
    title = f"Final {show(metric['final'])}"
    if metric["best"] is not None:
        axes.plot(metric["best_at"], metric["best"], **BEST_MARK)
        title = f"Best {show(metric['best'])} at {counter} {metric['best_at']}"
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    across = COLUMN_TITLES[counter]
    if summary.rows_miss_validations and name != "train_loss":
        across += " (its last validation only)"
    describe(axes, title, across, label(COLUMN_TITLES.get(name, name)))


def _draw_confusion(axes: Axes, confusion: dict[str, Any]) -> None:
    matrix = np.array(confusion["matrix"])
    image = axes.imshow(matrix, cmap="Blues", vmin=0, aspect="auto", interpolation="none")
    if len(matrix) <= _MOST_CLASSES_WITH_COUNTS:
        axes.set(xticks=range(len(matrix)), yticks=range(len(matrix)))
        size = min(9, 260 / (len(matrix) * max(len(str(matrix.max())), 4)))
        for (true, predicted), count in np.ndenumerate(matrix):
            colour = "white" if count > matrix.max() / 2 else "black"
            style: dict[str, Any] = {"color": colour, "fontsize": size, "in_layout": False}
            axes.text(predicted, true, str(count), ha="center", va="center", **style)
    else:
        axes.locator_params(integer=True)
        axes.figure.colorbar(image, ax=axes, label="Examples")
    title = f"Confusion at epoch {confusion['epoch']} (examples)"
    describe(axes, title, "Predicted class", "True class")
