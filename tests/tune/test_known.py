"""Ranges from a parameter's kind and the user's value, and the choice among parameters."""

import pytest

from optuna_caboil.models.kinds import KINDS
from optuna_caboil.tune.config.known import range_around, range_for, worth_searching
from optuna_caboil.tune.config.ranges import read_domain


@pytest.mark.parametrize("kind", KINDS.values(), ids=list(KINDS))
def test_each_kinds_range_holds_the_value_within_its_limits(kind):
    least, most = kind.limits
    for value in (*kind.typical, most, *[0] * kind.can_be_off):
        known = read_domain("a", range_around(kind, value)).distribution
        assert known.low < known.high <= most
        assert known.low >= least
        assert known.low <= value <= known.high or (value == 0 and known.log)
        assert isinstance(known.low, int) == kind.integer


@pytest.mark.parametrize(
    ("values", "low", "high"),
    [
        ({"lr": 3e-4}, 2.5e-6, 0.036),
        ({"lr": 0.3, "max_depth": 6}, 0.0025, 1),
        ({"lr": 30}, 0.25, 30),
        ({"dropout": 0}, 0, 0.5),
        ({"weight_decay": 0}, 1e-5, 0.1),
        ({"clip_grad": None}, 0.3, 5),
        ({"momentum": 0.9}, 0.43, 0.982),
        ({"gamma": 0.99, "env_id": None}, 0.84, 0.99936),
        ({"discount": 1}, 0.984, 1),
        ({"batch_size": 64}, 16, 256),
        ({"warmup_iters": 100, "max_iters": 500}, 15, 150),
        ({"warmup_steps": 0, "max_steps": 100}, 3, 30),
    ],
)
def test_a_range_follows_from_the_value(values, low, high):
    entry = range_for(next(iter(values)), values)
    assert (entry["low"], entry["high"]) == (low, high)


@pytest.mark.parametrize(
    "values",
    [{"max_depth": -1}, {"lr": None}, {"dropout": 20}, {"warmup_epochs": 0, "epochs": 2}],
)
def test_a_value_that_is_no_start_has_no_range(values):
    assert range_for(next(iter(values)), values) is None


def test_lengths_seeds_and_ambiguous_names_are_never_searched():
    names = "epochs max_steps num_train_epochs lr_decay_iters seed fold num_workers eval_batch_size"
    names += " eval_iters block_size patience gamma alpha beta min_lr lr_step_size n_layer"
    assert worth_searching(dict.fromkeys(names.split(), 0.9), 100) == {}


def test_a_familiar_name_with_another_meaning_is_left_alone():
    values = {"max_depth": 10, "batch_size": 8, "lr": 1e-4, "decay_lr": 3, "mc_dropout": 1}
    found = worth_searching(values | {"head_lr": 300, "val_loader.batch_size": 8}, 100)
    assert list(found) == ["lr", "batch_size"]
    assert found["lr"]["low"] == 8.3e-7  # Not boosting's limit.


def test_a_warmup_that_is_off_stays_off_unless_the_runs_length_is_known():
    values = {"lr": 2e-5, "warmup_steps": 0, "max_steps": -1, "num_train_epochs": 3}
    assert list(worth_searching(values, 10)) == ["lr"]
    assert list(worth_searching(values | {"warmup_steps": 50}, 10)) == ["lr", "warmup_steps"]


def test_loras_options_are_searched_only_if_it_is_switched_on():
    values, others = {"lr": 2e-5, "lora_dropout": 0.05}, ["use_peft"]
    assert list(worth_searching(values, 10, others=others)) == ["lr"]
    assert list(worth_searching(values, 10, typed=others, others=others)) == list(values)
    assert list(worth_searching(values, 10)) == list(values)


def test_the_budget_decides_how_many_and_what_was_typed_comes_first():
    values = {"beta2": 0.99, "dropout": 0.1, "batch_size": 8, "momentum": 0.9, "wd": 0.1, "lr": 1}
    assert list(worth_searching(values, 2)) == ["lr"]
    assert list(worth_searching(values, 10)) == ["lr", "wd", "momentum", "batch_size"]
    assert list(worth_searching(values, 4, typed=["dropout"])) == ["lr", "dropout"]
    assert "beta2" not in worth_searching(values, 19)
    assert "beta2" in worth_searching(values, 20)
