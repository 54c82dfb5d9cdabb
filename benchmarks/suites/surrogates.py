"""YAHPO Gym's surrogates of LCBench and of XGBoost."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
from optuna.trial import BaseTrial

from benchmarks.suites.task import Task, Training, replay

# Median and unit are from 1,000 random full runs, and best from differential evolution.
LCBENCH = {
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
XGBOOST = {
    "12": (85.634, 100.0, 159.2),
    "16": (64.278, 100.0, 141.9),
    "1501": (16.794, 96.731, 137.6),
    "40499": (65.720, 100.0, 186.0),
    "3": (72.125, 99.846, 33.2),
    "41143": (74.835, 92.113, 36.5),
}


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

    def train(self, trial: BaseTrial) -> Training:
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
        return replay(output[:, 1], output[-1, 0] * steps / self.steps)


@dataclass
class XGBoost(Task):
    yahpo: Path
    name: str
    median: float
    best: float
    unit: float
    steps: int = 1

    def train(self, trial: BaseTrial) -> Training:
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
        return replay(100 * output[:, 0], np.maximum(output[:, 6], 0) + 1)
