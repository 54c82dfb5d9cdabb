"""A results folder that the release of format 3 wrote, with a study for each kind of task.

The scripts beside it are those that the studies were trained with, so they must not be edited.
"""

import csv
import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from optuna_caboil.analysis.cli import main as report

BEST = {"command": 5.03, "sweep": 5.03, "misread": 2.515}  # The Lightning kinds have 1.43.


@pytest.fixture
def old(project, monkeypatch):
    shutil.copytree(Path(__file__).with_name("format_3"), project.folder, dirs_exist_ok=True)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return project


def trials_of(project):
    return {study.study_name: study.trials for study in project.studies()}


@pytest.mark.slow
def test_each_is_reported_as_it_was(old):
    before = trials_of(old)
    assert report(["results", "--out", "report", "--study", next(iter(before))]) == 0
    for study in old.studies():
        answer = json.loads(Path("results", study.study_name, "best.json").read_text())
        assert study.best_value == answer["value"]
        assert answer["value"] == pytest.approx(BEST.get(study.user_attrs["task"], 1.43), rel=1e-3)
    with open("report/trials.csv") as table:
        scores = [float(row["score"]) for row in csv.DictReader(table)]
    assert scores == pytest.approx([trial.value for trial in next(iter(before.values()))])
    assert trials_of(old) == before


@pytest.mark.parametrize(
    "task", ["command", "sweep", "module", pytest.param("cli", marks=pytest.mark.slow)]
)
def test_the_same_command_goes_on_in_the_same_study_and_folder(old, task):
    before = trials_of(old)
    (name,) = (name for name in before if name.startswith(task))
    arguments = f"task={task}.yaml", "method=caboil_pruned"
    assert "Best trial: 3" in old.tune(*arguments, "n_trials=4").out
    assert f"results/{name}/" in old.tune(*arguments, "n_trials=5").out
    after = trials_of(old)
    assert after.keys() == before.keys()
    assert (after[name][:4], len(after[name])) == (before[name], 5)
    assert after[name][4].state.name in ("COMPLETE", "PRUNED")


def test_a_study_that_would_now_be_read_otherwise_is_left_as_it_is(old):
    before = trials_of(old)
    arguments = "task=misread.yaml", "method=caboil_pruned"
    said = old.tune(*arguments, "n_trials=1").out
    assert "would now be read differently: trial 0 has loss" in said
    assert "differently" not in old.tune(*arguments, "n_trials=2").out
    after = trials_of(old)
    (new,) = after.keys() - before.keys()
    assert len(after.pop(new)) == 2
    assert after == before


def test_without_its_logs_a_study_is_judged_by_its_stored_curves(old):
    for log in Path("results").glob("command-*/*/output.log"):
        log.unlink()
    before = trials_of(old)
    old.tune("task=command.yaml", "method=caboil_pruned", "n_trials=4")
    assert trials_of(old) == before


@pytest.mark.slow
def test_a_hydra_project_begins_a_new_study_from_the_old_one_and_says_so(old):
    before = trials_of(old)
    (name,) = (name for name in before if name.startswith("hydra"))
    printed = old.tune("task=hydra.yaml", "method=caboil_pruned", "n_trials=2").out
    assert f"main function, and those of {name} did not" in printed
    assert f"Starting warm from {name}." in printed
    *others, new = trials_of(old).values()
    assert (others, len(new)) == ([*before.values()], 2)
