"""All access to Optuna's private handles.

Samplers and pruners have no public way to store attributes, and under ``HyperbandPruner`` the
public accessors show them one bracket only.
"""

import sys
import traceback
from collections.abc import Callable
from typing import Any

from optuna.distributions import BaseDistribution
from optuna.pruners import BasePruner, PatientPruner
from optuna.samplers import BaseSampler, PartialFixedSampler
from optuna.storages import BaseStorage, RDBStorage, _CachedStorage
from optuna.study import Study
from optuna.trial import FrozenTrial, Trial, TrialState

from optuna_caboil.study import keys

AnyTrial = Trial | FrozenTrial
CachedStorage = _CachedStorage  # What Optuna puts around an RDBStorage.

# What Optuna's cache calls on an RDBStorage in place of the public methods. 4.5 has the first two.
CACHE_CALLS = ("_create_new_trial", "_get_trials", "_get_best_trial_id", "_set_trial_param")


def all_trials(study: Study) -> list[FrozenTrial]:
    """Every trial of the study, not copied: callers must not change them."""
    return study._storage.get_all_trials(study._study_id, deepcopy=False)


def id_of(trial: AnyTrial) -> int:
    return trial._trial_id


def stored_trial(study: Study, trial: AnyTrial) -> FrozenTrial:
    """The trial as stored now, with the attributes that its live copy does not see."""
    return study._storage.get_trial(trial._trial_id)


def live_trial(trial: Trial) -> FrozenTrial:
    """What Optuna hands to a pruner. It costs one query, where `stored_trial` costs several."""
    return trial._get_latest_trial()


def round_suggestion(
    trial: Trial, name: str, distribution: BaseDistribution, rounded: Callable[[Any], Any]
) -> None:
    """Before ``suggest_*``, so that the trial stores the sampler's choice as it is trained."""
    if name in trial._fixed_params or name in trial.params or distribution.single():
        return
    if trial._is_relative_param(name, distribution):
        value = trial.relative_params[name]
    else:
        study = trial.study
        value = study.sampler.sample_independent(study, live_trial(trial), name, distribution)
    fix_params(trial, {name: rounded(value)})


def fix_params(trial: Trial, params: dict[str, Any]) -> None:
    """``suggest_*`` then returns these, as if the trial had been enqueued with them."""
    trial._fixed_params = trial._fixed_params | params


def constraints_of(trial: FrozenTrial) -> dict[str, float]:
    """``trial.constraints``, which Optuna lacks before 5.0. Values above 0 are broken."""
    attrs = trial.system_attrs.copy()  # They may grow in another thread.
    listed = {str(index): value for index, value in enumerate(attrs.get(keys.CONSTRAINTS) or ())}
    named = [key for key in attrs if key.startswith(keys.CONSTRAINT)]
    if named and keys.CONSTRAINED in trial.user_attrs:
        listed = {}  # caboil-tune repeats the named ones there.
    return listed | {key.removeprefix(keys.CONSTRAINT): attrs[key] for key in named}


def set_user_attr(study: Study, trial: AnyTrial, key: str, value: Any) -> None:
    study._storage.set_trial_user_attr(trial._trial_id, key, value)


def set_system_attr(study: Study, trial: AnyTrial, key: str, value: Any) -> None:
    study._storage.set_trial_system_attr(trial._trial_id, key, value)


def study_attrs(study: Study) -> dict[str, Any]:
    return study._storage.get_study_system_attrs(study._study_id)


def metric_names(study: Study) -> list[str]:
    """``study.metric_names``, which a sampler cannot read under ``HyperbandPruner``."""
    return study_attrs(study).get("study:metric_names") or []


def set_study_attr(study: Study, key: str, value: Any) -> None:
    study._storage.set_study_system_attr(study._study_id, key, value)


def check_format(study: Study) -> int | None:
    """Return the study's format version, if it has one, and refuse a newer one."""
    version = study_attrs(study).get(keys.STUDY_FORMAT)
    if version is not None and version > keys.FORMAT_VERSION:
        raise ValueError(
            f"Study {study.study_name!r} is stored in optuna-caboil's format {version}, but this "
            f"release reads formats up to {keys.FORMAT_VERSION}. Upgrade optuna-caboil to use it."
        )
    return version


def claim_format(study: Study, version: int = keys.FIRST_FORMAT) -> None:
    """Refuse a study in a newer format, and mark one that has an older version or none."""
    if (check_format(study) or 0) < version:
        set_study_attr(study, keys.STUDY_FORMAT, version)


def abandon(study: Study, trial: FrozenTrial) -> None:
    """End a trial that was never begun; one that was enqueued goes back into the queue."""
    queued = keys.FIXED_PARAMS in trial.system_attrs or bool(trial.params)
    state = TrialState.WAITING if queued else TrialState.FAIL
    set_state(study, trial, state)


def set_state(study: Study, trial: FrozenTrial, state: TrialState) -> None:
    study._storage.set_trial_state_values(trial._trial_id, state)


def is_ending_on_ctrl_c() -> bool:
    """For a sampler's ``after_trial``, which is told that a trial has failed but not why."""
    # `study.optimize` holds the error in a variable. A user who calls `study.tell` is handling it.
    frames = (frame for frame, _ in traceback.walk_stack(None))
    held = (f.f_locals.get("func_err") for f in frames if f.f_code.co_name == "_run_trial")
    return isinstance(next(held, sys.exception()), KeyboardInterrupt)


def record_heartbeat(database: RDBStorage, trial: FrozenTrial) -> None:
    database.record_heartbeat(trial._trial_id)


def stale_trials(study: Study, database: RDBStorage) -> list[int]:
    """The ids of the running trials whose heartbeats have lapsed."""
    return database._get_stale_trial_ids(study._study_id)


def unwrap_sampler(study: Study) -> tuple[BaseSampler, dict[str, Any]]:
    """The sampler behind any ``PartialFixedSampler``, and the values that those fix."""
    sampler, fixed = study.sampler, dict[str, Any]()
    while isinstance(sampler, PartialFixedSampler):
        fixed = {**sampler._fixed_params, **fixed}
        sampler = sampler._base_sampler
    return sampler, fixed


def unwrap_pruner(study: Study) -> BasePruner | None:
    """The pruner behind any ``PatientPruner``."""
    pruner: BasePruner | None = study.pruner
    while isinstance(pruner, PatientPruner):
        pruner = pruner._wrapped_pruner
    return pruner


def storage_of(study: Study) -> BaseStorage:
    return study._storage


def study_key(study: Study) -> tuple[int, int, str]:
    """Tells studies apart, and is the same for a study and its Hyperband views."""
    return id(study._storage), study._study_id, study.study_name
