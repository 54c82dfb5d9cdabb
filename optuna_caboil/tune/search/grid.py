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
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.config.task import EPOCHS
from optuna_caboil.tune.search.start.earlier import in_memory
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.retries import counted_trials, is_owed_a_retry, requeue

_MOST_POINTS = 1000  # No search of expensive runs uses up more.
_FEW_POINTS = 12  # Under any limit on time, a sampler would learn little before they are used up.
_OWN_DRAWS = 3  # Of a sampler that keeps to failed points, before chance takes over.


class Grid:
    """It has no points if the space is large, or if a repeat would have another seed."""

    def __init__(self, training: Training) -> None:
        settings = training.settings
        self._n_trials, space = settings.n_trials, settings.task.space
        is_repeatable = training.spec.is_repeatable and bool(space.parameters)
        self.points = space.points(_MOST_POINTS) if is_repeatable else []
        if settings.method.chooses_length:
            self.points = [p | {EPOCHS: epochs} for p in self.points for epochs in training.lengths]
        random.Random(settings.seed).shuffle(self.points)

    def is_used_up(self, trials: Sequence[FrozenTrial]) -> bool:
        return bool(self.points) and not self._untried(trials)

    def next_point(self, trials: Sequence[FrozenTrial]) -> dict[str, Any] | None:
        """One to queue, as samplers repeat themselves. None where their choice is worth that."""
        untried = self._untried(trials) if self.points else []
        if not untried or any(trial.state == TrialState.WAITING for trial in trials):
            return None
        counted = counted_trials(trials)
        if self._n_trials is None:
            all_get_a_turn = len(self.points) <= _FEW_POINTS
        else:
            all_get_a_turn = len(counted) + len(untried) <= self._n_trials
        finished = {_key(params_of(t)) for t in counted[:-1] if t.state == TrialState.COMPLETE}
        has_repeated = bool(counted) and _key(params_of(counted[-1])) in finished
        # Until there is a score, failures do not count as tried.
        failed = {_key(params_of(t)) for t in trials if keys.ERROR in t.user_attrs}
        point = min(untried, key=lambda point: _key(point) in failed)
        return point if all_get_a_turn or has_repeated else None

    def queue_failed(self, study: Study) -> None:
        """Once a command, under the study's lock: what made a run fail may have passed since.

        Not while a sampler has new points to choose from, as many failures are for good.
        """
        trials = storage.all_trials(study)
        is_whole = self.points and len(self.points) <= (self._n_trials or _FEW_POINTS)
        if not is_whole and not self.is_used_up(trials):
            return
        latest = {_point_of(t): t for t in trials}
        sound = {_point_of(t) for t in trials if t.state != TrialState.FAIL}
        failed = [t for key, t in latest.items() if key not in sound and not is_owed_a_retry(t)]
        for trial in failed:
            requeue(study, trial, died=False)
        if failed:
            print(f"{len(failed)} failed run(s) of the grid are tried again.", flush=True)

    def _untried(self, trials: Sequence[FrozenTrial]) -> list[dict[str, Any]]:
        tried = {_point_of(trial) for trial in counted_trials(trials) if not has_timed_out(trial)}
        return [point for point in self.points if _key(point) not in tried]


def unfailed_point(settings: Settings, study: Study) -> dict[str, Any] | None:
    """One to queue for a sampler of Optuna's, which knows of no failure and would repeat one."""
    space, trials = settings.task.space, storage.all_trials(study)
    failed = {_point_of(trial) for trial in trials if keys.ERROR in trial.user_attrs}
    is_finite = all(parameter.values(_MOST_POINTS) for parameter in space.parameters)
    if not failed or not is_finite or any(t.state == TrialState.WAITING for t in trials):
        return None
    rehearsal = in_memory(study)
    rehearsal.sampler = settings.method.sampler(settings.seed, len(trials))
    for draw in range(_MOST_POINTS):
        if draw == _OWN_DRAWS:
            rehearsal.sampler = RandomSampler(seed=len(trials))
        if _key(point := space.suggest(rehearsal.ask())) not in failed:
            return point
    return None


def _point_of(trial: FrozenTrial) -> frozenset[tuple[str, Any]]:
    # A queued trial that has just begun has yet to ask for its parameters.
    return _key(trial.system_attrs.get(keys.FIXED_PARAMS, {}) | params_of(trial))


def _key(params: Mapping[str, Any]) -> frozenset[tuple[str, Any]]:
    return frozenset((name, _hashable(value)) for name, value in params.items())


def _hashable(value: Any) -> Any:
    if isinstance(value, list | dict):  # A baseline's.
        return repr(value)
    return round(value, 14) if isinstance(value, float) else value  # A step's rounding error.
