"""A command after --, with no task file."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import optuna
import pytest
import yaml

from optuna_caboil.study import storage
from optuna_caboil.tune.cli import main

TRAIN = f"{shlex.quote(sys.executable)} train.py"
PARSER = """
import argparse
parser = argparse.ArgumentParser()
for option, default in DEFAULTS.items():
    parser.add_argument(*option.split(), type=type(default), default=default)
parser.add_argument("--optimizer", choices=["adam", "sgd"], default="sgd")
a = parser.parse_args()
"""
DEFAULTS = {"--lr": 0.001, "--weight-decay": 0.0, "--epochs": 3, "--seed": 5, "--gamma": 0.7}
CURVE = """
for epoch in range(1, 4):
    print(f"epoch {epoch} train_loss: {a.lr:.4f} val_loss: {abs(a.lr - 0.01) + 1 / epoch:.6f}")
"""


@pytest.fixture
def line(folder, capfd):
    """Runs caboil-tune with these keys and these arguments for train.py, and returns its output."""
    folder.task_file.unlink()
    write(folder)

    def run(keys="", arguments="", code=0, command=TRAIN):
        status = 0
        words = [*shlex.split(keys), "--", *shlex.split(f"{command} {arguments}")]
        try:
            main(words, defaults=["method=random"])
        except SystemExit as stop:
            status = stop.code
        printed = "".join(capfd.readouterr())
        assert status == code, printed
        return printed

    return run


def write(folder, body=CURVE, defaults=DEFAULTS):
    folder.script(PARSER.replace("DEFAULTS", repr(defaults)) + body)


def best():
    (path,) = Path("results").glob("*/best.json")
    return json.loads(path.read_text())


def searched(folder):
    return folder.studies()[-1].trials[-1].distributions


def test_it_searches_what_it_knows_says_so_and_goes_on(folder, line):
    printed = line("n_trials=4", "--lr 1e-3 --epochs 3 --gamma=0.5")
    assert "lr from 8.3e-06 to 0.12 (yours is 1e-3)\n" in printed
    assert " weight_decay from 1e-05 to 0.1 (yours" in printed
    assert "  epochs, gamma and 2 other options" in printed
    assert "val_loss (minimize)" in printed
    first, *others = folder.calls()
    assert first == ["--lr", "1e-3", "--epochs", "3", "--gamma=0.5"]
    assert len(others) == 3  # The first run is the baseline.
    assert {(*call[2:5], call[-1]) for call in others} == {(*first[2:], "--seed=5")}
    baseline = folder.studies()[0].trials[0]
    assert baseline.params == {"lr": 0.001}
    assert baseline.value == pytest.approx(0.009 + 1 / 3, abs=1e-6)
    assert len(baseline.intermediate_values) == 3

    again = subprocess.check_output(best()["command"], shell=True, text=True)
    assert best()["command"] in printed
    assert float(again.split()[-1]) == best()["value"]

    line("n_trials=5", "--lr 1e-3 --epochs 3 --gamma=0.5")
    folder.tune("task=results/train-val_loss.yaml", "n_trials=6")
    (study,) = folder.studies()
    assert (len(study.trials), len(folder.calls())) == (6, 7)


@pytest.mark.slow
def test_the_limit_is_ten_first_runs_and_decides_how_many_parameters(folder, line):
    more = {"--momentum": 0.9, "--dropout": 0.1, "-b --batch-size": 8, "--beta2": 0.99}
    write(folder, "time.sleep(0.1)" + CURVE, DEFAULTS | more)
    line("n_trials=1", "-b 16")
    assert searched(folder).keys() == {"lr"}
    printed = line(arguments="-b 16")
    assert "10 times the first run" in printed
    assert "No budget for  dropout, beta2" in printed
    _, study = folder.studies()
    first_cost = study.trials[0].user_attrs["cost"]
    assert first_cost > 0.1
    assert storage.study_attrs(study)["caboil:budget"] == 10 * first_cost
    assert searched(folder).keys() == {"lr", "batch_size", "weight_decay", "momentum"}
    assert folder.calls()[1][0] == "--batch-size"
    line("n_trials=1", "-b 16")
    assert len(folder.studies()) == 2


def test_an_ambiguous_metric_costs_one_run_which_is_then_the_baseline(folder, line):
    write(folder, "for n in (1, 2, 3): print(f'dice_a: {a.lr * n} dice_b: {n / 7}')")
    printed = line("n_trials=2", code=1)
    assert all(word in printed for word in ("dice_a", "dice_b", "task.metric="))
    line("n_trials=2 task.metric=dice_a")
    (study,) = folder.studies()
    assert (study.direction.name, study.trials[0].value) == ("MAXIMIZE", 0.003)
    assert len(folder.calls()) == 2


def test_the_first_run_is_made_anew_if_it_had_no_score_or_the_script_is_edited(folder, line):
    write(folder, "os.path.exists('data') or sys.exit()" + CURVE)
    line("n_trials=1", code=1)
    Path("data").touch()
    line("n_trials=1")
    write(folder, "a.lr = 0.01" + CURVE)
    line("n_trials=1")
    assert len(folder.calls()) == 3
    assert folder.studies()[-1].best_value == pytest.approx(1 / 3, abs=1e-6)


@pytest.mark.slow
def test_overrules_need_no_file_and_no_second_first_run(folder, line):
    line("n_trials=2 task.search_space.lr=null task.search_space.optimizer=[adam,sgd]")
    assert searched(folder).keys() == {"weight_decay", "optimizer"}
    assert folder.studies()[0].trials[0].params == {"optimizer": "sgd"}
    line("n_trials=2 task.search_space=[weight-decay]")
    assert searched(folder).keys() == {"weight-decay"}
    line("n_trials=2 task.search_space.lr.high=0.5 'task.search_space.gamma=interval(0, 1)'")
    assert searched(folder) == {
        "lr": optuna.distributions.FloatDistribution(8.3e-6, 0.5, log=True),
        "gamma": optuna.distributions.FloatDistribution(0, 1),
        "weight_decay": optuna.distributions.FloatDistribution(1e-5, 0.1, log=True),
    }
    assert "has no usual range" in line("task.search_space.gamma=auto", code=1)
    assert "Did you mean 'weight_decay'" in line("task.search_space.weight_decai=null", code=1)
    assert len(folder.calls()) == 4
    assert len(list(Path("results").glob("*.yaml"))) == 3


def test_with_nothing_known_it_shows_a_task_to_start_from(folder, line):
    write(folder, "a.lr = a.knob" + CURVE, {"--knob": 0.5, "--epochs": 3})
    printed = line(code=1)
    folder.task_file.write_text(printed.partition("task=tune.yaml:\n")[2])
    assert yaml.safe_load(folder.task_file.read_text())["metric"] == "val_loss"
    folder.tune("n_trials=1")
    assert searched(folder).keys() == {"knob"}


@pytest.mark.slow
def test_keys_work_as_with_a_task_and_confirming_has_fresh_seeds(folder, line):
    texts = dict.fromkeys(["--out", "--name", "--token"], "")
    write(folder, CURVE + "print(a.name, file=open(a.out + '/model', 'w'))", DEFAULTS | texts)
    arguments = "--seed 9 --out {folder} --name {epoch} --token Zq7xWk9v"
    printed = line("workers=2 n_trials=3 confirm=2", arguments)
    seeds = [call[1] for call in folder.calls()]
    assert seeds[:3] == ["9"] * 3
    assert len(set(seeds[3:]) - {"9"}) == 2
    assert [path.read_text() for path in Path("results").glob("*/trial-?/model")] == [
        "{epoch}\n"
    ] * 3
    kept = b"".join(path.read_bytes() for path in Path("results").rglob("*") if path.is_file())
    assert b"Zq7x" not in kept + printed.encode()


def test_any_language_will_do_if_its_options_are_typed(folder, line):
    Path("fit.sh").write_text('echo "valid-auc: 0.${1#*=}"')
    line("n_trials=2", "max_depth=6 eta=0.3 nrounds=9", command="sh fit.sh")
    (study,) = folder.studies()
    assert study.study_name.startswith("fit-valid_auc-")
    assert (study.trials[0].params, study.trials[0].value) == ({"eta": 0.3}, 0.6)


def test_a_first_run_that_fails_or_hangs_ends_the_command(folder, line):
    printed = line(arguments="confirm=3", code=1)
    assert "unrecognized arguments: confirm=3" in printed
    assert "go before the --" in printed
    write(folder, "time.sleep(600)")
    assert "trial_timeout: it ran out" in line("trial_timeout=0.3", code=1)


@pytest.mark.slow
def test_trial_mode_does_not_wait_for_a_whole_first_run(folder, line):
    write(folder, CURVE + "time.sleep(600)")
    line("trial_mode=true n_trials=1")
    assert Path("results/trial_mode/train-val_loss.yaml").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sh train.sh", "Put -- before your command"),
        ("--", "Put your command after the --"),
        ("task=a.yaml -- sh a", "but not both"),
        ("metric=loss -- sh a", "Write task.metric"),
        ("n_trails=3 -- sh a", "Did you mean 'n_trials'"),
        ("-- no-such-program", "there is no program"),
    ],
)
def test_a_slip_is_named_before_any_run(folder, capfd, words, message):
    with pytest.raises(SystemExit):
        main(words.split())
    assert message in capfd.readouterr().err


@pytest.mark.parametrize("space", [{"lr": None}, {"lr": "auto"}, ["lr"]])
def test_a_task_files_parameter_may_go_without_a_range(folder, space):
    folder.task("--lr=0.01", search_space=space)
    assert "lr from 8.3e-05 to 1.2 (yours is 0.01)" in folder.tune("n_trials=1")
    assert len(folder.calls()) == 1
    assert searched(folder)["lr"].high == 1.2


def test_a_task_file_gets_its_range_and_its_metric_from_the_first_run(folder):
    write(folder)
    command = [sys.executable, "train.py"]
    folder.task_file.write_text(yaml.safe_dump({"command": command, "search_space": ["lr"]}))
    folder.tune("n_trials=2")
    assert len(folder.calls()) == 2
    assert folder.studies()[0].trials[0].params == {"lr": 0.001}
    assert searched(folder)["lr"].high == 0.12


def test_a_task_files_baseline_has_the_scripts_defaults(folder):
    write(folder)
    space = {"lr": "interval(0, 1)", "optimizer": ["adam", "sgd"]}
    folder.task(command=[sys.executable, "train.py"], search_space=space)
    folder.tune("n_trials=1", "baseline=true")
    assert folder.calls() == [[]]
    assert folder.studies()[0].trials[0].params == {"lr": 0.001, "optimizer": "sgd"}
    assert best()["command"].endswith("train.py --lr=0.001 --optimizer=sgd")


@pytest.mark.slow
@pytest.mark.parametrize("rate", ["0.0001", "1"])
def test_our_sampler_finds_a_rate_that_is_a_hundred_times_off(folder, line, rate):
    write(folder, "import math; a.lr = abs(math.log10(a.lr / 0.01)) + 0.01" + CURVE)
    line("method=caboil_pruned n_trials=14 task.search_space=[lr]", f"--lr {rate}")
    assert 0.005 < best()["params"]["lr"] < 0.02
