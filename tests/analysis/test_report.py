import contextlib
import csv
import io
import json

import optuna
import pandas as pd
import pytest

from optuna_caboil.analysis import compare_methods, trial_table
from optuna_caboil.analysis.cli import main
from tests.analysis.studies import stopped, study

MARKUP = "../<img src=x onerror=\"document.title='ran'\">$\\frac{$ 試 \x1b[2J"
FORMULA = "=HYPERLINK(1)"


def objective(trial):
    trial.suggest_categorical(MARKUP, [FORMULA])
    trial.set_user_attr("cost", 2.0)
    for epoch in range(1, 4):
        trial.report(0.3 * epoch, epoch)
    return 0.3 * 3


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A results folder with awkward names, and what ``caboil-report`` printed for it."""
    folder = tmp_path_factory.mktemp("results")
    storage = optuna.storages.RDBStorage(f"sqlite:///{folder / 'studies.db'}")
    labels = {"task": MARKUP, "metric": "$\\oops$", "seed": 0, "targets": [0.8], "storage": storage}
    study(MARKUP, [], method=FORMULA, **labels).optimize(objective, n_trials=2)
    study("plain", [(0.5, 1), stopped([0.4], 3, stop_reason=MARKUP)], method="boil", **labels)
    study("unused", [], storage=storage)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([str(folder)]) == 0
    return folder, printed.getvalue()


def test_every_file_lies_in_the_report_folder_and_the_page_is_named(reported):
    folder, printed = reported
    named = set(folder.rglob("*.*")) - {folder / "studies.db"}
    assert f"Wrote {folder / 'report' / 'report.html'}, and {len(named) - 1} files" in printed
    assert {path.parent for path in named} == {folder / "report", folder / "report" / "studies"}
    assert {path.suffix for path in named} == {".html", ".pdf", ".json", ".csv", ".md"}
    assert all(p.read_bytes().startswith(b"%PDF") for p in named if p.suffix == ".pdf")
    assert "'unused' has no trial that has ended" in printed
    assert "too few seeds" in printed
    assert "\x1b" not in printed


def test_the_json_is_strict_and_holds_the_numbers(reported):
    text = (reported[0] / "report" / "report.json").read_text()
    numbers = json.loads(text, parse_constant=pytest.fail)
    rows = numbers["comparisons"][0]["statistics"]
    costs = {r["method"]: (r["median"], r["reached"]) for r in rows if r["target"] == 0.8}
    assert costs == {"boil": (None, 0), FORMULA: (2, 1)}
    assert numbers["studies"][0]["answer"]["trial"] == 0


def test_no_csv_cell_is_a_formula(reported):
    for name in ("trials.csv", "comparison.csv"):
        with (reported[0] / "report" / name).open(encoding="utf-8", newline="") as file:
            cells = [cell for line in csv.reader(file) for cell in line]
        assert f"'{FORMULA}" in cells
        assert not [cell for cell in cells if cell.startswith("=")]


def test_the_trial_table_gives_the_same_comparison_without_the_database(reported, tmp_path):
    folder, _ = reported
    table = folder / "report" / "trials.csv"
    pd.testing.assert_frame_equal(compare_methods(table), compare_methods(folder))
    assert set(trial_table(table).study) == {MARKUP, "plain"}
    assert main([str(table), "--out", str(tmp_path)]) == 0
    for name in ("comparison.csv", "best-against-cost.pdf", "measures.pdf"):
        assert (tmp_path / name).read_bytes() == (folder / "report" / name).read_bytes()


def test_one_trial_can_be_chosen(reported, tmp_path):
    options = ["--study", "plain", "--trial", "1", "--out", str(tmp_path)]
    assert main([str(reported[0]), *options]) == 0
    assert "| State | stopped: " in (tmp_path / "studies" / "study-plain.trial-1.md").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--study", "plian"], "The nearest names: 'plain'"),
        (["--trial", "0"], "several studies"),
        (["--study", "plain", "--trial", "9"], "no trial 9"),
        (["--baseline", "tpe"], "none of the methods"),
        (["--target", "nan"], "must be finite"),
        (["--patience", "0"], "at least 1"),
    ],
)
def test_a_bad_option_is_refused_before_writing(reported, tmp_path, capsys, options, message):
    assert main([str(reported[0]), "--out", str(tmp_path / "out"), *options]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_the_page_stands_alone_in_a_browser(reported, tmp_path, page):
    alone = tmp_path / "alone.html"
    alone.write_bytes((reported[0] / "report" / "report.html").read_bytes())
    complaints = []
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(alone.as_uri())

    widths = page.eval_on_selector_all("img", "images => images.map(i => i.naturalWidth)")
    assert len(widths) == 7  # Two of the comparison, two of each study, and one trial's curve.
    assert min(widths) >= 600
    assert page.locator("p.key").first.text_content().startswith(MARKUP)
    assert page.title() == "Tuning report"
    cells = page.locator(".comparison tr", has_text="Cost to 0.8").locator("td").all_inner_texts()
    assert cells[1:5] == ["boil", "never", "never", "0 of 1"]
    assert (page.outside, complaints) == ([], [])
