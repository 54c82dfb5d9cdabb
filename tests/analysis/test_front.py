"""The front of a study with several objectives: its rows, its words and its report."""

import json
import math
import re

import optuna
import pandas as pd
import pytest
from optuna.trial import TrialState

import optuna_caboil
from optuna_caboil import analysis
from optuna_caboil.analysis.confirmation import front_row
from optuna_caboil.analysis.front_answer import FrontAnswer
from optuna_caboil.study import keys, storage

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

# Accuracy and size. Trials 0 and 4 are beaten.
RUNS = [(0.88, 3000), (0.9, 4000), (0.7, 100), (0.897, 2000), (0.6, 500)]


def study_of(runs, names=("accuracy", "size"), directions=("maximize", "minimize"), baseline=0):
    study = optuna.create_study(directions=directions, sampler=optuna.samplers.RandomSampler(0))
    if names:
        study.set_metric_names(list(names))
    for values in runs:
        trial = study.ask({"lr": optuna.distributions.FloatDistribution(0, 1)})
        if trial.number == baseline:
            storage.set_system_attr(study, trial, keys.BASELINE, {})
        study.tell(trial, values)
    return study


def stop(study, *reports):
    trial = study.ask({"lr": optuna.distributions.FloatDistribution(0, 1)})
    for step, values in enumerate(reports, start=1):
        optuna_caboil.report(trial, values, step)
    study.tell(trial, state=TrialState.PRUNED)


def test_the_table_runs_from_the_smallest_to_the_best_and_the_trade_is_said():
    found = FrontAnswer(study_of(RUNS))
    assert found.table() == [
        ["Trial", "accuracy", "size", ""],
        ["2", "0.7", "100", ""],
        ["3", "0.897", "2,000", "knee"],
        ["1", "0.9", "4,000", "best"],
        ["0", "0.88", "3,000", "baseline, beaten by trial 3"],
    ]
    assert found.sentences()[:2] == [
        "The knee, trial 3, has 50% of the size and loses 0.3 points of accuracy against the best, "
        "trial 1.",
        "The baseline, with accuracy 0.88 and size 3,000, is beaten: trial 3 has 67% of the size "
        "and gains 1.7 points of accuracy.",
    ]


@pytest.mark.parametrize(
    ("runs", "trade"),
    [
        ([(2, 10), (3, 25)], "Trial 1 gains 15 in objective 2 and loses 1 in objective 1"),
        ([(2, 10), (3, 5), (2, 10)], "Trial 0 is the best in every metric, so nothing is traded."),
        ([(math.inf, 1)], "there is no front yet."),
    ],
)
def test_other_directions_and_the_shortest_fronts(runs, trade):
    found = FrontAnswer(study_of(runs, None, ("minimize", "maximize"), baseline=None))
    assert trade in found.sentences()[0]
    assert found.knee is None


def test_a_size_that_comes_first_is_still_the_price():
    study = study_of([run[::-1] for run in RUNS], ("size", "accuracy"), ("minimize", "maximize"))
    stop(study, (900, 0.1), (900, 0.2), (900, 0.3))
    assert FrontAnswer(study).trade == FrontAnswer(study_of(RUNS)).trade


def test_a_long_front_shows_its_ends_and_its_knee():
    found = FrontAnswer(study_of([(1 - 1 / size, size) for size in range(2, 27)], baseline=None))
    sizes = [row.values[1] for row in found.rows]
    assert (sizes[0], sizes[-1], found.knee.values[1]) == (2, 26, 6)
    assert sizes == sorted(sizes)
    assert found.extent == "5 of its 25 trials"


def test_sizes_count_by_their_ratios_for_the_knee():
    # On a linear scale, the largest model would make the one of 100,000 look small.
    runs = [(0.7, 1000), (0.85, 3000), (0.88, 100_000), (0.89, 10_000_000)]
    assert FrontAnswer(study_of(runs, baseline=None)).knee.values == (0.85, 3000)


def trained(curves, direction):
    """Each run is twice as large as the one before."""
    study = study_of([], ("score", "size"), (direction, "minimize"))
    for size, curve in enumerate(curves):
        trial = study.ask({"lr": optuna.distributions.FloatDistribution(0, 1)})
        for step, score in enumerate(curve if len(curve) > 1 else (), start=1):
            optuna_caboil.report(trial, (score, 2**size), step)
        study.tell(trial, ((max if direction == "maximize" else min)(curve), 2**size))
    return study


ACCURACIES = [[0.6, 0.7, 0.703], [0.7, 0.77, 0.79], [0.8, 0.85, 0.87], [0.82, 0.87, 0.88]]
LOSSES = [[1.2, 0.9, 0.8], [0.9, 0.7, 0.6], [0.6, 0.4, 0.35], [90, 900, 9000]]


@pytest.mark.parametrize(
    ("smallest", "others", "direction", "is_member"),
    [
        ([0.1, 0.102, 0.099], ACCURACIES, "maximize", False),
        ([0.49, 0.51, 0.5], ACCURACIES, "maximize", False),
        ([2.32, 2.31, 2.3], LOSSES, "minimize", False),
        ([0.102], [[0.703], [0.79], [0.88]], "maximize", False),
        ([2.302], [[0.8], [2.303], [0.4], [2.31]], "minimize", False),
        ([0.15, 0.3, 0.4], ACCURACIES, "maximize", True),
        ([0.69, 0.69, 0.69], ACCURACIES, "maximize", True),  # It learnt all in its first epoch.
        ([1.9, 1.6, 1.5], LOSSES, "minimize", True),
        ([1.0, 1.1, 1.3], LOSSES, "minimize", True),  # It overfits from its first epoch on.
        ([2.3, 40, 900], LOSSES, "minimize", False),
        ([0.55], [[0.703], [0.79], [0.88]], "maximize", True),
    ],
)
def test_a_model_that_has_not_learnt_is_no_row(smallest, others, direction, is_member):
    found = FrontAnswer(trained([smallest, *others], direction))
    assert [row.trial.number for row in found.rows][:2] == (
        [0, 1] if is_member else [1, found.members[1].number]
    )
    assert ("Trial 0 is left out" in " ".join(found.sentences())) != is_member


