"""Writes a trial's plan, its cost and the predictions for it into its attributes."""

import math
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.models.run import Role
from optuna_caboil.study import costs, keys, storage

if TYPE_CHECKING:  # It loads torch.
    from optuna_caboil.models.forecast import Forecast

_LARGEST_LOG = 700.0


def seconds_running(trial: FrozenTrial) -> float:
    start = trial.datetime_start
    return 0.0 if start is None else (datetime.now(start.tzinfo) - start).total_seconds()


def announce(
    study: Study,
    trial: FrozenTrial,
    role: Role,
    config: Mapping[str, float] | None = None,
    repeats: int | None = None,
) -> None:
    """Store what the trial is meant to be, for the pruner and other workers."""
    plan = {"role": role.value, "config": config or {}, "repeats": repeats}
    storage.set_system_attr(study, trial, keys.PLAN, plan)


def reset_inherited(study: Study, trial: FrozenTrial) -> None:
    """Give a heartbeat retry a fresh cost: the trial that it repeats keeps what was spent."""
    if keys.RETRY_HISTORY in trial.system_attrs:
        if keys.COST in trial.user_attrs:
            storage.set_user_attr(study, trial, keys.COST, 0.0)
            # The live trial reads from this copy, and an objective may add to what it finds.
            trial.user_attrs[keys.COST] = 0.0
        storage.set_user_attr(study, trial, keys.COST_SOURCE, keys.UNKNOWN)


def predictions(forecast: "Forecast", units: np.ndarray) -> dict[str, float]:
    assessment = forecast.assess(units)
    numbers = {keys.ACQUISITION_VALUE: assessment.acquisition.item()}
    if forecast.knows_cost:
        mean, std = (value.item() for value in assessment.log_cost)
        median = math.exp(min(mean, _LARGEST_LOG))
        numbers[keys.PREDICTED_COST] = median
        numbers[keys.PREDICTED_COST_STD] = median * std
    return {name: number for name, number in numbers.items() if math.isfinite(number)}


def settle_cost(study: Study, trial: FrozenTrial, think_seconds: float) -> None:
    """Store what the ending trial cost, and where that figure is from."""
    seconds = max(seconds_running(trial) - think_seconds, 0.0)
    if costs.supplies_cost(trial):
        source, cost = keys.FROM_OBJECTIVE, costs.supplied_cost(trial)
        if cost is not None and type(trial.user_attrs[keys.COST]) not in (float, int):
            storage.set_user_attr(study, trial, keys.COST, cost)
    elif any(map(costs.supplies_cost, storage.all_trials(study))):
        source = keys.UNKNOWN
    else:
        source = keys.FROM_CLOCK
    # The source goes first: without one, other workers would take seconds for a supplied cost.
    storage.set_user_attr(study, trial, keys.COST_SOURCE, source)
    if source == keys.FROM_CLOCK:
        storage.set_user_attr(study, trial, keys.COST, seconds)
    storage.set_user_attr(study, trial, keys.THINK_SECONDS, think_seconds)
