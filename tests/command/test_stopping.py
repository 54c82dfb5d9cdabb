"""A run ends with all its processes."""

import math
import signal
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import optuna
import pytest

from optuna_caboil.runner.protocol import Job, Step, Verdict
from optuna_caboil.tune.output.tracking import Tracker
from optuna_caboil.tune.trial import judge
from optuna_caboil.tune.trial.child import Child
from optuna_caboil.tune.trial.run import TrialRun
from tests.command.conftest import is_alive, wait_until

ABOVE_ONE = optuna.pruners.ThresholdPruner(upper=1)
# A child in the script's group and one in a session of its own. Each notes a SIGTERM.
FAMILY = """
def on_term(*_):
    open(f"term-{os.getpid()}", "w").close()
    if "stubborn" not in given:
        print("goodbye " * 20000)
        os._exit(0)
signal.signal(signal.SIGTERM, on_term)
for leaves in (False, True):
    if not os.fork():
        leaves and os.setsid()
        open(f"pid-{os.getpid()}", "w").close()
        time.sleep(300)
while sum(name.startswith("pid-") for name in os.listdir()) < 2:
    time.sleep(0.01)
open(f"pid-{os.getpid()}", "w").close()
"""
HANGS = FAMILY + "print('val_loss: 2')\ntime.sleep(300)"


def states(folder):
    return [trial.state.name for trial in folder.studies()[0].trials]


def assert_all_were_asked_and_are_gone(folder):
    assert len(folder.pids()) == 3
    assert all(Path(f"term-{pid}").exists() and not is_alive(pid) for pid in folder.pids())


@pytest.mark.parametrize("written", ["", "--stubborn=1"])
def test_a_poor_run_that_never_flushes_is_stopped_gently_and_then_killed(folder, written):
    folder.script(HANGS)
    folder.task(written)
    trial = folder.train(pruner=ABOVE_ONE)
    assert (trial.state.name, trial.value) == ("PRUNED", 2)
    assert_all_were_asked_and_are_gone(folder)
    assert Path("run/output.log").read_text().count("goodbye") >= (0 if written else 20000)


def test_a_run_that_ends_leaves_no_process(folder):
    folder.script(FAMILY + "print('val_loss: 2')")
    assert folder.train().value == 2
    assert not any(map(is_alive, folder.pids()))


def test_any_exception_ends_the_run_and_queues_it_again(folder, monkeypatch):
    folder.script(f"if len(open('calls').readlines()) > 1: exec({HANGS!r})\nprint('val_loss: 1')")
    monkeypatch.setattr(Tracker, "log_epoch", lambda _, trial, row: trial and 1 / 0)
    with pytest.raises(ZeroDivisionError):
        folder.tune()
    assert_all_were_asked_and_are_gone(folder)
    assert states(folder) == ["COMPLETE", "FAIL", "WAITING"]


def test_the_timeout_stops_a_silent_run(folder, monkeypatch):
    folder.script("time.sleep(300)")
    monkeypatch.setattr(judge, "time", SimpleNamespace(time=lambda: math.inf))
    folder.tune("timeout=1h", "n_trials=1", code=1)
    (trial,) = folder.studies()[0].trials
    assert trial.state.name == "PRUNED"
    assert trial.user_attrs["stop_reason"].startswith("timeout")


def test_trial_mode_ends_a_run_after_two_steps(folder):
    folder.script("for loss in (3, 2): print('val_loss:', loss)\ntime.sleep(300)")
    trial = folder.train(is_smoke_test=True)
    assert (trial.state.name, trial.value) == ("COMPLETE", 2)


@pytest.mark.parametrize(
    ("death", "cause"),
    [
        ("os.kill(os.getpid(), 9)", "was killed by signal 9"),
        ("os._exit(137)", "exited with status 137"),
    ],
)
def test_a_run_that_is_killed_is_run_again_whatever_it_printed(folder, death, cause):
    killing = f"if len(open('calls').readlines()) == 2: {death}"
    folder.script(f"print('val_loss: 2')\n{killing}")
    assert f"Trial 1 is run again: the command {cause}" in folder.tune("n_trials=2")
    assert states(folder) == ["COMPLETE", "FAIL", "COMPLETE"]
    assert folder.calls()[1] == folder.calls()[2]


@pytest.mark.slow
def test_trial_timeout_ends_a_command_that_hangs(folder):
    folder.script(f"if len(open('calls').readlines()) == 1: exec({HANGS!r})\nprint('val_loss: 1')")
    folder.tune("trial_timeout=10", "n_trials=1")
    assert states(folder) == ["FAIL", "COMPLETE"]
    assert_all_were_asked_and_are_gone(folder)


@pytest.mark.parametrize(
    ("number", "workers"),
    [
        (signal.SIGKILL, 1),
        pytest.param(signal.SIGKILL, 2, marks=pytest.mark.slow),
        pytest.param(signal.SIGINT, 1, marks=pytest.mark.slow),
    ],
)
def test_no_process_outlives_the_search(folder, number, workers):
    folder.script(HANGS)
    search = folder.start(f"workers={workers}")
    try:
        wait_until(lambda: len(folder.pids()) == 3 * workers)
        search.send_signal(number)
        search.wait(120)
    finally:
        search.kill()
    wait_until(lambda: not any(map(is_alive, folder.pids())))


def test_a_run_that_exits_with_0_on_the_schedulers_signal_is_not_finished(folder, monkeypatch):
    folder.script("print('val_loss: 1')")
    end = TrialRun.end

    def end_as_the_signal_comes(run, gone):
        signal.raise_signal(signal.SIGINT)
        return end(run, gone)

    monkeypatch.setattr(TrialRun, "end", end_as_the_signal_comes)
    folder.tune(code=130)
    assert states(folder) == ["FAIL", "WAITING"]


def test_each_of_two_processes_that_wait_for_a_verdict_gets_one(folder):
    step = Step(1, {}, [], 0.0, False).as_json()
    folder.script(f"""
import socket
both = [socket.socket(socket.AF_UNIX) for _ in range(2)]
for each in both:
    each.connect(os.environ["CABOIL_CHANNEL"])
    each.sendall(json.dumps({step!r}).encode() + b"\\n")
    each.settimeout(60)
sys.exit(sum(b"verdict" in each.recv(999) for each in both))
""")
    with closing(Child([sys.executable, "-S", "train.py"], folder.path, {})) as child:
        steps = (event for event in child.events(Job()) if isinstance(event, Step))
        for count, _ in enumerate(steps, 1):
            if count == 2:
                child.answer(Verdict())
                child.answer(Verdict())
        assert child.status == 2
