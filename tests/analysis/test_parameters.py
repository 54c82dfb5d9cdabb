import math

import numpy as np
import optuna
import pytest
from scipy.stats import spearmanr

from optuna_caboil.analysis import parameter_table
from tests.analysis.studies import searched


def rows(study):
    return parameter_table(study).set_index("parameter")


@pytest.mark.parametrize("sign", [1, -1])
def test_importances_follow_the_shares_of_a_known_variance(sign):
    def objective(trial):
        a, b, _ = (trial.suggest_float(name, -1, 1) for name in "abc")
        return sign * (1e6 + 2e3 * a + 1e3 * b)

    table = rows(searched(objective, direction="maximize" if sign > 0 else "minimize"))
    assert table.importance.to_dict() == pytest.approx({"a": 0.8, "b": 0.2, "c": 0}, abs=0.07)
    assert table.importance.sum() == pytest.approx(1)
    assert table.widen.tolist() == ["high", "high", None]


@pytest.mark.parametrize(
    ("choices", "best", "widen"),
    [
        ([16, 32, 64, 128], 128, "high"),
        ([128, 64, 32, 16], 16, "low"),
        ([16, 32, 64, 128], 64, None),
        ([16, 128, 64, 32], 128, None),
        ([0, 16, 32], 0, None),
    ],
)
def test_an_ordered_list_of_numbers_whose_end_wins_is_too_narrow(choices, best, widen):
    def objective(trial):
        width = trial.suggest_categorical("width", choices)
        return abs(width - best) + trial.suggest_float("idle", 0, 1)

    assert rows(searched(objective, 24)).widen["width"] == widen


def test_a_tpe_study_with_conditions_and_choices():
    def objective(trial):
        optimiser = trial.suggest_categorical("optimiser", ["sgd", "adam", None])
        loss = (math.log10(trial.suggest_float("rate", 1e-5, 1e-1, log=True)) + 3) ** 2
        if optimiser == "sgd":
            loss += (trial.suggest_float("momentum", 0.1, 0.99) - 0.6) ** 2
        trial.suggest_int("idle", 2, 100)
        trial.suggest_int("fixed", 7, 7)
        return loss + {"sgd": 0.7, "adam": 0, None: 1}[optimiser]

    table = rows(searched(objective, 60, optuna.samplers.TPESampler(seed=0)))
    assert table.index[:2].tolist() == ["rate", "optimiser"]
    assert 1e-4 < table.good_low["rate"] < 1.001e-3 < table.good_high["rate"] < 1e-2
    assert table.good_choices["optimiser"] == ("adam",)
    assert (table.good_low["idle"], table.good_high["idle"]) == (2, 100)
    assert table.importance["fixed"] == 0
    assert table.widen.tolist() == [None] * 5


@pytest.mark.parametrize(
    ("name", "low", "high", "slope", "widen"),
    [
        ("dropout", 0.0, 0.5, 1, None),
        ("dropout", 0.1, 0.5, 1, "low"),
        ("dropout", 0.0, 0.5, -1, "high"),
        ("model.subsample", 0.5, 1.0, -1, None),
        ("scale", 0.5, 1.0, -1, "high"),
        ("layers", 1, 6, 1, None),
        ("layers", 2, 6, 1, "low"),
    ],
)
def test_only_a_bound_that_can_move_is_widened(name, low, high, slope, widen):
    def objective(trial):
        ask = trial.suggest_int if isinstance(low, int) else trial.suggest_float
        other = trial.suggest_float("other", -1, 1)
        return slope * ask(name, low, high) / (high - low) + other**2 / 2

    assert rows(searched(objective, 30)).widen.to_dict() == {name: widen, "other": None}


def test_a_short_run_is_not_taken_for_a_poor_one():
    def objective(trial):
        quality, stops = trial.suggest_float("quality", -1, 1), trial.suggest_float("stops", -1, 1)
        for step in range(1, 11):
            trial.report(score := step - quality**2, step)
            if stops > -0.6:
                raise optuna.TrialPruned
        return score

    study = searched(objective, 30, direction="maximize")
    assert len(study.get_trials(states=[optuna.trial.TrialState.COMPLETE])) < 10
    table = rows(study)
    assert table.importance["quality"] > 0.8
    assert table.widen.tolist() == [None, None]


@pytest.mark.parametrize(
    ("trials", "scale", "reason"), [(0, 1, "too small"), (9, 1, "it has 9"), (20, 0, "the same")]
)
def test_without_evidence_no_claim_is_made(trials, scale, reason):
    study = searched(lambda trial: scale * trial.suggest_float("x", 1, 2), trials)
    with pytest.warns(UserWarning, match=reason):
        table = parameter_table(study)
    assert reason in table.attrs["note"]
    assert table.parameter.tolist() == ["x"] * (trials > 0)
    assert table.drop(columns="parameter").isna().all(axis=None)


@pytest.mark.filterwarnings("ignore:.*noise")
def test_noise_is_mostly_called_noise():
    def table_of(seed):
        random = np.random.default_rng(seed)

        def objective(trial):
            for name in "abc":
                trial.suggest_float(name, 1, 2)
            return random.normal()

        return rows(searched(objective))

    noise = [table for table in map(table_of, range(10)) if "noise" in str(table.attrs.get("note"))]
    assert len(noise) >= 8
    assert all(table.widen.tolist() == [None] * 3 for table in noise)


def test_trials_from_outside_the_space_and_failed_ones_do_no_harm(capfd):
    def objective(trial):
        x = trial.suggest_float("x", 0.99, 0.9999)
        if trial.number in (3, 4):
            return trial.suggest_float("only_failed", 1, 2) * math.nan
        return abs(x - 0.995)

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    study.enqueue_trial({"x": 0.9})
    with pytest.warns(UserWarning, match="out of range"):
        study.optimize(objective, n_trials=30)
    capfd.readouterr()
    table = rows(study)
    assert table.importance.to_dict() == {"x": 1, "only_failed": 0}
    assert 0.993 < table.good_low["x"] < 0.995 < table.good_high["x"] < 0.997
    assert capfd.readouterr().err == ""


@pytest.mark.filterwarnings("ignore:.*noise")
def test_a_slope_that_a_rank_test_sees_is_no_noise():
    def study_of(seed):
        random = np.random.default_rng(seed)

        def objective(trial):
            trial.suggest_float("idle", 1, 2)
            return trial.suggest_float("x", 1, 2) + random.normal(0, 0.3)

        return searched(objective, 20, optuna.samplers.RandomSampler(seed=seed))

    def is_seen(study):
        return spearmanr([(t.params["x"], t.value) for t in study.trials]).pvalue < 0.002

    tables = [rows(study) for study in map(study_of, range(20)) if is_seen(study)]
    advice = [table.widen.to_dict() for table in tables]
    assert not any("noise" in str(table.attrs.get("note")) for table in tables)
    assert advice.count({"x": "low", "idle": None}) > len(advice) / 2
