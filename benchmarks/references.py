"""Measure each generated task's median, best score and mean cost, which set the scale of regret.

The Sobol runs are kept as a corpus for ``benchmarks.fit_prior``. The same command again resumes.
"""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from scipy.stats import qmc

from benchmarks.suites.generated import PUBLISHED_SEEDS, REFERENCES, TUNING_SEEDS, Generated
from benchmarks.suites.trade_offs import BEST_VOLUMES, widths
from optuna_caboil.models.front import undominated

_CORPUS = Path("results/corpus")
_SOBOL_RUNS = 256
_PARENTS, _CHILDREN = 6, 30
_STEP_SIZES = (0.2, 0.15, 0.1, 0.07, 0.05)


def corpus(seed: int) -> dict[str, np.ndarray]:
    """A task's Sobol runs: ``points`` in the unit cube, their ``curves`` and their ``costs``."""
    path = _CORPUS / f"{seed}.npz"
    if not path.exists():
        task = Generated(seed)
        points = qmc.Sobol(len(task.space), rng=seed).random(_SOBOL_RUNS)
        curves, costs = np.full((len(points), task.steps), np.nan), np.zeros(len(points))
        for row, point in enumerate(points):
            scores, paid, _ = zip(*task.run(task.config_at(point)), strict=True)
            curves[row, : len(scores)], costs[row] = scores, paid[-1] * task.steps / len(paid)
        _CORPUS.mkdir(parents=True, exist_ok=True)
        np.savez(path, points=points, curves=curves, costs=costs)
    return dict(np.load(path))


def final_scores(curves: np.ndarray) -> np.ndarray:
    return np.fmax.reduce(curves, axis=1, initial=Generated.no_score)


def reference(seed: int) -> list[float]:
    """The best score is that after five rounds of mutating the best runs so far."""
    task, runs, rng = Generated(seed), corpus(seed), np.random.default_rng(seed)
    points, scores = runs["points"], final_scores(runs["curves"])
    median = np.median(scores)
    for size in _STEP_SIZES:
        parents = points[rng.choice(np.argsort(-scores)[:_PARENTS], _CHILDREN)]
        children = rng.normal(parents, size).clip(0, 1)
        points = np.vstack([points, children])
        scores = np.append(scores, [task.score_of(task.config_at(child)) for child in children])
    return [round(float(number), 4) for number in (median, scores.max(), runs["costs"].mean())]


def best_volume(seed: int) -> float:
    """For two objectives: that of the front after as many rounds of mutating its runs."""
    trade, runs, rng = widths(seed), corpus(seed), np.random.default_rng(seed)
    task, points, scores = Generated(seed), runs["points"], final_scores(runs["curves"])

    def sizes() -> np.ndarray:
        return np.log([task.config_at(point)["width"] for point in points])

    for size in _STEP_SIZES:
        front = undominated(np.column_stack([scores, -sizes()]))
        children = rng.normal(points[rng.choice(front, 2 * _CHILDREN)], size).clip(0, 1)
        points = np.vstack([points, children])
        scores = np.append(scores, [task.score_of(task.config_at(child)) for child in children])
    return round(trade.volume(np.column_stack([scores, sizes()])), 5)


def fill(path: Path, seeds: Iterable[int], measure: Callable[[int], object]) -> None:
    known = json.loads(path.read_text())
    for seed in seeds:
        if str(seed) not in known:
            known[str(seed)] = measure(seed)
            path.write_text(json.dumps(known).replace(', "', ',\n "') + "\n")
            print(seed, known[str(seed)], flush=True)


if __name__ == "__main__":
    all_seeds = (*TUNING_SEEDS, *PUBLISHED_SEEDS)
    fill(REFERENCES, all_seeds, reference)
    fill(BEST_VOLUMES, (seed for seed in all_seeds if not Generated(seed).fine_tunes), best_volume)
