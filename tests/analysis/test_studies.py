import math

import numpy as np
import optuna
import pytest

from optuna_caboil.analysis import (
    epoch_table,
    plot_study,
    plot_trial,
    trial_markdown,
    trial_table,
)
from optuna_caboil.study import keys
from tests.analysis.studies import failed, stopped, study, trial


def test_a_stopped_trial_counts_with_its_best_report_if_that_is_the_metric():
    curve = [0.7, 0.9, 0.8]
    same = study("same", [trial(0.6, 1, curve=[0.5, 0.6]), stopped(curve, 2), failed(4)])
    table = trial_table(same)
    assert list(table.best_so_far) == [0.6, 0.9, 0.9]
    assert list(table.cumulative_cost) == [1, 3, 7]

    other = study("other", [trial(0.6, 1, curve=[3.0, 2.0]), stopped(curve, 2)])
    assert list(trial_table(other).best_so_far) == [0.6, 0.6]


@pytest.mark.parametrize(("returned", "stopped_score"), [(0.92, 0.9), (0.85, 0.6)])
def test_a_stopped_trial_is_scored_as_the_finished_ones_are(returned, stopped_score):
    trials = [trial(returned, 3, curve=[0.7, 0.92, 0.85]), stopped([0.9, 0.6], 2)]
    assert list(trial_table(study("s", trials)).score) == [returned, stopped_score]


def test_infinite_and_infeasible_results_are_no_best():
    trials = [trial(math.inf, 1), trial(1, 1), trial(5, 1)]
    trials[2].system_attrs[f"{keys.CONSTRAINT}memory"] = 1.0
    table = trial_table(study("s", trials))
    np.testing.assert_array_equal(table.best_so_far, [math.nan, 1, 1])


def test_durations_stand_in_for_cost_and_trials_count_as_they_end():
    plain = optuna.create_study()
    first, second, _still_running = plain.ask(), plain.ask(), plain.ask()
    plain.tell(second, 2.0)
    plain.tell(first, 1.0)
    table = trial_table(plain)
    assert list(table.trial) == [1, 0, 2]
    assert list(table.cost[:2]) == [plain.trials[n].duration.total_seconds() for n in (1, 0)]
    assert set(table.cost_unit) == {"s"}


def test_trials_are_counted_where_nothing_has_a_cost():
    table = trial_table(study("s", [trial(1), trial(2)]))
    assert (list(table.cumulative_cost), set(table.cost_unit)) == ([1, 2], {"trials"})


def test_the_study_figure_has_the_panels_that_the_study_has_data_for():
    bare = plot_study(study("s", [(1, 1)]))
    assert len(bare.axes) == 1
    trials = [trial(3, 2, curve=[1, 2, 3], system={keys.BASELINE: {}}), stopped([1, 1.5], 1)]
    panels = {axes.get_title(): axes for axes in plot_study(study("s", trials)).axes}
    (stops,) = [line for line in panels["Learning curves"].lines if line.get_marker() == "x"]
    assert stops.get_xydata().tolist() == [[2, 1.5]]
    lines = {line.get_label(): line for line in panels["Best score against cost"].lines}
    assert list(lines["Baseline"].get_ydata()) == [3, 3]
    with pytest.raises(ValueError, match="neither a score nor a curve"):
        plot_study(study("s", [failed(1)]))


def panel(of, title):
    return next(axes for axes in plot_study(of).axes if axes.get_title() == title)


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_a_collapsed_run_does_not_flatten_the_other_curves(direction, sign):
    curves = [[0.8, 0.89], [0.84, 0.88], [0.85, 0.87], [0.85, 0.88], [0.1, 0.1]]
    trials = [trial(sign * c[-1], 1, curve=[sign * y for y in c]) for c in curves]
    axes = panel(study("s", trials, direction=direction), "Learning curves")
    worst, best = sorted(sign * y for y in axes.get_ylim())
    assert 0.7 < worst < 0.8
    assert best > 0.89
    assert axes.get_ylabel().endswith("(worst not shown)")


