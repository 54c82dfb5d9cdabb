"""A command behind the same worker as any project."""

import os
import subprocess
import sys
from pathlib import Path

import optuna
import pytest

from tests.command.conftest import PYTHON, QUADRATIC

EXAMPLES = Path(__file__).parents[2] / "examples"
HIDING = """
from importlib.machinery import PathFinder

find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in {} else find(name, *rest)
"""


def scores_in(output):
    return [float(line.split()[-1]) for line in output.splitlines()]


def test_the_winners_command_and_task_give_the_winners_score(folder):
    folder.script(QUADRATIC + "print('val_loss:', int(given['seed']) / 2**31)")
    folder.task("--seed={seed} --out={folder}")
    printed = folder.tune()
    best, (study,) = folder.best(), folder.studies()
    assert best["value"] == study.best_value
    assert best["command"] in printed
    again = subprocess.check_output(best["command"], shell=True, text=True)
    assert min(scores_in(again)) == best["value"]
    for trial in study.trials:
        (log,) = Path("results").glob(f"*/trial-{trial.number}/output.log")
        assert scores_in(log.read_text()) == list(trial.intermediate_values.values())
        assert 0 < trial.user_attrs["cost"] < trial.duration.total_seconds()
    folder.tune(f"task={next(Path('results').glob('*/best.yaml'))}")
    assert folder.studies()[1].best_value == best["value"]


def test_the_baseline_is_the_command_as_it_is_written_and_can_win(folder):
    folder.script("print('val_loss:', len(sys.argv))")
    folder.task("-v model.lr={lr}")
    printed = folder.tune("baseline=true", "n_trials=2", "confirm=2")
    assert [len(call) for call in folder.calls()] == [1, 2] * 3
    assert "Nothing beat the baseline" in printed
    assert "Under 2 plain repeats, trial 0 has a mean val_loss of 2. " in printed
    assert "fresh seed" not in printed
    assert "all scored the same" in printed
    assert folder.best()["confirmed"]["interval"] is None
    assert folder.best()["command"] == f"{PYTHON} train.py -v"


@pytest.mark.slow
def test_a_command_that_needs_its_arguments_has_no_baseline(folder):
    folder.task("{lr}")
    assert "No baseline is run" in folder.tune("baseline=true", "n_trials=1")
    assert len(folder.calls()) == 1


@pytest.mark.slow
def test_the_search_goes_on_after_a_baseline_that_fails(folder):
    folder.script("print('val_loss:', given['lr'])")
    folder.tune("baseline=true")
    assert [t.state.name for t in folder.studies()[0].trials] == ["FAIL", "COMPLETE", "COMPLETE"]


def test_confirming_runs_share_fresh_seeds_and_keep_their_output(folder):
    folder.script("print('val_loss:', float(given['lr']) + int(given['seed']) / 2**41)")
    folder.task("--seed={seed}")
    folder.tune("n_trials=2", "confirm=2")
    seeds = [int(call[0].removeprefix("--seed=")) for call in folder.calls()]
    assert seeds[2] == seeds[3] != seeds[4] == seeds[5]
    assert len(set(seeds)) == 4
    assert max(seeds) < 2**31
    best = folder.best()
    expected = [best["params"]["lr"] + seed / 2**41 for seed in seeds[2::2]]
    assert best["confirmed"]["values"] == expected
    assert len(list(Path("results").glob("*/confirm/trial-*/output.log"))) == 4


def test_a_run_is_stopped_but_not_at_a_full_runs_last_step(folder, monkeypatch):
    def prune(pruner, study, trial):
        return trial.last_step == {1: 1, 2: 3}.get(trial.number)

    monkeypatch.setattr(optuna.pruners.MedianPruner, "prune", prune)
    folder.script(QUADRATIC + "time.sleep(300 if len(open('calls').readlines()) == 2 else 0.5)")
    folder.tune("method=tpe")
    ends = [(trial.state.name, trial.last_step) for trial in folder.studies()[0].trials]
    assert ends == [("COMPLETE", 3), ("PRUNED", 1), ("COMPLETE", 3)]


def test_a_run_begun_before_any_had_finished_is_not_stopped_at_its_last_step(folder, monkeypatch):
    def prune(pruner, study, trial):
        Path(f"judged-{trial.number}").touch()
        return trial.number == 0 and trial.last_step == 9

    monkeypatch.setattr(optuna.pruners.MedianPruner, "prune", prune)
    folder.script("""
from pathlib import Path
is_late = given['out'].endswith('trial-0')
for step in range(1, 10):
    print('val_loss:', 1 / step, flush=True)
    while step == 8 and not any(Path().glob('results/*/best.json' if is_late else 'judged-0')):
        time.sleep(0.05)
time.sleep(is_late)
""")
    folder.task("--out={folder}", pattern="val_loss: (.*)")
    folder.tune("method=tpe", "workers=2", "n_trials=2", "trial_timeout=120")
    assert [trial.state.name for trial in folder.studies()[0].trials] == ["COMPLETE"] * 2


@pytest.mark.slow
def test_a_run_that_breaks_a_constraint_never_wins(folder):
    folder.script("print('val_loss:', given['n'], 'size:', 10 - int(given['n']))")
    space = {"n": [1, 2, 3]}
    folder.task("--seed={seed}", seed=1, search_space=space, constraints={"size": {"max": 8}})
    folder.tune()
    assert (folder.best()["value"], folder.best()["constrained"]) == (2, {"size": 8})


