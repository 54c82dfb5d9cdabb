"""The benchmark problems: YAHPO Gym surrogates, and replays of recorded learning curves."""

import argparse
import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from optuna.trial import BaseTrial

RECORDED = Path(__file__).parent / "curves"


class Task(ABC):
    """A problem with simulated cost. ``unit`` is the cost of a mean full run."""

    median: float
    best: float
    unit: float
    steps: int

    @abstractmethod
    def train(self, trial: BaseTrial) -> tuple[np.ndarray, np.ndarray]:
        """Ask for a configuration, and return its score and cumulative cost at each step."""


@cache
def _surrogate(folder: Path) -> tuple[onnxruntime.InferenceSession, dict[str, dict[str, int]]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(str(folder / "model.onnx"), options)
    return session, json.loads((folder / "encoding.json").read_text())


def _predict(folder: Path, categories: dict[str, str], rows: list[list[float]]) -> np.ndarray:
    session, encoding = _surrogate(folder)
    codes = [encoding[name][value] for name, value in categories.items()]
    inputs = {
        "x_cat": np.array([codes] * len(rows), dtype=np.int32),
        "x_cont": np.array(rows, dtype=np.float32),
    }
    return session.run(None, inputs)[0].astype(float)


@dataclass
class LCBench(Task):
    yahpo: Path
    name: str
    median: float
    best: float
    unit: float
    steps: int = 50

    def train(self, trial: BaseTrial) -> tuple[np.ndarray, np.ndarray]:
        config = [
            trial.suggest_int("batch_size", 16, 512, log=True),
            trial.suggest_float("learning_rate", 1e-4, 0.1, log=True),
            trial.suggest_float("momentum", 0.1, 0.99),
            trial.suggest_float("weight_decay", 1e-5, 0.1),
            trial.suggest_int("num_layers", 1, 5),
            trial.suggest_int("max_units", 64, 1024, log=True),
            trial.suggest_float("max_dropout", 0, 1),
        ]
        steps = np.arange(1, self.steps + 1)
        rows = [[step + 1, *config] for step in steps.tolist()]
        output = _predict(self.yahpo / "lcbench", {"OpenML_task_id": self.name}, rows)
        # The surrogate's time is not monotone, so the last epoch's is spread evenly.
        return output[:, 1], output[-1, 0] * steps / self.steps


@dataclass
class XGBoost(Task):
    yahpo: Path
    name: str
    median: float
    best: float
    unit: float
    steps: int = 1

    def train(self, trial: BaseTrial) -> tuple[np.ndarray, np.ndarray]:
        booster = trial.suggest_categorical("booster", ["gblinear", "gbtree", "dart"])
        impute = trial.suggest_categorical("impute", ["mean", "median", "hist"])
        tree, dart = booster != "gblinear", booster == "dart"
        row = [
            trial.suggest_int("nrounds", 7, 2981, log=True),
            trial.suggest_float("eta", 1e-3, 1, log=True) if tree else 0,
            trial.suggest_float("gamma", 5e-5, 7, log=True) if tree else 0,
            trial.suggest_float("lambda", 1e-3, 1e3, log=True),
            trial.suggest_float("alpha", 1e-3, 1e3, log=True),
            trial.suggest_float("subsample", 0.1, 1),
            trial.suggest_int("max_depth", 1, 15) if tree else 0,
            trial.suggest_float("min_child_weight", 2.72, 148, log=True) if tree else 0,
            trial.suggest_float("colsample_bytree", 0.01, 1) if tree else 0,
            trial.suggest_float("colsample_bylevel", 0.01, 1) if tree else 0,
            trial.suggest_float("rate_drop", 0, 1) if dart else 0,
            trial.suggest_float("skip_drop", 0, 1) if dart else 0,
            1.0,  # All of the training set.
            10,  # The last replication.
        ]
        categories = {
            "task_id": self.name,
            "booster": booster,
            "num.impute.selected.cpo": f"impute.{impute}",
        }
        output = _predict(self.yahpo / "rbv2_xgboost", categories, [row])
        return 100 * output[:, 0], np.maximum(output[:, 6], 0) + 1


class Replay(Task):
    """Gives a configuration the recorded curve of its nearest row."""

    def __init__(self, name: str) -> None:
        recorded = json.loads((RECORDED / f"{name}.json").read_text())
        self._space: dict[str, dict[str, Any]] = recorded["space"]
        rows = recorded["rows"]
        self._points = np.array([self._to_unit(row["params"]) for row in rows])
        self._scores = np.array([row["scores"] for row in rows])
        self._costs = np.array([row["costs"] for row in rows])
        peaks = self._scores.max(axis=1)
        self.median, self.best = float(np.median(peaks)), float(peaks.max())
        self.unit, self.steps = float(self._costs[:, -1].mean()), self._scores.shape[1]

    def train(self, trial: BaseTrial) -> tuple[np.ndarray, np.ndarray]:
        params = {
            name: (trial.suggest_int if spec["int"] else trial.suggest_float)(
                name, spec["low"], spec["high"], log=spec["log"]
            )
            for name, spec in self._space.items()
        }
        row = np.square(self._points - self._to_unit(params)).sum(axis=1).argmin()
        return self._scores[row], self._costs[row]

    def _to_unit(self, params: dict[str, Any]) -> list[float]:
        units = []
        for name, spec in self._space.items():
            ends = np.array([spec["low"], params[name], spec["high"]], dtype=float)
            low, value, high = np.log(ends) if spec["log"] else ends
            units.append((value - low) / (high - low))
        return units


# Median and unit are from 1,000 random full runs, and best from differential evolution.
_LCBENCH = {
    "3945": (89.941, 99.656, 246.0),
    "7593": (57.045, 91.578, 1623.1),
    "126026": (93.646, 99.747, 168.5),
    "167104": (80.657, 94.634, 82.6),
    "167168": (43.311, 89.168, 113.0),
    "167185": (34.041, 97.655, 556.4),
    "168330": (54.201, 76.634, 288.3),
    "168910": (34.616, 88.617, 517.3),
    "189873": (1.421, 99.201, 3864.1),
    "189906": (50.957, 95.209, 127.7),
}
_XGBOOST = {
    "12": (85.634, 100.0, 159.2),
    "16": (64.278, 100.0, 141.9),
    "1501": (16.794, 96.731, 137.6),
    "40499": (65.720, 100.0, 186.0),
    "3": (72.125, 99.846, 33.2),
    "41143": (74.835, 92.113, 36.5),
}


@dataclass(frozen=True)
class Suite:
    title: str
    tasks: tuple[str, ...]
    budget: int  # In mean full runs.
    seeds: int


SUITES = {
    "lcbench": Suite("LCBench", tuple(_LCBENCH), budget=20, seeds=5),
    "xgboost": Suite("XGBoost", tuple(_XGBOOST), budget=10, seeds=5),
    "late": Suite("Late learners (replay)", ("modular",), budget=20, seeds=20),
    "fmnist": Suite("Fashion-MNIST, 10 epochs (replay)", ("fmnist",), budget=10, seeds=20),
}
NEEDS_YAHPO = {"lcbench": "lcbench", "xgboost": "rbv2_xgboost"}


@cache
def load_task(suite: str, name: str, yahpo: Path | None) -> Task:
    if suite not in NEEDS_YAHPO:
        return Replay(name)
    assert yahpo is not None
    if suite == "lcbench":
        return LCBench(yahpo, name, *_LCBENCH[name])
    return XGBoost(yahpo, name, *_XGBOOST[name])


def seed_for(suite: str, name: str, repeat: int) -> int:
    """A seed of its own for each task, or one lucky start would count once a task."""
    return 10_000 * repeat + SUITES[suite].tasks.index(name)


def require_yahpo(parser: argparse.ArgumentParser, yahpo: Path | None, suite: str) -> None:
    model = Path(NEEDS_YAHPO[suite], "model.onnx")
    if yahpo is None or not (yahpo / model).is_file():
        parser.error(f"the {suite} suite needs --yahpo FOLDER, a YAHPO data folder with {model}")
