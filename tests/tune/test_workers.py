"""Real processes: workers, ranks and the launchers of sweeps."""

import os
import re
import signal
from collections import Counter
from pathlib import Path

import hydra
import pytest

from optuna_caboil import resumed_from
from optuna_caboil.study.keys import WORKER
from optuna_caboil.study.trials import history_of
from tests.lightning.forked import CONTEXT

_OPEN_WHEN_TOLD = """
import optuna
from optuna_caboil.tune.storage.database import Database
everyone.wait(120)
database = Database("sqlite:///new.db", 10)
optuna.create_study(storage=database.storage, study_name=name).ask()
database.close()
"""


@pytest.mark.slow
def test_four_processes_start_on_a_missing_file_at_once(project):
    everyone = CONTEXT.Barrier(4)
    jobs = [(_OPEN_WHEN_TOLD, {"everyone": everyone, "name": name}) for name in "abcd"]
    processes = [CONTEXT.Process(target=exec, args=job) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    assert sorted(study.study_name for study in project.studies("sqlite:///new.db")) == list("abcd")


@pytest.mark.slow
def test_four_workers_on_a_new_file_outlive_a_killed_one(project):
    result = project.tune(
        *("workers=4", "n_trials=10", "method=caboil", "method.fidelity=null", "heartbeat=3"),
        *("task.module.crowd=4", "task.module.accident=SIGKILL", "task.module.at=[5]"),
        "checkpoint_every=1e-9",
    )

    trials = project.study().trials
    assert Counter(project.states()) == {"COMPLETE": 10, "FAIL": 1}
    (dead,) = (trial for trial in trials if trial.state.name == "FAIL")
    assert sum(trial.params == dead.params for trial in trials) == 2
    assert project.trained_twice() == []
    assert len({trial.params["module.lr"] for trial in trials[:4]}) == 4
    assert len({trial.system_attrs[WORKER] for trial in trials[:4]}) == 4
    assert "was killed by signal 9" in result.err
    assert len(re.findall(r"^Trial \d+ finished: ", result.err, re.MULTILINE)) == 10
    (checkpoint,) = Path("results").rglob("*.ckpt")
    assert checkpoint.name == f"trial-{project.study().best_trial.number}.ckpt"
    assert project.survivors() == []


@pytest.mark.slow
def test_runners_end_with_a_killed_search(project):
    arguments = ("method=random", "n_trials=4", "heartbeat=1")
    arguments += ("task.module.accident=kill_search", "task.module.at=[1]")
    assert project.spawn("workers=2", *arguments).code == -signal.SIGKILL
    assert project.survivors() == []
    finished = [trial for trial in project.study().trials if trial.value is not None]

    project.tune(*arguments)
    assert all(trial in project.study().trials for trial in finished)
    assert Counter(project.states())["COMPLETE"] == 4


@pytest.mark.slow
def test_two_ranks_run_exactly_five_trials_and_resume_a_paused_run_under_multirun(project):
    project.pause_first_runs()
    pausing = ("method=caboil_pruned", "pause=true")
    project.tune("-m", "devices=2", "n_trials=5", *pausing, "task.max_epochs=20")

    study = project.study()
    assert len(study.trials) == 5
    assert set(project.states()) == {"PRUNED", "COMPLETE"}
    for trial in study.trials:
        rates = {Path(f"fits-{rank}", str(trial.number)).read_text() for rank in (0, 1)}
        assert rates == {repr(trial.params["module.lr"])}
    assert any(resumed_from(trial) is not None for trial in study.trials)
    assert project.trained_twice(0) == project.trained_twice(1) == []
    assert "test_loss" in study.user_attrs["test"]["metrics"]
    assert project.survivors() == []


def test_a_run_that_kills_its_process_twice_fails_and_three_such_end_the_search(project):
    result = project.run("task.module.accident=SIGKILL", "task.module.at=[0,1,2,3,4,5]")

    assert (result.code, "3 trials in a row failed" in result.err) == (1, True)
    trials = project.study().trials
    assert [trial.params for trial in trials[::2]] == [trial.params for trial in trials[1::2]]
    errors = [trial.user_attrs.get("error", "") for trial in trials]
    assert ["killed by signal 9" in error for error in errors] == [False, True] * 3


def test_every_rank_trains_the_baseline_and_a_killed_rank_costs_no_step_twice(project):
    project.shake()
    # Two points that train alike, as one point under a fixed seed is trained only once.
    project.edit("{type: loguniform, low: 1e-3, high: 0.5}", "[0.1]\n  module.note: [a, b]")
    result = project.tune(
        *("devices=2", "n_trials=3", "baseline=true", "task.module.lr=0.3", "task.seed=1"),
        *("task.module.accident=SIGKILL", "task.module.at=[1]", "task.module.before=[3]"),
        "checkpoint_every=1e-9",
    )

    assert [Path(f"fits-{rank}", "0").read_text() for rank in (0, 1)] == ["0.3"] * 2
    assert project.states() == ["COMPLETE", "FAIL", "COMPLETE", "COMPLETE"]
    _, _, resumed, unbroken = project.study().trials
    assert history_of(project.study(), resumed).reports == unbroken.intermediate_values
    assert len(Path("trained-1").read_text().splitlines()) == 3 * 8
    assert "Rank 1 was killed" in result.err
    assert project.survivors() == []


@pytest.mark.slow
def test_a_sweep_under_torchrun(project):
    torchrun = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
    result = project.spawn(
        *("--multirun", "seed=0,1", "method=random", "n_trials=2", "confirm=1"),
        launcher=(*torchrun, "--nproc-per-node=2"),
    )

    assert result.code == 0, result.err
    assert [len(study.trials) for study in project.studies()] == [2] * 4
    assert result.out.count("Under 1 fresh seed") == 2
    assert result.out.count("test_loss") == 2
    assert len(os.listdir("fits-0")) == len(os.listdir("fits-1")) == 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("launcher", "seeds"), [("parallel", [0, 1]), ("submitit_local", [0])], ids=str
)
def test_a_launcher_runs_the_jobs_in_other_processes(project, launcher, seeds):
    jobs = ["hydra.launcher.n_jobs=2"] if launcher == "parallel" else []
    sweep = f"seed={','.join(map(str, seeds))}"
    result = project.spawn(
        "-m", sweep, f"hydra/launcher={launcher}", *jobs, "method=random", "n_trials=2"
    )

    assert result.code == 0, result.err
    assert sorted(study.user_attrs["seed"] for study in project.studies()) == seeds
    assert [len(study.trials) for study in project.studies()] == [2] * len(seeds)


def test_the_slurm_config_asks_for_each_jobs_gpus(project):
    arguments = ("hydra/launcher=slurm", "workers=4", "devices=2")
    assert "SlurmLauncher" in project.tune(*arguments, "--cfg=hydra").out

    with hydra.initialize_config_module("optuna_caboil.conf", version_base="1.3"):
        launcher = hydra.compose("config", list(arguments), return_hydra_config=True).hydra.launcher
    assert (launcher.gpus_per_node, launcher.cpus_per_task) == (8, 32)
