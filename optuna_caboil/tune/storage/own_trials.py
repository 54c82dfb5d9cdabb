"""Makes the trials that this process is running cheap to read and to write.

A trial takes some twenty looks at the study and as many writes. Optuna's cache reads every open
trial anew at each look, and its ORM takes milliseconds for a write. With eight workers on short
runs, the workers would spend much of their time waiting for that.
"""

import copy
import json
import math
from collections.abc import Container
from typing import Any

import sqlalchemy
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study.storage import CachedStorage, id_of
from optuna_caboil.tune.storage.outages import PatientStorage

_STATES = sqlalchemy.text("SELECT trial_id, state FROM trials WHERE study_id = :study")


def _insertion(table: str, columns: str, more: str = "") -> sqlalchemy.TextClause:
    """Of a new row of a running trial. It leaves any other case to Optuna, by adding no row."""
    return sqlalchemy.text(
        f"INSERT INTO {table} (trial_id, {columns}) SELECT trial_id, :key, :value{more} "
        "FROM trials WHERE trial_id = :trial AND state = 'RUNNING' AND NOT EXISTS "
        f"(SELECT 1 FROM {table} WHERE trial_id = :trial AND {columns.split(',')[0]} = :known)"
    )


_USER_ATTR = _insertion("trial_user_attributes", "key, value_json")
_SYSTEM_ATTR = _insertion("trial_system_attributes", "key, value_json")
_FINITE_STEP = _insertion(
    "trial_intermediate_values", "step, intermediate_value, intermediate_value_type", ", 'FINITE'"
)


class OwnTrialsCache(CachedStorage):
    """For one study. Writes go to the database at once. Only one thread may use its trials."""

    def __init__(self, database: PatientStorage) -> None:
        super().__init__(database)
        self._database = database
        self._own: set[int] = set()  # Nobody else writes to these, except to end them.
        self._known: dict[int, FrozenTrial] = {}
        self._study_id = -1

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        self._study_id = study_id
        trials = [t for t in self._read().values() if states is None or t.state in states]
        return copy.deepcopy(trials) if deepcopy else trials

    def get_trial(self, trial_id: int) -> FrozenTrial:
        if trial_id in self._known or (trial_id in self._own and self._known):
            return copy.deepcopy(self._read()[trial_id])
        return super().get_trial(trial_id)

    def get_trial_system_attrs(self, trial_id: int) -> dict[str, Any]:
        """Optuna asks for them at each step, and would read the whole trial."""
        if trial_id in self._own and trial_id in self._known:
            return self._known[trial_id].system_attrs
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
        self, trial_id: int, name: str, internal: float, distribution: BaseDistribution
    ) -> None:
        super().set_trial_param(trial_id, name, internal, distribution)
        self._amend(trial_id, "params", name, distribution.to_external_repr(internal))
        self._amend(trial_id, "distributions", name, distribution)

    def set_trial_intermediate_value(self, trial_id: int, step: int, value: float) -> None:
        if not math.isfinite(value) or not self._insert(_FINITE_STEP, trial_id, step, value):
            super().set_trial_intermediate_value(trial_id, step, value)
        self._amend(trial_id, "intermediate_values", step, value)

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        if not self._insert(_USER_ATTR, trial_id, key, text := json.dumps(value)):
            super().set_trial_user_attr(trial_id, key, value)
        self._amend(trial_id, "user_attrs", key, json.loads(text))

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        if not self._insert(_SYSTEM_ATTR, trial_id, key, text := json.dumps(value)):
            super().set_trial_system_attr(trial_id, key, value)
        self._amend(trial_id, "system_attrs", key, json.loads(text))

    def _read(self) -> dict[int, FrozenTrial]:
        """From memory, unless a trial's state has changed or another command is running one."""
        rows = self._database.execute(_STATES, study=self._study_id)
        states = {key: TrialState[state] for key, state in rows}
        running = {key for key, state in states.items() if state == TrialState.RUNNING}
        if running - self._own or states != {key: t.state for key, t in self._known.items()}:
            self._known = {id_of(t): t for t in super().get_all_trials(self._study_id, False)}
        return self._known

    def _insert(self, row: sqlalchemy.TextClause, trial_id: int, key: object, value: object) -> int:
        return self._database.execute(row, trial=trial_id, key=key, known=key, value=value)

    def _amend(self, trial_id: int, part: str, key: object, value: object) -> None:
        """In a copy, as those who were given the trial may compare it with a later look."""
        if trial := copy.copy(self._known.get(trial_id)):
            setattr(trial, part, {**getattr(trial, part), key: value})
            self._known[trial_id] = trial
