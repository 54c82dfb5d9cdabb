"""Real commands whose scores are read, and what a search does about its first run."""

import re
import sys
import tracemalloc
from pathlib import Path

import optuna
import pytest

from optuna_caboil.tune.errors import RunFailedError

TWO_SETS = """
open(sys.argv[1] + "/model", "w").close()
for epoch in (1, 2, 3):
    print("city val_loss:", float(given.get("lr", 2)) + 1 / epoch)
    print("rural val_loss:", 9)
"""
# Each defines log(step, value).
LOGGERS = {
    "csv": """
file = open(sys.argv[1] + "/history.csv", "w", buffering=1)
print("epoch,val_loss", file=file)
log = lambda step, value: print(step, value, sep=",", file=file)
""",
    "tensorboard": """
import torch
from torch.utils.tensorboard import SummaryWriter
writer = SummaryWriter(sys.argv[1])
log = lambda step, value: writer.add_scalar("val_loss", torch.tensor(value, dtype=float), step)
""",
    **{
        f"wandb {mode}": f"""
import wandb
wandb.init(mode="{mode}", dir=sys.argv[1], settings=dict(silent=True))
log = lambda step, value: wandb.log(dict(val=dict(loss=value), note="text"))
"""
        for mode in ("offline", "disabled")
    },
}


def train_on(folder, output, **options):
    data = output if isinstance(output, bytes) else output.encode()
    folder.script(f"sys.stdout.buffer.write({data!r})")
    return folder.train(**options)


def curve(trial):
    return list(trial.intermediate_values.values())


def test_a_bar_gives_the_score_if_nothing_else_does(folder):
    assert curve(train_on(folder, "\r1/2 val_loss=1\r2/2 val_loss=2")) == [2]


def test_a_bar_on_one_stream_does_not_run_into_a_line_on_the_other(folder):
    folder.script("os.write(1, b'\\r50% loss'); os.write(2, b'val_loss: 2\\n')")
    assert curve(folder.train()) == [2]


@pytest.mark.parametrize(
    "pattern",
    [
        {"val_loss": r"valid loss +(\S+)", "ms": r"(\d+) ms"},
        r"(?P<ms>\d+) ms.*valid loss +(?P<val_loss>\S+)",
    ],
)
def test_a_pattern_serves_any_other_form(folder, pattern):
    folder.task(pattern=pattern, constraints={"ms": {"max": 20}})
    trial = train_on(folder, "| 12 ms | valid loss  5.5, |\n| 13 ms | valid loss 6 |\nval_loss: 1")
    assert curve(trial) == [5.5, 6]
    assert trial.user_attrs["constrained"] == {"ms": 12}


def test_a_constraint_is_stored_as_it_was_at_the_best_step(folder):
    folder.task(constraints={"ms": {"max": 20}})
    trial = train_on(folder, "val_loss=3\nms=10\nval_loss=1\nms=25\nval_loss=2\nms=30")
    assert (trial.value, trial.user_attrs["constrained"]) == (1, {"ms": 25})
    assert trial.system_attrs["constraints:ms <= 20"] == 5


def test_a_run_that_ends_on_nan_fails_but_one_that_recovers_does_not(folder):
    folder.task(direction="maximize")
    assert train_on(folder, "val_loss: NaN\nval_loss: 2\nval_loss: 1").value == 2
    with pytest.raises(RunFailedError, match="val_loss was nan at its last step"):
        train_on(folder, "val_loss: 2\nval_loss: nan")


def test_any_encoding_is_read_and_kept_as_it_came(folder):
    data = "é val_loss: 2\n".encode("latin-1") + "val_loss: 1\n".encode("utf-16-be")
    assert curve(train_on(folder, data)) == [2, 1]
    assert Path("run/output.log").read_bytes() == data


def test_output_of_any_size_takes_little_memory(folder):
    folder.script("for _ in range(400): os.write(1, b'\\xff' * 100_000)\nprint(' val_loss: 2')")
    tracemalloc.start()
    try:
        assert folder.train().value == 2
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
    assert Path("run/output.log").stat().st_size == 40_000_013


