"""A failure costs only its own trial, and a search loses nothing that it finds."""

import shutil
from pathlib import Path

import pytest

from optuna_caboil.study.trials import broken_by

GRID = {"lr": [1, 2, 3, 4]}


@pytest.mark.parametrize("method", ["tpe", pytest.param("caboil_pruned", marks=pytest.mark.slow)])
def test_forbidden_combinations_neither_end_the_search_nor_are_repeated(folder, method):
    folder.script("n = int(given.get('n', 0))\nassert n in (0, 9, 20)\nprint('val_loss:', -n)")
    folder.task(search_space={"n": {"type": "int", "low": 1, "high": 13}})
    folder.tune("baseline=true", "n_trials=9", f"method={method}")
    failed = [tuple(call) for call in folder.calls()[1:] if call != ["--n=9"]]
    assert (len(folder.calls()), len(set(failed))) == (9, len(failed))


@pytest.mark.slow
def test_a_centre_that_fails_is_not_tried_once_more(folder):
    folder.script("assert given['n'] != '50'\nprint('val_loss:', given['n'])")
    folder.task("--n=1", search_space={"n": {"type": "int", "low": 0, "high": 100}})
    folder.tune("method=caboil_pruned", "baseline=false", "n_trials=5")
    assert folder.calls().count(["--n=50"]) == 1


@pytest.mark.slow
def test_under_new_seeds_too_a_failed_point_is_not_run_again(folder):
    folder.script("assert given['lr'] == '1'\nprint('val_loss:', given['seed'])")
    folder.task("--seed={seed}", search_space={"lr": [1, 2]})
    folder.tune("n_trials=7")
    assert [call[1] for call in folder.calls()].count("--lr=2") == 1


def test_a_grid_whose_first_point_fails_goes_on_to_the_next(folder):
    folder.script(
        "assert given['lr'] not in open('calls').readline()\nprint('val_loss:', given['lr'])"
    )
    folder.task(search_space=GRID)
    folder.tune("n_trials=4")
    assert len(set(map(tuple, folder.calls()))) == len(folder.calls()) == 4


@pytest.mark.parametrize("n_trials", [4, 9])
@pytest.mark.slow
def test_the_same_command_runs_a_grids_failed_points_again(folder, n_trials):
    folder.script(
        "assert given['lr'] > '2' or os.path.exists('up')\nprint('val_loss:', given['lr'])"
    )
    folder.task(search_space=GRID)
    folder.tune(f"n_trials={n_trials}")
    assert folder.best()["value"] == 3
    Path("up").touch()
    folder.tune(f"n_trials={n_trials}")
    assert sorted(folder.calls()[4:]) == [["--lr=1"], ["--lr=2"]]
    assert folder.best()["value"] == 1


def test_each_database_keeps_its_own_folder(folder):
    def files():
        kept = (path for path in Path("results").glob("*seed0/**/*") if path.is_file())
        return {path: path.read_bytes() for path in kept}

    folder.tune("n_trials=1")
    before = files()
    for n_trials in (1, 2):
        folder.tune(f"n_trials={n_trials}", "storage=sqlite:///other.db")
    assert files() == before
    assert len(list(Path("results").glob("*seed0.2/trial-*/output.log"))) == 2


@pytest.mark.slow
def test_a_copy_of_the_database_deletes_no_run(folder):
    folder.tune("n_trials=1")
    shutil.copy("results/studies.db", "copy.db")
    folder.tune("n_trials=2")
    folder.tune("n_trials=2", "storage=sqlite:///copy.db")
    assert len(list(Path("results").rglob("trial-1/output.log"))) == 2


def test_constraints_are_also_stored_as_the_dashboard_reads_them(folder):
    folder.script("print('val_loss:', given['lr'], 'size:', 10 - int(given['lr']))")
    folder.task(search_space={"lr": [1, 2]}, constraints={"size": {"max": 8}})
    folder.tune()
    trials = sorted(folder.studies()[0].trials, key=lambda trial: trial.value)
    assert [trial.system_attrs["constraints"] for trial in trials] == [[1], [0]]
    assert list(map(broken_by, trials)) == [["size <= 8"], []]
