"""One light process runs the search for all workers, and never holds their children up."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from optuna_caboil.study import keys
from optuna_caboil.tune.cli import main
from optuna_caboil.tune.config.methods import Method
from tests.command.conftest import wait_until

WAITS = """
while not os.path.exists("leave"):
    time.sleep(0.05)
print("val_loss:", given.get("lr", 1))
"""


def started():
    return len(Path("calls").read_text().splitlines()) if Path("calls").exists() else 0


def test_the_first_line_comes_before_any_heavy_import(folder):
    script = """
import os, sys
from optuna_caboil.tune.cli import main

class FirstLine:
    def write(self, text):
        print(text, {"optuna", "numpy", "torch", "sqlalchemy"} & set(sys.modules), flush=True)
        os._exit(0)

sys.stderr = FirstLine()
main(["task=tune.yaml"])
"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said == "Loading the libraries and checking the task. set()\n"


def test_the_baseline_starts_before_the_sampler_and_never_blocks_on_its_output(folder, monkeypatch):
    def slow_sampler(*arguments, real=Method.sampler):
        wait_until(Path("done").exists)
        return real(*arguments)

    monkeypatch.setattr(Method, "sampler", slow_sampler)
    folder.script("print('some words\\n' * 200_000, 'val_loss: 1')\nopen('done', 'w').close()")
    folder.tune("method=caboil_pruned", "n_trials=1")
    assert folder.best()["value"] == 1


def test_short_runs_are_chosen_ahead_and_still_exactly_n_trials_run_on_two_workers(folder):
    # The third and the fourth hold both workers until the fifth has been asked for.
    folder.script("""
import sqlite3
asked = lambda: sqlite3.connect("results/studies.db").execute("SELECT count(*) FROM trials")
while len(open("calls").readlines()) > 2 and asked().fetchone()[0] < 5:
    time.sleep(0.05)
print("val_loss:", given["lr"])
""")
    folder.tune("workers=2", "n_trials=7", "trial_timeout=60")
    trials = folder.studies()[0].trials
    assert [trial.value for trial in trials] == [trial.params["lr"] for trial in trials]
    assert len(trials) == len(folder.calls()) == 7
    assert len({trial.system_attrs[keys.WORKER] for trial in trials}) == 2


@pytest.mark.slow
def test_eight_workers_add_no_interpreter_that_has_loaded_our_libraries(folder):
    folder.script(WAITS)
    search = folder.start("method=caboil_pruned", "workers=8", "n_trials=8")
    try:
        wait_until(lambda: started() == 8)
        ours = psutil.Process(search.pid)
        keepers = [child.memory_info().rss for child in ours.children()]
        assert len(keepers) == 8
        assert max(keepers) < 25e6
        assert ours.memory_info().rss + sum(keepers) < 1e9
    finally:
        Path("leave").touch()
        assert search.wait(300) == 0


@pytest.mark.slow
def test_two_commands_share_a_study_and_one_runs_again_what_the_other_lost(folder):
    folder.script(WAITS)
    arguments = ("workers=2", "n_trials=6", "heartbeat=2")
    killed, living = folder.start(*arguments), folder.start(*arguments)
    try:
        wait_until(lambda: started() == 4)
        killed.kill()
        killed.wait()
    finally:
        Path("leave").touch()
        assert living.wait(300) == 0
    trials = folder.studies()[0].trials
    lost = {trial.params["lr"] for trial in trials if trial.state.name == "FAIL"}
    finished = {trial.params["lr"] for trial in trials if trial.state.name == "COMPLETE"}
    assert (len(lost), len(finished), len(trials)) == (2, 6, 8)
    assert lost < finished


def under_torchrun(monkeypatch, rank, world_size):
    variables = {"RANK": rank, "WORLD_SIZE": world_size, "LOCAL_WORLD_SIZE": 2}
    for name, value in (variables | {"TORCHELASTIC_RUN_ID": "a"}).items():
        monkeypatch.setenv(name, str(value))


def test_under_torchrun_the_first_process_searches_with_all_devices(folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    folder.script("print('val_loss:', len(os.getenv('RANK', os.environ['CUDA_VISIBLE_DEVICES'])))")
    under_torchrun(monkeypatch, rank=1, world_size=2)
    assert folder.tune() == ""

    under_torchrun(monkeypatch, rank=0, world_size=2)
    folder.tune("n_trials=1")
    assert folder.best()["value"] == len("3,5")


def test_what_cannot_run_here_says_what_to_do(monkeypatch):
    under_torchrun(monkeypatch, rank=0, world_size=4)
    with pytest.raises(SystemExit, match="Run caboil-tune on each with devices=N"):
        main([])
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="WSL"):
        patch.setattr(sys, "platform", "win32") or main([])


@pytest.mark.parametrize(("workers", "seen"), [(2, {"3", "5"}), (1, {"3,5"})])
def test_gpus_that_the_command_names_are_shared_out_among_several_workers(folder, workers, seen):
    folder.script("open('gpus-' + os.environ['CUDA_VISIBLE_DEVICES'], 'w')\nprint('val_loss: 1')")
    folder.task(command=["CUDA_VISIBLE_DEVICES=3,5", sys.executable, "-S", "train.py"])
    folder.tune(f"workers={workers}", "n_trials=2")
    assert {path.name.removeprefix("gpus-") for path in Path().glob("gpus-*")} == seen
