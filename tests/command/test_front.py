"""Several objectives of a command."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

from optuna_caboil.study.reports import reports_of
from tests.marks import slow_after_the_first

WIDTHS = {"width": [1, 2, 3, 4, 8]}
GOALS = {"metric": ["val_loss", "size"], "direction": ["minimize", "minimize"]}
# Its second epoch is its best, and a width of 3 is beaten.
CURVE = """
width = int(given.get("width", 3))
{}
for epoch in (2, 1, 3):
    print("val_loss:", epoch / (1 if width == 3 else width))
    {}
{}
"""
SIZE = "print('size:', 1000 * width)"
PLACES = {"start": (SIZE, "", ""), "each": ("", SIZE, ""), "end": ("", "", SIZE)}


def search(folder, *arguments, place="start", code=0, **keys):
    folder.script(CURVE.format(*PLACES[place]))
    folder.task("--seed={seed}", **{"search_space": WIDTHS, "seed": 1} | GOALS | keys)
    return folder.tune("n_trials=5", *arguments, code=code)


def front(folder):
    return [tuple(member["values"].values()) for member in folder.best()["front"]]


@pytest.mark.parametrize("place", slow_after_the_first(["end", "start", "each"]))
def test_a_size_serves_wherever_it_is_printed(folder, place):
    printed = search(folder, place=place)

    assert front(folder) == [(1, 1000), (0.5, 2000), (0.25, 4000), (0.125, 8000)]
    assert "finished: val_loss 0.5, size 2,000 (on the front)" in printed
    assert "The front: 4 trials" in printed
    assert ", has 25% of the size and loses 0.375 in val_loss against the best" in printed
    (study,) = folder.studies()
    assert study.metric_names == GOALS["metric"]
    steps = {"start": [1, 2, 3], "each": [2, 3], "end": []}
    # Earlier steps have it too, if the size was printed before they were read.
    reports = reports_of(study.trials[0], 1)
    assert reports.keys() >= set(steps[place])
    assert set(reports.values()) <= {study.trials[0].values[1]}


@pytest.mark.parametrize("place", slow_after_the_first(["start", "each"]))
def test_a_size_that_comes_first_picks_no_early_epoch(folder, place):
    search(folder, place=place, metric=["size", "val_loss"], search_space={"width": [2, 4]})
    assert sorted(front(folder)) == [(2000, 1.5), (4000, 0.75)]


@pytest.mark.slow
def test_each_row_has_a_command_and_a_task_that_train_it(folder):
    printed = search(folder, "method=tpe", constraints={"size": {"max": 2500}})

    assert front(folder) == [(1, 1000), (0.5, 2000)]
    member = folder.best()["front"][1]
    assert f"Command     {member['command']}\n" in printed
    again = subprocess.run(shlex.split(member["command"]), capture_output=True, text=True)
    assert "size: 2000" in again.stdout
    (task,) = Path("results").glob(f"*/{member['task']}")
    assert "0.5       2,000" in folder.tune(f"task={task}")


def test_confirming_gives_every_row_and_the_baseline_all_seeds(folder):
    folder.script(
        CURVE.format(SIZE, "", "").replace("epoch /", "(given['seed'] != '1') * width + epoch /")
    )
    folder.task("--seed={seed}", search_space={"width": [1, 2]}, seed=1, **GOALS)
    printed = folder.tune("baseline=true", "confirm=3")

    confirmed = folder.best()["confirmed"]
    assert [row["means"] for row in confirmed["rows"]] == [[2, 1000], [2.5, 2000], [4, 3000]]
    assert [len(row["values"]) for row in confirmed["rows"]] == [3, 3, 3]
    assert f"beaten by trial {confirmed['rows'][0]['trial']}" in printed
    assert "The baseline, with val_loss 4 and size 3,000, is beaten" in printed
    calls = len(folder.calls())
    assert "means under 3 fresh seeds" in folder.tune("baseline=true")
    assert len(folder.calls()) == calls


@pytest.mark.slow
def test_a_second_metric_begins_a_study_that_can_build_on_the_old_one(folder):
    search(folder, metric="val_loss", direction="minimize")
    (old,) = folder.studies()
    search(folder, metric=["val_loss"], direction=["minimize"])
    assert len(folder.studies()) == 1
    assert f"warm_start={old.study_name}" in search(folder)


@pytest.mark.parametrize(
    ("keys", "arguments", "cause"),
    [
        ({"direction": "minimize"}, (), "direction: needs one entry for each metric, but has 1 "),
        ({"direction": ["minimize", "up"]}, (), "direction: 'up' is not known"),
        ({"metric": ["size", "size"]}, (), "metric: names 'size' twice"),
        ({"metric": list("abcde")}, (), "metric: names 5 metrics, but 4 is the most"),
        ({"metric": []}, (), "metric: is missing"),
        ({}, ("tolerance=0.1",), "tolerance: judges one metric"),
        ({}, ("method=boil",), "method: boil chooses each run's epochs by one metric"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(folder, keys, arguments, cause):
    assert cause in search(folder, *arguments, code=1, **keys)
    assert not Path("calls").exists()


@pytest.mark.slow
def test_a_metric_that_is_never_printed_is_named(folder):
    printed = search(folder, metric=["val_loss", "sise"], code=1)
    assert "no sise. These names come nearest:\n  size " in printed


@pytest.mark.slow
def test_the_nearest_trial_is_shown_if_none_meets_a_limit(folder):
    printed = search(folder, constraints={"size": {"max": 10}}, code=1)
    assert "  width     1\n  val_loss  1\n  size      1000\n" in printed


@pytest.mark.slow
def test_the_dashboard_has_the_objectives_by_name(folder):
    from optuna_dashboard import wsgi

    search(folder)
    request = {"REQUEST_METHOD": "GET", "PATH_INFO": "/api/studies/1", "wsgi.errors": None}
    detail = json.loads(b"".join(wsgi("sqlite:///results/studies.db")(request, lambda *_: None)))
    assert detail["objective_names"] == GOALS["metric"]
    assert len(detail["best_trials"]) == 4
