"""The trials that a search opens with when the user knows something: each is run once.

They are the default, the best trial of each of the first earlier studies, and then, if there is no
default, the usual start, against which those are first tested.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.models.run import Role
from optuna_caboil.models.transfer import EarlierStudy
from optuna_caboil.study import earlier, keys, ledger, storage
from optuna_caboil.study.distributions import nearest_param, to_axis
from optuna_caboil.study.notices import Notices
from optuna_caboil.study.trials import is_baseline, retried

_STUDIES_TRIED = 3  # The model chooses among the others' best trials.
_CHECKED_TRIALS = 10  # A parameter that none of so many asks for is taken to be misspelt.


class _FirstTrial(NamedTuple):
    params: Mapping[str, Any]
    role: Role
    is_default: bool = False

    @property
    def key(self) -> int:
        return zlib.crc32(ascii((sorted(self.params.items()), self.is_default)).encode())


class FirstTrials:
    def __init__(
        self,
        default: Mapping[str, Any],
        studies: Sequence[EarlierStudy],
        fidelity: str | None,
        has_start: bool,
    ) -> None:
        self._default = _FirstTrial(default, Role.LEADER, is_default=True)
        self._studies, self._fidelity = studies, fidelity
        self._bests = [
            _FirstTrial(
                {name: v for name, v in study.params.items() if name != fidelity}, Role.SEARCH
            )
            for study in studies
        ]
        self._start = [_FirstTrial({}, Role.START)] * (has_start and not default)

    def claim(self, study: Study, trial: FrozenTrial) -> None:
        """Give a trial that begins the first of them that no other trial has taken."""
        while (first := self._first_free(study, trial)) is not None:
            storage.set_system_attr(study, trial, keys.FIRST_TRIAL, first.key)
            # Each worker announces first, so of two that took the same, at least one yields.
            if first.key not in _taken(_others(study, trial)):
                ledger.announce(study, trial, first.role)
                if first.is_default:
                    storage.set_system_attr(study, trial, keys.BASELINE, {})
                return
            storage.set_system_attr(study, trial, keys.FIRST_TRIAL, None)

    def holds(self, trial: FrozenTrial) -> bool:
        return self._of(trial) is not None

    def value(self, trial: FrozenTrial, name: str, distribution: BaseDistribution) -> Any:
        first = self._of(trial)
        assert first is not None
        return self._resolve(first, name, distribution)

    def check(self, study: Study, trial: FrozenTrial, state: TrialState) -> None:
        """Warn, as a trial ends, of what the user gave that the objective cannot use."""
        notices, first = Notices(study), self._of(trial)
        if first is None and trial.number >= _CHECKED_TRIALS:
            return
        if state == TrialState.FAIL or not trial.params:
            return
        trials = [*_others(study, trial), trial]
        asked = _asked(trials)
        for old in self._studies:
            if not old.shares_parameters(asked):
                cause = f"shares no parameter with this one ({', '.join(asked)})"
                notices.warn_once(f"unshared {old.name}", earlier.skipped(old.name, cause))
        if _has_baseline(trials):
            return
        is_default = first is not None and first.is_default
        may_be_asked = trial.number + 1 < _CHECKED_TRIALS and _has_untried_choice(trials)
        for name, value in self._default.params.items():
            if name not in asked and not may_be_asked:
                problem = f"the objective did not ask for it. It asked for {', '.join(asked)}"
            elif is_default and not _is_same(value, used := trial.params.get(name, value)):
                problem = f"{trial.distributions[name]} cannot take it, so {used!r} was run"
            else:
                continue
            message = f"default_params has {name}={value!r}, but {problem}."
            notices.warn_once(f"default {name}", message)

    def _of(self, trial: FrozenTrial) -> _FirstTrial | None:
        key = trial.system_attrs.get(keys.FIRST_TRIAL)
        firsts = [self._default, *self._bests, *self._start] if key is not None else []
        return next((first for first in firsts if first.key == key), None)

    def _first_free(self, study: Study, trial: FrozenTrial) -> _FirstTrial | None:
        others = _others(study, trial)
        asked, taken = _asked(others), _taken(others)
        bests = [
            best
            for best, old in zip(self._bests, self._studies, strict=True)
            if not asked or old.shares_parameters(asked)
        ][:_STUDIES_TRIED]
        if self._default.params and not _has_baseline(others) and self._default.key not in taken:
            return self._default
        free = (first for first in (*bests, *self._start) if first.key not in taken)
        return next((first for first in free if not self._was_run(first, others)), None)

    def _was_run(self, first: _FirstTrial, trials: Sequence[FrozenTrial]) -> bool:
        return any(
            trial.state in (TrialState.COMPLETE, TrialState.PRUNED)
            and trial.params
            and all(
                _is_same(value, self._resolve(first, name, trial.distributions[name]))
                for name, value in trial.params.items()
            )
            for trial in trials
        )

    def _resolve(self, first: _FirstTrial, name: str, distribution: BaseDistribution) -> Any:
        is_length = name == self._fidelity and first.params
        otherwise = 1.0 if is_length else to_axis(distribution).named(name).start
        return nearest_param(first.params.get(name, math.nan), distribution, otherwise)


def _others(study: Study, trial: FrozenTrial) -> list[FrozenTrial]:
    return [other for other in storage.all_trials(study) if other.number != trial.number]


def _taken(trials: Sequence[FrozenTrial]) -> set[int | None]:
    """A failure may have been an interruption, so a first trial is free again after one."""
    run_again = retried(trials)
    taken, failed = set[int | None](), set[int | None]()
    for trial in (trial for trial in trials if keys.INTERRUPTED not in trial.system_attrs):
        key = trial.system_attrs.get(keys.FIRST_TRIAL)
        is_free = trial.state == TrialState.FAIL and trial.number not in run_again
        is_free &= keys.ERROR not in trial.user_attrs  # With that, caboil-tune says it was none.
        (failed if is_free and key not in failed else taken).add(key)
    return taken


def _asked(trials: Sequence[FrozenTrial]) -> list[str]:
    # A running trial's parameters may grow in another thread.
    return sorted({name for trial in trials for name in list(trial.params)})


def _has_baseline(trials: Sequence[FrozenTrial]) -> bool:
    """The application checks and runs the default itself, as it may lie outside the ranges."""
    return any(
        is_baseline(trial) and keys.FIRST_TRIAL not in trial.system_attrs for trial in trials
    )


def _has_untried_choice(trials: Sequence[FrozenTrial]) -> bool:
    """Such a choice may lead to further parameters."""
    ended = [trial for trial in trials[:-1] if trial.state.is_finished()] + [trials[-1]]
    return any(
        choice not in [trial.params[name] for trial in ended if name in trial.params]
        for name, distribution in trials[-1].distributions.items()
        if isinstance(distribution, CategoricalDistribution)
        for choice in distribution.choices
    )


def _is_same(given: Any, run: Any) -> bool:
    if isinstance(given, float) and isinstance(run, float):
        return math.isclose(given, run)
    return bool(given == run)
