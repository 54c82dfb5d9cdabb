import csv
import json
import random

import optuna
import pytest
from optuna.samplers import RandomSampler

from optuna_caboil.analysis import trial_table, write_report
from optuna_caboil.analysis._figures import draw_effect
from optuna_caboil.analysis._report import Report
from optuna_caboil.analysis._sources import read_source
from optuna_caboil.analysis.answer import Answer
from optuna_caboil.analysis.records import record_study
from optuna_caboil.study import keys, storage
from optuna_caboil.study.outlook import outlook
from tests.analysis.studies import searched, study, trial

BASELINE = {keys.BASELINE: {"x": 3.0}}
NAME, CHOICE = "=<b>$\\frac{$</b>", "=<img src=x>"


def text(made):
    return " ".join(Answer(made).sentences())


@pytest.mark.parametrize(
    ("direction", "winner", "said"),
    [("maximize", 1, "by 0.25 in score: 0.75 against 0.5"), ("minimize", 2, "by 0.1 in score")],
)
def test_the_gain_over_the_baseline(direction, winner, said):
    made = study("s", [trial(0.5, system=BASELINE), (0.75, 1), (0.4, 1)], direction=direction)
    assert Answer(made).trial.number == winner
    assert said in text(made)
    assert "too small" in text(made)
    assert "too early" in text(made)


def test_a_baseline_that_nothing_beat_is_the_answer():
    made = study("s", [trial(0.5, system=BASELINE), (0.5, 1), (0.4, 1)])
    assert Answer(made).params == {"x": 3.0}
    assert "Nothing beat the baseline" in text(made)


def test_a_baseline_that_failed_gives_no_gain():
    broken = trial(None, state=optuna.trial.TrialState.FAIL, system=BASELINE, error="no memory")
    assert "the baseline failed (no memory)" in text(study("s", [broken, (0.5, 1)]))
    assert "no winner" in text(study("s", [broken]))


@pytest.mark.parametrize(
    ("interval", "said"),
    [
        ([0.05, 0.15], "beats the baseline by 0.1 in score (90% interval 0.05 to 0.15)"),
        ([-0.1, 0.3], "within the noise"),
        (None, "From one run of each"),
    ],
)
def test_a_confirmed_winner_replaces_the_luckiest_trial(interval, said):
    confirmed = {
        "trial": 2,
        "values": [0.58, 0.62],
        "mean": 0.6,
        "interval": [0.47, 0.73],
        "cost": 12.0,
        "failed": [{"trial": 1, "seed": 7, "error": "diverged"}],
        "gain": {"mean": 0.1, "interval": interval},
    }
    made = study("s", [trial(0.5, 1, system=BASELINE), (0.9, 1), (0.7, 1)], confirmed=confirmed)
    assert Answer(made).trial.number == 2
    for part in (said, "0.6 (90% interval 0.47 to 0.73)", "12 units", "seed 7 failed: diverged"):
        assert part in text(made)


@pytest.mark.parametrize(
    ("attrs", "how"), [({}, "a few more times"), ({"training_seed": 1}, "confirm=3")]
)
def test_the_best_of_many_runs_is_not_offered_as_what_a_rerun_gets(attrs, how):
    made = study("s", [trial(score, 1, **attrs) for score in (0.8, 0.86, 0.79)])
    assert Answer(made).result == "score 0.86 in one run that may have been lucky"
    assert "the best of 3 runs, so part of it may be luck" in text(made)
    assert how in Answer(made).next_steps()[-1]
    assert "luck" not in text(study("s", [(0.8, 1)]))


@pytest.mark.parametrize(("seeded", "done"), [(True, "2 fresh seeds"), (False, "2 plain repeats")])
def test_identical_reruns_claim_no_interval(seeded, done):
    # As a release stored them, with intervals of no width.
    confirmed = {"trial": 1, "values": [0.6, 0.6], "mean": 0.6, "interval": [0.6, 0.6]}
    confirmed |= {"gain": {"mean": 0.1, "interval": [0.1, 0.1]}, "seeded": seeded}
    said = text(study("s", [trial(0.5, 1, system=BASELINE), (0.6, 1)], confirmed=confirmed))
    assert f"Under {done}, trial 1 has a mean score of 0.6. " in said
    assert "the gain over the baseline is 0.1 in score." in said
    assert "interval" not in said
    assert "fresh" not in said or seeded


def test_there_is_no_advice_on_a_parameter_that_the_winner_lacks():
    def objective(trial):
        layers = trial.suggest_int("layers", 1, 2)
        units = [trial.suggest_int(f"units_{k}", 4, 128, log=True) for k in range(layers)]
        return 1 / units[0] + (20 / units[1] + 0.05 if layers == 2 else 0)

    found = Answer(searched(objective))
    (lacking,) = (row for row in found.effects.rows if row.parameter not in found.params)
    assert lacking.importance > 0
    assert (lacking.good_values, lacking.widen, lacking.line) == ("", None, None)
    assert "mattered most" in " ".join(found.sentences())
    assert "units_1" not in " ".join(found.sentences())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("side", [1, -1])
def test_no_advice_leads_into_a_region_that_fails(seed, side):
    def objective(trial):
        x = side * trial.suggest_float("x", *sorted([0.1 * side, side]))
        return float("nan") if x > 0.8 else x - abs(trial.suggest_float("y", -1, 1)) / 20

    found = Answer(searched(objective, 25, RandomSampler(seed), direction="maximize"))
    x = found.effects.rows[0]
    assert "x" not in found.widen
    assert min(abs(x.good_low), abs(x.good_high)) > 0.5
    assert max(abs(x.good_low), abs(x.good_high)) <= 0.8


