"""A trial's reports: Optuna's intermediate values or, with several objectives, attributes.

Optuna's samplers take a pruned trial with intermediate values to have one objective, and fail.
"""

from collections.abc import Sequence

from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.study import keys, storage

Values = Sequence[float | None]  # One for each objective. None is not known yet.


def store(study: Study, trial: FrozenTrial, values: Values, step: int) -> None:
    storage.claim_format(study, keys.FORMAT_WITH_OBJECTIVES)
    storage.set_system_attr(study, trial, f"{_prefix(trial)}{step}", list(values))


def steps_of(trial: FrozenTrial) -> list[int]:
    return list(trial.intermediate_values.copy() or _stored(trial))


def reports_of(trial: FrozenTrial, objective: int = 0) -> dict[int, float]:
    """By step."""
    if trial.intermediate_values:
        return {} if objective else trial.intermediate_values.copy()
    values = {step: own[objective] for step, own in _stored(trial).items()}
    return {step: value for step, value in values.items() if value is not None}


def last_report(trial: FrozenTrial) -> tuple[int, Values] | None:
    if (step := trial.last_step) is not None:
        return step, [trial.intermediate_values[step]]
    return max(_stored(trial).items(), default=None)


def _stored(trial: FrozenTrial) -> dict[int, Values]:
    prefix, attrs = _prefix(trial), trial.system_attrs.copy()  # They may grow in another thread.
    return {int(key.removeprefix(prefix)): attrs[key] for key in attrs if key.startswith(prefix)}


def _prefix(trial: FrozenTrial) -> str:
    # A retry inherits the attributes of the trial that it repeats.
    return f"{keys.REPORT}{len(trial.system_attrs.get(keys.RETRY_HISTORY, ()))}:"
