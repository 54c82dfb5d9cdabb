"""Six tasks that really train a tiny network."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from optuna.trial import BaseTrial
from sklearn import datasets

from benchmarks.suites import network
from benchmarks.suites.network import REPORTS, Config, Data
from benchmarks.suites.task import Step, Task, Training, suggest

_VALIDATION = 400


def _split(inputs: np.ndarray, targets: np.ndarray, *, classes: bool) -> Data:
    order = np.random.default_rng(0).permutation(len(inputs))
    inputs = (inputs - inputs.mean(0)) / (inputs - inputs.mean(0)).std()
    if classes:
        targets = np.eye(targets.max() + 1)[targets]
    else:
        targets = ((targets - targets.mean()) / targets.std())[:, None]
    inputs, targets = inputs[order].astype(np.float32), targets[order].astype(np.float32)
    held_out = inputs[:_VALIDATION], targets[:_VALIDATION]
    return Data((inputs[_VALIDATION:], targets[_VALIDATION:]), held_out, classes)


@cache
def _digits() -> Data:
    return _split(*datasets.load_digits(return_X_y=True), classes=True)


@cache
def _fashion() -> Data:
    from lightning_modules.fashion_mnist import FashionMNISTDataModule

    module = FashionMNISTDataModule(batch_size=4000)
    module.setup()
    images, labels = next(iter(module.val_dataloader()))
    pooled = images.numpy().reshape(-1, 7, 4, 7, 4).mean(axis=(2, 4)).reshape(-1, 49)
    return _split(pooled, labels.numpy(), classes=True)


@cache
def _clusters() -> Data:
    made = datasets.make_classification(
        3000, 20, n_informative=10, n_classes=4, n_clusters_per_class=3, random_state=0
    )
    return _split(*made, classes=True)


@cache
def _friedman() -> Data:
    return _split(*datasets.make_friedman1(3000, 10, noise=0.5, random_state=0), classes=False)


@cache
def _swiss_roll() -> Data:
    return _split(*datasets.make_swiss_roll(3000, noise=0.3, random_state=0), classes=False)


def _range(low: float, high: float, kind: str = "float", *, log: bool = True) -> dict[str, Any]:
    return {"type": kind, "low": low, "high": high, "log": log}


_NETWORK = {"width": _range(8, 128, "int"), "init_scale": _range(0.03, 5)}
_PARAMETERS: dict[object, dict[str, dict[str, Any]]] = {
    network.SGD: {
        "learning_rate": _range(1e-4, 3),
        "one_minus_momentum": _range(0.01, 1),
        "weight_decay": _range(1e-6, 0.1),
    },
    network.AdamW: {
        "learning_rate": _range(1e-5, 1),
        "one_minus_beta1": _range(0.01, 0.7),
        "one_minus_beta2": _range(1e-4, 0.3),
        "weight_decay": _range(1e-4, 3),
    },
    network.constant: {},
    network.step_drops: {"drop_every": _range(0.1, 0.8, log=False), "drop": _range(0.03, 0.8)},
    network.warm_up_and_cosine: {"warm_up": _range(0.01, 0.5, log=False)},
}


@dataclass
class Live(Task):
    """The score is minus the log of the validation loss. A step's cost grows with the width."""

    data: Callable[[], Data]
    optimiser: type[network.SGD | network.AdamW]
    schedule: Callable[[Config, float], float]
    median: float
    best: float
    start_up_share: float = 0.05

    def __post_init__(self) -> None:
        self.space = _PARAMETERS[self.optimiser] | _PARAMETERS[self.schedule] | _NETWORK
        low, high = _NETWORK["width"]["low"], _NETWORK["width"]["high"]
        self.steps, self.no_score = REPORTS, -10.0
        self.unit = REPORTS * _step_cost((high - low) / math.log(high / low))
        self.start_up = self.start_up_share * self.unit

    def train(self, trial: BaseTrial) -> Training:
        return self._train({name: suggest(trial, name, spec) for name, spec in self.space.items()})

    def _train(self, config: Config, seed: int | None = None) -> Training:
        losses = network.validation_losses(self.data(), config, self.optimiser, self.schedule, seed)
        for step, loss in enumerate(losses, 1):
            cost = step * _step_cost(config["width"])
            if not math.isfinite(loss):
                yield Step(math.nan, cost, True)
                return
            yield Step(-math.log(loss), cost, step == REPORTS)

    def score_at(self, units: np.ndarray) -> float:
        """The best score of a full run at a point of the unit cube."""
        config = {}
        for (name, spec), unit in zip(self.space.items(), units.tolist(), strict=True):
            low, high = spec["low"], spec["high"]
            value = low * (high / low) ** unit if spec["log"] else low + unit * (high - low)
            config[name] = round(value) if spec["type"] == "int" else value
        return self.score_of(config)

    def score_of(self, config: Config, seed: int | None = None) -> float:
        """The best score of a full run."""
        scores = (step.score for step in self._train(config, seed))
        return float(np.nanmax([self.no_score, *scores]))


def _step_cost(width: float) -> float:
    return 16 + width


# The medians and best scores are from `python -m benchmarks.live_references`.
LIVE = {
    "digits-sgd-cosine": Live(_digits, network.SGD, network.warm_up_and_cosine, -0.0888, 2.9790),
    "fashion-adamw-constant": Live(_fashion, network.AdamW, network.constant, -0.3784, 0.5314),
    "fashion-sgd-drops": Live(_fashion, network.SGD, network.step_drops, -0.6302, 0.5582),
    "clusters-adamw-cosine": Live(
        _clusters, network.AdamW, network.warm_up_and_cosine, -0.2322, 0.5016, 0.2
    ),
    "friedman-sgd-constant": Live(_friedman, network.SGD, network.constant, 0.7574, 3.4050),
    "roll-adamw-drops": Live(_swiss_roll, network.AdamW, network.step_drops, 0.4081, 4.7241),
}
