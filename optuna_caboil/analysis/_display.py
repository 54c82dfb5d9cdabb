"""Results as tables of plain text, for the page, Markdown and the terminal to lay out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from optuna_caboil.analysis._comparison import Comparison
from optuna_caboil.analysis._study_summary import NEAR_BEST, cheapest_near_best
from optuna_caboil.analysis._trial_summary import COLUMN_TITLES, TrialSummary
from optuna_caboil.analysis.answer import Answer
from optuna_caboil.analysis.front_answer import FrontAnswer
from optuna_caboil.analysis.records import StudyRecord
from optuna_caboil.analysis.text import aligned, markdown, show
from optuna_caboil.study.trials import params_of


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def as_markdown(self) -> str:
        header, *rows = (" | ".join(map(markdown, row)) for row in (self.header, *self.rows))
        rule = " | ".join("---" for _ in self.header)
        lines = "".join(f"| {line} |\n" for line in (header, rule, *rows))
        return f"## {markdown(self.title)}\n\n{lines}"

    def as_text(self) -> str:
        return aligned([self.header, *self.rows])


def comparison_table(comparison: Comparison) -> Table:
    header = ["Measure", "Method", "Median", "95% interval", "Reached"]
    tested = len(comparison.methods) > 1
    if tested:
        header += ["Improvement", "Won, lost", "p", f"Against {comparison.baseline}"]
    measures = [measure for measure in comparison.measures for _ in comparison.methods]
    rows = []
    for measure, row in zip(measures, comparison.rows, strict=True):
        never = "no score" if measure.target is None else "never"
        median, low, high = (
            show(row[key]) if math.isfinite(row[key]) else never
            for key in ("median", "low", "high")
        )
        unit = "" if measure.target is None else f" ({measure.unit})"
        interval = low if low == high else f"{low} to {high}"
        cells = [
            measure.title + unit if row["method"] == comparison.baseline else "",
            row["method"],
            median,
            interval if row["has_interval"] or low == high else f"range: {interval}",
            f"{row['reached']} of {row['runs']}",
        ]
        rows.append(cells + _test_cells(row) if tested else cells)
    if len(comparison.runs) == 1:
        return Table("Measures", ["Measure", "Value"], [[row[0], row[2]] for row in rows])
    return Table("Methods", header, rows)


def _test_cells(row: dict[str, Any]) -> list[str]:
    if row["method"] == row["baseline"]:
        return [""] * 4
    gain, p_value = row["improvement_percent"], row["p_value"]
    return [
        show(gain) if math.isnan(gain) else f"{gain:+.2f}%",
        f"{row['wins']}, {row['losses']}",
        show(p_value) if math.isnan(p_value) else f"{p_value:.2g}",
        row["verdict"],
    ]


def spending_table(comparison: Comparison) -> Table:
    unit = comparison.sample.cost_unit
    titles = {
        "method": "Method",
        "runs": "Searches",
        "trials": "Trials",
        "total_cost": f"Cost ({unit})",
        "think_seconds": "Think time (s)",
        "costliest_trial": f"Costliest run ({unit})",
    }
    rows = [[show(row[key]) for key in titles] for row in comparison.spending]
    return Table("What a search spent (medians)", list(titles.values()), rows)


def studies_table(studies: Sequence[StudyRecord]) -> Table:
    rows = [
        [
            study.name,
            str(len(study.trials)),
            str(len(study.runs)),
            f"{show(study.winner and study.winner.score)} {study.metric}",
            f"{show(study.total_cost)} {study.cost_unit}",
            show(study.think_seconds),
        ]
        for study in studies
    ]
    return Table("Studies", ["Study", "Trials", "Runs", "Best", "Cost", "Think time (s)"], rows)


def picks_table(study: StudyRecord) -> Table:
    picks = {
        study.winner_label: study.winner,
        f"Cheapest within {NEAR_BEST:.0%} of the best": cheapest_near_best(study),
    }
    rows = [
        [
            role,
            f"{trial.number} ({trial.state})",
            show(trial.score),
            show(trial.cost),
            _parameters(trial.params),
        ]
        for role, trial in picks.items()
        if trial is not None and not study.metrics  # A front has its own table.
    ]
    header = ["", "Trial", study.metric, f"Cost ({study.cost_unit})", "Parameters"]
    return Table("Configurations", header, rows)


def configuration_table(found: Answer) -> Table:
    rows = [[name, _parameter(value)] for name, value in found.params.items()]
    return Table("Configuration", ["Parameter", "Value"], rows)


def front_table(found: FrontAnswer) -> Table:
    header, *cells = found.table()
    params = (_parameters(params_of(row.trial)) for row in found.rows)
    rows = [[*row, text] for row, text in zip(cells, params, strict=True)]
    return Table("Front", [*header, "Configuration"], rows)


def effects_table(found: Answer) -> Table:
    rows = [
        [row.parameter, f"{row.importance:.0%}", row.good_values, row.widen or ""]
        for row in found.effects.rows
        if not math.isnan(row.importance)
    ]
    return Table("Parameters", ["Parameter", "Importance", "About as good", "Widen"], rows)


def targets_table(comparison: Comparison) -> Table:
    """For a comparison of one run."""
    study = comparison.sample
    costs = {target: study.cost_to_reach(target) for target in comparison.named_targets}
    rows = [[f"{t:.6g}", show(cost) if cost < math.inf else "never"] for t, cost in costs.items()]
    return Table("Cost to each target", ["Target", f"Cost ({study.cost_unit})"], rows)


def stops_table(study: StudyRecord) -> Table:
    rows = [
        [
            str(t.number),
            show(max(t.curve, default=None)),
            show(t.score),
            t.stop_reason,
            _parameters(t.params),
        ]
        for t in study.runs
        if t.stop_reason
    ]
    header = ["Trial", "Step", study.metric, "Reason", "Parameters"]
    return Table("Why runs were stopped", header, rows)


def trial_tables(summary: TrialSummary, most_epochs: int | None = None) -> list[Table]:
    """A trial's tables, less those that would be empty. Past ``most_epochs``, rows are sampled."""
    parameters = [[name, _parameter(value)] for name, value in summary.trial.params.items()]
    better = {"maximize": "higher", "minimize": "lower", None: "unknown"}
    metrics = [
        [m["metric"], better[m["direction"]], show(m["best"]), show(m["best_at"]), show(m["final"])]
        for m in summary.metrics
    ]
    epochs, title = summary.epochs, f"{summary.counter.capitalize()}s"
    if most_epochs is not None and len(epochs) > most_epochs:
        title += f" ({most_epochs} of {len(epochs):,}, evenly spaced)"
        epochs = epochs.iloc[np.linspace(0, len(epochs) - 1, most_epochs).round().astype(int)]
    heading = "Metrics"
    if summary.rows_miss_validations:
        heading += " at each epoch's last validation"
    tables = [
        Table("Outcome", ["Quantity", "Value"], _outcome(summary)),
        Table("Configuration", ["Parameter", "Value"], parameters),
        Table(heading, ["Metric", "Better", "Best", f"At {summary.counter}", "Final"], metrics),
        Table(
            title,
            [COLUMN_TITLES.get(column, column) for column in epochs],
            [list(map(show, row)) for row in epochs.itertuples(index=False)],
        ),
    ]
    return [table for table in tables if table.rows]


