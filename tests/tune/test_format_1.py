"""A results folder that the release of format 1 wrote."""

import json
import shutil
from pathlib import Path

import pytest

from optuna_caboil.analysis.cli import main as report

STUDY = Path("results/line-08ef8eaf-caboil_pruned-seed0")


@pytest.fixture
def old(project):
    shutil.copytree(Path(__file__).with_name("format_1"), project.folder, dirs_exist_ok=True)
    return project


def test_the_same_command_goes_on_in_the_same_study(old):
    before = old.study().trials
    assert "Best trial: 7" in old.tune("method=caboil_pruned", "n_trials=8").out
    assert (STUDY / "trial-7.ckpt").exists()

    old.tune("method=caboil_pruned", "n_trials=11")
    study = old.study()
    assert study.study_name == STUDY.name
    assert (len(study.trials), study.trials[:8]) == (11, before)


def test_the_report_reads_it(old):
    assert report(["results", "--out", "report"]) == 0
    rows = Path("report/trials.csv").read_text().splitlines()
    assert len(rows) == 1 + 8
    assert "0.000395877" in rows[-1]


def test_its_best_yaml_trains_again(old):
    value = json.loads((STUDY / "best.json").read_text())["value"]
    old.tune(f"task={STUDY}/best.yaml", "results_dir=again", defaults=())
    assert old.study("sqlite:///again/studies.db").best_value == pytest.approx(value, rel=1e-3)
