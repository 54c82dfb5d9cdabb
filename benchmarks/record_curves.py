"""Train a Sobol grid of configurations and keep the curves, for the races to replay.

    python -m benchmarks.record_curves modular fmnist

Each row is saved when it is done, and the same command goes on where it stopped.
"""

import argparse
import json
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer

from benchmarks._training import bare_trainer, hardware
from lightning_modules.fashion_mnist import FashionMNISTDataModule
from lightning_modules.mlp import MLP
from lightning_modules.modular import ModularAddition, ModularAdditionDataModule


@dataclass(frozen=True)
class Grid:
    title: str
    module: Callable[..., LightningModule]
    data: Callable[[], LightningDataModule]
    epochs: int
    rows: int
    space: dict[str, dict[str, Any]]


GRIDS = {
    "modular": Grid(
        "Addition modulo 97 with AdamW",
        ModularAddition,
        ModularAdditionDataModule,
        epochs=50,
        rows=200,
        space={
            "learning_rate": {"low": 1e-4, "high": 1e-1, "log": True, "int": False},
            "weight_decay": {"low": 1e-3, "high": 10.0, "log": True, "int": False},
            "width": {"low": 64, "high": 256, "log": True, "int": True},
        },
    ),
    "fmnist": Grid(
        "The ReLU MLP on Fashion-MNIST",
        MLP,
        FashionMNISTDataModule,
        epochs=10,
        rows=32,
        space={
            "learning_rate": {"low": 1e-4, "high": 1e-1, "log": True, "int": False},
            "hidden_units": {"low": 50, "high": 400, "log": False, "int": True},
        },
    ),
}


class Curve(Callback):
    """Validation accuracy and CPU seconds, which other load changes less than wall time."""

    def __init__(self) -> None:
        self.scores: list[float] = []
        self.costs: list[float] = []
        self._start = time.process_time()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.scores.append(round(float(trainer.callback_metrics["val_acc"]), 4))
        self.costs.append(round(time.process_time() - self._start, 3))


def scale(share: float, bounds: dict[str, Any]) -> float:
    low, high = bounds["low"], bounds["high"]
    value = low * math.pow(high / low, share) if bounds["log"] else low + share * (high - low)
    return round(value) if bounds["int"] else float(f"{value:.4g}")


def train(grid: Grid, params: dict[str, float], seed: int, epochs: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    curve = Curve()
    bare_trainer(epochs, [curve]).fit(grid.module(**params), datamodule=grid.data())
    return {"params": params, "scores": curve.scores, "costs": curve.costs}


def save(path: Path, grid: Grid, rows: list[dict[str, Any]]) -> None:
    description = (
        f"{grid.title}: validation accuracy after each of {grid.epochs} epochs of real training in "
        "Lightning, at scrambled Sobol points, each seeded with its row number. Costs are "
        f"cumulative CPU seconds on {hardware()}. Made by benchmarks/record_curves.py."
    )
    head = json.dumps({"description": description, "space": grid.space}).removesuffix("}")
    body = ",\n".join(json.dumps(row, separators=(",", ":")) for row in rows)
    partial = path.with_suffix(".partial")
    partial.write_text(f'{head}, "rows": [\n{body}\n]}}\n')
    partial.replace(path)


def record(grid: Grid, path: Path, count: int) -> None:
    rows = json.loads(path.read_text())["rows"] if path.exists() else []
    points = torch.quasirandom.SobolEngine(len(grid.space), scramble=True, seed=0).draw(count)
    train(grid, {}, seed=0, epochs=1)  # No row pays for imports or for reading the data.
    for index in range(len(rows), count):
        shares = zip(grid.space.items(), points[index].tolist(), strict=True)
        params = {name: scale(share, bounds) for (name, bounds), share in shares}
        row = train(grid, params, seed=index, epochs=grid.epochs)
        rows.append(row)
        save(path, grid, rows)
        print(f"{index + 1}/{count} {params} {max(row['scores'])} {row['costs'][-1]} s", flush=True)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Record learning curves by real training.")
    parser.add_argument("grids", nargs="+", choices=GRIDS)
    parser.add_argument("--rows", type=int, help="stop at this many rows")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "curves")
    args = parser.parse_args(argv)
    torch.set_num_threads(1)
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.grids:
        record(GRIDS[name], args.out / f"{name}.json", args.rows or GRIDS[name].rows)


if __name__ == "__main__":
    main()
