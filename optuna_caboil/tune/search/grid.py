"""A small search space under a fixed seed: a repeat tells nothing, so each point has one run.

Our samplers avoid repeats among the parameters that they have met. This knows the task's whole
space before any trial, and so serves Optuna's samplers, and workers that start at once, too.
"""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from optuna.samplers import RandomSampler
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import keys, storage
from optuna_caboil.study.trials import has_timed_out, params_of
from optuna_caboil.tune.config.task import EPOCHS
from optuna_caboil.tune.search.start.earlier import in_memory
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.retries import counted_trials, enqueue, is_owed_a_retry, requeue

_MOST_POINTS = 1000  # No search of expensive runs uses up more.
_FEW_POINTS = 12  # Under any limit on time, a sampler would learn little before they are used up.
_OWN_DRAWS = 3  # Of a sampler that keeps to failed points, before chance takes over.

_Key = frozenset[tuple[str, Any]]


class Grid:
    """It has no points if the space is large, or if a repeat would have another seed."""

    def __init__(self, training: Training, study: Study) -> None:
        self._settings, self._study = training.settings, study
        space = self._settings.task.space
        is_repeatable = training.spec.is_repeatable and bool(space.parameters)
        self.points = space.points(_MOST_POINTS) if is_repeatable else []
        if self._settings.method.chooses_length:
            self.points = [p | {EPOCHS: epochs} for p in self.points for epochs in training.lengths]
        random.Random(self._settings.seed).shuffle(self.points)

    def is_used_up(self, trials: Sequence[FrozenTrial]) -> bool:
        return bool(self.points) and not self._untried(trials)

    def queue_untried(self, trials: Sequence[FrozenTrial]) -> None:
        """As the next trial, where the sampler would repeat itself or has nothing to choose."""
        if any(trial.state == TrialState.WAITING for trial in trials):
            return
        failed = {_point_of(trial) for trial in trials if keys.ERROR in trial.user_attrs}
        untried = self._untried(trials) if self.points else []
        counted, n_trials = counted_trials(trials), self._settings.n_trials
        needed = len(counted) + len(untried) if n_trials else len(self.points)
        if untried and (needed <= (n_trials or _FEW_POINTS) or _has_repeated(counted)):
            # Until there is a score, failures do not count as tried.
            enqueue(self._study, min(untried, key=lambda point: _key(point) in failed), {})
        elif failed and not self._settings.method.is_ours and (point := self._unfailed(failed)):
            enqueue(self._study, point, {})

    def queue_failed(self) -> None:
        """Once a command, under the study's lock: what made a run fail may have passed since.

        Not while a sampler has new points to choose from, as many failures are for good.
        """
        trials = storage.all_trials(self._study)
        all_get_a_turn = 0 < len(self.points) <= (self._settings.n_trials or _FEW_POINTS)
        if not all_get_a_turn and not self.is_used_up(trials):
            return
        latest = {_point_of(t): t for t in trials}
        sound = {_point_of(t) for t in trials if t.state != TrialState.FAIL}
        failed = [t for key, t in latest.items() if key not in sound and not is_owed_a_retry(t)]
        for trial in failed:
            requeue(self._study, trial, died=False)
        if failed:
            print(f"The grid's failed runs are tried again: {len(failed)} in all.", flush=True)

    def _untried(self, trials: Sequence[FrozenTrial]) -> list[dict[str, Any]]:
        tried = {_point_of(trial) for trial in counted_trials(trials) if not has_timed_out(trial)}
        return [point for point in self.points if _key(point) not in tried]

    def _unfailed(self, failed: set[_Key]) -> dict[str, Any] | None:
        """The choice of a sampler of Optuna's, which knows of no failure and would repeat one."""
        settings, space = self._settings, self._settings.task.space
        if not all(parameter.values(_MOST_POINTS) for parameter in space.parameters):
            return None
        rehearsal, count = in_memory(self._study), len(storage.all_trials(self._study))
        rehearsal.sampler = settings.method.sampler(settings.seed, count)
        for draw in range(_MOST_POINTS):
            if draw == _OWN_DRAWS:
                rehearsal.sampler = RandomSampler(seed=count)
            if _key(point := space.suggest(rehearsal.ask())) not in failed:
                return point
        return None


def _has_repeated(trials: Sequence[FrozenTrial]) -> bool:
    finished = (trial for trial in trials[:-1] if trial.state == TrialState.COMPLETE)
    return any(_point_of(trial) == _point_of(trials[-1]) for trial in finished)


def _point_of(trial: FrozenTrial) -> _Key:
    # A queued trial that has just begun has yet to ask for its parameters.
    return _key(trial.system_attrs.get(keys.FIXED_PARAMS, {}) | params_of(trial))


def _key(params: Mapping[str, Any]) -> _Key:
    return frozenset((name, _hashable(value)) for name, value in params.items())


def _hashable(value: Any) -> Any:
    if isinstance(value, list | dict):  # A baseline's.
        return repr(value)
    return round(value, 14) if isinstance(value, float) else value  # A step's rounding error.
