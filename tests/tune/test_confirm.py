"""``confirm=N``: the best few configurations under fresh seeds."""

import json
import math
import shlex
import statistics
import time
from pathlib import Path
from types import SimpleNamespace

import optuna
import pytest
import torch
from omegaconf import OmegaConf

from optuna_caboil.analysis.answer import Answer
from optuna_caboil.study import keys
from optuna_caboil.study.table import read_table
from optuna_caboil.tune.search.limits import Limits
from optuna_caboil.tune.trial import judge
from tests.tune.test_command import settings_of

# The seed sets the first slope, which here matters more than the rate. Under one, higher is better.
NARROW = ("low: 1e-3, high: 0.5", "low: 0.01, high: 0.012")


def best_json():
    (path,) = Path("results").glob("line-*-random-*/best.json")
    return json.loads(path.read_text()), path.parent


def runs_of(reruns, contender):
    return [run for run in reruns.trials if run.user_attrs["rerun"]["trial"] == contender]


def test_a_lucky_trial_loses_and_every_file_is_the_confirmed_winners(project):
    project.edit(*NARROW)
    arguments = ("n_trials=4", "baseline=true", "task.module.lr=1e-3")
    project.tune(*arguments)
    before = project.study().trials
    result = project.tune(*arguments, "confirm=3")

    search, reruns = project.studies()
    assert search.trials == before
    assert reruns.user_attrs[keys.CONFIRMS] == search.study_name
    winner = max(before, key=lambda trial: trial.params["module.lr"])
    assert winner.number != search.best_trial.number
    seeds = [[run.user_attrs["training_seed"] for run in runs_of(reruns, n)] for n in range(4)]
    fresh = seeds[winner.number]
    assert len(set(fresh) - {trial.user_attrs["training_seed"] for trial in before}) == 3
    assert seeds == [fresh if n in (0, winner.number) else fresh[:2] for n in range(4)]

    record, folder = best_json()
    confirmed = record["confirmed"]
    values, own = ([run.value for run in runs_of(reruns, n)] for n in (winner.number, 0))
    assert confirmed == search.user_attrs[keys.CONFIRMED]
    assert (record["trial"], record["params"]) == (winner.number, winner.params)
    assert (confirmed["values"], confirmed["failed"]) == (values, [])
    assert confirmed["mean"] == pytest.approx(statistics.fmean(values))
    assert confirmed["interval"][0] < confirmed["mean"] < confirmed["interval"][1]
    assert confirmed["gain"]["mean"] == pytest.approx(statistics.fmean(own) - confirmed["mean"])
    assert confirmed["cost"] == read_table(reruns).tally.total
    assert f"Best trial: {winner.number}\n" in result.out
    assert f"Under 3 fresh seeds, trial {winner.number} has a mean val_loss" in result.out
    assert result.line("Trials").startswith("4 finished")
    assert "The search is over. Its best trials are now confirmed" in result.out
    assert "Raise that" not in result.out

    assert record["value"] == confirmed["mean"]
    assert result.line("  val_loss") == f"{confirmed['mean']:.4g} as the mean of 3 fresh seeds"
    assert record["checkpoint_value"] == min(values) == pytest.approx(record["test"]["test_loss"])
    assert list(folder.glob("confirm/*.*")) == [folder / record["checkpoint"]]
    assert torch.load(folder / record["checkpoint"])["epoch"] == 2
    assert OmegaConf.load(folder / "best.yaml").seed == fresh[values.index(min(values))]
    again = project.tune(*shlex.split(result.line("Train again"))[1:], "confirm=1", defaults=())
    assert project.studies()[2].best_value == record["checkpoint_value"]
    assert "Under 1 fresh seed" in again.out
    assert "too small" not in again.out


@pytest.mark.slow
def test_it_holds_until_the_search_finds_a_new_contender_and_then_runs_only_that(project):
    project.tune("n_trials=1", "confirm=2")
    project.tune("n_trials=1")
    assert len(best_json()[0]["confirmed"]["values"]) == 2

    result = project.tune("n_trials=2")
    assert "Add confirm=N" in result.line("Not confirmed")
    assert "confirmed" not in best_json()[0]
    assert "fresh" not in " ".join(Answer(project.studies()[0]).sentences())

    project.tune("n_trials=2", "confirm=2")
    reruns = project.studies()[1]
    assert [run.user_attrs["rerun"]["trial"] for run in reruns.trials] == [0, 0, 1, 1]
    assert "confirmed" in best_json()[0]


