"""Results as tables of plain text, for the page, Markdown and the terminal to lay out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.analysis._comparison import Comparison
from optuna_caboil.analysis._trial_summary import COLUMN_TITLES, TrialSummary
from optuna_caboil.analysis.records import StudyRecord
from optuna_caboil.analysis.text import aligned, markdown, show
from optuna_caboil.study import keys, storage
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
        return aligned([self.header, *self.rows] if self.header else self.rows)


def comparison_table(comparison: Comparison) -> Table:
    header = ["Measure", "Method", "Median", "95% interval", "Reached"]
    tested = len(comparison.methods) > 1
    if tested:
        header += ["Improvement", "Won, lost", "p", f"Against {comparison.baseline}"]
    measures = [measure for measure in comparison.measures for _ in comparison.methods]
    rows = []
    for measure, row in zip(measures, comparison.rows, strict=True):
        median, low, high = (
            show(row[key]) if math.isfinite(row[key]) else measure.missing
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


def studies_table(studies: Sequence[StudyRecord], targets: Sequence[float]) -> Table:
    def cost_to(study: StudyRecord, target: float) -> str:
        cost = study.cost_to_reach(target)
        return f"{target:.6g}: {f'{show(cost)} {study.cost_unit}' if cost < math.inf else 'never'}"

    rows = [
        [
            study.name,
            str(len(study.trials)),
            f"{show(study.winner and study.winner.score)} {study.metric}",
            f"{show(study.total_cost)} {study.cost_unit}",
            ", ".join(cost_to(study, target) for target in targets or study.targets),
        ]
        for study in studies
    ]
    header = ["Study", "Trials", "Best", "Cost", "Cost to reach" * any(row[-1] for row in rows)]
    return Table("What it cost" if len(rows) == 1 else f"All {len(rows)} studies", header, rows)


def winner_table(study: Study, trial: FrozenTrial | None) -> Table:
    """A trial's parameters, and the test metrics, files and commands that caboil-tune has noted."""
    if trial is None:
        return Table("", [], [])
    rows = [(name, _parameter(value)) for name, value in params_of(trial).items()]
    # The attribute's name is an ordinary word, which a user's own study may use too.
    test = study.user_attrs.get(f"{keys.TEST}:{trial.number}", study.user_attrs.get(keys.TEST))
    if isinstance(test, dict) and test.get("trial") == trial.number:
        rows += [(name, show(value)) for name, value in test.get("metrics", {}).items()]
    if handover := storage.study_attrs(study).get(keys.STUDY_HANDOVER, {}).get(str(trial.number)):
        rows += handover.items()
    elif keys.TRAINING_SEED in trial.user_attrs:  # The command keeps that file current.
        rows.append(("Its files", "see best.json in the study's folder"))
    else:
        rows.append(("In Python", f"study.trials[{trial.number}].params"))
    return Table(f"How to get trial {trial.number}", [], rows)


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


def epochs_table(summary: TrialSummary, most: int | None = None) -> Table:
    epochs, title = summary.epochs, f"{summary.counter.capitalize()}s"
    if most is not None and len(epochs) > most:
        title += f" ({most} of {len(epochs):,}, evenly spaced)"
        epochs = epochs.iloc[np.linspace(0, len(epochs) - 1, most).round().astype(int)]
    header = [COLUMN_TITLES.get(column, column) for column in epochs]
    return Table(title, header, [list(map(show, row)) for row in epochs.itertuples(index=False)])


def trial_as_markdown(summary: TrialSummary) -> str:
    parameters = [[name, _parameter(value)] for name, value in summary.trial.params.items()]
    better = {"maximize": "higher", "minimize": "lower", None: "unknown"}
    metrics = [
        [m["metric"], better[m["direction"]], show(m["best"]), show(m["best_at"]), show(m["final"])]
        for m in summary.metrics
    ]
    title = (
        "Metrics at each epoch's last validation" if summary.rows_miss_validations else "Metrics"
    )
    tables = [
        outcome_table(summary),
        Table("Configuration", ["Parameter", "Value"], parameters),
        Table(title, ["Metric", "Better", "Best", f"At {summary.counter}", "Final"], metrics),
        epochs_table(summary),
    ]
    if confusion := summary.trial.confusion:
        matrix = confusion["matrix"]
        header = ["True class", *(f"As {index}" for index in range(len(matrix)))]
        rows = [[str(index), *map(show, row)] for index, row in enumerate(matrix)]
        tables.append(Table(f"Confusion matrix at epoch {confusion['epoch']}", header, rows))
    heading = f"# Trial {summary.trial.number} of {markdown(summary.study.name)}\n"
    return "\n".join([heading, *(table.as_markdown() for table in tables if table.rows)])


def outcome_table(summary: TrialSummary) -> Table:
    trial, study = summary.trial, summary.study
    rows = [["State", f"{trial.state}: {trial.stop_reason}" if trial.stop_reason else trial.state]]
    if len(trial.parts) > 1:
        rows.append(["Trained in trials", ", ".join(map(str, trial.parts))])
    numbers = [
        (f"{study.metric} of this one run" if study.chosen else study.metric, trial.score),
        (f"Cost ({study.cost_unit})", trial.cost),
    ]
    rows += [[name, show(value)] for name, value in numbers if not math.isnan(value)]
    if summary.has_scores:
        rows.append(["Converged", _moment(summary.converged)])
        plateau = f"Plateaued (patience {summary.patience})"
        rows.append([plateau, _moment(summary.plateaued)])
    return Table("Outcome", ["Quantity", "Value"], rows)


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
