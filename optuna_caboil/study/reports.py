"""A trial's reports: Optuna's intermediate values or, with several objectives, attributes.

Optuna's samplers take a pruned trial with intermediate values to have one objective, and fail.
"""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from optuna.trial import FrozenTrial, Trial

from optuna_caboil.study import keys, storage

Values = Sequence[float | None]  # One for each objective. None is not known yet.


class LiveReports:
    """A running trial's reports of several objectives. Reading them back would take ever longer."""

    def __init__(self, trial: FrozenTrial) -> None:
        stored = _stored(trial)
        self._prefix, self.steps = _prefix(trial), set(stored)
        self.last = max(stored.items(), default=None)

    def add(self, trial: Trial, values: Values, step: int) -> None:
        storage.claim_format(trial.study, keys.FORMAT_WITH_OBJECTIVES)
        storage.set_system_attr(trial.study, trial, f"{self._prefix}{step}", list(values))
        self.steps.add(step)
        if self.last is None or step > self.last[0]:
            self.last = step, values


_live: WeakKeyDictionary[Trial, LiveReports] = WeakKeyDictionary()


def live_reports(trial: Trial) -> LiveReports:
    if trial not in _live:
        _live[trial] = LiveReports(storage.live_trial(trial))
    return _live[trial]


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
