"""A search by one worker, from the command line to what the user leaves with."""

import json
import shlex
from pathlib import Path

import pytest
import torch

from optuna_caboil.study import keys, storage
from optuna_caboil.study.table import read_table
from tests.marks import slow_after_the_first


def test_the_user_leaves_with_checkpoint_test_metrics_and_commands(project):
    # At this rate the loss grows, so the best epoch is the first and not the last.
    project.edit("low: 1e-3, high: 0.5", "low: 2.5, high: 3")
    result = project.tune("n_trials=4")

    best = project.study().best_trial
    (checkpoint,) = Path("results").rglob("*.ckpt")
    assert checkpoint.name == f"trial-{best.number}.ckpt"
    assert torch.load(checkpoint)["epoch"] == 0
    record = json.loads(checkpoint.with_name("best.json").read_text())
    assert record["params"] == best.params
    assert record["value"] == best.value == best.intermediate_values[1]
    assert record["test"] == {"test_loss": pytest.approx(best.value)}
    for expected in ("module.lr", "val_loss", "test_loss", str(checkpoint), "studies.db"):
        assert expected in result.out
    assert "optuna-dashboard 'sqlite:///" in result.out
    assert "caboil-report 'sqlite:///" in result.out
    assert f"Trial {best.number} finished: val_loss {best.value:.4g} (new best)" in result.err


def test_the_printed_command_trains_the_best_trial_again(project):
    result = project.tune("method=caboil", "n_trials=4", "seed=7")
    program, *arguments = shlex.split(result.line("Train again"))
    assert program == "caboil-tune"

    project.tune(*arguments, defaults=())

    search, again = project.studies()
    (trial,) = again.trials
    assert trial.intermediate_values == search.best_trial.intermediate_values
    assert len(list(Path("results").rglob("*.ckpt"))) == 2

    project.tune(*arguments, "seed=0", defaults=())  # The default, but given.
    (reseeded,) = project.studies()[2].trials
    assert reseeded.user_attrs["training_seed"] == 0
    assert reseeded.value != trial.value


def test_the_study_describes_itself_and_holds_curves_costs_and_rows(project):
    project.tune("method=caboil", "method.kappa=2", "method.fidelity=null", "task.targets=[0.5]")

    study = project.study()
    assert study.metric_names == ["val_loss"]
    assert {k: v for k, v in study.user_attrs.items() if k != "test"} == {
        "task": "line",
        "method": "caboil kappa=2 fidelity=null",
        "seed": 0,
        "metric": "val_loss",
        "targets": [0.5],
        "cost_unit": "s",
    }
    for trial in study.trials:
        assert list(trial.intermediate_values) == [1, 2, 3]
        assert trial.user_attrs["cost"] > 0
        assert [row["epoch"] for row in trial.system_attrs[keys.EPOCHS]] == [1, 2, 3]


@pytest.mark.parametrize("method", slow_after_the_first(["boil", "caboil"]))
def test_the_published_methods_choose_each_length(project, method):
    project.tune(f"method={method}", "n_trials=4")
    for trial in project.study().trials:
        assert len(trial.intermediate_values) == trial.params["epochs"]


def test_a_chosen_length_always_ends_on_a_validation(project):
    project.tune("method=caboil", "task.max_epochs=5", "task.trainer.check_val_every_n_epoch=2")
    for trial in project.study().trials:
        assert max(trial.intermediate_values) == trial.params["epochs"]


@pytest.mark.slow
def test_one_study_for_each_method_settings_and_seed(project):
    project.tune("-m", "seed=range(2)", "method=boil,caboil", "n_trials=1")
    project.tune("method=caboil", "method.kappa=1", "n_trials=1")
    project.tune("method=caboil", "method.kappa=0", "n_trials=1")

    labels = [(s.user_attrs["seed"], s.user_attrs["method"]) for s in project.studies()]
    assert labels == [(0, "boil"), (0, "caboil"), (1, "boil"), (1, "caboil"), (0, "caboil kappa=0")]


def test_a_changed_task_gets_a_study_and_a_label_of_its_own(project):
    project.tune("n_trials=1")
    result = project.tune("n_trials=1", "task.search_space.module.lr.high=0.1")

    assert "has changed" in result.out
    first, second = project.studies()
    assert first.user_attrs["task"] != second.user_attrs["task"]
    assert second.trials[0].distributions["module.lr"].high == 0.1


def test_the_same_command_adds_nothing_and_a_higher_limit_goes_on_to_new_points(project):
    project.tune()
    before = project.study().trials
    assert "test_loss" in project.tune().out
    assert project.study().trials == before

    project.tune("n_trials=4")
    trials = project.study().trials
    assert trials[:2] == before
    assert len({trial.params["module.lr"] for trial in trials}) == 4


def test_the_seed_decides_parameters_and_training(project):
    for folder, seed in [("a", 1), ("b", 1), ("c", 2)]:
        project.tune(f"results_dir={folder}", f"seed={seed}")
    a, b, c = (project.study(f"sqlite:///{folder}/studies.db").trials for folder in "abc")
    assert [(t.params, t.value) for t in a] == [(t.params, t.value) for t in b]
    assert len({trial.user_attrs["training_seed"] for trial in a + c}) == 4


