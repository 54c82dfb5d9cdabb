"""A run that spans several trials is one run, and each trial is charged when it paid."""

import math

import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.trial import TrialState

from optuna_caboil.analysis import (
    compare_methods,
    epoch_table,
    parameter_table,
    plot_study,
    trial_markdown,
    trial_table,
)
from optuna_caboil.analysis._display import stops_table
from optuna_caboil.analysis.answer import Answer
from optuna_caboil.analysis.records import record_study
from optuna_caboil.study import keys, resumption
from tests.analysis.studies import going_on, resumed_study, stopped, study, trial


def test_each_trial_is_charged_what_it_paid_and_each_run_the_sum():
    table = trial_table(resumed_study())
    assert list(table.state) == ["resumed", "stopped", "resumed", "finished"]
    assert list(table.run) == [0, 1, 0, 0]
    assert list(table.cost) == [1, 2, 4, 8]
    assert list(table.run_cost) == [1, 2, 5, 13]
    assert list(table.cumulative_cost) == [1, 3, 7, 15]
    assert list(table.best_so_far) == [0.5, 0.6, 0.6, 0.9]
    assert list(table.reports) == [1, 1, 3, 4]


def test_a_target_counts_from_the_pause_that_met_it():
    table = compare_methods(resumed_study(), targets=[0.5, 0.9])
    assert list(table[table.measure == "cost_to_target"]["median"]) == [1, 15]


def test_the_summary_counts_a_run_once():
    record = record_study(resumed_study())
    assert [(run.parts, run.cost) for run in record.runs] == [((1,), 2), ((0, 2, 3), 13)]
    assert record.winner.number == 3
    assert [row[0] for row in stops_table(record).rows] == ["1"]


def test_the_figure_draws_one_curve_for_a_run():
    panels = {axes.get_title(): axes for axes in plot_study(resumed_study()).axes}
    finished, paused = (lines.get_segments() for lines in panels["Learning curves"].collections)
    assert [line.tolist() for line in finished] == [[[1, 0.5], [2, 0.7], [3, 0.8], [4, 0.9]]]
    assert len(paused) == 1


@pytest.mark.parametrize("number", [None, 0, 2])
def test_any_trial_of_a_run_gives_the_whole_run(number):
    assert list(epoch_table(resumed_study(), number).epoch) == [1, 2, 3, 4]
    text = trial_markdown(resumed_study(), number)
    for part in ("| Trained in trials | 0, 2, 3 |", "| Cost (units) | 13 |", "matrix at epoch 1"):
        assert part in text


def test_a_pause_is_no_second_chance_at_noise():
    returns_last = trial(0.6, 1, curve=[0.7, 0.6])
    made = study("s", [returns_last, stopped([0.9], 1), going_on(1, {2: 0.5}, 1)])
    assert list(trial_table(made).best_so_far) == [0.6, 0.9, 0.6]


def test_a_run_that_fails_after_a_pause_keeps_the_score_that_it_had():
    made = study("s", [stopped([0.9], 1), going_on(0, {}, 2, TrialState.FAIL)])
    best = record_study(made).winner
    assert (best.state, best.score, best.cost) == ("failed", 0.9, 3)
    assert list(trial_table(made).best_so_far) == [0.9, 0.9]


def test_the_trial_table_keeps_the_runs(tmp_path):
    table = trial_table(resumed_study())
    table[::-1].to_csv(tmp_path / "trials.csv", index=False)
    again = trial_table(tmp_path / "trials.csv")
    kept = ["trial", "state", "run", "run_cost", "best_so_far"]
    pd.testing.assert_frame_equal(again[kept], table[kept])
    table.drop(columns="run").to_csv(tmp_path / "trials.csv", index=False)
    with pytest.raises(ValueError, match="its first row lacks run"):
        trial_table(tmp_path / "trials.csv")


def test_a_baseline_that_was_resumed_has_finished():
    killed = trial(None, 1, curve=[0.4], state=TrialState.FAIL, system={keys.BASELINE: {}})
    made = study("s", [killed, going_on(0, {2: 0.5}, 1), (0.75, 1)])
    assert "0.75 against 0.5" in " ".join(Answer(made).sentences())


def searched_in_parts(count, parts):
    """The same runs of four steps, each trained in so many trials."""
    made = optuna.create_study(direction="maximize")
    for a, b in np.random.default_rng(0).random((count, 2)).tolist():
        for part, steps in enumerate(np.array_split(range(1, 5), parts)):
            made.enqueue_trial({"a": a, "b": b})
            asked = made.ask(dict.fromkeys("ab", optuna.distributions.FloatDistribution(0, 1)))
            if part:
                resumption.declare(made, asked, asked.number - 1)
            for step in steps.tolist():
                asked.report(score := math.log(step) + a + b / 3, step)
            made.tell(asked, *([score] if step == 4 else [None, TrialState.PRUNED]))
    return made


def test_a_run_counts_once_in_the_effects_of_parameters():
    whole, parted = (parameter_table(searched_in_parts(12, parts)) for parts in (1, 2))
    pd.testing.assert_frame_equal(parted, whole)
    with pytest.warns(UserWarning, match="it has 4"):
        parameter_table(searched_in_parts(4, 2))