def trial_as_markdown(summary: TrialSummary) -> str:
    tables = trial_tables(summary)
    if confusion := summary.trial.confusion:
        matrix = confusion["matrix"]
        header = ["True class", *(f"As {index}" for index in range(len(matrix)))]
        rows = [[str(index), *map(show, row)] for index, row in enumerate(matrix)]
        tables.append(Table(f"Confusion matrix at epoch {confusion['epoch']}", header, rows))
    heading = f"# Trial {summary.trial.number} of {markdown(summary.study.name)}\n"
    return "\n".join([heading, *(table.as_markdown() for table in tables)])


def _outcome(summary: TrialSummary) -> list[list[str]]:
    trial, study = summary.trial, summary.study
    rows = [["State", f"{trial.state}: {trial.stop_reason}" if trial.stop_reason else trial.state]]
    if len(trial.parts) > 1:
        rows.append(["Trained in trials", ", ".join(map(str, trial.parts))])
    numbers = [
        (f"{study.metric} of this one run" if study.confirmed else study.metric, trial.score),
        (f"Cost ({study.cost_unit})", trial.cost),
        ("Total run time (s)", trial.run_seconds),
    ]
    rows += [[name, show(value)] for name, value in numbers if not math.isnan(value)]
    if summary.has_scores:
        rows.append(["Converged", _moment(summary.converged)])
        plateau = f"Plateaued (patience {summary.patience})"
        rows.append([plateau, _moment(summary.plateaued)])
    return rows


def _moment(moment: dict[str, Any] | None) -> str:
    if moment is None:
        return "never"
    seconds = "" if moment["seconds"] is None else f", after {show(moment['seconds'])} s"
    counter = "epoch" if "epoch" in moment else "step"
    return f"at {counter} {moment[counter]}{seconds}"


def _parameters(params: dict[str, Any]) -> str:
    return ", ".join(f"{name}={_parameter(value)}" for name, value in params.items())


def _parameter(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
