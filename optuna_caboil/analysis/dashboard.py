"""Figures that optuna-dashboard shows on a study's page."""

import html
import math
from typing import TYPE_CHECKING

from optuna.study import Study

from optuna_caboil.analysis.records import FINISHED, StudyRecord, TrialRecord, record_study
from optuna_caboil.analysis.text import listed

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

__all__ = ["publish_figures"]


def publish_figures(study: Study) -> None:
    """Store the best-against-cost and cost-model figures in the study, replacing earlier ones.

    If a run spans several trials, the curves of whole runs are stored too.
    Does nothing without the ``dashboard`` extra, and leaves out a figure that would be empty.
    """
    try:
        import plotly  # noqa: F401 (optuna-dashboard does not depend on it)
        from optuna_dashboard import save_plotly_graph_object
    except ImportError:
        return
    record = record_study(study)
    figures = {
        "caboil-best": _best_against_cost(record),
        "caboil-cost": _cost_model(record),
        "caboil-runs": _whole_curves(record),
    }
    for name, figure in figures.items():
        if figure is not None:
            save_plotly_graph_object(study, figure, graph_object_id=name)


def _best_against_cost(study: StudyRecord) -> "Figure | None":
    if (winner := study.winner) is None:
        return None
    costs, best = study.cumulative_cost.tolist(), study.best_so_far.tolist()
    figure = _figure(
        "Best score against cost", f"Cumulative cost ({study.cost_unit})", study.metric
    )
    figure.add_scatter(
        x=[study.spent_by_end[run.number] for run in study.runs],
        y=[run.score for run in study.runs],
        text=[f"{_name(run)}, {run.state}" for run in study.runs],
        mode="markers",
        name="Run",
    )
    figure.add_scatter(x=costs, y=best, mode="lines", line_shape="hv", name="Best so far")
    figure.add_scatter(
        x=[study.spent_by_end[winner.number]],
        y=[winner.score],
        mode="markers",
        marker={"symbol": "star", "size": 14},
        name=f"{study.winner_label}: {winner.score:.4g}",
    )
    return figure


def _cost_model(study: StudyRecord) -> "Figure | None":
    trials = study.predicted
    if not trials:
        return None
    unit = study.cost_unit
    figure = _figure("Predicted against real cost", f"Real cost ({unit})", f"Predicted ({unit})")
    for state in dict.fromkeys(trial.state for trial in trials):
        shown = [trial for trial in trials if trial.state == state]
        spreads = [trial.predicted_cost_std for trial in shown]
        is_whole = state == FINISHED
        figure.add_scatter(
            x=[trial.cost for trial in shown],
            y=[trial.predicted_cost for trial in shown],
            error_y={"array": [0 if math.isnan(s) else s for s in spreads], "thickness": 1},
            text=list(map(_name, shown)),
            mode="markers",
            marker_symbol="circle" if is_whole else "triangle-right",
            name=state.capitalize() + ("" if is_whole else ": part of a run"),
        )
    ends = [min(trial.cost for trial in trials), max(trial.cost for trial in trials)]
    figure.add_scatter(x=ends, y=ends, mode="lines", line_dash="dot", name="Exact")
    return figure.update_xaxes(type="log").update_yaxes(type="log")


def _whole_curves(study: StudyRecord) -> "Figure | None":
    """The dashboard's own figure draws each trial's piece of a run apart."""
    if len(study.runs) == len(study.trials):
        return None
    y_label = study.metric if study.curve_is_score else "Reported value"
    figure = _figure("Learning curves of whole runs", "Reported step", y_label)
    for state in dict.fromkeys(run.state for run in study.runs):
        # A point of None parts one run's line from the next.
        points = [
            (step, value, _name(run))
            for run in study.runs
            if run.state == state
            for step, value in [*run.points.tolist(), (None, None)]
        ]
        steps, values, names = zip(*points, strict=True)
        style = {"mode": "lines+markers", "marker_size": 3, "line_width": 1}
        figure.add_scatter(x=steps, y=values, text=names, name=state.capitalize(), **style)
    return figure


def _name(run: TrialRecord) -> str:
    return f"Trial{'s' * (len(run.parts) > 1)} {listed(list(map(str, run.parts)))}"


def _figure(title: str, x_label: str, y_label: str) -> "Figure":
    from plotly.graph_objects import Figure

    # Plotly reads tags in labels. Its default template would add 7 kB to every stored figure.
    x_title, y_title = (html.escape(label, quote=False) for label in (x_label, y_label))
    return Figure().update_layout(
        template="none",
        title=title,
        xaxis={"title": x_title, "automargin": True},
        yaxis={"title": y_title, "automargin": True},
    )
