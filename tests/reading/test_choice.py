"""What a first run decides, tells and asks."""

import re

import pytest

from optuna_caboil.tune.trial.reading import UnclearScoreError
from tests.reading.runs import TRAIN, VALID, epochs


@pytest.mark.parametrize(
    ("metric", "line"),
    [
        ("acc", "[city] val acc {v}\n[rural] val acc {t}"),
        ("rmse", "[{e}]\tvalidation_0-rmse:{v}\tvalidation_1-rmse:{t}"),
        ("loss", "epoch {e} loss {v}\nepoch {e} loss {t}"),
        ("Loss", "Epoch: {e}\nStep: 3ms | Loss: {v} 391/391\nStep: 3ms | Loss: {t} 100/100"),
        ("acc", "epoch {e} tr_acc {v} ho_acc {t}"),
        ("loss", "epoch {e} policy loss {v} value loss {t}"),
    ],
)
def test_each_name_that_a_question_offers_chooses_its_line(study, metric, line):
    with pytest.raises(UnclearScoreError, match=f"2 numbers that may be {metric}") as raised:
        study.read(epochs(line), metric)
    offered = re.findall(r"^  (\S.*?)   ", str(raised.value), re.MULTILINE)
    for name, curve in zip(offered, [VALID, TRAIN], strict=True):
        study.choice = None
        study.read(epochs(line), name)
        assert study.curve == curve


def test_a_closing_test_is_not_preferred_to_a_curve_that_names_no_data(study):
    with pytest.raises(UnclearScoreError, match="Test acc"):
        study.read(epochs("epoch {e} acc {v}") + "Test acc 0.3", "acc")


def test_a_name_that_is_printed_just_so_is_obeyed_and_the_validations_is_offered(study):
    result = study.read(epochs("loss: {t} - val_loss: {v}"), "loss")
    assert study.curve == TRAIN
    assert "The validation score seems to be val_loss." in result.notice


def test_a_misspelt_metric_is_answered_with_the_nearest_names_and_their_lines(study):
    with pytest.raises(UnclearScoreError) as raised:
        study.read(
            "It will be: 3\n{'val_loss': 0.0}\n" + epochs("valid_loss: {v} acc={t}"), "val_loss"
        )
    assert re.search(r"nearest:\n  valid_loss +valid_loss: 0.9 acc=0.3\n", str(raised.value))
    assert "task.metric=valid_loss" in str(raised.value)
    assert "will be" not in str(raised.value)


def test_a_pattern_overrules_the_choice(study):
    patterns = {"loss": re.compile(r"train loss (\S+)")}
    study.read(epochs("train loss {t}, val loss {v}"), "loss", patterns=patterns)
    assert (study.curve, study.early) == (TRAIN, 4)


def test_the_first_run_says_what_is_read(study):
    notice = study.read(epochs("train acc {t}\nval acc {v}"), "acc", sign=1).notice
    assert notice[0] == "acc is read from lines such as: val acc 0.9"
    assert notice[1].startswith("Higher is better.")
    assert not study.read(epochs("val acc {v}"), "acc", sign=1).notice


def test_a_long_line_is_cut_after_the_value(study):
    name = "eval_mean_token_accuracy"
    line = "'eval_runtime': '1.5', " * 6 + f"'{name}': '{{v}}125', 'eval_num_tokens': '2637'"
    assert f"'{name}': '0.9125'" in study.read(epochs(line), name, sign=1).notice[0]


def test_a_run_follows_a_choice_that_another_made_meanwhile(study):
    reading = study.begin("score")
    reading.add_output(0, epochs("score {v}").encode())
    assert reading.steps() == []
    study.read(epochs("score {t}"), "score")
    reading.settle(study.choice)
    assert [step.values["score"] for step in reading.steps()] == VALID
    reading.close()


@pytest.mark.parametrize(
    ("line", "metric", "direction"),
    [
        ("Epoch {e}/4  train_loss: {t}  val_loss: {v}  lr: 0.1", "val_loss", "minimize"),
        ("step {e}: train loss {t}, val loss {v}", "val loss", "minimize"),
        ("loss: {t} - val_loss: {t} - val_accuracy: {v}", "val_accuracy", "maximize"),
        ("Test: Loss {t} Acc@1 {v} Acc@5 {t}1", "test Acc@1", "maximize"),
        ("{'eval_loss': {v}, 'eval_runtime': {t}, 'epoch': {e}}", "eval_loss", "minimize"),
        ("episodic_return=[{v}] value_loss={t}\nSPS: 900", "episodic_return", "maximize"),
        ("epoch {e} val_gap {v}", "val_gap", "minimize"),
        ("{e}:\tlearn: {t}\ttest: {v}\tbest: 0.01 (0)\ttotal: 5ms", "test", "minimize"),
        ("epoch {e} loss {t} accuracy {v}", "accuracy", "maximize"),
    ],
)
def test_without_a_name_the_validation_score_is_suggested(study, line, metric, direction):
    assert study.suggest(epochs(line)) == (metric, direction)
    study.read(epochs(line), metric)
    assert study.curve == VALID


@pytest.mark.parametrize(
    ("output", "question"),
    [
        (epochs("val_bleu {v} val_rouge {t}"), "(?s)2 validation scores.*val_bleu.*val_rouge"),
        (epochs("epoch {e} loss {t}"), "no plain validation score"),
        (epochs("epoch {e} loss {t}") + "test accuracy 0.9", "no plain validation score"),
        ("val_gap 3", "task.direction=minimize"),
        ("Done.", "no other named number"),
    ],
)
def test_what_cannot_be_told_is_asked(study, output, question):
    with pytest.raises(UnclearScoreError, match=question):
        study.suggest(output)