@pytest.fixture
def logged():
    accuracies = [0.5, 0.7, 0.7, 0.6, 0.9, 0.9, 0.8]
    losses = [1.0, 0.8, None, 0.3, 0.4, 0.5, 0.6]
    rows = [
        {"epoch": n, "val_acc": a, "val_loss": v, "mystery": n, "epoch_seconds": n / 2}
        | {"peak_gpu_memory_mb": None}
        for n, (a, v) in enumerate(zip(accuracies, losses, strict=True), start=1)
    ]
    system = {keys.EPOCHS: rows, keys.CONFUSION: {"epoch": 5, "matrix": [[8, 2], [0, 10]]}}
    return study("s", [(0.1, 1), trial(0.9, 14, system=system)], metric="val_acc")


def test_the_trial_report(logged):
    text = trial_markdown(logged, patience=2)
    assert text.startswith("# Trial 1 of s\n")
    assert "| Converged (its best score) | at epoch 5, after 7.5 s |" in text
    assert "| First plateau (patience 2) | at epoch 4, after 5 s |" in text
    assert "| val_acc | higher | 0.9 | 5 | 0.8 |" in text
    assert "| val_loss | lower | 0.3 | 4 | 0.6 |" in text
    assert "| mystery | unknown | \N{EN DASH} | \N{EN DASH} | 7 |" in text
    assert "## Confusion matrix at epoch 5" in text
    assert "| 0 | 8 | 2 |" in text
    assert "| First plateau (patience 3) | never |" in trial_markdown(logged)


def with_rows(curve, scores, **attrs):
    rows = [
        {"epoch": n, "val_loss": 1 / n, "quality": score, "epoch_seconds": 2}
        for n, score in enumerate(scores, start=1)
    ]
    return study("s", [trial(max(curve), 1, curve=curve, system={keys.EPOCHS: rows})], **attrs)


def test_the_metric_of_a_study_that_names_none_is_found_by_its_values():
    text = trial_markdown(with_rows([0.7, 0.9, 0.8], [0.7, 0.9, 0.8]), patience=1)
    assert "| Converged (its best score) | at epoch 2, after 4 s |" in text
    assert "| First plateau (patience 1) | at epoch 3, after 6 s |" in text
    assert "| quality | higher | 0.9 | 2 | 0.8 |" in text


@pytest.mark.parametrize("attrs", [{}, {"metric": "quality"}])
def test_validations_within_epochs_count_for_convergence(attrs):
    searched = with_rows([0.9, 0.7, 0.8, 0.85], [0.7, 0.85], **attrs)
    assert plot_trial(searched).axes[1].get_xlabel() == "Epoch (its last validation only)"
    text = trial_markdown(searched, patience=2)
    assert "| Converged (its best score) | at step 1 |" in text
    assert "| First plateau (patience 2) | at step 3 |" in text
    assert "## Metrics at each epoch's last validation" in text


def test_columns_that_a_study_lacks_are_left_out(logged):
    assert list(epoch_table(logged)) == ["epoch", "epoch_seconds", "val_acc", "val_loss", "mystery"]
    assert "## Epochs" not in trial_markdown(logged, 0)
    with pytest.raises(ValueError, match="Trial 0 has no curve"):
        plot_trial(logged, 0)
    with pytest.raises(ValueError, match="no trial 7; its last is 1"):
        epoch_table(logged, 7)


def test_the_trial_figure_marks_each_best(logged):
    accuracy, loss, _, confusion, _colour_bar = plot_trial(logged).axes
    assert accuracy.lines[1].get_xydata().tolist() == [[5, 0.9]]
    assert loss.lines[1].get_xydata().tolist() == [[4, 0.3]]
    assert confusion.images[0].get_array().tolist() == [[8, 2], [0, 10]]


def test_the_reported_curve_stands_in_for_epoch_rows():
    plain = study("s", [trial(2, 1, curve=[5, 2, math.nan, 2])], direction="minimize")
    assert list(epoch_table(plain).step) == [1, 2, 3, 4]
    assert "| Converged (its best score) | at step 2 |" in trial_markdown(plain)


def test_names_stay_text_in_markdown():
    text = trial_markdown(study("<b>|[x](y)\n# *z*", [(1, 1)]))
    assert text.splitlines()[0] == r"# Trial 0 of \<b\>\|\[x\](y) \# \*z\*"
