"""Results as pandas tables. The trials' table holds all that a comparison needs: it is a source."""

import csv
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from optuna_caboil.analysis._effects import COLUMNS, Effects
from optuna_caboil.analysis.records import RESUMED, STATES, StudyRecord, TrialRecord, as_number
from optuna_caboil.analysis.text import csv_cell, from_csv_cell

_STUDY_LABELS = ("task", "method", "metric", "direction", "cost_unit")
_TRIAL_NUMBERS = (
    "score",
    "cost",
    "predicted_cost",
    "predicted_cost_std",
    "acquisition_value",
    "think_seconds",
)
_ORDER = "cumulative_cost"
_RUN = "run"  # Tables from before runs could be resumed lack it.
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
            _ORDER: spent,
            "best_so_far": best,
            "reports": len(trial.curve),
            "stop_reason": trial.stop_reason,
            _RUN: trial.run,
            "run_cost": run_cost,
            **{f"values_{m}": v for m, v in zip(study.metrics, trial.values, strict=True)},
            **{f"params_{name}": value for name, value in trial.params.items()},
        }
        for study in studies
        for trial, spent, best, run_cost in zip(
            study.trials, study.cumulative_cost, study.best_so_far, study.run_costs, strict=True
        )
    ]
    return pd.DataFrame(rows)


def tabulate_effects(effects: Effects) -> pd.DataFrame:
    rows = [row.as_dict() for row in effects.rows]
    table = pd.DataFrame(rows, columns=COLUMNS, dtype=object)  # Or None would turn into NaN.
    table = table.astype(dict.fromkeys(["importance", "good_low", "good_high"], float))
    table.attrs["note"] = effects.doubt
    return table


def write_csv(table: pd.DataFrame, path: Path) -> None:
    safe = table.map(csv_cell).rename(columns=csv_cell)
    safe.to_csv(path, index=False, lineterminator="\n", errors="backslashreplace")


def is_csv(path: Path) -> bool:
    return path.name.lower().endswith((".csv", ".csv.gz"))


def read_csv(path: Path) -> list[StudyRecord]:
    """The studies of a ``trials.csv``, without parameters and curves, in any order of rows."""
    try:
        table = pd.read_csv(
            path, sep=None, engine="python", dtype=str, na_filter=False, encoding="utf-8-sig"
        )
        table = table.rename(columns=lambda name: name.strip().lower()).fillna("")
        if missing := [column for column in _REQUIRED if column not in table]:
            names = ", ".join(missing)
            raise ValueError(f"it is not a report's trials.csv, as its first row lacks {names}.")
        table = table.filter([*_REQUIRED, _ORDER, _RUN])
        table = table.map(lambda cell: from_csv_cell(cell.strip()))
        table = table[table.any(axis="columns")]
        if len(strays := table.index[table["trial"] == ""]):
            raise ValueError(f"row {strays[0] + 2} names no trial. Remove totals and notes.")
        _refuse_retyped_names(table)
        return [_study(rows.to_dict("records")) for _, rows in table.groupby("study")]
    except FileNotFoundError:
        raise ValueError(f"Cannot read {path}: there is no such file.") from None
    except UnicodeError:
        raise ValueError(f"Cannot read {path}: it is not UTF-8. Save it as CSV UTF-8.") from None
    except (OSError, EOFError, ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read {path}: {error}") from None


def _refuse_retyped_names(table: pd.DataFrame) -> None:
    """A slip in one cell would split a study in two. Two real studies both have a trial 0."""
    bare = [re.sub(r"\W", "", unicodedata.normalize("NFKC", n)).casefold() for n in table["study"]]
    for _, rows in table.groupby(pd.Series(bare, table.index)):
        if len(names := rows["study"].unique()) > 1 and rows["trial"].is_unique:
            raise ValueError(f"one study is spelt both {names[0]!r} and {names[1]!r}.")


def _study(rows: list[dict[str, str]]) -> StudyRecord:
    first = rows[0]
    if (direction := first["direction"].lower()) not in ("maximize", "minimize"):
        raise ValueError(f"the direction {first['direction']!r} is neither maximize nor minimize.")
    numbers = Counter(row["trial"] for row in rows)
    if repeated := [number for number, count in numbers.items() if count > 1]:
        raise ValueError(f"study {first['study']!r} has trial {repeated[0]} more than once.")
    return StudyRecord(
        name=first["study"],
        task=first["task"],
        method=first["method"],
        seed=first["seed"] or None,
        metric=first["metric"],
        direction=direction,
        cost_unit=first["cost_unit"],
        targets=tuple(_number(first, "targets", target) for target in first["targets"].split()),
        trials=[_trial(row) for row in sorted(rows, key=_place)],
    )


def _place(row: dict[str, str]) -> tuple[float, bool, float]:
    """Trials count in the order in which they ended, which their numbers do not always tell."""
    spent = _number(row, _ORDER) if _ORDER in row else 0.0
    if math.isnan(spent):
        raise ValueError(f"{_where(row)} has no {_ORDER}, which gives the order of the trials.")
    is_free = _ORDER in row and not _number(row, "cost") > 0  # It follows the one it ties with.
    return spent, is_free, _number(row, "trial")


def _trial(row: dict[str, str]) -> TrialRecord:
    if (state := row["state"].lower()) not in (*STATES, RESUMED):
        raise ValueError(f"{_where(row)} has the unknown state {row['state']!r}.")
    numbers: dict = {column: as_number(_number(row, column)) for column in _TRIAL_NUMBERS}
    first = None
    if _RUN in row or state == RESUMED:
        if not math.isfinite(_number(row, _RUN, row.get(_RUN, ""))):
            raise ValueError(f"{_where(row)} has no {_RUN}: the number of its run's first trial.")
        first = int(_number(row, _RUN))
    return TrialRecord(number=int(_number(row, "trial")), state=state, first_trial=first, **numbers)


def _number(row: dict[str, str], column: str, cell: str | None = None) -> float:
    cell = row[column] if cell is None else cell
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell):
        problem = "may hold a decimal comma or a separator of thousands. Write it without a comma"
    else:
        with suppress(ValueError):
            return float(cell.replace(",", ".") or math.nan)
        problem = "is not a number"
    raise ValueError(f"{_where(row)} has the {column} {cell!r}, which {problem}.")


def _where(row: dict[str, str]) -> str:
    return f"trial {row['trial']} of study {row['study']!r}"
