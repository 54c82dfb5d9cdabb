"""A Lightning script that is given as a command gets, unchanged, what a Lightning project gets."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from optuna_caboil import resumed_from
from optuna_caboil.study.trials import history_of
from tests.tune.test_projects import PROJECTS, edit, files_outside_results

pytestmark = pytest.mark.slow  # Each run is a new interpreter.

TASK = """\
command: python plain.py
metric: val/loss
direction: minimize
search_space:
  lr: {type: loguniform, low: 0.01, high: 0.3}
"""


@pytest.fixture
def plain(project, monkeypatch):
    for name in ("plain.py", "regression.py"):
        shutil.copy(PROJECTS / name, project.folder)
    project.task.write_text(TASK)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return project


def test_it_is_paused_goes_on_in_its_own_folder_and_its_command_gives_the_curve(plain, pause_at):
    plain.edit("plain.py", "plain.py --seed 3\nconstraints: {parameters: {max: 100}}")
    Path("checkpoints").mkdir()
    Path("checkpoints/best.ckpt").write_text("a week of work")
    before = files_outside_results()
    pause_at(2)
    result = plain.tune("method=caboil_pruned", "baseline=false", "pause=true")

    assert files_outside_results() == before
    paused, finished = plain.study().trials
    assert (paused.state.name, list(paused.intermediate_values)) == ("PRUNED", [1, 2])
    assert (resumed_from(finished), list(finished.intermediate_values)) == (0, [3, 4])
    assert finished.user_attrs["constrained"] == {"parameters": 21}
    assert len(history_of(plain.study(), finished).epochs) == 4
    (record,) = Path("results").glob("*/best.json")
    best, curve = json.loads(record.read_text()), plain.best_curve()
    saved = torch.load(result.line("Checkpoint"), weights_only=False)
    assert curve[saved["epoch"] + 1] == best["value"] == min(curve.values())

    shutil.rmtree("checkpoints")
    subprocess.run(shlex.split(best["command"]), check=True, capture_output=True)
    logged = pd.read_csv("logs/lightning_logs/version_0/metrics.csv")["val/loss"].dropna()
    assert logged.tolist() == pytest.approx(list(curve.values()), rel=1e-12)


def test_under_the_older_name_it_is_seeded_and_a_rate_finder_makes_no_steps(plain):
    for file in ("plain.py", "regression.py"):
        edit(file, "lightning.pytorch", "pytorch_lightning")
    plain.edit("plain.py", "plain.py --also more")
    plain.tune("n_trials=1")
    assert list(plain.best_curve()) == [1, 2, 3, 4, 5, 6]  # The second fit counts on.
    assert plain.curve_of_best_yaml() == plain.best_curve()


def test_a_fit_that_sigterm_has_ended_is_not_finished(plain):
    plain.edit("plain.py", "plain.py --also sigterm")
    plain.edit(TASK[TASK.index("search_space") :], "")
    plain.run("checkpoint_every=null")
    assert set(plain.states()) == {"FAIL"}


def test_a_metric_that_is_only_printed_is_read_as_for_any_command(plain):
    plain.edit("metric: val/loss", "metric: printed")
    edit("plain.py", "max_epochs=4", "max_epochs=4, num_sanity_val_steps=0")
    plain.tune("n_trials=1")
    assert plain.best_curve() == {epoch: 1 / epoch for epoch in (1, 2, 3, 4)}


def test_the_ranks_that_lightning_starts_are_stopped_together(plain, pause_at):
    plain.edit("plain.py", "plain.py --devices 2")
    pause_at(2)
    plain.tune("method=caboil_pruned", "baseline=false")
    assert plain.states() == ["PRUNED", "COMPLETE"]
    assert [list(t.intermediate_values) for t in plain.study().trials] == [[1, 2], [1, 2, 3, 4]]