def test_a_secret_that_is_the_scripts_own_default_is_not_in_its_log(folder):
    folder.script(
        "import argparse\nparser = argparse.ArgumentParser()\n"
        "parser.add_argument('--api-key', default='made-up-4711')\n"
        "print(parser.parse_known_args()[0], 'val_loss:', given['lr'])"
    )
    folder.task(command=[sys.executable, "train.py"])
    assert "made-up" not in folder.tune("n_trials=2")
    saved = [path.read_bytes() for path in Path("results").rglob("*") if path.is_file()]
    assert not any(b"made-up" in content for content in saved)
    assert sum(b"api_key='${oc.env:API_KEY}'" in content for content in saved) >= 2


def test_an_unclear_first_run_ends_the_search_and_is_not_made_again(folder):
    folder.script(TWO_SETS)
    folder.task("{folder}")
    for _ in range(2):
        question = folder.tune("baseline=true", code=1)
        assert not re.search(r"\wError", question)
        assert re.search(r"  city val_loss +city val_loss: 3.0\n  rural val_loss ", question)
    assert len(folder.calls()) == 1

    printed = folder.tune("baseline=true", "task.metric=city val_loss")
    assert printed.count("is read from lines such as: city val_loss: 3.0") == 1
    first, *others = folder.studies()[0].trials
    assert len(folder.calls()) == 1 + len(others)
    assert (curve(first), first.user_attrs["cost"] > 0) == ([3, 2.5, 2 + 1 / 3], True)
    (run,) = Path("results").glob("*/trial-0")
    assert sorted(path.name for path in run.iterdir()) == ["model", "output.log"]
    assert "is read from" not in folder.tune("task.metric=city val_loss", "n_trials=5", "confirm=2")


def test_a_misspelt_constraint_costs_one_run_unless_the_user_insists(folder):
    folder.script("print('val_loss: 1 msec: 3')")
    folder.task(constraints={"ms": {"max": 20}})
    for runs in (1, 2):
        assert "no ms. These names come nearest:\n  msec " in folder.tune("baseline=true", code=1)
        assert len(folder.calls()) == runs
    folder.task(constraints={"msec": {"max": 20}})
    folder.tune("baseline=true", "n_trials=1")
    assert len(folder.calls()) == 1 + len(folder.studies()[-1].trials)


def test_a_run_that_catches_its_error_fails_and_the_output_says_why(folder):
    folder.script(
        "print('val_loss:', 1 - float(given['lr']))\n"
        "print('val_loss: 0.8' if given['lr'] == '0.1' else 'Sorry: out of memory')"
    )
    folder.task(search_space={"lr": [0.1, 0.9]})
    assert "Sorry: out of memory" in folder.tune()
    assert folder.best()["params"] == {"lr": 0.1}


def test_a_sweep_goes_by_the_last_value_and_so_does_its_winners_task(folder):
    folder.script("print('val_loss: 1\\nval_loss: 2')")
    folder.task_file.write_text(
        "program: train.py\nmetric: {name: val_loss}\nparameters: {lr: {values: [1]}}"
    )
    folder.tune()
    (task,) = Path("results").glob("*/best.yaml")
    folder.tune(f"task={task}")
    assert [study.best_value for study in folder.studies()] == [2, 2]


@pytest.mark.parametrize(
    "kind", [k if k == "csv" else pytest.param(k, marks=pytest.mark.slow) for k in LOGGERS]
)
def test_logged_values_are_read_exactly_and_as_they_come(folder, kind, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    steps = "for step in (1, 2):\n    log(step, step / 7e6)\ntime.sleep(300)"
    folder.script(LOGGERS[kind] + steps)
    folder.task(command=[sys.executable, "train.py", "{folder}"])
    trial = folder.train(pruner=optuna.pruners.ThresholdPruner(upper=2e-7))
    assert (trial.state.name, curve(trial)) == ("PRUNED", [1 / 7e6, 2 / 7e6])
