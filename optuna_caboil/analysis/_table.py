"""The table of trials. It holds all that a comparison needs, so its file is a source too."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from optuna_caboil.analysis.records import RESUMED, STATES, StudyRecord, TrialRecord, as_number

_LABELS = ("task", "method", "metric", "direction", "cost_unit")
_PREDICTIONS = ("predicted_cost", "predicted_cost_std", "acquisition_value")
_NUMBERS = ("score", "cost", *_PREDICTIONS, "think_seconds")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
_REMEDY = "You may sort the rows or remove whole studies, but leave the cells as they were written."


def tabulate_trials(studies: Sequence[StudyRecord]) -> pd.DataFrame:
    rows = [
        {
            "study": study.name,
            **{label: getattr(study, label) for label in (*_LABELS, "seed")},
            "targets": " ".join(map(repr, study.targets)),
            "trial": trial.number,
            **{column: getattr(trial, column) for column in ("state", *_NUMBERS)},
            "cumulative_cost": study.cumulative_cost[index],
            "best_so_far": study.best_so_far[index],
            "reports": len(trial.curve),
            "stop_reason": trial.stop_reason,
            "run": trial.run,
            "run_cost": study.run_costs[index],
            **{f"values_{m}": v for m, v in zip(study.metrics, trial.values, strict=True)},
            **{f"params_{name}": value for name, value in trial.params.items()},
        }
        for study in studies
        for index, trial in enumerate(study.trials)
    ]
    return pd.DataFrame(rows)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    def as_text(cell: Any) -> Any:
        """Mark what a spreadsheet would run as a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    safe = table.map(as_text).rename(columns=as_text)
    safe.to_csv(path, index=False, lineterminator="\n", errors="backslashreplace")


def read_csv(path: Path) -> list[StudyRecord]:
    """The studies of a ``trials.csv``, without parameters and curves, in any order of rows."""
    try:
        options: dict[str, Any] = {"sep": None, "engine": "python", "encoding": "utf-8-sig"}
        table = pd.read_csv(path, dtype=str, na_filter=False, **options).rename(columns=str.lower)
        table = table.fillna("").map(lambda cell: cell.strip().removeprefix("'"))
        return [_study(rows) for _, rows in _typed(table).groupby("study")]
    except (OSError, EOFError, ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read {path}: {error}") from None


def _typed(table: pd.DataFrame) -> pd.DataFrame:
    numbers = [*_NUMBERS, "cumulative_cost", "trial", "run"]
    if "run" not in table and RESUMED not in set(table.get("state", ())):
        table["run"] = table.get("trial")  # It is from before runs could be resumed.
    required = ["study", *_LABELS, "seed", "targets", "state", *numbers]
    if missing := ", ".join(column for column in required if column not in table):
        raise ValueError(f"it is not a report's trials.csv, as its first row lacks {missing}.")
    table = table[table.any(axis="columns")]
    is_trial = table.state.isin([*STATES, RESUMED]) & table.direction.isin(["maximize", "minimize"])
    if len(strays := table.index[~is_trial | (table.trial == "") | (table.run == "")]):
        raise ValueError(f"row {strays[0] + 2} is not a trial. {_REMEDY}")
    if not table[numbers].map(lambda cell: "." in cell).any(axis=None):  # It has decimal commas.
        table = table.replace(dict.fromkeys([*numbers, "targets"], ","), ".", regex=True)
    table = table.replace(dict.fromkeys(numbers, ""), "nan")
    table = table.astype(dict.fromkeys(numbers, float))
    # Trials count in the order in which they ended. A free one follows the one that it ties with.
    table = table.assign(is_free=~(table.cost > 0))
    return table.sort_values(["cumulative_cost", "is_free", "trial"])


def _study(rows: pd.DataFrame) -> StudyRecord:
    first, trials = rows.iloc[0], []
    for row in rows.to_dict("records"):
        numbers: dict[str, Any] = {column: as_number(row[column]) for column in _NUMBERS}
        trials.append(TrialRecord(int(row["trial"]), int(row["run"]), row["state"], **numbers))
    labels = {"seed": first.seed or None, **{label: first[label] for label in _LABELS}}
    targets = tuple(map(float, first.targets.split()))
    study = StudyRecord(first.study, **labels, targets=targets, trials=trials)
    # This finds a row that is missing or repeated, and a slip in a study's name or in a cost.
    if not np.allclose(study.cumulative_cost, rows.cumulative_cost, rtol=1e-4):
        raise ValueError(f"the costs of study {first.study!r} do not add up. {_REMEDY}")
    return study
