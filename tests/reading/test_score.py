"""From a run's curves to the values that count."""

import random
import statistics

import pytest

from optuna_caboil.tune.trial.reading.level import best_stretch
from tests.reading.runs import epochs


@pytest.mark.parametrize(
    "output",
    [
        "val_loss=3 ms=10\nval_loss=1 ms=25\nval_loss=2 ms=30",
        "val_loss=3\nms=10\nval_loss=1\nms=25\nval_loss=2\nms=30",
        "ms=10\nval_loss=3\nms=25\nval_loss=1\nms=30\nval_loss=2",
        "ms=25\nval_loss=3\nval_loss=1\nval_loss=2",
        "val_loss=3\nval_loss=1\nval_loss=2\nms=25",
        "val_loss=4\nval_loss=3\nms=10\nval_loss=1\nms=25\nval_loss=2\nms=30",
        "train ms=1\nval_loss=3\nval ms=10\ntrain ms=2\nval_loss=1\nval ms=25",
    ],
)
def test_another_metric_counts_at_the_best_step(study, output):
    assert study.read(output, "val_loss", "ms").values == {"val_loss": 1, "ms": 25}


@pytest.mark.parametrize("line", ["size=7 acc={v}", "acc={v}"])
def test_the_smallest_model_is_judged_once_it_is_trained(study, line):
    assert study.read(epochs(line) + "size=7", "size", "acc").values == {"size": 7, "acc": 0.6}


def test_the_last_value_counts_if_the_task_says_so(study):
    assert study.read(epochs("loss {v}"), "loss", takes_last=True).values == {"loss": 0.6}


@pytest.mark.parametrize(
    "curve",
    [
        [1 / step for step in range(1, 9)],
        [(step - 12) ** 2 / 100 + 0.3 for step in range(30)],
        [abs(step - 4321) for step in range(5000)],
        [100 if step == 20 else (step - 24) ** 2 / 100 + 0.3 for step in range(40)],
        [0.5 + 1 / step + 0.002 * (-1) ** step for step in range(1, 100)],
        [3, 1, 2, 1.5, 4],
        [50, 49, 50, 48, 49, 48, 49, 48, 47, 48, 47, 20],
    ],
)
def test_a_smooth_curve_scores_its_best_step(curve):
    assert best_stretch(curve, -1).value == min(curve)


def test_one_lucky_episode_on_a_flat_curve_does_not_win():
    assert best_stretch([50] * 50 + [500] + [50] * 50, 1).value < 60


@pytest.mark.parametrize("steps", [15, 50, 300])
def test_noise_gains_a_run_next_to_nothing(steps):
    draw = random.Random(0)
    curves = [[draw.gauss(5, 1) for _ in range(steps)] for _ in range(200)]
    assert statistics.mean(map(max, curves)) > 6.6
    assert statistics.mean(best_stretch(curve, 1).value for curve in curves) < 5.5


@pytest.mark.parametrize(
    "episode",
    [
        lambda d: min(500, d.expovariate(1 / 300)),
        lambda d: d.lognormvariate(5, 1),
        lambda d: 1250 * (d.random() < 0.2),
    ],
)
def test_returns_are_scored_by_their_level_and_so_are_the_steps_that_are_judged(study, episode):
    draw = random.Random(0)
    returns = [episode(draw) for _ in range(400)]
    result = study.read("".join(f"return={value}\n" for value in returns), "return", sign=1)
    assert result.values["return"] == pytest.approx(250, rel=0.25)
    assert study.curve[-1] == pytest.approx(250, rel=0.25)
    assert "noisy" in result.remark
