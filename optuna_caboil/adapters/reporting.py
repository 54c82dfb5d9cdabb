"""``trial.report`` and ``trial.should_prune``, which Optuna has for one objective only."""

import operator
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, SupportsFloat, cast

from optuna.pruners import NopPruner
from optuna.trial import BaseTrial, Trial

from optuna_caboil.study import clock, storage
from optuna_caboil.study.notices import Notices
from optuna_caboil.study.reports import live_reports


def report(
    trial: BaseTrial, values: SupportsFloat | Sequence[SupportsFloat | None] | None, step: int
) -> None:
    """Report a step's scores, in the order of the study's directions.

    Args:
        values: One for each objective, and None for one that is not known yet. With one objective,
            a plain number will do.
        step: As for ``trial.report``. A step's first report counts.
    """
    scores = _as_numbers(values)
    if not isinstance(trial, Trial):
        trial.report(cast(float, scores[0] if len(scores) == 1 else scores), step)
        return
    study = trial.study
    if len(scores) != len(study.directions):
        raise ValueError(
            f"The study has {len(study.directions)} objectives, but {values!r} was reported. Give "
            "one value for each, and None for one that is not known yet."
        )
    if (step := operator.index(step)) < 0:
        raise ValueError(f"step must not be negative, but is {step}.")
    if all(score is None for score in scores):
        return
    if len(scores) == 1:
        trial.report(cast(float, scores[0]), step)
    elif step in (live := live_reports(trial)).steps:
        warnings.warn(f"Step {step} was reported already, so this report is ignored.", stacklevel=2)
    else:
        with _not_charged(trial):
            live.add(trial, scores, step)


def should_prune(trial: BaseTrial) -> bool:
    """Whether to raise ``optuna.TrialPruned``, by what `report` was given so far.

    With several objectives, only `CABOILPruner` can tell.
    """
    if not isinstance(trial, Trial) or len(trial.study.directions) == 1:
        return trial.should_prune()
    # Only now: the Lightning callback also serves other tuners, which should not load BoTorch.
    from optuna_caboil.adapters.pruner import pruner_of

    study = trial.study
    if (pruner := pruner_of(study)) is not None:
        last = live_reports(trial).last
        return last is not None and pruner._stops(study, storage.live_trial(trial), last)
    if not isinstance(study.pruner, NopPruner):
        Notices(study).warn_once(
            "other pruner",
            f"{type(study.pruner).__name__} cannot judge several objectives, so no run is stopped. "
            "Give the study pruner=CABOILPruner().",
        )
    return False


@contextmanager
def _not_charged(trial: Trial) -> Iterator[None]:
    """Leave the time out of the Lightning callback's clock, and count it as our think time."""
    began = time.perf_counter()
    with clock.stopped():
        yield
    sampler, _ = storage.unwrap_sampler(trial.study)
    if search_of := getattr(sampler, "_search", None):  # Importing our class would load BoTorch.
        search_of(trial.study).think_seconds[trial.number] += time.perf_counter() - began


def _as_numbers(values: Any) -> list[float | None]:
    is_several = isinstance(values, list | tuple) or getattr(values, "ndim", 0) > 0
    try:
        return [None if v is None else float(v) for v in (values if is_several else [values])]
    except (TypeError, ValueError):
        raise TypeError(f"values must be numbers or None, but are {values!r}.") from None
