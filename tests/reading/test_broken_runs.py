"""Runs that exit with 0, and may have broken down all the same."""

import math

import pytest

from tests.reading.runs import VALID, epochs

TRACEBACK = "Traceback (most recent call last):\n  File 'a.py', line 3\nValueError: no good\n"


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("val_loss: nan", "diverged: val_loss was nan at its last step, 4"),
        ("val_loss: inf", "diverged"),
        (TRACEBACK, "ended after step 3 of 4 with: ValueError: no good"),
        ("CUDA out of memory, giving up", "out of memory"),
        ("run.sh: line 3: 4242 Killed python train.py", "Killed"),
        ("Training failed: bad shape", "bad shape"),
    ],
)
def test_a_run_that_breaks_has_no_score(study, ending, cause):
    study.read(epochs("val_loss: {v}"), "val_loss")
    assert cause in study.read(epochs("val_loss: {v}", VALID[:3]) + ending, "val_loss").failure


@pytest.mark.parametrize(
    ("line", "ending"),
    [("val_loss: {v}", "RuntimeError: out of memory"), ("epoch {e}/9 val_loss: {v}", TRACEBACK)],
)
def test_nor_has_a_first_run_that_breaks(study, line, ending):
    result = study.read(epochs(line) + ending, "val_loss")
    assert result.failure
    assert result.choice is None


@pytest.mark.parametrize(
    "output",
    [
        epochs("val_loss: {v}", VALID[:3]) + "Stopping early. Test error: 0.3",
        epochs("val_loss: {v}", VALID[:3]) + "Early stopping: validation loss failed to improve",
        epochs("val_loss: {v}", VALID[:3]) + "The validation error has not gone down, so we end",
        epochs("val_loss: {v}") + TRACEBACK,
        epochs("val_loss: {v}", VALID[:3]) + "Failed to upload",
        epochs("val_loss: {v}", VALID[:3]) + "Exception ignored in: <Pool>\n" + TRACEBACK,
        "out of memory, skipping a batch\n" + epochs("val_loss: {v}", [math.nan, 0.4]),
    ],
)
def test_an_early_stop_or_a_harmless_error_is_no_breakdown(study, output):
    study.read(epochs("val_loss: {v}") + "Failed to upload", "val_loss")
    assert study.read(output, "val_loss")[:2] == ({"val_loss": 0.4}, None)
