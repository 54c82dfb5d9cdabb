"""Keeps the trials that this process is running in memory, as nobody else writes to them.

Optuna's cache reads every open trial anew at each look, and a trial takes some twenty looks. With
eight workers, that would cost more than all else that the search does.
"""

import copy
import json
from collections.abc import Container
from typing import Any

from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study.storage import CachedStorage, id_of
from optuna_caboil.tune.storage.outages import PatientStorage


class OwnTrialsCache(CachedStorage):
    """Writes go to the database at once. Only one thread may read or write trials through it."""

    def __init__(self, database: PatientStorage) -> None:
        super().__init__(database)
        self._database = database
        self._own: set[int] = set()
        self._last_read: dict[int, dict[int, FrozenTrial]] = {}  # By the study's id and their own.

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        known, stored = self._last_read.get(study_id, {}), self._database.trial_states(study_id)
        running = {trial_id for trial_id, state in stored.items() if state == TrialState.RUNNING}
        if running - self._own or stored != {key: trial.state for key, trial in known.items()}:
            read = super().get_all_trials(study_id, deepcopy=False)
            known = self._last_read[study_id] = {id_of(trial): trial for trial in read}
        trials = [trial for trial in known.values() if states is None or trial.state in states]
        return copy.deepcopy(trials) if deepcopy else trials

    def get_trial_system_attrs(self, trial_id: int) -> dict[str, Any]:
        """Optuna asks for them at each step, and would read the whole trial."""
        for known in self._last_read.values():
            if trial_id in self._own and trial_id in known:
                return known[trial_id].system_attrs
        return super().get_trial_system_attrs(trial_id)

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        trial_id = super().create_new_trial(study_id, template_trial)
        if template_trial is None:
            self._own.add(trial_id)
        return trial_id

    def set_trial_state_values(self, trial_id: int, state: TrialState, values: Any = None) -> bool:
        self._own.discard(trial_id)
        is_set = super().set_trial_state_values(trial_id, state, values)
        if is_set and state == TrialState.RUNNING:
            self._own.add(trial_id)
        return is_set

    def set_trial_param(
        self,
        trial_id: int,
        param_name: str,
        param_value_internal: float,
        distribution: BaseDistribution,
    ) -> None:
        super().set_trial_param(trial_id, param_name, param_value_internal, distribution)
        param = distribution.to_external_repr(param_value_internal)
        self._amend(trial_id, "params", param_name, param)
        self._amend(trial_id, "distributions", param_name, distribution)

    def set_trial_intermediate_value(
        self, trial_id: int, step: int, intermediate_value: float
    ) -> None:
        super().set_trial_intermediate_value(trial_id, step, intermediate_value)
        self._amend(trial_id, "intermediate_values", step, intermediate_value)

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        super().set_trial_user_attr(trial_id, key, value)
        self._amend(trial_id, "user_attrs", key, json.loads(json.dumps(value)))

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        super().set_trial_system_attr(trial_id, key, value)
        self._amend(trial_id, "system_attrs", key, json.loads(json.dumps(value)))

    def _amend(self, trial_id: int, part: str, key: object, value: object) -> None:
        """In a copy, as those who were given the trial may compare it with a later look."""
        for known in self._last_read.values():
            if trial_id in known:
                trial = known[trial_id] = copy.copy(known[trial_id])
                setattr(trial, part, {**getattr(trial, part), key: value})
