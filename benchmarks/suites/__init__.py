"""The benchmark suites, in the order in which they count: real training before surrogates."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from benchmarks.suites.boosting import Boosting
from benchmarks.suites.drawn import PUBLISHED_SEEDS, TUNING_SEEDS
from benchmarks.suites.generated import Generated
from benchmarks.suites.own_values import OwnValues
from benchmarks.suites.smooth import Smooth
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
    draw: Callable[[int], Task] | None = None  # If its tasks are seeds.


def _drawn(
    name: str, title: str, draw: Callable[[int], Task], *, tasks: int, budget: int, seeds: int
) -> dict[str, Suite]:
    """The suite whose figures are published, and its twin of other tasks to tune on."""
    published, tuning = (tuple(map(str, own[:tasks])) for own in (PUBLISHED_SEEDS, TUNING_SEEDS))
    return {
        name: Suite(title, published, budget, seeds, draw=draw),
        f"{name}-tuning": Suite(f"{title}, to tune on", tuning, budget, seeds, draw=draw),
    }


def _generated(seed: int) -> Task:
    return Generated(seed).with_references()


def _nameless(seed: int) -> Task:
    return Generated(seed, nameless=True).with_references()


def _own_values(seed: int) -> Task:
    return OwnValues(seed).with_references()


def _boosting(seed: int) -> Task:
    return Boosting(seed).with_references()


SUITES = {
    **_drawn("generated", "Generated tasks", _generated, tasks=32, budget=20, seeds=5),
    **_drawn("nameless", "Meaningless names", _nameless, tasks=32, budget=10, seeds=3),
    **_drawn("own-values", "The user's own values", _own_values, tasks=24, budget=10, seeds=3),
    **_drawn("boosting", "Boosting", _boosting, tasks=12, budget=15, seeds=3),
    **_drawn("long", "Long searches", _generated, tasks=16, budget=100, seeds=2),
    **_drawn("smooth", "Smooth functions", Smooth, tasks=8, budget=200, seeds=2),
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
    if draw := SUITES[suite].draw:
        return draw(int(name))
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
