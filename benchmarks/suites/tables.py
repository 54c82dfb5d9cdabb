"""Tables of recorded runs, in which a configuration gets the curve of its nearest row."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from optuna.trial import BaseTrial

from benchmarks.suites.task import Task, Training, replay, suggest

OUR_CURVES = Path(__file__).parents[1] / "curves"

RECORDED = {
    "optimisers": ("deepobs-cifar10-3c3d", "deepobs-fmnist-2c2d", "deepobs-mnist-vae"),
    "schedules": (
        "baker-alexnet-imagenet",
        "baker-deep-resnets-tinyimagenet",
        "trimtuner-mnist-cnn",
    ),
    "text": (
        "taskset-imdb-patch128-lstm128-avg-bs64",
        "taskset-imdb-patch32-gru128-bs128",
        "taskset-imdb-patch32-irnn64-relu-last-bs128",
    ),
    "translation": ("nmt-scratch-so-en", "nmt-scratch-en-ja", "nmt-llm-lora-zh-en"),
    "rl": (
        "arlbench-dqn-atari-qbert",
        "arlbench-dqn-box2d-lunar-lander",
        "arlbench-sac-brax-ant",
        "arlbench-sac-brax-hopper",
        "arlbench-dqn-atari-phoenix",
    ),
}


class Table(Task):
    """``x`` holds each run's ``(n, p)`` values, a choice as its index."""

    def __init__(
        self,
        space: Sequence[Mapping[str, Any]],
        x: np.ndarray,
        scores: Sequence[np.ndarray],
        costs: Sequence[np.ndarray],
    ) -> None:
        self._x, self._scores, self._costs = x, scores, costs
        self._space = {spec["name"]: spec for spec in space}
        self.steps = max(map(len, scores))

    def train(self, trial: BaseTrial) -> Training:
        row = self.row_of(trial)
        return replay(self._scores[row], self._costs[row])

    def row_of(self, trial: BaseTrial) -> int:
        params: dict[str, Any] = {}
        # A parameter that switches another on may be listed after it.
        for name in sorted(self._space, key=lambda name: "active_if" in self._space[name]):
            needed = self._space[name].get("active_if", {})
            if all(params.get(switch) == value for switch, value in needed.items()):
                params[name] = suggest(trial, name, self._space[name])
        distances = sum(
            np.square(spec.get("weight", 1) * _gaps(spec, column, params[name]))
            for (name, spec), column in zip(self._space.items(), self._x.T, strict=True)
            if name in params
        )
        return int(np.argmin(distances))


def _gaps(spec: Mapping[str, Any], column: np.ndarray, value: Any) -> np.ndarray:
    if spec["type"] == "categorical":
        return column != spec["choices"].index(value)
    scale = np.log if spec["log"] else np.asarray
    gaps = (scale(column) - scale(value)) / (scale(spec["high"]) - scale(spec["low"]))
    return np.nan_to_num(gaps)  # A row has no value for what it was not asked.


def our_table(name: str) -> Table:
    """One of the grids that ``benchmarks.record_curves`` trained."""
    stored = json.loads((OUR_CURVES / f"{name}.json").read_text())
    space = [
        spec | {"name": key, "type": "int" if spec["int"] else "float"}
        for key, spec in stored["space"].items()
    ]
    x = np.array([[row["params"][key] for key in stored["space"]] for row in stored["rows"]])
    scores, costs = (np.array([row[key] for row in stored["rows"]]) for key in ("scores", "costs"))
    table = Table(space, x, list(scores), list(costs))
    peaks = scores.max(axis=1)
    table.median, table.best = float(np.median(peaks)), float(peaks.max())
    table.unit = float(costs[:, -1].mean())
    return table


def recorded_table(folder: Path, name: str) -> Table:
    """Other people's runs, in the format that ``docs/benchmarks.md`` gives."""
    about = json.loads((folder / "tasks.json").read_text())[name]
    sign = 1 if about["direction"] == "maximize" else -1
    with np.load(folder / f"{name}.npz") as arrays:
        rows = list(zip(arrays["scores"], arrays["length"], arrays["step_cost"], strict=True))
        x = arrays["x"].astype(float)
    scores = [sign * curve[:length].astype(float) for curve, length, _ in rows]
    costs = [float(step_cost) * np.arange(1, length + 1) for _, length, step_cost in rows]
    table = Table(about["space"], x, scores, costs)
    table.median, table.best = sign * about["median"], sign * about["best"]
    table.unit, table.start_up, table.steps = about["unit"], about["start_up"], about["steps"]
    table.no_score = sign * about["no_score"]
    return table
