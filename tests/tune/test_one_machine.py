"""Slurm's jobs never share an SQLite file between machines."""

import os
import time
from contextlib import closing

import pytest

from optuna_caboil.tune.config.arguments import prepare
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.urls import storage_url

SLURM = ("-m", "hydra/launcher=slurm")


def test_a_sweep_on_the_default_file_is_refused_before_a_job_is_queued(project):
    assert "storage=postgresql://" in project.refuse(*SLURM, "seed=range(2)")
    assert not os.path.exists("results")


@pytest.mark.parametrize(
    "way_out",
    [
        "seed=0",
        "seed=0,1 storage=postgresql://me@db/a",
        "seed=0,1 results_dir=results/${seed}",
        "seed=0,1 +hydra.launcher.nodelist=gpu1",
    ],
)
def test_a_sweep_that_shares_no_file_is_let_through(way_out):
    assert "hydra/launcher=slurm" in prepare([*SLURM, *way_out.split()])


@pytest.fixture
def open_on(tmp_path, monkeypatch):
    def opened(machine):
        monkeypatch.setenv("SLURM_JOB_ID", "1")
        monkeypatch.setenv("SLURMD_NODENAME", machine)
        return closing(Database(storage_url(None, tmp_path), 1))

    return opened


def test_a_second_machine_is_refused_until_the_first_is_done(open_on, tmp_path):
    with open_on("a.example"), open_on("a.example"), pytest.raises(TuneError, match=r"on a\.ex"):
        open_on("b")
    with open_on("b"):
        pass
    assert list(tmp_path.glob("*.user.*")) == []


def test_a_job_that_was_killed_goes_on_on_another_machine(open_on, tmp_path):
    with open_on("a"):
        (mark,) = tmp_path.glob("*.user.*")
    mark.touch()
    os.utime(mark, (time.time() - 2.5,) * 2)
    with open_on("b"):
        assert not mark.exists()
