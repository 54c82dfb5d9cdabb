"""An answer respects the limits, has one score, and contradicts itself nowhere."""

import json
import math
import random
import re
import time

import numpy as np
import optuna
import pytest

from optuna_caboil.analysis import plot_best_against_cost, plot_study, write_report
from optuna_caboil.analysis._figures import draw_effect
from optuna_caboil.analysis.answer import Answer
from optuna_caboil.analysis.cli import main
from optuna_caboil.analysis.records import record_study
from optuna_caboil.study import keys, storage
from optuna_caboil.study.activity import note_running
from optuna_caboil.tune.storage.studies import marked_as_running
from tests.analysis.studies import runs, searched, study, trial


def limited(excess, seed=0, gain=lambda p: math.log(p["width"] * p["depth"]) + p["big"]):
    """Larger is better in all but the rate."""

    def objective(trial):
        rate = trial.suggest_float("rate", 0, 1)
        trial.suggest_int("width", 4, 64)
        trial.suggest_int("depth", 1, 4)
        trial.suggest_categorical("big", [False, True])
        storage.set_system_attr(trial.study, trial, f"{keys.CONSTRAINT}size", excess(trial.params))
        return gain(trial.params) - 4 * (rate - 0.5) ** 2

    made = searched(objective, 50, optuna.samplers.RandomSampler(seed), direction="maximize")
    found = Answer(made)
    return made, found, {row.parameter: row for row in found.effects.rows}


def test_advice_and_figure_stay_within_a_limit_and_say_that_it_binds():
    made, found, rows = limited(lambda p: p["width"] ** 2 - 25**2)
    width = rows["width"]
    edge = max(t.params["width"] for t in made.trials if t.params["width"] <= 25)
    assert width.good_low <= found.params["width"] <= width.good_high <= edge
    assert "width" not in found.widen
    assert "size binds: it rules out values of width that" in " ".join(found.sentences())
    (axes,) = draw_effect(width, record_study(made)).axes
    (green,), (widths, modelled) = axes.patches, axes.lines[-1].get_data()
    assert green.get_x() + green.get_width() <= edge
    assert edge - 2 <= widths[np.isfinite(modelled)].max() <= edge


@pytest.mark.parametrize("seed", range(3))
def test_a_limit_on_several_parameters_is_kept_with_the_winners_others(seed):
    def excess(p):
        return p["width"] * p["depth"] * (1 + 3 * p["big"]) - 100

    _, found, rows = limited(excess, seed)
    advised = [{name: rows[name].good_high} for name in ("width", "depth")]
    advised += [{"big": choice} for choice in rows["big"].good_choices]
    assert all(excess(found.params | change) <= 0 for change in advised)
    assert "binds" in " ".join(found.sentences())


def test_a_limit_is_traced_to_its_parameters_among_few_runs_and_failures():
    noise = random.Random(6)

    def excess(p):
        return p["width"] * p["depth"] * (1 + 3 * p["big"]) - 100

    def objective(trial):
        rate = trial.suggest_float("lr", 1e-5, 1e-1, log=True)
        size = trial.suggest_int("width", 4, 64) * trial.suggest_int("depth", 1, 4)
        big = trial.suggest_categorical("big", [False, True])
        size *= trial.suggest_categorical("heads", [64, 32, 16, 8]) ** 0.5
        storage.set_system_attr(trial.study, trial, f"{keys.CONSTRAINT}size", excess(trial.params))
        if rate > 0.02:
            return math.nan
        return math.log(size) + big - 0.3 * (math.log10(rate) + 3) ** 2 + noise.gauss(0, 0.1)

    found = Answer(searched(objective, 35, optuna.samplers.RandomSampler(6), direction="maximize"))
    for row in found.effects.rows:
        for value in row.good_choices or [row.good_high]:
            assert excess(found.params | {row.parameter: value}) <= 0
    assert "width" not in found.widen


def test_a_limit_that_rules_out_only_poor_values_does_not_bind():
    _, found, _ = limited(lambda p: p["width"] - 50, gain=lambda p: -abs(p["width"] - 20) / 5)
    assert "binds" not in " ".join(found.sentences())


