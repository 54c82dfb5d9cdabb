"""A report's trials.csv, as it comes back from a spreadsheet."""

from pathlib import Path

import pandas as pd
import pytest

from optuna_caboil.analysis import compare_methods, trial_table

EXPERIMENT = Path(__file__).with_name("resumed_trials.csv")  # From a real experiment.


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda table: table.sort_values("score"), {}),
        (lambda table: table[::-1], {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}),
        (lambda table: table.rename(columns=str.upper).iloc[:, ::-1], {"sep": "\t"}),
    ],
    ids=["sorted", "reversed in German", "other columns"],
)
def test_it_gives_the_same_comparison(tmp_path, change, options):
    saved = tmp_path / "trials.csv"
    change(pd.read_csv(EXPERIMENT)).to_csv(saved, index=False, **options)
    pd.testing.assert_frame_equal(compare_methods(saved), compare_methods(EXPERIMENT))


def test_a_table_from_before_runs_could_be_resumed_has_a_run_for_each_trial():
    older = Path(__file__).parents[2] / "benchmarks" / "experiment" / "trials.csv"
    assert "run" not in pd.read_csv(older, nrows=1)
    table = trial_table(older)
    assert len(table) == len(pd.read_csv(older))
    assert (table.run == table.trial).all()


def test_a_row_that_was_pasted_twice_is_named(tmp_path):
    table = pd.read_csv(EXPERIMENT)
    pd.concat([table, table[:1]]).to_csv(tmp_path / "trials.csv", index=False)
    with pytest.raises(ValueError, match="has trial 0 more than once"):
        compare_methods(tmp_path / "trials.csv")


def test_a_row_of_totals_is_named(tmp_path):
    table = pd.read_csv(EXPERIMENT)[:3]
    total = pd.DataFrame([{"study": "Total", "cost": table["cost"].sum()}])
    pd.concat([table, total]).to_csv(tmp_path / "trials.csv", index=False)
    with pytest.raises(ValueError, match="row 5 names no trial"):
        compare_methods(tmp_path / "trials.csv")


@pytest.mark.parametrize("retype", [str.upper, "{}.".format])
def test_a_retyped_name_does_not_split_a_study(tmp_path, retype):
    table = pd.read_csv(EXPERIMENT)
    table.loc[0, "study"] = retype(table.study[0])
    table.to_csv(tmp_path / "trials.csv", index=False)
    with pytest.raises(ValueError, match="one study is spelt both"):
        compare_methods(tmp_path / "trials.csv")


def test_an_infinite_score_counts_as_none(tmp_path):
    table = pd.read_csv(EXPERIMENT)
    table.loc[0, "score"] = float("inf")
    table.to_csv(tmp_path / "trials.csv", index=False)
    assert trial_table(tmp_path / "trials.csv").best_so_far.max() < float("inf")
