"""What the tasks that a seed draws have in common: ranges, and runs at any point within them."""

import json
import zlib
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from optuna.trial import BaseTrial

from benchmarks.suites.task import Task, Training, suggest

TUNING_SEEDS, PUBLISHED_SEEDS = range(32), range(1000, 1032)
STORED = Path(__file__).parents[1] / "curves"

Config = Mapping[str, float]
Range = dict[str, Any]


def between(low: float, high: float, kind: str = "float", *, log: bool = True) -> Range:
    return {"type": kind, "low": low, "high": high, "log": log}


def as_typed(usual: Range, rng: np.random.Generator) -> Range:
    """The range as someone types it who does not know where the optimum lies."""
    low, high = usual["low"], usual["high"]
    if usual["log"]:
        slide = (high / low) ** rng.uniform(-1 / 3, 1 / 3)
        low, high = low * slide, high * slide
    else:
        width = (high - low) * rng.uniform(0.6, 1)
        low = rng.uniform(low, high - width)
        high = low + width
    cast = round if usual["type"] == "int" else lambda bound: float(f"{bound:.2g}")
    return usual | {"low": cast(low), "high": cast(high)}


def seed_of(config: Config) -> int:
    # Rounded, so that a configuration that has been through a storage keeps its seed.
    return zlib.crc32(np.array(list(config.values()), np.float32).tobytes())


def stored_references(path: Path, seed: int) -> list[float]:
    """What ``python -m benchmarks.references`` measured of a task."""
    return json.loads(path.read_text())[str(seed)]


class Drawn(Task):
    seed: int
    space: dict[str, Range]
    no_score = -10.0

    @abstractmethod
    def run(self, searched: Config, seed: int | None = None) -> Training:
        """By default the configuration decides the training's seed."""

    def train(self, trial: BaseTrial) -> Training:
        return self.run({name: suggest(trial, name, spec) for name, spec in self.space.items()})

    def config_at(self, units: np.ndarray) -> dict[str, float]:
        """The configuration at a point of the unit cube."""
        config = {}
        for (name, spec), unit in zip(self.space.items(), units.tolist(), strict=True):
            low, high = spec["low"], spec["high"]
            value = low * (high / low) ** unit if spec["log"] else low + unit * (high - low)
            config[name] = round(value) if spec["type"] == "int" else value
        return config

    def score_of(self, config: Config, seed: int | None = None) -> float:
        """The best score of a full run."""
        return float(np.nanmax([self.no_score, *(step.score for step in self.run(config, seed))]))