def test_it_goes_on_after_an_interruption_and_after_a_timeout(project, monkeypatch):
    arguments = ("n_trials=1", "task.module.accident=SIGINT", "task.module.at=[2]")
    assert project.run(*arguments, "confirm=2").code == 130

    def outlast_it(self, metrics):
        monkeypatch.setattr(Limits, "have_time", lambda *_: False)
        monkeypatch.setattr(judge, "time", SimpleNamespace(time=lambda: math.inf))
        return should_stop(self, metrics)

    should_stop, have_time = judge.Judge.should_stop, Limits.have_time
    monkeypatch.setattr(judge.Judge, "should_stop", outlast_it)
    result = project.tune(*arguments, "confirm=2", "timeout=1h")
    assert "Under 1 fresh seed" in result.out
    assert result.line("Unfinished").startswith("The timeout left")

    monkeypatch.setattr(judge.Judge, "should_stop", should_stop)
    monkeypatch.setattr(Limits, "have_time", have_time)
    monkeypatch.setattr(judge, "time", time)
    project.tune(*arguments, "confirm=2")
    runs = project.studies()[1].trials
    assert [run.state.name for run in runs] == ["COMPLETE", "FAIL", "PRUNED", "COMPLETE"]
    assert len({run.user_attrs["training_seed"] for run in runs[1:]}) == 1
    confirmed = best_json()[0]["confirmed"]
    assert (confirmed["values"], confirmed["failed"]) == ([runs[0].value, runs[3].value], [])


def test_failures_are_told_and_a_confirmation_of_nothing_else_starts_anew(project):
    arguments = ("n_trials=1", "confirm=2", "task.module.accident=bug", "task.module.at=[1,2,3]")
    assert "KeyError: 'a bug'" in project.tune(*arguments).line("Not confirmed")

    result = project.tune(*arguments)
    failed, finished = project.studies()[1].trials
    seed, confirmed = failed.user_attrs["training_seed"], best_json()[0]["confirmed"]
    assert confirmed["failed"] == [{"trial": 0, "seed": seed, "error": "KeyError: 'a bug'"}]
    assert confirmed["values"] == [finished.value]
    assert f"run of trial 0 with seed {seed} failed: KeyError" in result.out


@pytest.mark.slow
def test_runs_of_old_code_count_in_no_answer_and_no_confirmation(project):
    project.tune("n_trials=1", "confirm=2")
    old = project.studies()[0].best_value
    model = Path("toy_model.py")
    model.write_text(model.read_text().replace("- 3", "- 300"))
    project.tune("n_trials=1", "confirm=2")
    search, confirming = project.studies()[2:]
    assert search.user_attrs["confirmed"]["values"] == [run.value for run in confirming.trials]
    assert min(search.best_value, confirming.best_value) > 100 * old


@pytest.mark.slow
def test_workers_share_the_runs_and_repeat_none(project):
    project.tune("task.module.crowd=1", "task.seed=1")
    # So that toy_model's wait for a crowd begins anew, and needs both workers.
    model = Path("toy_model.py")
    model.write_text(model.read_text().replace("< self.crowd", "< self.crowd + 2"))
    project.tune("task.module.crowd=1", "task.seed=1", "confirm=2", "workers=2", "same_code=true")

    runs = project.studies()[1].trials
    places = [(run.user_attrs["rerun"]["trial"], run.user_attrs["training_seed"]) for run in runs]
    assert len(runs) == len(set(places)) == 4
    assert len(project.trainers()) == 1 + 2


@pytest.mark.parametrize(("left", "has_room"), [(95, True), (85, False)])
def test_a_timeout_keeps_time_for_it(left, has_room):
    settings = settings_of("timeout=1h", "confirm=3", "workers=2")  # 15 runs, 8 for each worker.
    study = optuna.create_study()
    study.add_trial(
        optuna.create_trial(value=1, intermediate_values={1: 1}, user_attrs={keys.COST: 10.0})
    )
    spec = SimpleNamespace(is_repeatable=False)
    training = SimpleNamespace(settings=settings, spec=spec, deadline=time.time() + left)
    assert Limits(training, study).have_room(study.trials) == has_room
