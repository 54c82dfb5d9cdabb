import json
import subprocess
import sys
from dataclasses import replace

import optuna
import pytest
import wandb

from optuna_caboil.study import keys, resumption, storage
from optuna_caboil.tune.config.settings import Wandb
from optuna_caboil.tune.output.tracking import Tracker
from tests.tune.test_command import settings_of

SCORES = [0.5, 0.9, 0.7, 0.95]
STORAGE_URL = "postgresql://me:hunter2@127.0.0.1/studies"

pytestmark = pytest.mark.usefixtures("private_wandb")


def tracker_for(study, directory, mode="offline", project="tests"):
    settings = settings_of("seed=3", "++task.targets=[0.85, 0.99]")
    settings = replace(
        settings,
        method=replace(settings.method, label="a-method", options={"storage": STORAGE_URL}),
        results_dir=directory,
        wandb=Wandb(mode=mode, project=project),
    )
    return Tracker(study, settings)


def search(study, tracker, n_trials):
    def objective(trial):
        trial.suggest_float("rate", trial.number, trial.number)
        trial.set_user_attr("cost", trial.number + 1.0)
        trial.set_user_attr("acquisition_value", -trial.number / 2)
        rows = [{"epoch": epoch, "train_loss": 1 / epoch, "grad_norm": None} for epoch in (1, 2)]
        for row in rows:
            tracker.log_epoch(trial.number, row)
        storage.set_system_attr(study, trial, keys.EPOCHS, rows)
        return SCORES[trial.number]

    study.optimize(objective, n_trials=n_trials, callbacks=[lambda *_: tracker.update()])


def run_files(directory):
    return sorted(directory.glob("wandb/offline-run-*/*.wandb"))


def read_back(command, path, *options):
    arguments = [sys.executable, "-m", "wandb", "leet", command, str(path), *options]
    return json.loads(subprocess.run(arguments, capture_output=True, check=True).stdout)


def history(*paths):
    """The values logged under each key."""
    logged = {}
    for path in paths:
        for row in read_back("history", path, "--keys", "trial/*,epoch/*,params/*")["rows"]:
            for key, value in row.items():
                logged.setdefault(key, []).append(value)
    return logged


def test_an_offline_run_holds_the_search(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["caboil-tune", f"storage={STORAGE_URL}"])
    study = optuna.create_study(study_name="first", direction="maximize")
    with tracker_for(study, tmp_path) as tracker:
        search(study, tracker, 3)

    (path,) = run_files(tmp_path)
    assert b"a-method" in path.read_bytes()  # The group, which no command prints.
    assert str(path.parent) in capsys.readouterr().out
    logged = history(path)
    assert logged["params/rate"] == [0, 1, 2]
    assert logged["trial/cost"] == [1, 2, 3]
    assert logged["trial/cumulative_cost"] == [1, 3, 6]
    assert logged["trial/best_so_far"] == [0.5, 0.9, 0.9]
    assert logged["trial/acquisition_value"] == [0, -0.5, -1]
    assert logged["epoch/train_loss"] == [1, 0.5] * 3

    run = read_back("summary", path)
    assert (run["name"], run["state"], run["config"]["seed"]) == ("first", "finished", 3)
    summary = run["summary"]
    assert summary["area"] == pytest.approx((0.5 * 3 + 0.9 * 3) / 6)
    assert (summary["final_best"], summary["cost_to_0_85"]) == (0.9, 3)
    assert (summary["reached_0_99"], "cost_to_0_99" in summary) == (False, False)
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not [file for file in files if b"hunter2" in file.read_bytes()]


def test_a_resumed_study_continues_its_run_and_others_never_join_it(tmp_path):
    study, namesake = (optuna.create_study(study_name="s", direction="maximize") for _ in "ab")
    for _ in range(2):
        with tracker_for(study, tmp_path) as tracker:
            search(study, tracker, 2)
    parts = run_files(tmp_path)
    assert len({path.name for path in parts}) == 1
    assert history(*parts)["trial/cumulative_cost"] == [1, 3, 6, 10]

    with tracker_for(namesake, tmp_path) as tracker:
        search(namesake, tracker, 1)
    (other,) = set(run_files(tmp_path)) - set(parts)
    assert other.name != parts[0].name