def test_a_baseline_that_wins_under_fresh_seeds_is_the_winner():
    study = study_of(RUNS)
    means = {2: (0.7, 100), 3: (0.87, 2000), 1: (0.88, 4000), 0: (0.89, 3000)}
    rows = [front_row(trial, [values], 1) for trial, values in means.items()]
    study.set_user_attr(keys.CONFIRMED, {"rows": rows, "seeds": 1, "cost": 1.0, "failed": []})
    found = FrontAnswer(study)
    assert [row[-1] for row in found.table()[3:]] == ["beaten by trial 0", "best, baseline"]
    assert found.trial.number == found.record.winner.number == found.members[-1].number == 0


def test_fresh_seeds_may_take_a_row_off_the_front():
    study = study_of(RUNS, baseline=None)
    rows = [
        front_row(2, [(0.7, 100)], 2),
        front_row(3, [(0.89, 2000), (0.91, 2000)], 2),
        front_row(1, [(0.88, 4000), (0.88, 4000)], 2),
    ]
    study.set_user_attr(keys.CONFIRMED, {"rows": rows, "seeds": 2, "cost": 1.0, "failed": []})
    found = FrontAnswer(study)
    assert found.table()[1:] == [
        ["2", "0.7", "100", "1 failed"],
        ["3", "0.9 +/- 0.063", "2,000", "best"],  # Student's t is 6.31.
        ["1", "0.88", "4,000", "beaten by trial 3"],
    ]
    assert found.trade.startswith("Trial 3 is the best in every metric")


def test_the_figure_has_the_front_the_baseline_and_the_stopped_runs():
    study = study_of(RUNS)
    stop(study, (0.5, 700), (0.65, 700), (0.62, 700))
    stop(study, (0.75, None))
    (axes,) = analysis.plot_front(study).axes
    drawn = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert drawn["Front"] == [[100, 0.7], [2000, 0.897], [4000, 0.9]]
    assert (drawn["Knee"], drawn["Baseline"]) == ([[2000, 0.897]], [[3000, 0.88]])
    assert drawn["Stopped"] == [[700, 0.65]]


@pytest.mark.slow
def test_a_report_has_the_front_and_keeps_names_as_text(tmp_path):
    names, directions = ("<b>$a$", "size", "time"), ("maximize", "minimize", "minimize")
    study = study_of([(*run, 1) for run in RUNS], names, directions)
    page = analysis.write_report(study, tmp_path)[-1].read_text()
    assert "&lt;b&gt;$a$" in page
    assert "<b>" not in page
    assert "The front, among all runs" in page
    assert re.findall(r"How to get trial (\d)", page) == ["1", "2", "3"]  # Not the beaten baseline.
    (numbers,) = json.loads((tmp_path / "report.json").read_text())["studies"]
    assert [(m["trial"], m["knee"]) for m in numbers["answer"]["front"]] == [
        (2, False),
        (3, True),
        (1, False),
    ]
    assert list(pd.read_csv(tmp_path / "trials.csv")["values_size"]) == [r[1] for r in RUNS]


@pytest.mark.slow
def test_a_confirmed_fronts_report_has_one_winner_throughout(tmp_path):
    study = study_of(RUNS)
    stop(study, (0.5, 700))
    means = {2: (0.7, 100), 3: (0.89, 2000), 1: (0.88, 4000), 0: (0.87, 3000)}
    rows = [front_row(trial, [values], 1) for trial, values in means.items()]
    study.set_user_attr(keys.CONFIRMED, {"rows": rows, "seeds": 1, "cost": 1.0, "failed": []})
    study.set_user_attr("test:3", {"trial": 3, "metrics": {"test_acc": 0.885}})
    storage.set_study_attr(study, keys.STUDY_HANDOVER, {"3": {"Checkpoint": "trial-3.ckpt"}})
    *paths, page = analysis.write_report(study, tmp_path)
    first_screen = page.read_text().partition("<details")[0]
    for part in ("Trial 3 is the best", "trial-3.ckpt", "0.885", "baseline, beaten by trial 3"):
        assert part in first_screen
    assert [path.name.split(".", 1)[1] for path in paths if ".trial-" in path.name] == [
        "trial-3.md"
    ]
    assert json.loads((tmp_path / "report.json").read_text())["studies"][0]["best"]["trial"] == 3
    assert "Winner: 0.89 (trial 3)" in [
        each.get_label() for each in analysis.plot_study(study).axes[0].lines
    ]


def test_a_study_in_which_nothing_has_finished_is_drawn_too():
    study = study_of([])
    stop(study, (0.5, None))
    stop(study, (0.5, 700))
    assert len(analysis.plot_front(study).axes[0].lines) == 1
    with pytest.raises(ValueError, match="has one objective"):
        analysis.plot_front(optuna.create_study())
