"""A run may span several trials: Optuna cannot reopen one, so a new trial continues it."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from optuna.study import Study
from optuna.trial import BaseTrial, FrozenTrial, Trial

from optuna_caboil.study import keys, storage
from optuna_caboil.study.reports import reports_of, steps_of


def resumed_from(trial: BaseTrial) -> int | None:
    """The number of the paused trial that this one goes on with, or None if it starts a new run.

    Load that trial's checkpoint and report from its next step. Runs are paused only under
    ``CABOILPruner(resumable=True)``. Call it before or after the ``suggest_*`` calls.
    """
    return paused_trial_of(trial)


@functools.singledispatch  # It takes no keyword, which users may pass to `resumed_from`.
def paused_trial_of(trial: BaseTrial) -> int | None:
    if not isinstance(trial, BaseTrial):
        raise TypeError(f"resumed_from takes the objective's Optuna trial, not {trial!r}.")
    if not isinstance(trial, Trial):
        return continued(trial) if isinstance(trial, FrozenTrial) else None
    study, stored = trial.study, storage.stored_trial(trial.study, trial)
    if not is_enqueued(stored):
        _ = trial.relative_params  # The sampler plans at the first look.
        stored = storage.stored_trial(study, stored)
    if (number := continued(stored)) is not None:
        # A value may be set without the sampler, as by a range that has shrunk to one value.
        if not _have_same_params(storage.all_trials(study)[number], stored):
            number = None
        declare(study, stored, number)
    return number


def is_enqueued(trial: FrozenTrial) -> bool:
    """Whether somebody other than the sampler has given it some or all of its parameters."""
    return keys.FIXED_PARAMS in trial.system_attrs or keys.RETRY_HISTORY in trial.system_attrs


def continued(trial: FrozenTrial) -> int | None:
    """The number of the trial whose checkpoint this one was to start from."""
    number = trial.system_attrs.get(keys.CONTINUES)
    # Trials that were copied into another study have new numbers.
    return number if number is not None and number < trial.number else None


def offer(study: Study, trial: storage.AnyTrial, number: int | None) -> None:
    """Store which trial this one is to go on with."""
    if number is not None:
        storage.claim_format(study, keys.FORMAT_WITH_RESUMED_RUNS)
    storage.set_system_attr(study, trial, keys.CONTINUES, number)


def declare(study: Study, trial: storage.AnyTrial, number: int | None) -> None:
    """Store which trial's checkpoint the objective starts from, or that it starts afresh."""
    offer(study, trial, number)
    if number is not None or is_declared(study, trial):
        storage.set_user_attr(study, trial, keys.RESUMED_FROM, number)


def is_declared(study: Study, trial: storage.AnyTrial) -> bool:
    return storage.stored_trial(study, trial).user_attrs.get(keys.RESUMED_FROM) is not None


@dataclass(frozen=True)
class RunHistory:
    """The trials that make up one run, in order, and what they reported between them."""

    trials: tuple[FrozenTrial, ...]

    @classmethod
    def of(cls, trial: FrozenTrial, by_number: Mapping[int, FrozenTrial]) -> Self:
        """The run up to this trial. One that reports its first step again has begun anew."""
        linked = [trial]
        while (number := continued(linked[0])) is not None and number in by_number:
            if not _have_same_params(by_number[number], linked[0]):
                break
            linked.insert(0, by_number[number])
        start, first_step = 0, None
        for index, piece in enumerate(linked if len(linked) > 1 else ()):
            step = min(steps_of(piece), default=None)
            if step is not None and (first_step is None or step <= first_step):
                start, first_step = start if first_step is None else index, step
        return cls(tuple(linked[start:]))

    @property
    def reports(self) -> dict[int, float]:
        return self.reports_of(0)

    def reports_of(self, objective: int) -> dict[int, float]:
        return self._joined(lambda trial: reports_of(trial, objective))

    @property
    def epochs(self) -> list[dict[str, Any]]:
        """The rows of ``EpochLog``."""
        if len(self.trials) == 1:
            return _rows(self.trials[0])  # With a fit for each fold, epochs repeat.
        return list(self._joined(lambda t: {row["epoch"]: row for row in _rows(t)}).values())

    def _joined(self, read: Callable[[FrozenTrial], dict[int, Any]]) -> dict[int, Any]:
        """What a trial did past its last checkpoint gives way to the next trial's own."""
        whole = read(self.trials[0])
        for own in filter(None, map(read, self.trials[1:])):
            first = min(own)
            whole = {step: entry for step, entry in whole.items() if step < first} | own
        return whole


def _rows(trial: FrozenTrial) -> list[dict[str, Any]]:
    return trial.system_attrs.get(keys.EPOCHS) or []


def _have_same_params(earlier: FrozenTrial, later: FrozenTrial) -> bool:
    return all(later.params.get(name, value) == value for name, value in earlier.params.items())
