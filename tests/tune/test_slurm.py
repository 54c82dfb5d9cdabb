"""Sweeps on a real Slurm cluster of one node.

Slurm's limits run by the clock, however slow the machine. So each is far away, and the tests take
the next step themselves once the job is ready for it.
"""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from optuna_caboil import resumed_from
from optuna_caboil.study.trials import was_lost
from tests.tune import servers
from tests.tune.servers import wait_for

pytestmark = pytest.mark.slow

SEARCH = (
    "method=random",
    "n_trials=3",
    "timeout=1h",
    "task.module.accident=wait",
    "task.module.at=[1,2]",
    "checkpoint_every=1e-9",
)
LAUNCHER = (
    "hydra/launcher=slurm",
    "hydra.launcher.gpus_per_node=null",
    "hydra.launcher.signal_delay_s=3600",
)
# As on a busy node, where Slurm ends the job's processes before this one has left.
LINGERING_SCONTROL = """#!/bin/sh
{scontrol} "$@" || exit
[ "$1" != requeue ] || sleep 2
"""


@pytest.fixture
def cluster(project, tmp_path):
    with servers.slurm() as environment:
        os.environ.update(environment)  # The project's fixture puts it back.
        script = tmp_path / "scontrol"
        script.write_text(LINGERING_SCONTROL.format(scontrol=shutil.which("scontrol")))
        script.chmod(0o755)
        os.environ["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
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
        wait_for_the_accident(process)
        process.job = slurm("squeue", "-h", "-o", "%i")
        yield process
    finally:
        process.kill()
        process.wait()


def wait_for_the_accident(sweep):
    wait_for(lambda: Path("waiting").exists() or sweep.poll() is not None, 900)
    assert sweep.poll() is None, Path("log").read_text()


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
    # Or the next attempt could start under the short limit, and be warned while it loads.
    slurm("scontrol", "update", "PartitionName=main", "State=DOWN")
    slurm("scontrol", "update", f"JobId={sweep.job}", "TimeLimit=60")  # The warning is now due.
    wait_for(lambda: slurm("squeue", "-h", "-o", "%T") == "PENDING")
    slurm("scontrol", "update", f"JobId={sweep.job}", "TimeLimit=240")
    slurm("scontrol", "update", "PartitionName=main", "State=UP")
    wait_for_the_accident(sweep)

    slurm("scancel", "--signal=TERM", sweep.job)
    wait_for(lambda: "WAITING" in project.states())
    slurm("scancel", "--signal=USR2", sweep.job)
    wait_for(lambda: sweep.poll() is not None, 900)

    assert sweep.returncode == 0, Path("log").read_text()
    assert len(project.trainers()) == 3
    (first_start,) = Path("results").rglob(".began-*")  # The timeout does not start again.
    assert float(first_start.read_text()) < first_wait
    assert_the_interrupted_run_went_on(project, times=2)


def test_a_cancelled_job_leaves_a_study_that_goes_on(project, sweep):
    slurm("scancel", sweep.job)
    wait_for(lambda: "WAITING" in project.states())
    os.kill(int(Path("search").read_text()), signal.SIGKILL)  # As Slurm does after KillWait.
    wait_for(lambda: not slurm("squeue", "-h"))
    assert project.states() == ["COMPLETE", "FAIL", "WAITING"]

    Path("leave").touch()
    project.tune(*SEARCH)
    assert_the_interrupted_run_went_on(project, times=1)