def confirmed(winner, gain=None):
    values = {"values": [0.811, 0.813, 0.815], "mean": 0.813, "interval": [0.8, 0.82]}
    return {"trial": winner, **values, "gain": gain, "cost": 1.0, "failed": []}


def test_the_confirmed_mean_is_the_reports_one_score(tmp_path):
    trials = [trial(0.827, 1, curve=[0.5, 0.827]), trial(0.82, 2, curve=[0.5, 0.82])]
    made = study("s", trials, confirmed=confirmed(1))
    page = write_report(made, tmp_path)[-1].read_text()
    assert "Trial 1 is the best, with score 0.813 as the mean of 3 fresh seeds" in page
    assert "0.827" not in page
    (numbers,) = json.loads((tmp_path / "report.json").read_text())["studies"]
    assert numbers["best"]["score"] == numbers["answer"]["score"] == 0.813
    assert numbers["best"]["trial"] == numbers["answer"]["trial"] == 1
    assert "Trial 1, step by step" in page
    labels = [line.get_label() for axes in plot_study(made).axes for line in axes.lines]
    assert {label for label in labels if "0.8" in label} == {"Winner: 0.813 (trial 1)"}


def test_two_short_searches_have_one_headline_and_no_statistics(tmp_path):
    searches = runs("caboil", [[(0.88, 70)], [(0.87, 16)]])
    page = write_report(searches, tmp_path)[-1].read_text()
    assert re.findall("<h1>(.*)</h1>", page) == ["Trial 0 is the best, with score 0.88 in one run."]
    assert "caboil/0, the best of 2 searches" in page
    first_screen = page.partition("<details")[0]
    assert "0.87" not in first_screen
    assert "<img" not in first_screen
    assert "Area" not in page + (tmp_path / "comparison.csv").read_text().title()
    curves = plot_best_against_cost(searches).axes[0].lines[:4:2]
    assert [line.get_xydata().tolist() for line in curves] == [[[70, 0.88]], [[16, 0.87]]]


@pytest.mark.parametrize(
    ("interval", "is_tie"), [([-0.1, 0.3], True), ([0.1, 0.3], False), (None, False)]
)
def test_a_baseline_within_the_noise_is_among_the_good_values(interval, is_tie):
    def objective(trial):
        is_adam = trial.suggest_categorical("optimizer", ["sgd", "adam"]) == "adam"
        return trial.suggest_float("x", 2, 6) + is_adam

    made = searched(objective, 25, direction="maximize")
    own = {"x": 2.5, "optimizer": "sgd"}
    made.add_trial(optuna.create_trial(value=2.5, system_attrs={keys.BASELINE: own}))
    gain = {"mean": 0.2, "interval": interval}
    made.set_user_attr(keys.CONFIRMED, confirmed(made.best_trial.number, gain))
    x, optimizer = Answer(made).effects.rows
    assert (x.good_low <= 2.5, "sgd" in optimizer.good_choices, not x.widen) == (is_tie,) * 3


def test_where_no_effect_stands_out_no_values_are_called_good():
    noise = random.Random(0)
    effects = Answer(searched(lambda t: 0 * t.suggest_float("x", 0, 1) + noise.random())).effects
    assert "noise" in effects.doubt
    assert effects.rows[0].good_values == ""


def test_a_report_says_whether_the_search_is_over(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("optuna_caboil.analysis._report.Report.write", lambda *_: [tmp_path])
    made = study("s", [(0.5, 1)], storage=f"sqlite:///{tmp_path}/studies.db")

    def headline():
        assert main([str(tmp_path)]) == 0
        return capsys.readouterr().out.splitlines()[0]

    with marked_as_running(made, heartbeat=60):  # Also between two trials.
        assert headline().startswith("s: The search is still running. Trial 0 is the best so far")
    assert headline().startswith("s: Trial 0 is the best, with")
    made.ask()
    assert "is still running, or was killed" in headline()
    note_running(made, 0.01)
    time.sleep(0.02)
    assert "was killed before its end" in headline()
