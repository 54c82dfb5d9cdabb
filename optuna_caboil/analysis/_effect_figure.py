"""The figure of one parameter's effect. Each stands alone, so that a narrow page can stack them."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from optuna_caboil.analysis import _canvas
from optuna_caboil.analysis._canvas import BEST_MARK, label
from optuna_caboil.analysis._colours import GREEN, GREY, RED, STATE_COLOURS
from optuna_caboil.analysis._effects import Effect
from optuna_caboil.analysis.records import FINISHED, STOPPED, StudyRecord

_GOOD: dict[str, Any] = {"color": GREEN, "alpha": 0.15, "linewidth": 0}
_RULED_OUT: dict[str, Any] = {"fill": False, "hatch": "//", "color": GREY, "alpha": 0.4, "lw": 0}
_UPRIGHT_CHOICES = 4


def draw_effect(effect: Effect, study: StudyRecord) -> Figure:
    """The trials, the model's line, the values that do as well, and those beyond a limit."""
    line, distribution = effect.line, effect.distribution
    assert line is not None
    # A fast starter's forecast may be a score that cannot be, such as a loss below 0.
    most = max(line.scores[~line.is_forecast], default=np.inf)
    scores, predicted = (study.sign * each.clip(max=most) for each in (line.scores, line.predicted))
    figure, (axes,) = _canvas.panels("", 1, 1, (3.7, 2.7))
    for state, shown in {STOPPED: line.is_forecast, FINISHED: ~line.is_forecast}.items():
        x, y = line.tried[shown & ~line.breaks_limit], scores[shown & ~line.breaks_limit]
        axes.plot(x, y, ".", color=STATE_COLOURS[state], markersize=5, alpha=0.7)
    axes.plot(line.tried[line.breaks_limit], scores[line.breaks_limit], "x", color=GREY, ms=4)
    if not line.breaks_limit[0]:
        axes.plot(line.tried[0], scores[0], **BEST_MARK)
    if isinstance(distribution, CategoricalDistribution):
        _draw_choices(axes, effect, predicted, distribution)
    else:
        assert isinstance(distribution, FloatDistribution | IntDistribution)
        axes.plot(line.values, predicted, color="black", linewidth=1.2)
        if not np.isnan(effect.good_low):
            axes.axvspan(effect.good_low, effect.good_high, **_GOOD)
        for bound in line.bounds:
            for start, end in ((line.values[0], bound.low), (bound.high, line.values[-1])):
                if start < end:
                    axes.axvspan(start, end, **_RULED_OUT)
        axes.locator_params(axis="x", integer=isinstance(distribution, IntDistribution))
        if distribution.log:
            _canvas.log_scale_if_wide(axes, "x", line.values)
    # On a linear scale, the good losses would all lie on one line.
    if study.sign > 0 or not _canvas.log_scale_if_wide(axes, "y", scores):
        _canvas.focus_on_good_scores(axes, scores, study.sign, predicted)
    title = f"{label(effect.parameter, 30)}: {effect.importance:.0%}"
    advice = "Hatched: runs fail or break a limit" if not line.allowed.all() else " "
    advice = f"Still improving at the {effect.widen} end" if effect.widen else advice
    _canvas.describe(axes, title, advice, label(study.metric, 28))
    axes.xaxis.label.set_color(RED)
    return figure


def _draw_choices(
    axes: Axes, effect: Effect, predicted: np.ndarray, distribution: CategoricalDistribution
) -> None:
    places = np.arange(len(predicted))
    axes.hlines(predicted, places - 0.3, places + 0.3, "black", lw=1.2)
    good = [choice for choice in effect.good_choices or () if choice in distribution.choices]
    for index in map(distribution.to_internal_repr, good):
        axes.axvspan(index - 0.5, index + 0.5, **_GOOD)
    assert effect.line is not None
    for index in places[~effect.line.allowed]:
        axes.axvspan(index - 0.5, index + 0.5, **_RULED_OUT)
    names = _canvas.distinct_labels(list(map(str, distribution.choices)), 12)
    rotation = 90 if len(names) > _UPRIGHT_CHOICES else 0
    axes.set_xticks(places, names, rotation=rotation)
    axes.set_xlim(-0.5, len(names) - 0.5)
