"""A study as format 1 stored it. Later releases must open it: never regenerate the file."""

import pickle
import shutil
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from optuna_caboil import CABOILPruner, CABOILSampler, CostBudget
from optuna_caboil.study import costs
from tests.core.problems import in_state, learning, role, run


def test_a_study_in_format_1_opens_whole_and_goes_on(tmp_path):
    path = shutil.copy(Path(__file__).with_name("format_1.journal"), tmp_path)
    study = optuna.load_study(
        study_name="format 1",
        storage=JournalStorage(JournalFileBackend(path)),
        sampler=CABOILSampler(seed=0),
        pruner=CABOILPruner(max_steps=5),
    )
    stored = study.trials
    assert [role(trial) for trial in stored[:4]] == ["screen", "screen", "leader", "search"]
    assert costs.trial_costs(stored) == [trial.last_step for trial in stored]
    assert CostBudget(15).is_spent(study)
    study.optimize(lambda trial: learning(trial, 5), n_trials=8)
    assert study.trials[: len(stored)] == stored
    assert in_state(study.trials[len(stored) :], "PRUNED")
    assert "acquisition_value" in study.trials[-1].user_attrs


def test_a_sampler_and_a_pruner_that_the_first_release_pickled_go_on():
    sampler, pruner = pickle.loads(Path(__file__).with_name("format_1.pickle").read_bytes())
    loaded = run(learning, 8, sampler, pruner).trials
    fresh = run(learning, 8, CABOILSampler(seed=0, kappa=2), CABOILPruner(max_steps=20)).trials
    assert [(t.params, t.last_step) for t in loaded] == [(t.params, t.last_step) for t in fresh]
