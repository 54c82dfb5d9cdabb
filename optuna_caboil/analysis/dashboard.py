"""Figures that optuna-dashboard shows on a study's page."""

import html
from typing import Any

from optuna.study import Study

from optuna_caboil.analysis._charts import GREY, by_state, winner_group
from optuna_caboil.analysis.records import TrialRecord, record_study
from optuna_caboil.analysis.text import listed

__all__ = ["publish_figures"]


def publish_figures(study: Study) -> None:
    """Store the figure of the best score against cost in the study, replacing an earlier one.

    If a run spans several trials, the curves of whole runs are stored too.
    Does nothing without the ``dashboard`` extra, and leaves out a figure that would be empty.
    """
    try:
        from optuna_dashboard import save_plotly_graph_object
        from plotly.graph_objects import Figure
    except ImportError:
        return

    def publish(key: str, figure: Figure, title: str, *labels: str) -> None:
        # Plotly reads tags in labels. Its default template would add 7 kB to every stored figure.
        x, y = ({"title": html.escape(label, quote=False), "automargin": True} for label in labels)
        figure.update_layout(template="none", title=title, xaxis=x, yaxis=y)
        save_plotly_graph_object(study, figure, graph_object_id=key)

    record = record_study(study)
    if record.scored:
        figure, winner = Figure(), winner_group(record)
        for group in [*by_state(record.scored), winner]:
            (x, y), names = group.against_cost(record), list(map(_name, group.runs))
            star = {"symbol": "star", "size": 14, "line_width": 1} if group is winner else {}
            marker: dict[str, Any] = {"color": group.colour, **star}
            figure.add_scatter(x=x, y=y, text=names, mode="markers", marker=marker, name=group.name)
        x, y = record.cumulative_cost.tolist(), record.best_so_far.tolist()
        line = {"shape": "hv", "color": GREY}  # Black would vanish in the dashboard's dark mode.
        figure.add_scatter(x=x, y=y, mode="lines", line=line, name="Best so far")
        across = f"Cumulative cost ({record.cost_unit})"
        publish("caboil-best", figure, "Best score against cost", across, record.metric)
    if len(record.runs) < len(record.trials):  # The dashboard draws each trial's piece apart.
        figure = Figure()
        for name, colour, runs in by_state(record.runs):
            # A point of None parts one run's line from the next.
            points = [(*at, _name(r)) for r in runs for at in [*r.points.tolist(), (None, None)]]
            steps, values, texts = zip(*points, strict=True)
            style = {"mode": "lines+markers", "line": {"width": 1, "color": colour}}
            figure.add_scatter(x=steps, y=values, text=texts, name=name, **style)
        up = record.metric if record.curve_is_score else "Reported value"
        publish("caboil-runs", figure, "Learning curves of whole runs", "Reported step", up)


def _name(run: TrialRecord) -> str:
    return f"Trial{'s' * (len(run.parts) > 1)} {listed(list(map(str, run.parts)))}"