def test_a_study_of_confirming_runs_is_no_search():
    runs = study("runs", [(0.9, 1)], **{keys.CONFIRMS: "search"})
    assert set(trial_table([study("search", [(0.5, 1)]), runs]).study) == {"search"}
    with pytest.raises(ValueError, match="only confirms 'search'"):
        trial_table(runs)


def cut_short(trial):
    is_chosen = trial.suggest_categorical("kind", [CHOICE, "plain"]) == CHOICE
    return trial.suggest_float(NAME, 2, 6) - is_chosen


def test_what_mattered_what_to_widen_and_what_going_on_buys():
    made = searched(cut_short, 30)
    found = Answer(made)
    assert found.widen == {NAME: "low"}
    assert found.on_parameters()[0].startswith(f"{NAME} mattered most")
    widen, go_on, _ = found.next_steps()
    assert "as warm_start" in widen
    assert go_on.endswith(f"unlikely to gain more than {outlook(made):.2g} in score.")
    assert "expected" not in text(made)
    storage.set_study_attr(made, keys.STUDY_WIDEN, "x.low=1 warm_start=old")
    assert found.next_steps()[0].endswith(": x.low=1 warm_start=old")


@pytest.mark.slow
def test_the_page_leads_with_the_answer_and_names_stay_text(tmp_path, page):
    made = searched(cut_short, 30)
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(write_report(made, tmp_path)[-1].as_uri())

    found = Answer(made)
    assert page.locator(".answer li").all_inner_texts() == found.verdict() + found.next_steps()
    assert page.locator(".answer :is(dt, dd)").all_inner_texts()[:3] == ["kind", CHOICE, NAME]
    assert page.locator(".tiles img").count() == 2
    assert page.locator("img:visible").count() == 1
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.set_viewport_size({"width": 1366, "height": 650})
    assert page.locator(".answer").evaluate("each => each.getBoundingClientRect().bottom") < 650
    with (tmp_path / "parameters.csv").open(encoding="utf-8") as file:
        first, second = csv.DictReader(file)
    assert (first["good_choices"], second["good_choices"]) == ("", f"'{CHOICE}")
    assert (first["parameter"], first["widen"]) == (f"'{NAME}", "low")
    numbers = json.loads((tmp_path / "report.json").read_text())["studies"][0]["answer"]
    assert numbers["trial"] == made.best_trial.number
    assert numbers["parameters"][1]["good_choices"] == [CHOICE]


def test_a_winning_baseline_outside_its_range_shows_the_bound_to_widen():
    made = searched(lambda trial: -trial.suggest_float("x", 0.1, 1), direction="maximize")
    beyond = {"x": optuna.distributions.FloatDistribution(0.1, 1)}
    made.enqueue_trial({"x": 3.0})
    with pytest.warns(UserWarning, match="out of range"):
        asked = made.ask(beyond)
    storage.set_system_attr(made, made.trials[-1], keys.BASELINE, {"x": 3.0, "momentum": 0})
    made.tell(asked, 5.0)
    (row,) = Answer(made).effects.rows
    assert (row.widen, row.good_low, row.good_high) == ("high", 3.0, 3.0)
    assert trial_table(made).filter(like="momentum").iloc[-1].tolist() == [0]


def won_by_a_baseline(objective, own):
    """As in the application, a value that its distribution cannot hold is no parameter."""
    made = searched(objective, 20, direction="maximize")
    made.add_trial(
        optuna.trial.create_trial(
            value=5.0,
            params={"kept": 1},
            distributions={"kept": optuna.distributions.IntDistribution(1, 1)},
            system_attrs={keys.BASELINE: own},
        )
    )
    return made


def test_a_baseline_beyond_a_bound_is_said_even_where_all_else_is_noise():
    noise = random.Random(0)

    def objective(trial):
        trial.suggest_float("decay", 0.1, 1, log=True)
        return noise.random()

    said = text(won_by_a_baseline(objective, {"decay": 0.0}))
    assert "stands out from the noise" in said
    assert "The winner lies beyond the low end of decay. Widen that range" in said


def test_a_winning_value_that_the_space_lacks_is_good():
    def objective(trial):
        act = trial.suggest_categorical("act", ["relu", "tanh"])
        return (act == "tanh") + trial.suggest_float("clip", 0, 1) / 2

    made = won_by_a_baseline(objective, {"act": "gelu", "clip": None})
    act, clip, _ = Answer(made).effects.rows
    assert act.good_choices == ("gelu", "tanh")
    assert clip.good_values.endswith("to 1 or None")
    for row in (act, clip):
        draw_effect(row, record_study(made))


def test_each_tasks_best_search_is_answered_first_and_reruns_only_if_alone():
    def answered(studies):
        return [search.found.record.name for search in Report(read_source(studies)).searches]

    searches = [study(f"s{i}", [(1 - i / 10, 1)], task=f"task{i // 2}") for i in range(10)]
    reruns = [study(name, [optuna.trial.create_trial(value=2.0)], task="task0") for name in "ab"]
    assert answered(searches[:3] + reruns) == ["s2", "s0", "s1"]
    assert answered(searches[:6] + reruns) == ["s4", "s2", "s0", "s5"]
    assert answered(searches) == ["s8", "s6", "s4", "s2"]
    assert answered(reruns) == ["b", "a"]