def test_a_budget_ends_the_search_and_a_spent_study_starts_no_trial(project):
    defaults = ("task=line.yaml", "method=random")
    project.tune("budget=0.4", defaults=defaults)
    trials = project.study().trials
    paid = read_table(project.study()).tally.costs
    assert sum(paid[:-1]) < 0.4 <= sum(paid)
    assert storage.study_attrs(project.study())[keys.STUDY_BUDGET] == 0.4

    project.tune("budget=0.4", defaults=defaults)
    assert project.study().trials == trials

    project.tune(f"budget={sum(paid) + 1e-4:f}", defaults=defaults)
    assert len(project.study().trials) == len(trials) + 1


@pytest.mark.usefixtures("tpe_stops_every_run")
@pytest.mark.parametrize("n_trials", [1, 3])
def test_the_shortest_pruned_search_still_finishes_a_run(project, n_trials):
    project.tune("method=tpe", f"n_trials={n_trials}")

    *stopped, finished = project.study().trials
    assert project.states() == ["PRUNED"] * (n_trials - 1) + ["COMPLETE"]
    assert len(project.best_curve()) == 3
    if stopped:
        assert finished.params == min(stopped, key=lambda trial: trial.value).params
    assert len(list(Path("results").rglob("*.ckpt"))) == 1


def test_the_smallest_budget_still_finishes_a_run(project):
    project.stop(0)
    project.tune("method=caboil_pruned", "budget=0.0001", "n_trials=null")
    assert project.states() == ["PRUNED", "COMPLETE"]


def test_trial_mode_is_short_apart_and_never_tracked(project):
    arguments = ("trial_mode=true", "wandb.mode=offline", "storage=sqlite:///real.db")
    assert "cuts every run short" in project.tune(*arguments).line("Note")
    first = project.study("sqlite:///results/trial_mode/studies.db").trials
    project.tune(*arguments)

    trials = project.study("sqlite:///results/trial_mode/studies.db").trials
    assert [len(trial.intermediate_values) for trial in trials] == [2, 2]
    assert trials[0].datetime_start > first[-1].datetime_start
    assert [path.name for path in Path("results").iterdir()] == ["trial_mode"]
    assert not Path("real.db").exists()
    assert not list(Path().rglob("wandb"))


def test_resuming_with_another_goal_or_in_a_newer_format_is_refused(project):
    project.tune()
    for change in ("task.metric=val_slope", "task.direction=maximize"):
        message = project.refuse(change, "n_trials=3")
        assert "line.yaml" in message
        assert "begun to minimize val_loss" in message

    storage.set_study_attr(project.study(), keys.STUDY_FORMAT, keys.FORMAT_VERSION + 1)
    assert "Upgrade optuna-caboil" in project.refuse("n_trials=3")
    assert len(project.study().trials) == 2


def test_a_metric_that_is_never_logged_fails_at_once_and_can_be_mended(project):
    message = project.refuse("task.metric=val_los", "n_trials=40")
    assert "line.yaml: metric" in message
    assert "val_loss, val_rate, val_slope" in message
    assert project.states() == ["FAIL"]

    project.tune("n_trials=3")
    assert project.study().user_attrs["metric"] == "val_loss"
    assert project.states() == ["COMPLETE"] * 3


def test_a_failed_trial_costs_one_trial(project):
    result = project.tune("n_trials=3", "task.module.accident=memory", "task.module.at=[1]")
    assert project.states() == ["COMPLETE", "FAIL", "COMPLETE"]
    assert "Trial 1 failed: OutOfMemoryError" in result.err
    assert project.study().trials[1].user_attrs["error"] == "OutOfMemoryError: out of memory"


def test_a_bug_ends_the_search_early_and_the_mended_search_is_whole(project):
    arguments = ("n_trials=4", "task.module.accident=bug", "task.module.at=[0,1,2]")
    result = project.run(*arguments)
    assert result.code == 1
    assert "3 trials in a row failed" in result.err
    assert 'toy_model.py", line' in result.err

    project.tune(*arguments)
    assert project.states() == ["COMPLETE"] * 4


def test_names_stay_text_in_paths(project):
    project.tune("n_trials=1", "task.name='../a b/$(é)'", "results_dir=rés {0} 50% (new)?")
    (checkpoint,) = project.folder.parent.rglob("*.ckpt")
    assert checkpoint.parent.parent == project.folder / "rés {0} 50% (new)?"
    assert (checkpoint.parent.parent / "studies.db").stat().st_size > 0


@pytest.mark.slow
@pytest.mark.usefixtures("project", "private_wandb")
def test_a_finished_study_sends_what_wandb_missed_and_only_once(project):
    assert "wandb run:" not in project.tune("wandb.mode=offline", "wandb.project=no/slashes").out
    mended = ("wandb.mode=offline", "wandb.project=lines")
    assert "wandb run:" in project.tune(*mended).out
    assert "wandb run:" not in project.tune(*mended).out
    (run,) = Path("results").glob("wandb/offline-run-*/*.wandb")
    assert b"trial/cumulative_cost" in run.read_bytes()
    assert project.states() == ["COMPLETE"] * 2


@pytest.mark.usefixtures("project", "private_wandb")
def test_wandb_gets_the_run_but_no_secret(project, monkeypatch):
    monkeypatch.setenv("TOY_TOKEN", "hunter2-token")
    result = project.tune(
        "wandb.mode=offline", "wandb.project=lines", "task.module.note=${oc.env:TOY_TOKEN}"
    )

    (run,) = Path("results").glob("wandb/offline-run-*/*.wandb")
    for expected in (b"lines", b"oc.env:TOY_TOKEN", b"epoch/val_loss", b"trial/cumulative_cost"):
        assert expected in run.read_bytes()
    assert "wandb run:" in result.out
    assert project.files_holding("hunter2-token") == []
