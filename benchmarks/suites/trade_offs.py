"""Tasks with two objectives: a score to maximise, and a size to minimise."""

import csv
import json
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from optuna.trial import BaseTrial

from benchmarks.suites.generated import REFERENCES, Generated
from benchmarks.suites.tables import Table
from benchmarks.suites.task import Task
from optuna_caboil.models.front import undominated

BEST_VOLUMES = REFERENCES.with_name("volumes.json")
CORPORA = ("en-ja", "so-en", "zh-en")
_SEARCHED = ("bpe", "layers", "embed", "ffn", "heads", "lr")
_BEYOND = 0.1  # The corner lies this share of the sizes' range beyond the largest.


class TradeOff(NamedTuple):
    task: Task
    size: Callable[[BaseTrial], float]
    sizes: tuple[float, float]  # The least and the most.
    best_volume: float = math.nan

    def volume(self, points: np.ndarray) -> float:
        """The area that ``(n, 2)`` scores and sizes dominate, above the task's median score."""
        least, most = self.sizes
        gains = (points * (1, -1) + (-self.task.median, most + _BEYOND * (most - least))).clip(0)
        scores, savings = gains[undominated(gains)].T
        return float(scores @ np.diff(savings, prepend=0))


def widths(seed: int) -> TradeOff:
    """A generated task's score against the log of its width."""
    task = Generated(seed).with_references()
    sizes = math.log(task.space["width"]["low"]), math.log(task.space["width"]["high"])
    best = json.loads(BEST_VOLUMES.read_text()).get(str(seed), math.nan)
    return TradeOff(task, lambda trial: math.log(trial.params["width"]), sizes, best)


@cache
def translation(folder: Path, corpus: str) -> TradeOff:
    """Recorded Transformers: BLEU against the log of the decoding time."""
    with (folder / "translation.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["corpus"] == corpus]
    columns = (*_SEARCHED, "bleu", "decode_time", "updates")
    *x, bleu, seconds, updates = np.array([[float(row[c]) for row in rows] for c in columns])
    space = [
        {"name": name, "type": "float", "low": own.min(), "high": own.max(), "log": True}
        for name, own in zip(_SEARCHED, x, strict=True)
    ]
    table = Table(space, np.column_stack(x), list(bleu[:, None]), list(updates[:, None]))
    table.median, table.unit, sizes = float(np.median(bleu)), updates.mean(), np.log(seconds)
    trade = TradeOff(table, lambda trial: sizes[table.row_of(trial)], (sizes.min(), sizes.max()))
    return trade._replace(best_volume=trade.volume(np.column_stack([bleu, sizes])))