def test_a_command_that_never_works_ends_the_search_after_three_tries(folder):
    folder.script("print('Starting up')\nprint('valid_loss: 1 acc=2')\nsys.exit('no such data')")
    message = folder.tune("n_trials=9", "baseline=true", code=1).partition("Error: ")[2]
    assert len(folder.calls()) == 3
    for expected in ("exited with status 1", "  Starting up\n", "valid_loss", "trial-2/output.log"):
        assert expected in message


def test_a_baseline_does_not_show_that_the_searched_arguments_work(folder):
    folder.script("if given: sys.exit('unknown option')\nprint('val_loss: 1')")
    printed = folder.tune("n_trials=2", "baseline=true")
    assert "Every other trial failed, so the baseline is the answer" in printed
    assert "Nothing beat" not in printed
    assert "3 trials in a row failed" in folder.tune("n_trials=9", "baseline=true", code=1)
    assert len(folder.calls()) <= 5


def test_without_a_seed_each_point_of_a_small_space_is_run_once(folder):
    folder.task(search_space={"lr": [0.1, 0.2]})
    folder.tune("n_trials=9")
    assert sorted(folder.calls()) == [["--lr=0.1"], ["--lr=0.2"]]


def test_a_winner_whose_own_run_was_unlucky_is_given_by_its_best_confirming_run(folder):
    folder.script("print('val_loss:', [9, 3, 1, 2][len(open('calls').readlines()) - 1])")
    folder.task("--seed={seed}")
    printed = folder.tune("n_trials=1", "confirm=3")
    best = folder.best()
    assert (best["value"], best["checkpoint_value"]) == (2, 1)
    assert folder.calls()[2][0] in best["command"]
    assert "confirm/trial-1" in printed


@pytest.mark.slow
def test_another_command_is_another_study(folder):
    folder.tune("n_trials=1")
    folder.task("--epochs 9")
    assert "a new study begins" in folder.tune("n_trials=1")


@pytest.mark.slow
def test_the_budget_ends_the_search(folder):
    folder.tune("n_trials=null", "budget=0.001")
    assert len(folder.calls()) == 1


def hide(folder, *names):
    """An environment in which importing these fails."""
    (hidden := folder.path.parent / "hidden").mkdir()
    (hidden / "sitecustomize.py").write_text(HIDING.format(names))
    return os.environ | {"PYTHONPATH": str(hidden)}


def test_it_needs_neither_lightning_nor_torchvision(folder):
    absent = hide(folder, "lightning", "pytorch_lightning", "torchvision", "jsonargparse", "torch")
    assert folder.start("n_trials=2", env=absent).wait(120) == 0
    assert folder.best()["value"] == folder.studies()[0].best_value


@pytest.mark.slow
def test_a_lightning_task_names_the_extra_that_it_needs(folder):
    Path("tune.yaml").write_text("{module: {_target_: a.B}, metric: loss, direction: min}")
    search = folder.start(env=hide(folder, "lightning"), stderr=subprocess.PIPE, text=True)
    assert "pip install 'optuna-caboil[tune,lightning]'" in search.communicate()[1]


@pytest.mark.slow
def test_each_worker_has_a_gpu_of_its_own_whatever_our_torch_sees(folder, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    meeting = "while len(open('calls').readlines()) < 2: time.sleep(0.05)\n"
    folder.script(meeting + "print('val_loss:', os.environ['CUDA_VISIBLE_DEVICES'])")
    folder.tune("workers=2", "n_trials=2")
    assert sorted(trial.value for trial in folder.studies()[0].trials) == [4, 6]


@pytest.mark.slow
def test_the_example_is_tuned_warm_started_and_reported_on_without_lightning(folder):
    environment = hide(folder, "lightning", "pytorch_lightning", "torchvision")
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    task = [f"task={EXAMPLES / 'plain_script.yaml'}", "method=caboil_pruned"]
    assert folder.start(*task, "n_trials=7", env=environment).wait(600) == 0
    (first,) = folder.studies()
    assert first.best_value < first.trials[0].value
    assert "PRUNED" in {trial.state.name for trial in first.trials}

    warm = ["seed=1", "n_trials=2", "baseline=false", f"warm_start={first.study_name}"]
    assert folder.start(*task, *warm, env=environment).wait(600) == 0
    assert folder.studies()[1].trials[0].params == pytest.approx(first.best_params)
    report = [sys.executable, "-c", "from optuna_caboil.analysis.cli import main; main()"]
    subprocess.run([*report, "results"], env=environment, check=True)
    assert Path("results/report/report.html").is_file()


@pytest.mark.parametrize("constraints", [{}, {"ms": {"max": 20}}])
def test_a_search_whose_scores_are_all_infinite_says_so(folder, constraints):
    folder.script("print('val_loss: inf ms: 1')")
    folder.task(constraints=constraints)
    assert "No finished trial has a finite score." in folder.tune(code=1)


def test_a_command_that_cannot_be_saved_says_so_and_is_not_paused(folder):
    printed = folder.tune("method=caboil_pruned", "pause=true", "n_trials=1")
    assert "no Lightning fit that could be saved. The search goes on without pausing" in printed
