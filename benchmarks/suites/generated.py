"""Tasks that really train a tiny network. A seed draws the data, the training and the ranges."""

import math
from functools import cached_property

import numpy as np
from optuna.trial import BaseTrial

from benchmarks.suites import datasets, network
from benchmarks.suites.drawn import (
    STORED,
    Config,
    Drawn,
    Range,
    as_typed,
    between,
    seed_of,
    stored_references,
)
from benchmarks.suites.network import Network
from benchmarks.suites.task import Step, Training, suggest

REFERENCES = STORED / "generated.json"

_UPDATES = 160
_EPOCHS = 3  # Of fine-tuning.
_PRETRAINED_WIDTH = 48
# What is not searched has these values.
USUAL = {
    "width": 48,
    "batch_size": 32,
    "init_scale": 1.0,
    "momentum": 0.9,
    "one_minus_beta2": 0.01,
    "weight_decay": 0.0,
    "dropout": 0.0,
    "layer_decay": 1.0,
    "warm_up": 0.1,
    "drop_every": 0.4,
    "drop": 0.3,
}
_ALWAYS = {
    "momentum": between(0, 0.99, log=False),
    "dropout": between(0, 0.6, log=False),
    "init_scale": between(0.1, 5),
}
_WARM_UP = {"warm_up": between(0, 0.5, log=False)}
_RANGES: dict[object, dict[str, Range]] = {
    network.SGD: {"learning_rate": between(3e-4, 3), "weight_decay": between(1e-6, 0.1)},
    network.AdamW: {
        "learning_rate": between(1e-4, 1),
        "weight_decay": between(1e-3, 3),
        "one_minus_beta2": between(1e-4, 0.1),
    },
    network.constant: {},
    network.drops: {"drop_every": between(0.1, 0.8, log=False), "drop": between(0.03, 0.4)},
    network.cosine: _WARM_UP,
}
_FINE_TUNING = _WARM_UP | {
    "weight_decay": between(1e-3, 3),
    "dropout": between(0, 0.5, log=False),
    "layer_decay": between(0.2, 1, log=False),
}


class Generated(Drawn):
    """The score is minus the log of the validation loss.

    Args:
        nameless: Whether a tuner sees the parameters as ``x0``, ``x1`` and so on.
    """

    def __init__(self, seed: int, *, nameless: bool = False) -> None:
        rng = np.random.default_rng(seed)
        self.seed, self._nameless, self.fine_tunes = seed, nameless, seed % 4 == 3
        self._optimiser: type[network.SGD | network.AdamW] = network.AdamW
        self._schedule: network.Schedule = network.linear
        self._source = str(
            rng.choice(list(datasets.IMAGES if self.fine_tunes else datasets.SOURCES))
        )
        # With few examples regularisation helps, and with many it hurts.
        self._examples = int(rng.choice([300, 600] if self.fine_tunes else [100, 400, 2700]))
        if self.fine_tunes:
            self.steps = int(rng.choice([3, 12]))
            needed = {"learning_rate": between(1e-4, 0.3), "batch_size": between(8, 48, "int")}
            optional = _FINE_TUNING
        else:
            self.steps = int(rng.choice([3, 10, 40]))
            self._optimiser = (network.SGD, network.AdamW)[rng.integers(2)]
            self._schedule = (network.constant, network.drops, network.cosine)[rng.integers(3)]
            optional = _ALWAYS | _RANGES[self._optimiser] | _RANGES[self._schedule]
            needed = {
                "learning_rate": optional.pop("learning_rate"),
                "width": between(8, 128, "int"),
            }
        count = rng.integers(min(len(optional), 6) + 1)
        ranges = needed | {str(n): optional[n] for n in rng.choice(list(optional), count, False)}
        self._usual_ranges = ranges
        self.space = {str(n): as_typed(ranges[n], rng) for n in rng.permutation(list(ranges))}
        self._start_up_share = 0.2 if rng.random() < 0.2 else 0.05

    def with_references(self) -> "Generated":
        """Ready to be raced, with what ``python -m benchmarks.references`` measured."""
        self.median, self.best, self.unit = stored_references(REFERENCES, self.seed)
        self.start_up = self._start_up_share * self.unit
        return self

    @property
    def kinds(self) -> list[str]:
        """The groups of tasks that it belongs to."""
        if self.fine_tunes:
            return ["fine-tuning"]
        return [self._optimiser.__name__, self._schedule.__name__, f"{self.steps} reports"]

    def train(self, trial: BaseTrial) -> Training:
        config = {
            name: suggest(trial, f"x{index}" if self._nameless else name, spec)
            for index, (name, spec) in enumerate(self.space.items())
        }
        return self.run(config)

    def run(self, searched: Config, seed: int | None = None) -> Training:
        seed = seed_of(searched) if seed is None else seed
        config, rng, data = USUAL | dict(searched), np.random.default_rng(seed), self._data
        if self.fine_tunes:
            model = _new_network(data, [_PRETRAINED_WIDTH] * 2, 1.0, rng)
            for layer, pretrained in zip(model.layers[:-1], self._pretrained, strict=False):
                layer[:] = pretrained
            updates = _EPOCHS * len(data.train[0]) // int(config["batch_size"])
            cost = updates * (16 + config["batch_size"])
        else:
            model = _new_network(data, [int(config["width"])], config["init_scale"], rng)
            updates, cost = _UPDATES, _UPDATES * (16 + config["width"])
        report_after = [round(updates * (step + 1) / self.steps) for step in range(self.steps)]
        losses = model.train(data, config, self._optimiser, self._schedule, report_after, rng)
        for step, loss in enumerate(losses, 1):
            if not math.isfinite(loss):
                yield Step(math.nan, cost * step / self.steps, True)
                return
            yield Step(-math.log(loss), cost * step / self.steps, step == self.steps)

    @cached_property
    def _data(self) -> datasets.Data:
        if self.fine_tunes:
            return datasets.split(self._half_of_the_classes(0), self._examples)
        return datasets.split(datasets.SOURCES[self._source](self.seed), self._examples)

    @cached_property
    def _pretrained(self) -> list[np.ndarray]:
        data, rng = datasets.split(self._half_of_the_classes(1), 2000), np.random.default_rng(0)
        model = _new_network(data, [_PRETRAINED_WIDTH] * 2, 1.0, rng)
        config = USUAL | {"learning_rate": 0.01}
        next(model.train(data, config, network.AdamW, network.cosine, [600], rng))
        return model.layers

    def _half_of_the_classes(self, half: int) -> datasets.Examples:
        inputs, labels = datasets.IMAGES[self._source](self.seed)
        chosen = np.isin(labels, np.random.default_rng(self.seed).permutation(10)[half::2])
        return inputs[chosen], labels[chosen]


def _new_network(
    data: datasets.Data, widths: list[int], scale: float, rng: np.random.Generator
) -> Network:
    return Network([data.train[0].shape[1], *widths, data.train[1].shape[1]], scale, rng)
