"""A W&B sweep file means what it means to W&B."""

import json
import os
import subprocess
import sys
from pathlib import Path

import optuna
import pytest
import yaml


def write_sweep(*macros):
    sweep = {
        "program": "train.py",
        "method": "bayes",
        "metric": {"name": "val_loss", "goal": "minimize", "target": 0},
        "parameters": {
            "a.lr": {"min": 0.0, "max": 1.0},
            "b": {"parameters": {"on": {"value": True}}},
            "c": {"value": True},
        },
        "early_terminate": {"type": "hyperband", "min_iter": 3},
    }
    command = {"command": ["${env}", sys.executable, "-S", "${program}", *macros]} if macros else {}
    Path("tune.yaml").write_text(yaml.safe_dump(sweep | command, sort_keys=False))


@pytest.mark.parametrize(
    ("macro", "expected"),
    [
        ("${args}", ["--a.lr=0.5", "--b={'on': True}", "--c=True"]),
        ("${args_no_hyphens}", ["a.lr=0.5", "b={'on': True}", "c=True"]),
        ("${args_no_equals}", ["--a.lr", "0.5", "--b", "{'on': True}", "--c", "True"]),
        ("${args_no_boolean_flags}", ["--a.lr=0.5", "--b={'on': True}", "--c"]),
        ("${args_append_hydra}", ["+a.lr=0.5", "+b={'on': True}", "+c=True"]),
        ("${args_override_hydra}", ["++a.lr=0.5", "++b={'on': True}", "++c=True"]),
        ("-v", ["-v"]),
        ("${args_json}", ['{"a.lr": 0.5, "b": {"on": true}, "c": true}']),
    ],
)
def test_a_sweep_files_macros_are_filled_in(folder, monkeypatch, macro, expected):
    monkeypatch.setenv("DATA", "my data")
    write_sweep("--data=${envvar:DATA}", 3, macro)
    folder.train({"a.lr": 0.5, "b.on": True, "c": True})
    assert folder.calls() == [["--data=my data", "3", *expected]]


def test_a_sweeps_parameters_also_come_in_files(folder):
    write_sweep("${args_json_file}")
    folder.script(
        "print('val_loss: 1'); open('seen', 'w').write(os.environ['WANDB_SWEEP_PARAM_PATH'])"
    )
    folder.train({"a.lr": 0.5, "b.on": True})
    config = {"a.lr": 0.5, "b": {"on": True}}
    assert json.loads(Path(folder.calls()[0][0]).read_text()) == config
    entries = {"wandb_version": 1, "a.lr": {"value": 0.5}, "b": {"value": {"on": True}}}
    assert yaml.safe_load(Path(Path("seen").read_text()).read_text()) == entries


def test_a_sweep_file_runs_as_it_is(folder):
    write_sweep()
    folder.script("print('val_loss:', given['a.lr'])")
    printed = folder.tune()
    assert printed.count("are not used: method, early_terminate, metric.target.") == 1
    lines = [line for line in printed.splitlines() if line.startswith("Trial ")]
    assert "a.lr=" in lines[-1]
    assert not [line for line in lines if "c=True" in line or "b.on" in line]  # Constants.
    rates = [float(call[0].removeprefix("--a.lr=")) for call in folder.calls()]
    assert folder.best()["value"] == min(rates)
    again = subprocess.check_output(folder.best()["command"], shell=True, text=True)
    assert again == f"val_loss: {min(rates)}\n"


def write_parameters(parameters, *macros, **keys):
    command = [sys.executable, "-S", "${program}", *(macros or ["${args}"])]
    sweep = {"program": "train.py", "metric": {"name": "val_loss"}, "command": command}
    Path("tune.yaml").write_text(json.dumps(sweep | {"parameters": parameters} | keys))


@pytest.mark.parametrize(
    "constant", ["k,v", "(1, 2)", "range(3)", "1e-3", "", None, [1, 2], {"min": 1, "a": {"b": [2]}}]
)
def test_a_constant_arrives_as_it_is(folder, constant):
    entry = {"value": constant}
    write_parameters({"a": entry, "g": {"parameters": {"value": entry}}}, "${args}", "${args_json}")
    (point,) = folder.project().task.space.examples()
    folder.train(point)
    ((a, group, whole),) = folder.calls()
    assert (a, group) == (f"--a={constant}", f"--g={ {'value': constant} }")
    assert json.loads(whole) == {"a": constant, "g": {"value": constant}}


def test_run_cap_limits_the_runs_unless_n_trials_is_given_and_no_goal_minimises(folder):
    write_parameters({"lr": {"min": 0.0, "max": 1.0}}, run_cap=2)
    folder.tune("n_trials=null", "budget=1h")
    assert len(folder.calls()) == 2
    folder.tune("n_trials=3")
    (study,) = folder.studies()
    assert (len(study.trials), study.direction.name) == (3, "MINIMIZE")


@pytest.mark.parametrize("sampler", [optuna.samplers.RandomSampler, optuna.samplers.TPESampler])
def test_a_stepped_log_range_stores_the_multiples_that_it_trains(folder, sampler):
    stepped = {"distribution": "q_log_uniform_values", "min": 8, "max": 8000, "q": 8}
    write_parameters({"n": stepped, "x": {"distribution": "q_log_normal", "q": 0.25}})
    space, study = folder.project().task.space, optuna.create_study(sampler=sampler(seed=0))
    given = []
    study.optimize(lambda trial: given.append(space.suggest(trial)) or 0, n_trials=24)
    assert given == [trial.params for trial in study.trials]
    assert {(point["n"] % 8, point["x"] % 0.25) for point in given} == {(0, 0)}
    assert sum(point["n"] < 800 for point in given) > 8  # A tenth of the range, but two decades.


@pytest.mark.parametrize(
    ("variables", "host", "mode"),
    [
        ({}, "elsewhere.test", "offline"),
        ({}, "api.wandb.ai", None),
        ({"WANDB_API_KEY": "made-up"}, "elsewhere.test", None),
        ({"WANDB_MODE": "disabled"}, "elsewhere.test", "disabled"),
    ],
)
def test_wandb_is_offline_for_a_user_without_an_account(folder, variables, host, mode):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        del os.environ[name]
    Path("netrc").write_text(f"machine {host} login user password made-up")
    os.environ.update(variables, NETRC=str(Path("netrc").resolve()))
    write_parameters({"lr": {"value": 1}})
    folder.script("print('val_loss: 1'); json.dump(os.getenv('WANDB_MODE'), open('seen', 'w'))")
    folder.train({"lr": 1})
    assert json.loads(Path("seen").read_text()) == mode


@pytest.mark.slow
def test_a_script_gets_its_config_from_wandb_without_an_account(folder):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        del os.environ[name]
    os.environ.update(NETRC=str(folder.path / "none"), WANDB_ERROR_REPORTING="false")
    parameters = {"net": {"parameters": {"lr": {"values": [0.25]}}}}
    write_parameters(parameters, command=[sys.executable, "${program}"])
    folder.script("import wandb; wandb.init(); print('val_loss:', wandb.config['net']['lr'])")
    assert folder.train({"net.lr": 0.25}).value == 0.25
