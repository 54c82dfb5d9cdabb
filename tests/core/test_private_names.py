"""Optuna's private names are used in one file, and the installed Optuna has each of them."""

from pathlib import Path

import optuna
import pytest
from optuna.pruners import PatientPruner
from optuna.samplers import PartialFixedSampler, RandomSampler
from optuna.storages import RDBStorage

import optuna_caboil
from optuna_caboil.study import storage
from tests.private_names import private_names_in

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

OWNERS = {
    "_storage": optuna.create_study,
    "_study_id": optuna.create_study,
    "_trial_id": lambda: optuna.create_trial(value=0),
    "_get_latest_trial": lambda: optuna.Trial,
    "_is_relative_param": lambda: optuna.Trial,
    "_fixed_params": lambda: PartialFixedSampler({}, RandomSampler()),
    "_base_sampler": lambda: PartialFixedSampler({}, RandomSampler()),
    "_wrapped_pruner": lambda: PatientPruner(None, 1),
    "_get_stale_trial_ids": lambda: RDBStorage,
}


@pytest.mark.parametrize("name", sorted(private_names_in(storage.__file__)))
def test_optuna_has(name):
    assert hasattr(OWNERS[name](), name)


def test_we_know_what_the_cache_calls_in_place_of_public_methods():
    cache = optuna.storages._cached_storage.__file__
    called = private_names_in(cache) & set(vars(RDBStorage))
    assert called - {"_get_stale_trial_ids"} <= set(storage.CACHE_CALLS)
    assert "_get_stale_trial_ids" in called


def test_no_other_file_uses_them():
    files = Path(optuna_caboil.__file__).parent.rglob("*.py")
    assert [str(f) for f in files if private_names_in(f) & set(OWNERS)] == [storage.__file__]
