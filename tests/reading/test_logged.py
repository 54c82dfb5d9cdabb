"""Scores that are logged or written to a file."""

import pytest

from optuna_caboil.tune.trial.reading import UnclearScoreError
from tests.reading.runs import TRAIN, VALID, epochs, logged


@pytest.mark.parametrize(
    ("metric", "name"),
    [("val_loss", "val_loss"), ("val_loss", "val/loss"), ("val_loss", "charts/x")],
)
def test_a_logged_value_is_preferred_to_a_printed_one(study, metric, name):
    events = [e for v in VALID for e in (f"val_loss: {v}\n", logged(name, v + 0.00123))]
    for _ in range(2):
        assert study.read(events, metric).values == {metric: 0.4 + 0.00123}


def test_a_sweep_goes_by_what_wandb_was_given_last(study):
    events = [epochs("loss {v}"), logged("loss", 2, 1), logged("loss", 3, 1), "val loss 1\n"]
    assert study.read(events, "loss", takes_last=True).values == {"loss": 3}


def test_writers_that_share_a_tag_are_told_apart_by_their_folders(study):
    pairs = zip(TRAIN, VALID, strict=True)
    events = [
        logged("loss", value, step, "TensorBoard", folder=folder)
        for step, pair in enumerate(pairs)
        for folder, value in zip(["train", "val"], pair, strict=True)
    ]
    study.read(events, "loss")
    assert study.curve == VALID


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("history.csv", "\ufeffepoch, loss, val_loss\r\n" + epochs("{e},{t},{v}\r")),
        ("logs/metrics.csv", "loss,step,val_loss\n" + epochs("{t},{e},\n,{e},{v}")),
        ("history.tsv", "\tval_loss\n" + epochs("{e}\t{v}")),
        ("log.jsonl", epochs('{"epoch": {e}, "val": {"loss": {v}}, "note": "x"}')),
        ("log.txt", epochs('{"epoch": {e}, "val_loss": {v}}')),
    ],
)
def test_a_file_in_the_runs_folder_is_read_as_it_grows(study, name, text):
    reading = study.begin("val_loss")
    path = study.run / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text[: text.index("0.4") + 2], encoding="utf-8")  # Half a number.
    assert [step.values["val_loss"] for step in reading.steps()] == VALID[:2]
    path.write_text(text, encoding="utf-8")
    result = reading.end(is_whole=True)
    assert [step.values["val_loss"] for step in result.steps] == VALID[2:]


def test_a_file_that_holds_only_the_latest_row_is_not_scored_by_its_first(study):
    reading = study.begin("val_loss")
    (study.run / "metrics.json").write_text('{"val_loss": 9.5}\n')
    reading.steps()
    (study.run / "metrics.json").write_text('{"val_loss": 1.5}\n')
    assert reading.end(is_whole=True).values == {"val_loss": 1.5}


def test_printed_steps_stand_in_for_a_file_that_is_written_at_the_end(study):
    for _ in range(2):
        reading = study.begin("score")
        reading.add_output(0, epochs("epoch {e} score {v}").encode())
        early = reading.steps()
        (study.run / "history.csv").write_text("epoch,score\n" + epochs("{e},{v}01"))
        result = reading.end(is_whole=True)
        study.choice = study.choice or result.choice
        assert result.values == {"score": 0.401}
    assert len(early) == 4


def test_a_file_of_predictions_is_no_curve(study):
    reading = study.begin("loss")
    reading.add_output(0, epochs("epoch {e} loss {v}").encode())
    (study.run / "predictions.csv").write_text("id,loss\n" + epochs("{e},{t}"))
    assert reading.end(is_whole=True).values == {"loss": 0.4}


def test_the_summary_that_wandb_prints_is_not_read(study):
    with pytest.raises(UnclearScoreError):
        study.read("wandb:   val_loss 2.5", "val_loss")
