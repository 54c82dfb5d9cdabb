"""Sweeps on a real Slurm cluster of one node."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from optuna_caboil import resumed_from
from optuna_caboil.study.trials import was_lost
from tests.tune import servers
from tests.tune.servers import wait_for

SEARCH = (
    "method=random",
    "n_trials=3",
    "timeout=1h",
    "task.module.accident=wait",
    "task.module.at=[1,2]",
    "checkpoint_every=1e-9",
)
LAUNCHER = ("hydra/launcher=slurm", "hydra.launcher.gpus_per_node=null")


@pytest.fixture
def cluster(project):
    with servers.slurm() as environment:
        os.environ.update(environment)  # The project's fixture puts it back.
        yield


def slurm(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def sweep(project, cluster):
    """The command that has submitted a job, which is now in the middle of its second trial."""
    command = [sys.executable, "-m", "optuna_caboil.tune", "-m", "task=line.yaml"]
    with Path("log").open("w") as log:
        process = subprocess.Popen([*command, *SEARCH, *LAUNCHER], stdout=log, stderr=log)
    try:
        wait_for(lambda: Path("waiting").exists() or process.poll() is not None)
        assert process.poll() is None, Path("log").read_text()
        process.job = slurm("squeue", "-h", "-o", "%i")
        yield process
    finally:
        process.kill()
        process.wait()


def assert_the_interrupted_run_went_on(project, times):
    trials = project.study().trials
    assert project.states() == ["COMPLETE", *["FAIL"] * times, "COMPLETE", "COMPLETE"]
    for lost, retry in itertools.pairwise(trials[1:-1]):
        assert was_lost(lost)
        assert (retry.params, resumed_from(retry)) == (lost.params, lost.number)
    assert project.trained_twice() == []


def test_a_job_that_runs_out_of_time_and_is_then_preempted_is_queued_again_twice(project, sweep):
    first_wait = Path("waiting").stat().st_mtime
    Path("waiting").unlink()
    # With two minutes left, Slurm's warning is due.
    slurm("scontrol", "update", f"JobId={sweep.job}", "TimeLimit=2")
    # The next attempt would be warned at once too, which a slow machine cannot outrun.
    wait_for(lambda: slurm("squeue", "-h", "-o", "%T") == "PENDING", 200)
    slurm("scontrol", "update", f"JobId={sweep.job}", "TimeLimit=30")
    # Slurm holds the job back for cred_expire. Started sooner, its launch may be refused.
    wait_for(Path("waiting").exists, 400)

    slurm("scancel", "--signal=TERM", sweep.job)
    wait_for(lambda: "WAITING" in project.states())
    slurm("scancel", "--signal=USR2", sweep.job)
    wait_for(lambda: sweep.poll() is not None, 400)

    assert sweep.returncode == 0, Path("log").read_text()
    assert len(project.trainers()) == 3
    (first_start,) = Path("results").rglob(".began-*")  # The timeout does not start again.
    assert float(first_start.read_text()) < first_wait
    assert_the_interrupted_run_went_on(project, times=2)


def test_a_cancelled_job_leaves_a_study_that_goes_on(project, sweep):
    slurm("scancel", sweep.job)
    wait_for(lambda: not slurm("squeue", "-h"))
    assert project.states() == ["COMPLETE", "FAIL", "WAITING"]

    Path("leave").touch()
    project.tune(*SEARCH)
    assert_the_interrupted_run_went_on(project, times=1)
