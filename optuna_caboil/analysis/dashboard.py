"""Figures that optuna-dashboard shows on a study's page."""

import html
from typing import TYPE_CHECKING

from optuna.study import Study

from optuna_caboil.analysis._colours import STATE_COLOURS, YELLOW
from optuna_caboil.analysis.records import StudyRecord, TrialRecord, by_state, record_study
from optuna_caboil.analysis.text import listed

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

__all__ = ["publish_figures"]


def publish_figures(study: Study) -> None:
    """Store the figure of the best score against cost in the study, replacing an earlier one.

    If a run spans several trials, the curves of whole runs are stored too.
    Does nothing without the ``dashboard`` extra, and leaves out a figure that would be empty.
    """
    try:
        import plotly  # noqa: F401 (optuna-dashboard does not depend on it)
        from optuna_dashboard import save_plotly_graph_object
    except ImportError:
        return
    record = record_study(study)
    if record.scored:
        save_plotly_graph_object(study, _best_against_cost(record), graph_object_id="caboil-best")
    if len(record.runs) < len(record.trials):  # The dashboard draws each trial's piece apart.
        save_plotly_graph_object(study, _whole_curves(record), graph_object_id="caboil-runs")


def _best_against_cost(study: StudyRecord) -> "Figure":
    x_label = f"Cumulative cost ({study.cost_unit})"
    figure = _figure("Best score against cost", x_label, study.metric)
    for state, runs in by_state(study.scored).items():
        figure.add_scatter(
            x=[study.spent_by_end[run.number] for run in runs],
            y=[run.score for run in runs],
            text=list(map(_name, runs)),
            mode="markers",
            marker_color=STATE_COLOURS[state],
            name=state.capitalize(),
        )
    costs, best = study.cumulative_cost.tolist(), study.best_so_far.tolist()
    line = {"shape": "hv", "color": "grey"}  # Black would vanish in the dashboard's dark mode.
    figure.add_scatter(x=costs, y=best, mode="lines", line=line, name="Best so far")
    winner = study.winner
    assert winner is not None
    star = {"symbol": "star", "size": 14, "color": YELLOW, "line_width": 1}
    x, y = [study.spent_by_end[winner.number]], [winner.score]
    return figure.add_scatter(x=x, y=y, mode="markers", marker=star, name=study.winner_label)


def _whole_curves(study: StudyRecord) -> "Figure":
    y_label = study.metric if study.curve_is_score else "Reported value"
    figure = _figure("Learning curves of whole runs", "Reported step", y_label)
    for state, runs in by_state(study.runs).items():
        # A point of None parts one run's line from the next.
        points = [(*at, _name(run)) for run in runs for at in [*run.points.tolist(), (None, None)]]
        steps, values, names = zip(*points, strict=True)
        style = {"mode": "lines+markers", "line": {"width": 1, "color": STATE_COLOURS[state]}}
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
