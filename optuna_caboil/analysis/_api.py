"""The package's public functions."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from optuna.study import Study

from optuna_caboil.analysis import _figures
from optuna_caboil.analysis._comparison import Comparison, compare
from optuna_caboil.analysis._effects import COLUMNS
from optuna_caboil.analysis._report import Report
from optuna_caboil.analysis._run import RunSummary
from optuna_caboil.analysis._sources import Source, read_source
from optuna_caboil.analysis._table import tabulate_trials
from optuna_caboil.analysis.answer import Answer
from optuna_caboil.analysis.front_answer import FrontAnswer
from optuna_caboil.analysis.records import DEFAULT_PATIENCE, record_study
from optuna_caboil.study.databases import load_studies as load_studies


def write_report(
    source: Source,
    out: str | os.PathLike[str],
    *,
    targets: Sequence[float] = (),
    baseline: str | None = None,
) -> list[Path]:
    """Write the files of ``caboil-report`` into ``out``. The last path returned is the page."""
    return Report(read_source(source), targets, baseline).write(Path(out))


def trial_table(source: Source) -> pd.DataFrame:
    """A row for each trial, in the order in which they ended: the table in ``trials.csv``."""
    return tabulate_trials(read_source(source).studies)


def parameter_table(study: Study) -> pd.DataFrame:
    """A row for each parameter of a study, the most important for its first objective first.

    ``importance`` holds shares that sum to 1. The values from ``good_low`` to ``good_high``, or the
    ``good_choices``, do about as well as the best; they are given for the winner's parameters only.
    ``widen`` is ``"low"`` or ``"high"`` if the score is still improving at that bound.

    A study that is too small gets rows with no numbers, and one that is too noisy no ``widen``.
    A warning and ``attrs["note"]`` then say so.
    """
    rows, note = Answer(study).effects
    # As objects, or None would turn into NaN.
    table = pd.DataFrame([row.as_dict() for row in rows], columns=COLUMNS, dtype=object)
    table = table.astype(dict.fromkeys(["importance", "good_low", "good_high"], float))
    table.attrs["note"] = note
    if note:
        warnings.warn(f"optuna-caboil: {note}", UserWarning, stacklevel=2)
    return table


def compare_methods(
    source: Source, *, targets: Sequence[float] = (), baseline: str | None = None
) -> pd.DataFrame:
    """A row for each task, measure and method: the table in ``comparison.csv``.

    Args:
        targets: The scores whose cost is compared. By default, those that the studies name, or
            else the baseline's median final best.
        baseline: The method that the others are tested against. By default, the first of
            ``boil``, ``tpe``, ``gp`` and ``random`` that is there, or else the first by name.
    """
    comparisons = compare(read_source(source).studies, targets, baseline)
    return pd.DataFrame([row for comparison in comparisons for row in comparison.rows])


def plot_best_against_cost(source: Source, *, targets: Sequence[float] = ()) -> Figure:
    """Each method's best score against cumulative cost: the median over seeds and its 95% band."""
    return _figures.draw_medians(_only_comparison(source, targets))


def plot_measures(source: Source, *, targets: Sequence[float] = ()) -> Figure:
    """Box plots, by method, of the area, the cost to each target and the final best."""
    return _figures.draw_measures(_only_comparison(source, targets))


def plot_study(study: Study) -> Figure:
    """A study's best score against cost, and its runs' learning curves."""
    if not (names := _figures.study_panels(record := record_study(study))):
        raise ValueError(f"Study {record.name!r} has neither a score nor a curve to draw.")
    return _figures.draw_study(record, names, record.name)


def plot_front(study: Study) -> Figure:
    """The front of a study with several objectives, with its knee, baseline and stopped runs."""
    if len(study.directions) == 1:
        raise ValueError(f"Study {study.study_name!r} has one objective, so it has no front.")
    return _figures.draw_front(FrontAnswer(study))


def epoch_table(study: Study, trial: int | None = None) -> pd.DataFrame:
    """A row for each epoch of this trial's whole run; by default, the best that finished."""
    return RunSummary(record_study(study), trial).epochs


def plot_trial(study: Study, trial: int | None = None) -> Figure:
    """A whole run's metrics by epoch and confusion matrix; by default, the best that finished."""
    return _figures.draw_run(RunSummary(record_study(study), trial))


def trial_markdown(
    study: Study, trial: int | None = None, *, patience: int = DEFAULT_PATIENCE
) -> str:
    """A trial's report as Markdown. It has plateaued after ``patience`` validations of no gain."""
    return RunSummary(record_study(study), trial, patience).as_markdown()


def _only_comparison(source: Source, targets: Sequence[float]) -> Comparison:
    comparisons = compare(read_source(source).studies, targets)
    if not comparisons:
        raise ValueError("No study has a score to draw.")
    if len(comparisons) > 1:
        kinds = "; ".join(f"{c.title} (cost in {c.sample.cost_unit})" for c in comparisons)
        raise ValueError(f"These cannot share a figure, so pass the studies of one: {kinds}.")
    return comparisons[0]
