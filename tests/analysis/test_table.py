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


def changed(column, change):
    def edit(table):
        table = table.astype({column: object})
        table.loc[0, column] = change(table[column][0])
        return table

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: pd.concat([table, table[:1]]), "do not add up"),
        (lambda table: table[1:], "do not add up"),
        (changed("study", str.upper), "do not add up"),
        (changed("study", "{}.".format), "do not add up"),
        (changed("cost", lambda cost: 2 * cost), "do not add up"),
        (changed("score", lambda _: "1,234"), "'1,234'"),
        (changed("direction", lambda _: "up"), "row 2 is not a trial"),
        (lambda table: pd.concat([table[:3], pd.DataFrame({"study": ["Total"]})]), "row 5 is not"),
    ],
)
def test_a_slip_is_refused_and_gives_no_other_comparison(tmp_path, edit, message):
    edit(pd.read_csv(EXPERIMENT)).to_csv(tmp_path / "trials.csv", index=False)
    with pytest.raises(ValueError, match=message):
        compare_methods(tmp_path / "trials.csv")


def test_an_infinite_score_counts_as_none(tmp_path):
    table = pd.read_csv(EXPERIMENT)
    table.loc[0, "score"] = float("inf")
    table.to_csv(tmp_path / "trials.csv", index=False)
    assert trial_table(tmp_path / "trials.csv").best_so_far.max() < float("inf")
