"""Studies as each format stored them. Later releases must open them: never regenerate a file."""

import shutil
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage

from optuna_caboil import CABOILPruner, CABOILSampler, CostBudget
from optuna_caboil.study import storage
from optuna_caboil.study.reports import steps_of
from optuna_caboil.study.table import read_table
from optuna_caboil.study.winner import front_trials
from tests.core.problems import in_state, learning, role
from tests.core.resumable import Resumable, centre_is_best, links, pausing
from tests.core.test_objectives import STEPS, trade


def open_format(version, folder, pruner):
    path = shutil.copy(Path(__file__).with_name(f"format_{version}.journal"), folder)
    return optuna.load_study(
        study_name=f"format {version}",
        storage=JournalStorage(JournalFileBackend(path)),
        sampler=CABOILSampler(seed=0),
        pruner=pruner,
    )


def test_a_study_in_format_1_opens_whole_and_goes_on(tmp_path):
    study = open_format(1, tmp_path, CABOILPruner(max_steps=5))
    stored = study.trials
    assert [role(trial) for trial in stored[:4]] == ["screen", "screen", "leader", "search"]
    assert read_table(study, stored).tally.costs == [trial.last_step for trial in stored]
    assert CostBudget(15).is_spent(study)
    study.optimize(lambda trial: learning(trial, 5), n_trials=8)
    assert study.trials[: len(stored)] == stored
    assert in_state(study.trials[len(stored) :], "PRUNED")
    assert "acquisition_value" in study.trials[-1].user_attrs


def test_a_study_in_format_1_becomes_format_2_when_it_first_resumes_a_run(tmp_path):
    study = open_format(1, tmp_path, pausing(5))
    stored, objective = study.trials, Resumable(steps=5)
    study.enqueue_trial({"x": 0.9, "y": 0.2})
    study.optimize(objective, n_trials=1)
    assert storage.check_format(study) == 1
    # Among so many poorer runs, the paused one ranks well.
    for index in range(30):
        space, poor = stored[0].distributions, dict.fromkeys(range(1, 6), 0.0)
        point = {"x": 1 - index / 1000, "y": 0.0}
        study.add_trial(
            optuna.create_trial(
                value=0, params=point, distributions=space, intermediate_values=poor
            )
        )
    study.optimize(objective, n_trials=1)
    assert storage.check_format(study) == 2
    assert study.trials[: len(stored)] == stored
    assert min(links(study).values()) >= len(stored)  # The old trials left no checkpoints.


def test_a_study_in_format_2_opens_whole_and_goes_on_without_resuming(tmp_path):
    study = open_format(2, tmp_path, CABOILPruner(max_steps=8))
    resumed = read_table(study).rows[-1]
    assert [trial.number for trial in resumed.history.trials] == [0, 4]
    assert (resumed.cost, resumed.run_cost, list(resumed.history.reports)) == (7, 8, [*range(1, 9)])
    study.optimize(Resumable(centre_is_best, steps=8), n_trials=4)
    assert (study.best_trial.number, links(study), storage.check_format(study)) == (4, {4: 0}, 2)


def test_a_study_in_format_3_opens_with_both_curves_and_goes_on(tmp_path):
    study = open_format(3, tmp_path, CABOILPruner(max_steps=STEPS))
    stored = study.trials
    sizes = [row.history.reports_of(1).get(1) for row in read_table(study).rows]
    assert (sizes, [len(steps_of(trial)) for trial in stored]) == ([0.2, None, 0.7], [16, 16, 1])
    assert [trial.number for trial in front_trials(study)] == [1, 0]
    study.optimize(trade, n_trials=3)
    assert (study.trials[:3], storage.check_format(study)) == (stored, 3)
    assert "acquisition_value" in study.trials[-1].user_attrs
