"""The task's own values as a study's first trial."""

import json
import math
import shlex
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from omegaconf import OmegaConf

import optuna_caboil
from optuna_caboil.study import keys
from optuna_caboil.study.trials import baseline_of
from optuna_caboil.tune.config.task import read_task
from optuna_caboil.tune.tasks import open_project
from optuna_caboil.tune.trial import judge
from optuna_caboil.tune.trial.launcher import Launcher

POOR_RANGE = ("low: 1e-3, high: 0.5", "low: 1e-4, high: 1e-3")


def baselines(project):
    return [trial for trial in project.study().trials if keys.BASELINE in trial.system_attrs]


def result_file(name):
    (path,) = Path("results").glob(f"line-*/{name}")
    return path


def test_it_is_first_is_the_samplers_guess_and_the_gain_is_told(project, monkeypatch):
    guesses, real = [], optuna_caboil.CABOILSampler

    def sampler(**options):
        guesses.append(options.get("default_params"))
        return real(**options)

    monkeypatch.setattr(optuna_caboil, "CABOILSampler", sampler)
    project.edit("low: 1e-3", "low: 0.2")
    project.stop(0)  # As it would be, were it not the baseline.
    arguments = ("method=caboil_pruned", "task.module.lr=1e-30", "task.max_epochs=4")
    project.tune(*arguments, "n_trials=1")
    result = project.tune(*arguments, "n_trials=3")

    study = project.study()
    (baseline,) = baselines(project)
    assert (baseline.number, len(study.trials)) == (0, 3)
    assert [row["val_rate"] for row in baseline.system_attrs[keys.EPOCHS]] == [
        pytest.approx(1e-30, rel=1e-6, abs=0)
    ] * 4
    assert guesses == [{"module.lr": 1e-30}] * 2
    assert all(0.2 <= trial.params["module.lr"] <= 0.5 for trial in study.trials[1:])
    assert f"beats the baseline by {baseline.value - study.best_value:.4g} in" in result.out


def test_unbeaten_it_is_the_answer_with_values_that_the_space_cannot_hold(project, recwarn):
    project.edit(*POOR_RANGE)
    project.edit(
        "search_space:",
        "search_space:\n  module.optimizer: [adam]\n  module.shape: [[1], [2]]\n"
        "  module.momentum: {type: loguniform, low: 0.1, high: 0.9}",
    )
    result = project.tune("baseline=true", "task.module.lr=0.5", "task.module.shape=[3,4]")

    own = {"lr": 0.5, "optimizer": "sgd", "shape": [3, 4], "momentum": 0.0}
    record = json.loads(result_file("best.json").read_text())
    assert record["params"] == {f"module.{name}": value for name, value in own.items()}
    assert record["test"] == {"test_loss": pytest.approx(record["value"])}
    assert OmegaConf.load(result_file("best.yaml")).module == {"_target_": "toy_model.Line", **own}
    assert "Nothing beat the baseline" in result.out
    assert result.line("  module.optimizer") == "sgd"
    assert "out of range" not in result.err + "".join(str(w.message) for w in recwarn)

    project.tune(*shlex.split(result.line("Train again"))[1:], defaults=())
    search, again = project.studies()
    assert again.trials[0].intermediate_values == search.trials[0].intermediate_values


def test_other_methods_run_it_only_when_asked_and_a_study_without_goes_on_without(project):
    project.tune("task.module.lr=0.1", "n_trials=1")
    result = project.tune("task.module.lr=0.1", "baseline=true")
    assert "this study began without one" in result.out
    assert (len(project.study().trials), baselines(project)) == (2, [])


def test_a_known_parameter_without_a_range_gets_one_around_its_own_value(project):
    result = project.tune("task.module.lr=0.01", "task.search_space.module.lr=auto", "n_trials=1")
    known = project.study().trials[0].distributions["module.lr"]
    assert (known.low, known.high, known.log) == (8.3e-5, 1.2, True)
    assert "(yours is 0.01)" in result.out


def test_it_can_be_left_out(project):
    result = project.tune("method=caboil_pruned", "task.module.lr=0.1", "baseline=false")
    assert baselines(project) == []
    assert "baseline" not in result.out.lower()


def test_without_a_value_it_is_skipped_with_the_reason(project):
    result = project.tune("baseline=true")
    assert "No baseline is run: module.lr has neither a fixed value nor a default." in result.out
    assert (project.states(), baselines(project)) == (["COMPLETE"] * 2, [])


