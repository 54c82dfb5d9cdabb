"""The benchmark suites, in the order in which they count: real training before surrogates."""

import argparse
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from benchmarks.suites.generated import PUBLISHED_SEEDS, TUNING_SEEDS, Generated
from benchmarks.suites.surrogates import LCBENCH, XGBOOST, LCBench, XGBoost
from benchmarks.suites.tables import RECORDED, our_table, recorded_table
from benchmarks.suites.task import Task


class Folders(NamedTuple):
    """Where the user keeps the data that is not part of this project."""

    curves: Path | None = None
    yahpo: Path | None = None


@dataclass(frozen=True)
class Suite:
    title: str
    tasks: tuple[str, ...]
    budget: int  # In mean full runs.
    seeds: int
    needs: tuple[str, str] | None = None  # One of `Folders`, and a file in it.


GENERATED = ("generated", "nameless", "tuning")
SUITES = {
    "generated": Suite("Generated tasks", tuple(map(str, PUBLISHED_SEEDS)), 20, 6),
    "nameless": Suite(
        "Generated tasks, meaningless names", tuple(map(str, PUBLISHED_SEEDS)), 20, 3
    ),
    "tuning": Suite("Generated tasks to tune on", tuple(map(str, TUNING_SEEDS)), 20, 3),
    "recorded": Suite(
        "Recorded runs", tuple(chain(*RECORDED.values())), 20, 5, ("curves", "tasks.json")
    ),
    "late": Suite("Late learners", ("modular",), 20, 40),
    "fmnist": Suite("Fashion-MNIST, 10 epochs", ("fmnist",), 10, 40),
    "lcbench": Suite("LCBench", tuple(LCBENCH), 20, 5, ("yahpo", "lcbench/model.onnx")),
    "xgboost": Suite("XGBoost", tuple(XGBOOST), 10, 5, ("yahpo", "rbv2_xgboost/model.onnx")),
}


@cache
def load_task(suite: str, name: str, folders: Folders) -> Task:
    if suite in GENERATED:
        return Generated(int(name), nameless=suite == "nameless").with_references()
    if (needs := SUITES[suite].needs) is None:
        return our_table(name)
    folder = getattr(folders, needs[0])
    if suite == "recorded":
        return recorded_table(folder, name)
    if suite == "lcbench":
        return LCBench(folder, name, *LCBENCH[name])
    return XGBoost(folder, name, *XGBOOST[name])


def seed_for(suite: str, name: str, repeat: int) -> int:
    """A seed of its own for each task, or one lucky start would count once a task."""
    return 10_000 * repeat + SUITES[suite].tasks.index(name)


def require_data(parser: argparse.ArgumentParser, folders: Folders, suite: str) -> None:
    if (needs := SUITES[suite].needs) is None:
        return
    option, file = needs
    folder = getattr(folders, option)
    if folder is None or not (folder / file).is_file():
        parser.error(f"the {suite} suite needs --{option} FOLDER, a folder that holds {file}")
