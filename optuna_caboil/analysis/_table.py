"""The per-trial table. It holds all that a comparison needs, so it is a source too."""

import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from optuna_caboil.analysis._records import StudyRecord, TrialRecord
from optuna_caboil.analysis._text import csv_cell, from_csv_cell

_STUDY_LABELS = ("task", "method", "metric", "direction", "cost_unit")
_TRIAL_NUMBERS = (
    "score",
    "cost",
    "predicted_cost",
    "predicted_cost_std",
    "acquisition_value",
    "think_seconds",
)
_REQUIRED = ("study", *_STUDY_LABELS, "seed", "targets", "trial", "state", *_TRIAL_NUMBERS)


def tabulate_trials(studies: Sequence[StudyRecord]) -> pd.DataFrame:
    rows = [
        {
            "study": study.name,
            **{label: getattr(study, label) for label in _STUDY_LABELS},
            "seed": study.seed,
            "targets": " ".join(map(repr, study.targets)),
            "trial": trial.number,
            "state": trial.state,
            **{column: getattr(trial, column) for column in _TRIAL_NUMBERS},
            "cumulative_cost": spent,
            "best_so_far": best,
            "reports": len(trial.curve),
            "stop_reason": trial.stop_reason,
            **{f"params_{name}": value for name, value in trial.params.items()},
        }
        for study in studies
        for trial, spent, best in zip(
            study.trials, study.cumulative_cost, study.best_so_far, strict=True
        )
    ]
    return pd.DataFrame(rows)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    safe = table.map(csv_cell).rename(columns=csv_cell)
    safe.to_csv(path, index=False, lineterminator="\n", errors="backslashreplace")


def is_table(path: Path) -> bool:
    return path.name.lower().endswith((".csv", ".csv.gz"))


def read_table(path: Path) -> list[StudyRecord]:
    """The studies of a ``trials.csv``, without their parameters and curves."""
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig")
        if missing := [column for column in _REQUIRED if column not in table]:
            raise ValueError(f"it is not a report's trials.csv, as it lacks {', '.join(missing)}.")
        table = table[list(_REQUIRED)].map(from_csv_cell)
        return [_study(rows.to_dict("records")) for _, rows in table.groupby("study", sort=False)]
    except FileNotFoundError:
        raise ValueError(f"Cannot read {path}: there is no such file.") from None
    except (OSError, EOFError, ValueError) as error:
        raise ValueError(f"Cannot read {path}: {error}") from None


def _study(rows: list[dict[str, str]]) -> StudyRecord:
    first = rows[0]
    if first["direction"] not in ("maximize", "minimize"):
        raise ValueError(f"the direction {first['direction']!r} is neither maximize nor minimize.")
    return StudyRecord(
        name=first["study"],
        task=first["task"],
        method=first["method"],
        seed=first["seed"] or None,
        metric=first["metric"],
        direction=first["direction"],
        cost_unit=first["cost_unit"],
        targets=tuple(map(float, first["targets"].split())),
        trials=list(map(_trial, rows)),
    )


def _trial(row: dict[str, str]) -> TrialRecord:
    numbers: dict = {column: float(row[column] or math.nan) for column in _TRIAL_NUMBERS}
    return TrialRecord(number=int(row["trial"]), state=row["state"], **numbers)
