"""What a command is given."""

import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.tasks.project import Run
from tests.command.conftest import PYTHON

AWKWARD = ["a b; touch owned", "$(touch owned) 'x' \"y\"", "{seed} {{lr}} {other}", "é\n*", ""]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("--epochs 3", ["--epochs", "3", "--lr=0.001"]),
        ("model.lr={lr}", ["model.lr=0.001"]),
        ("--rate {lr} --seed {seed}", ["--rate", "0.001", "--seed", "7"]),
        ("--seed={seed}", ["--seed=7", "--lr=0.001"]),
        ("--lr 0.5 -v", ["--lr", "0.001", "-v"]),
        ("lr=0.5", ["lr=0.001"]),
        ("""'{"a": {"lr": {lr}}}' {{lr}} ${a.b}""", ['{"a": {"lr": 0.001}}', "{lr}", "${a.b}"]),
        ("\\\n\xa0 -v '|'", ["-v", "|", "--lr=0.001"]),
    ],
)
def test_parameters_are_appended_or_filled_in(folder, written, expected):
    folder.task(written)
    folder.train({"lr": 0.001})
    assert folder.calls() == [expected]


@pytest.mark.parametrize("written", ["", "--note={note}"])
@pytest.mark.parametrize("value", AWKWARD)
def test_a_value_stays_one_argument_also_in_the_winners_command_and_task(folder, written, value):
    folder.task(written, search_space={"note": AWKWARD})
    folder.train({"note": value})
    export = folder.project().export({"note": value}, 7, folder.path, 1)
    subprocess.run(export.command, shell=True, check=True)
    Path("tune.yaml").write_text(yaml.safe_dump(export.task))
    folder.train()
    assert folder.calls() == [[f"--note={value}"]] * 3
    assert not Path("owned").exists()


def test_other_values_than_numbers_are_spelt_as_parsers_read_them(folder):
    folder.task(search_space={"amp": [True, False], "sizes": [[8, 4], [2]], "clip": [None, 1]})
    folder.train({"amp": False, "sizes": "[8, 4]", "clip": None})
    assert folder.calls() == [["--amp=False", "--clip=null", "--sizes=[8,4]"]]


def test_a_runs_folder_is_empty_at_first_and_then_holds_its_output(folder):
    folder.task("--out={folder}")
    folder.script("print('val_loss:', len(os.listdir(given['out'])))")
    assert folder.train().value == 0
    assert folder.calls() == [[f"--out={folder.path / 'run'}"]]
    assert Path("run/output.log").read_text() == "val_loss: 0\n"


def test_an_argument_without_a_value_is_left_out_with_its_option(folder):
    space = {"optimizer": ["adam", "sgd"], "beta": {"choices": [1], "when": {"optimizer": "sgd"}}}
    folder.task("--beta {beta} model.beta={beta} {optimizer}", search_space=space)
    folder.train({"optimizer": "adam"})
    assert folder.calls() == [["adam"]]


def test_the_baseline_has_the_written_values_and_the_constants(folder):
    space = {"lr": [0.1, 0.2], "batch_size": [8, 16], "epochs": {"value": 3}, "width": [1, 2]}
    folder.task("--lr=1e-1 --batch-size 4", search_space=space)
    own = folder.project().own_values()
    assert own == {"lr": 0.1, "batch_size": 4, "epochs": 3}
    folder.train(own)
    assert folder.calls() == [["--lr=1e-1", "--batch-size", "4", "--epochs=3"]]


def test_a_searched_seed_is_the_runs(folder):
    folder.task(search_space={"seed": [1, 2]})
    assert folder.project().seed_at({"seed": 2}) == 2
    confirming = Run({"seed": 2}, 7, folder.path / "run", "cpu", 1, False)  # It has another seed.
    assert folder.project().launch(confirming).arguments[-2:] == ["train.py", "--seed=7"]


def test_any_language_will_do_and_variables_may_lead(folder):
    Path("train.sh").write_text('#!/bin/sh\necho "val_loss=$SCORE$1"')
    Path("train.sh").chmod(0o755)
    folder.task(command="SCORE=0.2 ./train.sh {n}", search_space={"n": [5, 6]})
    assert folder.train({"n": 5}).value == 0.25


def test_it_runs_where_its_script_is(folder, monkeypatch):
    Path("sweeps").mkdir()
    monkeypatch.chdir("sweeps")
    command = folder.project().export({"lr": 0.5}, 7, folder.path, 1).command
    assert command == f"cd {shlex.quote(str(folder.path))} && {PYTHON} train.py --lr=0.5"
    monkeypatch.chdir(folder.path)
    Path("tune.yaml").rename("sweeps/tune.yaml")
    folder.task_file = folder.path / "sweeps/tune.yaml"
    folder.train()
    assert len(folder.calls()) == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"command": "no-such-program a"}, "there is no program no-such-program"),
        ({"command": "train.py"}, "Put its interpreter first"),
        ({"command": " "}, "must begin with a program"),
        ({"command": 3}, "command: expected a command"),
        ({"command": "echo 'a"}, "No closing quotation"),
        *(
            ({"command": f"echo {rest}"}, "there is no shell")
            for rest in ("a | tee b", "a |tee b", "a >log", "a 2>log", "a; echo b", "<in")
        ),
        ({"command": "echo {lrr}"}, "{lrr} is not searched. Did you mean 'lr'"),
        ({"command": ["echo", {"lr": None}]}, "Put it in quotes"),
        ({"command": "echo ${args_no_hyphen}"}, "Did you mean '${args_no_hyphens}'"),
        ({"command": "echo ${oc.env:NOT_SET}"}, "NOT_SET is not set"),
        ({"pattern": "loss"}, "needs a group"),
        ({"pattern": "loss("}, "is not a valid regular expression"),
        ({"pattern": {"val_los": "(.)"}}, "Did you mean 'val_loss'"),
        ({"max_epochs": 3}, "max_epochs: does not go with command"),
    ],
)
def test_a_mistake_is_named_before_any_run(folder, keys, message):
    folder.task(**keys)
    with pytest.raises(TuneError) as error:
        folder.project()
    assert message in str(error.value)
