"""Writes a trial's cost, and the predictions for it, into its user attributes."""

import math
from datetime import datetime

from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil import _attrs, _costs, _storage
from optuna_caboil.search.belief import Belief
from optuna_caboil.search.strategies import Plan

_LARGEST_LOG = 700.0


def seconds_running(trial: FrozenTrial) -> float:
    start = trial.datetime_start
    return 0.0 if start is None else (datetime.now(start.tzinfo) - start).total_seconds()


def reset_inherited(study: Study, trial: FrozenTrial) -> None:
    """Give a heartbeat retry a fresh cost: the trial that it repeats keeps what was spent."""
    if _attrs.RETRY_HISTORY in trial.system_attrs:
        if _attrs.COST in trial.user_attrs:
            _storage.set_user_attr(study, trial, _attrs.COST, 0.0)
            # The live trial reads from this copy, and an objective may add to what it finds.
            trial.user_attrs[_attrs.COST] = 0.0
        _storage.set_user_attr(study, trial, _attrs.COST_SOURCE, _attrs.UNKNOWN)


def predictions(belief: Belief, plan: Plan) -> dict[str, float]:
    assessment = plan.assessment or belief.assess(plan.candidate.units)
    numbers = {_attrs.ACQUISITION_VALUE: assessment.acquisition.item()}
    if belief.knows_cost:
        mean, std = (value.item() for value in assessment.log_cost)
        median = math.exp(min(mean, _LARGEST_LOG))
        numbers[_attrs.PREDICTED_COST] = median
        numbers[_attrs.PREDICTED_COST_STD] = median * std
    return {name: number for name, number in numbers.items() if math.isfinite(number)}


def settle_cost(study: Study, trial: FrozenTrial, think_seconds: float) -> None:
    """Store what the ending trial cost, and where that figure is from."""
    seconds = max(seconds_running(trial) - think_seconds, 0.0)
    if _costs.supplies_cost(trial):
        source, cost = _attrs.FROM_OBJECTIVE, _costs.supplied_cost(trial)
        if cost is not None and type(trial.user_attrs[_attrs.COST]) not in (float, int):
            _storage.set_user_attr(study, trial, _attrs.COST, cost)
    elif any(map(_costs.supplies_cost, _storage.all_trials(study))):
        source = _attrs.UNKNOWN
    else:
        source = _attrs.FROM_CLOCK
    # The source goes first: without one, other workers would take seconds for a supplied cost.
    _storage.set_user_attr(study, trial, _attrs.COST_SOURCE, source)
    if source == _attrs.FROM_CLOCK:
        _storage.set_user_attr(study, trial, _attrs.COST, seconds)
    _storage.set_user_attr(study, trial, _attrs.THINK_SECONDS, think_seconds)
