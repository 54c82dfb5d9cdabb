"""Several objectives of a Lightning project, and the metrics that need no code."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch

from optuna_caboil.study.reports import reports_of
from optuna_caboil.study.trials import history_of
from tests.tune.test_projects import BOTH, own  # noqa: F401  (A fixture.)
from tests.tune.test_tracking import read_back, run_files

SPACE = "module.lr: {type: loguniform, low: 1e-3, high: 0.5}"
FRONT = [(1, 5), (0.5, 8), (0.25, 14)]


@pytest.fixture
def sized(project):
    shutil.copy(Path(__file__).with_name("sized_model.py"), project.folder)
    project.edit("toy_model.Line", "sized_model.Wide")
    project.edit("metric: val_loss", "seed: 1\nmetric: [val_loss, parameters]")
    project.edit("direction: minimize", "direction: [minimize, minimize]")
    project.edit(SPACE, "module.width: [1, 2, 3, 4]")
    return project


def answer():
    (path,) = Path("results").glob("line-????????-*/best.json")
    return path.parent, json.loads(path.read_text())["front"]


def values(front):
    return [tuple(member["values"].values()) for member in front]


def test_the_front_keeps_its_checkpoints_and_loses_the_beaten_ones(sized):
    result = sized.tune("n_trials=4", "baseline=true")

    folder, front = answer()
    assert values(front) == FRONT
    assert [member["knee"] for member in front] == [False, True, False]
    assert "The baseline, with val_loss 1 and parameters 11, is beaten" in result.out
    kept = {f"trial-{member['trial']}{end}" for member in front for end in ("", ".ckpt")}
    assert {path.name for path in folder.glob("trial-*")} == kept
    for member in front:
        saved = torch.load(folder / member["checkpoint"], weights_only=False)
        assert saved["epoch"] == 1
        assert len(saved["state_dict"]["layers.0.bias"]) == member["params"]["module.width"]
        assert f"Checkpoint     {folder / member['checkpoint']}\n" in result.out
        assert f"test_loss={member['test']['test_loss']:.4g}" in result.out

    sized.tune(f"task={folder / front[1]['task']}", "results_dir=again")
    assert sized.study("sqlite:///again/studies.db").trials[0].values == [0.5, 8]


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "size"), [("parameters", "8"), ("units", "2")])
def test_the_smallest_model_that_is_good_enough(sized, metric, size):
    sized.edit("[val_loss, parameters]", metric + "\nconstraints: {val_loss: {max: 0.6}}")
    sized.edit("[minimize, minimize]", "minimize")
    result = sized.tune("n_trials=3", "task.max_epochs=2", "task.search_space.module.width=[1,2,4]")
    assert (result.line(f"  {metric}"), result.line("  val_loss")) == (size, "0.5")


@pytest.mark.slow
def test_a_size_that_the_module_logs_wins_however_late(sized):
    limit = "task.constraints.parameters.max=3"
    sized.tune("task.module.logs_size=true", "task.search_space.module.width=[1,2]", limit)
    folder, front = answer()
    assert values(front) == [(1, 0.25), (0.5, 0.5)]
    assert all((folder / member["checkpoint"]).exists() for member in front)


def test_timing_is_by_the_example_and_leaves_the_run_as_it_was(sized):
    sized.edit("sized_model.Wide", "sized_model.Restless")
    sized.edit("module.width: [1, 2, 3, 4]", "datamodule.batch_size: [2, 4]")
    sized.tune("results_dir=untimed")
    sized.tune("task.metric=[val_loss,inference_seconds]")

    def curves(study):
        return {t.params["datamodule.batch_size"]: reports_of(t) for t in study.trials}

    assert curves(sized.study()) == curves(sized.study("sqlite:///untimed/studies.db"))
    assert [trial.values[1] for trial in sized.study().trials] == [1 / 16 / 16] * 2
    calls = Counter(Path("forwards").read_text().splitlines())
    # In each of two runs, three to warm up and five that count.
    assert {call: n for call, n in calls.items() if call[:2] == "16"} == {"16 False False": 16}


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        ("latency", "metric: the module does not log 'latency'. It logs: val_alive"),
        ("inference_seconds", "cannot be measured: its step calls neither forward nor a submodule"),
    ],
)
def test_a_metric_that_is_missing_ends_the_first_trial(project, metric, cause):
    goals = f"task.metric=[val_loss,{metric}]", "task.direction=[min,min]"
    assert cause in project.refuse(*goals, "task.max_epochs=1")
    assert project.states() == ["FAIL"]


@pytest.mark.slow
def test_an_interrupted_run_goes_on_and_is_timed_once(sized):
    sized.edit("[val_loss, parameters]", "[val_loss, inference_seconds]")
    sized.edit("sized_model.Wide", "sized_model.Wide\n  accident: SIGINT\n  at: [0]")
    arguments = "n_trials=1", "checkpoint_every=1e-9"
    assert sized.run(*arguments).code == 130
    sized.tune(*arguments)

    study = sized.study()
    history = history_of(study, study.trials[-1])
    assert len(history.trials) == 2
    assert history.reports_of(1) == dict.fromkeys([1, 2, 3], study.trials[-1].values[1])


@pytest.mark.slow
def test_our_pruner_stops_runs_and_rows_are_confirmed(sized):
    sized.edit("sized_model.Wide", "sized_model.Wide\n  stopped: [2]")
    result = sized.tune(
        "method=caboil_pruned", "n_trials=4", "enqueue={module.width: 2}", "pause=true", "confirm=2"
    )
    assert sized.studies()[0].trials[2].state.name == "PRUNED"
    assert "Trial 2 stopped: val_loss " in result.err
    assert "means under 2 fresh seeds" in result.out
    folder, front = answer()
    assert (0.5, 8) in values(front)
    assert all((folder / member["checkpoint"]).exists() for member in front)


@pytest.mark.slow
@pytest.mark.parametrize("arguments", ["workers=2", "devices=2", "method=gp"])
def test_workers_ranks_and_other_samplers_find_the_same_front(sized, arguments):
    sized.edit("seed: 1", "seed: 1\nconstraints: {inference_seconds: {max: 1e6}}")
    sized.edit("max_epochs", "trainer: {strategy: ddp_find_unused_parameters_true}\nmax_epochs")
    sized.tune("n_trials=4", arguments)
    folder, front = answer()
    assert values(front) == FRONT
    assert all(member["constrained"]["inference_seconds"] > 0 for member in front)
    assert all((folder / member["checkpoint"]).exists() for member in front)


@pytest.mark.slow
@pytest.mark.usefixtures("private_wandb")
def test_a_warm_start_with_wandb_and_a_timeout_leaves_the_front_so_far(sized):
    sized.tune("task.metric=val_loss", "task.direction=min", "results_dir=old")
    sized.edit("sized_model.Wide", "sized_model.Wide\n  accident: SIGINT\n  at: [3]")
    arguments = "method=caboil_pruned", "warm_start=old", "timeout=9h", "wandb.mode=offline"
    result = sized.run(*arguments)

    assert result.code == 130
    assert "The front so far: 1 trial" in result.out
    assert values(answer()[1]) == [(1, 11)]
    (run,) = run_files(Path("results"))
    rows = read_back("history", run, "--keys", "values/*")["rows"]
    assert rows[0]["values/parameters"] == 11


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::lightning")
@BOTH
def test_each_row_has_its_own_command_in_a_project_with_configs(own):  # noqa: F811
    own.edit("metric: val/loss", "metric: [val/loss, parameters, inference_seconds]")
    own.edit("direction: minimize", "direction: [min, min, min]")
    result = own.tune("n_trials=3")

    folder, front = answer()
    assert len({member["command"] for member in front}) == len(front)
    assert all(f"In your project  {member['command']}\n" in result.out for member in front)
    own.tune(f"task={folder / front[0]['task']}", "results_dir=again")
    again = own.study("sqlite:///again/studies.db").trials[0]
    assert tuple(again.values[:2]) == values(front)[0][:2]
