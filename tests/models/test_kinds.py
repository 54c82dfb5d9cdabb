import pytest

from optuna_caboil.models.kinds import KINDS, kind_of


@pytest.mark.parametrize(
    ("name", "neighbours", "value", "expected"),
    [
        ("--lr", [], None, "learning_rate"),
        ("optim.learning-rate", [], None, "learning_rate"),
        ("learningRate", [], None, "learning_rate"),
        ("mlp__learning_rate_init", [], None, "learning_rate"),
        ("actor_lr", [], None, "learning_rate"),
        ("learning_rate", ["num_leaves"], None, "shrinkage"),
        ("per_device_train_batch_size", [], None, "batch_size"),
        ("warmup_steps", [], 0.05, "warmup_share"),
        ("warmup_steps", [], 500, "warmup_steps"),
        ("gamma", ["--env-id"], 0.99, "discount"),
        ("gamma", ["max_depth"], 0, "split_loss"),
        ("eps", [], 1e-8, "adam_epsilon"),
        ("lora.r", [], 8, "lora_rank"),
    ],
)
def test_known_names(name, neighbours, value, expected):
    assert kind_of(name, neighbours, value).name == expected


@pytest.mark.parametrize(
    "name",
    [
        *("min_lr", "warmup_lr", "lr_decay_iters", "lr_step_size", "anneal_lr", "log_lr"),
        *("gamma", "alpha", "eps", "tau", "rank", "depth", "bn_momentum", "batch_norm.momentum"),
        *("eval_batch_size", "test.batch_size", "seed", "x", ""),
    ],
)
def test_names_that_mislead_have_no_kind(name):
    assert kind_of(name, ["lr", "step_size"], 0.99) is None


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_a_row_agrees_with_itself(kind):
    (least, most), (low, high) = kind.limits, kind.typical
    assert least <= low < high <= most
    assert kind.usual is None or low <= kind.usual <= high
    assert {"log": least > 0, "1-x": most < 1, "linear": True}[kind.scale]
    assert bool(kind.ambiguous) == bool(kind.field or kind.values)
