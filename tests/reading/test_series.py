"""Which of the lines with a metric's name are its steps."""

import pytest

from tests.reading.runs import VALID, epochs


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("{'lr': 0.1, 'monitor': 'val_loss', 'val_loss': 0.0}", ""),
        ("Namespace(lr=0.1, val_loss=0.25)", ""),
        ("lr: 0.1\nseed: 3\nval_loss: 0.0", ""),
        ("Initial val_loss: 0.01", "Final val_loss: 0.6"),
        ("", "Testing\n{line}"),
        ("", "Training finished in 3 s\n{line}"),
        ("", "Loading the best model\n{line}"),
        ("", "Test set: {line}"),
        ("Loading test data", "Best epoch 3 val_loss: 0.4"),
    ],
)
@pytest.mark.parametrize("line", ["val_loss: {v}", "epoch {e} val_loss: {v}"])
def test_what_comes_before_and_after_the_training_is_no_step(study, line, before, after):
    closing = after.replace("{line}", line.format(e=4, v=0.01))
    for _ in range(2):
        assert (
            study.read(f"{before}\n{epochs(line)}{closing}", "val_loss").values["val_loss"] == 0.4
        )
        assert study.curve == VALID


@pytest.mark.parametrize(
    "echo",
    ["Namespace(seed=0, val_loss=0.0)", "{'lr': 0.1, 'val_loss': 0.01}", "seed: 3", "epoch: 3"],
)
@pytest.mark.parametrize("valid", [VALID[:3], [0.4]])
def test_nor_does_an_echo_mislead_a_short_run(study, echo, valid):
    study.read(f"{echo}\n" + epochs("val_loss: {v}", valid), "val_loss")
    assert study.curve == valid


@pytest.mark.parametrize("valid", [VALID, [0.4]])
@pytest.mark.parametrize("counter", [", 'epoch': {}.0", ""])
def test_a_closing_evaluation_of_no_new_epoch_is_no_step(study, valid, counter):
    line = "{'eval_loss': {v}, 'epoch': {e}.0}"
    closing = f"{{'eval_loss': 0.01{counter.format(len(valid))}}}"
    assert study.read(epochs(line, valid) + closing, "eval_loss").values == {"eval_loss": 0.4}


@pytest.mark.parametrize("remark", ["{} *", "* {}", "New best! {}", "{} (saved)"])
def test_a_line_may_change_from_epoch_to_epoch(study, remark):
    def output(*marked):
        lines = epochs("epoch {e} val_loss {v}").splitlines()
        return "\n".join(remark.format(x) if e in marked else x for e, x in enumerate(lines))

    for marked in [(0, 1, 2), (), (3,)]:
        study.read(output(*marked), "val_loss")
        assert study.curve == VALID


def test_a_line_may_hold_a_searched_word(study):
    study.read(epochs("adam relu epoch {e} val_loss {v}"), "val_loss")
    assert study.read(epochs("sgd tanh epoch {e} val_loss {v}"), "val_loss").failure is None


@pytest.mark.parametrize(
    "epoch",
    [
        "Test: [ 0/2] Err@1: 0.000 ( 0.000)\nTest: [ 1/2] Err@1: 9.0 (4.5)\n"
        "Test: [ 2/2] Err@1: 0.1 ({v})",
        "Epoch: [{e}][1/6] Err@1 0.0 (0.0)\nEpoch: [{e}][4/6] Err@1 0.0 ({t})\n"
        "Test: [1/4] Err@1 0.0 (0.0)\nTest: [3/4] Err@1 0.2 (0.1)\n * Err@1 {v} Err@5 0.0",
        "val batch 1 Err@1 {v}\nval batch 2 Err@1 {v}",
        "val batch 1 Err@1 0.0\nval batch 2 Err@1 9.0\nval Err@1 {v}",
    ],
)
def test_a_batch_is_not_taken_for_the_epoch(study, epoch):
    for _ in range(2):
        study.read(epochs(epoch), "Err@1")
        assert study.curve == VALID


@pytest.mark.parametrize(
    "output",
    [
        epochs("fold {e} val_loss: {v}"),
        epochs("Fold {e}/4: val_loss: {v}") + "Mean val_loss: 0.6 +- 0.2",
        epochs("val_loss: {v}") + "average val_loss: 0.6",
        epochs("Fold {e}\nval_loss: {v}") + "Mean of all:\nval_loss: 0.6",
        epochs("=== Fold {e} ===\nepoch 1 val_loss: 2\nepoch 2 val_loss: {v}"),
        epochs("split {e} val_loss: {v}"),
    ],
)
def test_folds_count_by_their_mean(study, output):
    for _ in range(2):
        assert study.read(output, "val_loss").values["val_loss"] == pytest.approx(0.6)
