"""What the summary advises: to widen a range, and to stop."""

import json
import shlex
from pathlib import Path

import hydra
import pytest
from optuna.distributions import FloatDistribution, IntDistribution

from optuna_caboil.analysis.answer import Answer
from optuna_caboil.study.keys import WORKER
from optuna_caboil.study.outlook import is_settled
from optuna_caboil.tune.config import conf_files
from optuna_caboil.tune.config.arguments import prepare
from optuna_caboil.tune.config.settings import read_settings
from optuna_caboil.tune.output.widen import widening_override


@pytest.mark.slow
def test_the_pasted_overrides_widen_the_range_and_improve_on_the_study(project):
    project.edit("low: 1e-3, high: 0.5", "low: 1e-4, high: 1e-2")
    arguments = ("task.seed=1", "task.name='my $line'", "task.max_epochs=2")
    result = project.tune(*arguments, "n_trials=14")
    old = project.study()
    (advice,) = (line for line in result.out.splitlines() if "run again with: " in line)
    assert advice in Answer(old).sentences()  # So the report has it too.
    assert result.out.index("mattered most") < result.out.index("Checkpoint")

    result = project.tune(*arguments, *shlex.split(advice.partition("with: ")[2]), "n_trials=5")
    assert f"Starting warm from {old.study_name}." in result.out
    new = project.studies()[1]
    assert new.best_trial.distributions["module.lr"] == FloatDistribution(1e-4, 0.1, log=True)
    assert new.best_value < old.best_value


def searched_in(*overrides):
    with hydra.initialize_config_module(conf_files.PACKAGE, version_base="1.3"):
        config = hydra.compose("config", prepare(["task=t.yaml", *overrides]))
    (parameter,) = read_settings(config).task.space.parameters
    return parameter


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("space", "side", "expected"),
    [
        ({"a.lr": "tag(log, interval(1e-4, 0.1))"}, "low", FloatDistribution(1e-5, 0.1, log=True)),
        ({"a": "range(32, 129, 32)"}, "high", IntDistribution(32, 224, step=32)),
        ({"a": "range(32, 129, 32)"}, "low", None),
        ({"+a.b": {"type": "float", "low": 0, "high": 0.99}}, "high", FloatDistribution(0, 0.995)),
        ({"a": {"parameters": {"b": {"min": 4, "max": 16}}}}, "low", IntDistribution(1, 16)),
        ({"a": {"min": -3.0, "max": -1.0}}, "high", FloatDistribution(-3, -0.1)),
        (
            {"a": {"distribution": "log_uniform", "min": 0, "max": 5}},
            "high",
            FloatDistribution(1, 1500, log=True),
        ),
    ],
)
def test_a_range_in_any_form_is_widened_short_of_0_and_1(space, side, expected):
    task = {"hydra_config": "c.yaml", "metric": "m", "direction": "min", "search_space": space}
    Path("t.yaml").write_text(json.dumps(task))
    override = widening_override(searched_in(), side)
    assert (override and searched_in(override).distribution) == expected


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("entry", "side", "winner", "expected"),
    [
        ("tag(log, interval(1e-4, 1e-2))", "high", 0.2, 0.6),
        ("tag(log, interval(1e-4, 1e-2))", "high", 5e-3, 0.1),
        ("tag(log, interval(1e-4, 1e-2))", "high", 3, 30),
        ("tag(log, interval(1e-4, 1e-2))", "low", 1e-7, 1e-8),
        ("tag(log, interval(1e-4, 1e-2))", "low", 0, 1e-5),  # No log range holds it.
        ("interval(0.2, 0.5)", "low", 0, 0),
        ("interval(0.2, 0.5)", "high", 1, 1),
        ("interval(0.2, 0.5)", "high", "auto", 0.75),
        ("range(32, 129, 32)", "high", 500, 576),
        ("range(32, 129, 32)", "low", 16, None),
        ("range(4, 9)", "low", 1, 1),
    ],
)
def test_the_wider_range_holds_a_winner_from_outside_the_old_one(entry, side, winner, expected):
    task = {"hydra_config": "c.yaml", "metric": "m", "direction": "min"}
    Path("t.yaml").write_text(json.dumps(task | {"search_space": {"a": entry}}))
    override = widening_override(searched_in(), side, winner)
    assert (override and getattr(searched_in(override).distribution, side)) == expected


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("entry", "side", "expected"),
    [
        ([32, 64, 128], "high", [32, 64, 128, 256]),
        ({"choices": [128, 64, 32]}, "low", [128, 64, 32, 16]),
        ({"values": [2, 4, 6]}, "high", [2, 4, 6, 8]),
        ("choice(0.1, 0.2, 0.3)", "high", [0.1, 0.2, 0.3, 0.4]),
        ([0, 0.5, 0.9], "high", [0, 0.5, 0.9, 0.95]),
    ],
)
def test_an_ordered_list_in_any_form_gets_one_more_value(entry, side, expected):
    task = {"hydra_config": "c.yaml", "metric": "m", "direction": "min"}
    Path("t.yaml").write_text(json.dumps(task | {"search_space": {"a": entry}}))
    assert searched_in(widening_override(searched_in(), side)).choices == expected


def test_the_advice_reaches_beyond_a_winning_baseline(project):
    project.edit("low: 1e-3, high: 0.5", "low: 1e-4, high: 1e-2")
    arguments = ("task.seed=1", "task.max_epochs=1", "baseline=true", "task.module.lr=0.2")
    assert "module.lr.high=0.6 " in project.tune(*arguments, "n_trials=14").out


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_tolerance_ends_a_settled_search_and_the_same_command_adds_nothing(project, workers):
    crowd = (f"workers={workers}", f"task.module.crowd={workers}", "task.max_epochs=5")
    result = project.tune("tolerance=100", "n_trials=40", *crowd)
    trials = project.study().trials
    assert len(trials) < 40
    assert set(project.states()) == {"COMPLETE"}
    assert len({trial.system_attrs[WORKER] for trial in trials}) == workers
    assert is_settled(project.study(), 100)
    assert "settled within tolerance=100" in result.out
    assert "Spending as much again" in result.out

    project.tune("tolerance=100", "n_trials=40", *crowd)
    assert project.study().trials == trials