def test_it_runs_in_full_where_the_sampler_chooses_lengths(project):
    project.tune("method=boil", "baseline=true", "task.module.lr=0.1", "task.max_epochs=9")
    (baseline,) = baselines(project)
    assert baseline.params == {"module.lr": 0.1, "epochs": 9}
    assert len(baseline.intermediate_values) == 9


@pytest.mark.usefixtures("tpe_stops_every_run")
def test_it_is_run_again_after_an_interruption_and_tpe_does_not_stop_it(project):
    project.edit("search_space:", "search_space:\n  module.optimizer: [adam]")
    accident = ("task.module.accident=SIGINT", "task.module.at=[0]")
    arguments = ("method=tpe", "baseline=true", "task.module.lr=0.7", *accident)
    assert project.run(*arguments).code == 130
    project.tune(*arguments)

    assert project.states() == ["FAIL", "COMPLETE", "PRUNED"]
    retry = baseline_of(project.study().trials)
    assert retry.number == 1
    assert retry.user_attrs["baseline"] == {"module.lr": 0.7, "module.optimizer": "sgd"}
    assert len(retry.intermediate_values) == 3


def test_one_that_a_timeout_cut_short_is_run_by_the_next_command(project, monkeypatch):
    arguments = ("baseline=true", "task.module.lr=0.1", "n_trials=1")
    with monkeypatch.context() as patch:
        patch.setattr(judge, "time", SimpleNamespace(time=lambda: math.inf))
        project.refuse(*arguments, "timeout=1h")
    assert project.states() == ["PRUNED"]
    assert "Nothing beat the baseline" in project.tune(*arguments).out
    assert project.states() == ["PRUNED", "COMPLETE"]
    assert project.trained_twice() == []


def test_its_failure_does_not_count_towards_giving_up(project):
    accident = ("task.module.accident=bug", "task.module.at=[0,1,2]")
    result = project.tune("baseline=true", "task.module.lr=0.1", *accident)
    assert project.states() == ["FAIL"] * 3 + ["COMPLETE"]
    assert "the baseline failed (KeyError: 'a bug')" in result.out


def test_one_that_breaks_a_constraint_is_not_the_answer(project):
    project.edit("low: 1e-3, high: 0.5", "low: 1e-30, high: 1e-20")
    limit = "task.constraints.val_rate.max=0.1"
    result = project.tune("method=caboil_pruned", "task.module.lr=0.5", limit)
    assert project.states() == ["COMPLETE"] * 2
    assert "Best trial: 1" in result.out
    assert "the baseline breaks a constraint" in result.out


@pytest.mark.usefixtures("project")
def test_own_values_are_fixed_ones_or_else_the_defaults_of_the_classes_and_their_bases():
    Path("wide.py").write_text(
        "from toy_model import Line\n"
        "class Wide(Line):\n"
        "    def __init__(self, width=7, **options): super().__init__(**options)"
    )
    searched = ("lr", "width", "momentum", "note", "crowd", "shape.eps")
    task = {
        "module": {
            "_target_": "wide.Wide",
            "note": "${task.datamodule.batch_size}",
            "crowd": "???",
            "shape": {"_target_": "torch.optim.Adam", "_partial_": True},
        },
        "datamodule": {"_target_": "toy_model.Points", "batch_size": 4},
        "search_space": {
            "module": {name: [1] for name in searched},
            "trainer": {"accumulate_grad_batches": [2]},
        },
    }
    task |= {"name": "wide", "metric": "val_loss", "direction": "min"}
    with closing(Launcher()) as launcher:
        own_values = open_project(read_task(task), launcher.ask).own_values()
    assert own_values == {
        "module.width": 7,
        "module.momentum": 0.0,
        "module.note": 4,
        "module.shape.eps": 1e-8,
        "trainer.accumulate_grad_batches": 1,
    }


def test_a_secret_among_its_values_is_not_stored(project, monkeypatch):
    monkeypatch.setenv("TOY_TOKEN", "hunter2-token")
    project.edit("search_space:", "search_space:\n  module.note: [a, b]")
    secret = "task.module.note=${oc.env:TOY_TOKEN}"
    result = project.tune("baseline=true", "task.module.lr=0.1", secret, "n_trials=1")
    assert result.line("  module.note") == "${oc.env:TOY_TOKEN}"
    assert project.files_holding("hunter2-token") == []