def test_workers_share_one_run_that_gets_each_trial_once(tmp_path):
    study = optuna.create_study(direction="maximize")
    with tracker_for(study, tmp_path) as outlives:
        with tracker_for(study, tmp_path) as writer:
            search(study, outlives, 1)
            search(study, writer, 1)
            search(study, outlives, 1)
        search(study, outlives, 1)
    parts = run_files(tmp_path)
    assert len({path.name for path in parts}) == 1
    logged = history(*parts)
    assert logged["trial/number"] == [0, 1, 2, 3]
    assert sorted(logged["epoch/trial"]) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_a_resumed_run_sends_each_epoch_once_and_sums_its_cost(tmp_path):
    study = optuna.create_study(direction="maximize")
    rows = [{"epoch": epoch, "train_loss": 1 / epoch} for epoch in (1, 2, 3, 4)]

    def train(tracker, earlier, first, last):
        trial = study.ask()
        resumption.declare(study, trial, earlier)
        for row in rows[first - 1 : last]:
            trial.report(row["epoch"], row["epoch"])
            tracker.log_epoch(trial.number, row)
        storage.set_system_attr(study, trial, keys.EPOCHS, rows[:last])
        trial.set_user_attr("cost", last - first + 1.0)
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        tracker.update()

    with tracker_for(study, tmp_path) as later:
        with tracker_for(study, tmp_path) as writer:
            train(writer, None, 1, 1)
            train(writer, 0, 2, 2)
            train(writer, None, 1, 1)
        train(later, 1, 3, 4)
    logged = history(*run_files(tmp_path))
    sent = sorted(
        zip(logged["epoch/run"], logged["epoch/epoch"], logged["epoch/trial"], strict=True)
    )
    assert sent == [(0, 1, 0), (0, 2, 1), (0, 3, 3), (0, 4, 3), (2, 1, 2)]
    assert (logged["trial/run"], logged["trial/run_cost"]) == ([0, 0, 2, 0], [1, 2, 1, 4])
    assert logged["trial/cumulative_cost"] == [1, 2, 3, 5]


def test_a_wandb_failure_is_one_warning_and_the_search_goes_on(tmp_path, capsys):
    study = optuna.create_study(direction="maximize")
    with tracker_for(study, tmp_path, project="no/slashes") as tracker:
        search(study, tracker, 2)
    assert study.best_value == 0.9
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if "wandb failed" in line]
    assert "no/slashes" in warning


def test_wandb_waits_a_limited_time_and_an_unfinished_upload_is_told(tmp_path, monkeypatch, capsys):
    finish, waits = wandb.Run.finish, []

    def finish_late(run, **options):
        waits.extend([wandb.setup().settings.login_timeout, run.settings.finish_timeout])
        raises = run.settings.finish_timeout_raises
        finish(run, **options)
        if raises:
            raise TimeoutError

    monkeypatch.setattr(wandb.Run, "finish", finish_late)
    study = optuna.create_study()
    with tracker_for(study, tmp_path) as tracker:
        search(study, tracker, 1)
    assert [0 < seconds <= 300 for seconds in waits] == [True, True]
    assert "To send the rest: wandb sync" in capsys.readouterr().err


def test_the_objectives_error_is_not_swallowed(tmp_path):
    with pytest.raises(ZeroDivisionError), tracker_for(optuna.create_study(), tmp_path):
        raise ZeroDivisionError


@pytest.mark.parametrize(("mode", "warned"), [("disabled", False), ("offline", True)])
def test_wandb_is_needed_only_when_enabled(tmp_path, monkeypatch, capsys, mode, warned):
    monkeypatch.setitem(sys.modules, "wandb", None)
    study = optuna.create_study()
    with tracker_for(study, tmp_path, mode=mode) as tracker:
        search(study, tracker, 1)
    assert ("optuna-caboil[wandb]" in capsys.readouterr().err) == warned
    assert (tmp_path / "wandb").exists() == warned
