"""A run that hangs fails, leaves no process behind, and costs the search one trial."""

import itertools
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from optuna_caboil.tune.trial import run

ERROR = "it ran for longer than trial_timeout="
HANGING = """
import ctypes, os, signal, subprocess, time
from pathlib import Path
from toy_model import Line

class Hanging(Line):
    def on_train_epoch_start(self):
        is_last_rank = self.global_rank == self.trainer.world_size - 1
        if self.current_epoch == 1 and self.fit_number in self.at and is_last_rank:
            Path("pids", str(subprocess.Popen(["sleep", "600"]).pid)).touch()
            Path(f"hangs-{os.getpid()}").touch()
            if self.accident == "in C":  # It heeds no signal, and lets no other thread run.
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                ctypes.PyDLL(None).sleep(600)
            time.sleep(600)
"""
SCRIPT = """
mkdir -p pids; touch pids/$$; echo "val_loss: 1"
if mkdir once 2>/dev/null; then trap '' TERM; touch hangs-$$; exec sleep 600; fi
"""


@pytest.fixture
def hanging(project):
    Path("hanging.py").write_text(HANGING)
    project.edit("toy_model.Line", "hanging.Hanging")
    return project


@pytest.fixture
def _hours_pass_while_a_run_hangs(monkeypatch):
    """And no time else, so that a slow machine fails no other trial."""
    hours, now = itertools.count(1), [0]

    def look():
        pids = [int(mark.name.removeprefix("hangs-")) for mark in Path().glob("hangs-*")]
        if any(map(is_alive, pids)):
            now[0] = 3600 * next(hours)
        return now[0]

    monkeypatch.setattr(run, "clock", SimpleNamespace(now=look))


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def errors(project):
    return [
        trial.user_attrs.get("error", "").rstrip("0123456789") for trial in project.study().trials
    ]


@pytest.mark.usefixtures("_hours_pass_while_a_run_hangs")
@pytest.mark.parametrize(
    ("how", "devices"),
    [("in Python", 1), ("in C", 1), pytest.param("in C", 2, marks=pytest.mark.slow)],
)
def test_a_run_that_hangs_fails_and_the_search_goes_on(hanging, how, devices):
    accident = (f"task.module.accident={how}", "task.module.at=[1]")
    result = hanging.tune("trial_timeout=1h", "n_trials=3", f"devices={devices}", *accident)

    assert hanging.states() == ["COMPLETE", "FAIL", "COMPLETE"]
    assert errors(hanging) == ["", ERROR, ""]
    assert hanging.study().trials[1].user_attrs["cost"] > 3600
    assert f"Trial 1 failed: {ERROR}3600 | " in result.err
    assert "run again" not in result.err
    assert hanging.survivors() == []


@pytest.mark.usefixtures("_hours_pass_while_a_run_hangs")
@pytest.mark.slow
def test_a_command_that_hangs_is_ended(project):
    Path("train.sh").write_text(SCRIPT)
    goal = "metric: val_loss\ndirection: minimize\nsearch_space: {a: {min: 0.0, max: 1.0}}"
    project.task.write_text(f"command: sh train.sh\n{goal}")
    project.tune("trial_timeout=1h", "n_trials=1")
    assert errors(project) == [ERROR, ""]
    assert project.survivors() == []


@pytest.mark.slow
@pytest.mark.usefixtures("_hours_pass_while_a_run_hangs")
def test_a_search_in_which_all_runs_hang_ends(hanging):
    result = hanging.run("trial_timeout=1h", "task.module.at=[0,1,2,3]")
    assert (result.code, "3 trials in a row failed" in result.err) == (1, True)
    assert errors(hanging) == [ERROR] * 3


@pytest.mark.slow
def test_among_workers_a_run_that_hangs_past_its_heartbeats_is_not_run_again(hanging):
    accident = ("task.module.accident=in C", "task.module.at=[1]", "task.module.crowd=2")
    hanging.tune("trial_timeout=30", "heartbeat=3", "workers=2", "n_trials=4", *accident)
    assert sorted(errors(hanging)) == ["", "", "", ERROR]
    assert hanging.survivors() == []
