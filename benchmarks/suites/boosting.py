"""LightGBM on small data, reporting after each round. A low rate starts slowly and ends well."""

import math
from functools import cached_property
from typing import Self

import lightgbm
import numpy as np

from benchmarks.suites import datasets
from benchmarks.suites.drawn import (
    STORED,
    Config,
    Drawn,
    as_typed,
    between,
    seed_of,
    stored_references,
)
from benchmarks.suites.task import Step, Training

REFERENCES = STORED / "boosting.json"

_SOURCES = ("clusters", "quantiles", "friedman")
_ROWS, _PATIENCE, _START_UP_SHARE = 1600, 20, 0.05
_NEEDED = {"learning_rate": between(5e-3, 0.5), "num_leaves": between(6, 48, "int")}
_OPTIONAL = {
    "min_child_samples": between(5, 100, "int"),
    "feature_fraction": between(0.3, 1, log=False),
    "bagging_fraction": between(0.4, 1, log=False),
    "lambda_l1": between(1e-4, 10),
    "lambda_l2": between(1e-4, 10),
}
_FIXED = {"bagging_freq": 1, "max_bin": 31, "feature_pre_filter": False}
_FIXED |= {"num_threads": 1, "force_col_wise": True, "verbosity": -1}


class Boosting(Drawn):
    """The score is minus the log of the validation loss. Half of the tasks have early stopping."""

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng([seed, 2])
        self.seed, self._source, self.stops_itself = seed, _SOURCES[seed % 3], seed % 2 == 1
        self.steps = int(rng.choice([150, 200, 300]))
        names = rng.choice(list(_OPTIONAL), rng.integers(1, len(_OPTIONAL) + 1), replace=False)
        ranges = _NEEDED | {str(name): _OPTIONAL[name] for name in names}
        self.space = {name: as_typed(usual, rng) for name, usual in ranges.items()}

    def with_references(self) -> Self:
        self.median, self.best, self.unit = stored_references(REFERENCES, self.seed)
        self.start_up = _START_UP_SHARE * self.unit
        return self

    def run(self, searched: Config, seed: int | None = None) -> Training:
        objective, train, validation = self._data
        seed = seed_of(searched) % 2**31 if seed is None else seed
        booster = lightgbm.Booster(
            {**_FIXED, **searched, "objective": objective, "seed": seed}, train
        )
        booster.add_valid(validation, "validation")
        price = 1 + math.log2(searched["num_leaves"]) * searched.get("feature_fraction", 1)
        least, best_round = math.inf, 0
        for done in range(1, self.steps + 1):
            booster.update()
            loss = booster.eval_valid()[0][2]
            least, best_round = min((least, best_round), (loss, done))
            is_last = done == self.steps or (self.stops_itself and done - best_round == _PATIENCE)
            yield Step(-math.log(loss), price * done, is_last)
            if is_last:
                return

    @cached_property
    def _data(self) -> tuple[str, lightgbm.Dataset, lightgbm.Dataset]:
        data = datasets.split(datasets.SOURCES[self._source](self.seed), _ROWS)
        # Every second class against the others.
        (inputs, labels), (held_out, answers) = (
            (x, y[:, ::2].sum(axis=1)) for x, y in (data.train, data.validation)
        )
        train = lightgbm.Dataset(inputs, labels, params=_FIXED).construct()
        validation = train.create_valid(held_out, answers, params=_FIXED).construct()
        return "binary" if data.classes else "l2", train, validation
