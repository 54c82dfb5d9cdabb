"""Measure each drawn task's median, best score and mean cost, which set the scale of regret.

The Sobol runs are kept as a corpus for ``benchmarks.fit_prior``. The same command again resumes.
"""

import json
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from scipy.stats import qmc

from benchmarks.suites import SUITES, boosting, own_values
from benchmarks.suites.boosting import Boosting
from benchmarks.suites.drawn import Drawn
from benchmarks.suites.generated import REFERENCES, Generated
from benchmarks.suites.own_values import OwnValues
from benchmarks.suites.trade_offs import BEST_VOLUMES, widths
from optuna_caboil.models.front import undominated

_CORPUS = Path("results/corpus")
_SOBOL_RUNS, _FEWER_SOBOL_RUNS = 256, 64
_RATES = np.geomspace(1e-3, 3, 22)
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


def climbed(task: Drawn, points: np.ndarray, scores: np.ndarray, children: int) -> float:
    """The best score after five rounds of mutating the best runs so far."""
    rng = np.random.default_rng(task.seed)
    for size in _STEP_SIZES:
        parents = points[rng.choice(np.argsort(-scores)[:_PARENTS], children)]
        mutants = rng.normal(parents, size).clip(0, 1)
        points = np.vstack([points, mutants])
        scores = np.append(scores, [task.score_of(task.config_at(point)) for point in mutants])
    return scores.max()


def of_generated(seed: int) -> list[float]:
    runs = corpus(seed)
    scores = final_scores(runs["curves"])
    best = climbed(Generated(seed), runs["points"], scores, _CHILDREN)
    return _rounded(np.median(scores), best, runs["costs"].mean())


def of_own_values(seed: int) -> list[float]:
    """The best rate beside the usual values, and the best score within the widest ranges."""
    task = OwnValues(seed)
    sweep = [task.score_of(task.values | {"learning_rate": rate}, 0) for rate in _RATES]
    task.misjudge(best_rate := _RATES[np.argmax(sweep)])
    widest = task.with_ranges(100)
    points = qmc.Sobol(len(widest.space), rng=seed).random(_FEWER_SOBOL_RUNS)
    scores = np.array([widest.score_of(widest.config_at(point)) for point in points])
    best = max(*sweep, task.score_of(task.values), climbed(widest, points, scores, _CHILDREN))
    return [float(f"{best_rate:.3g}"), *_rounded(best)]


def of_boosting(seed: int) -> list[float]:
    task = Boosting(seed)
    points = qmc.Sobol(len(task.space), rng=seed).random(_FEWER_SOBOL_RUNS)
    runs = [list(task.run(task.config_at(point))) for point in points]
    scores = np.array([max(step.score for step in run) for run in runs])
    best = climbed(task, points, scores, _CHILDREN // 2)
    return _rounded(np.median(scores), best, float(np.mean([run[-1].cost for run in runs])))


def _rounded(*numbers: float) -> list[float]:
    return [round(float(number), 4) for number in numbers]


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
    known = json.loads(path.read_text()) if path.exists() else {}
    for seed in seeds:
        if str(seed) not in known:
            known[str(seed)] = measure(seed)
            path.write_text(json.dumps(known).replace(', "', ',\n "') + "\n")
            print(seed, known[str(seed)], flush=True)


def _seeds(suite: str) -> list[int]:
    return [int(task) for twin in (f"{suite}-tuning", suite) for task in SUITES[twin].tasks]


if __name__ == "__main__":
    fill(REFERENCES, _seeds("generated"), of_generated)
    fill(own_values.REFERENCES, _seeds("own-values"), of_own_values)
    fill(boosting.REFERENCES, _seeds("boosting"), of_boosting)
    fill(BEST_VOLUMES, (s for s in _seeds("generated") if not Generated(s).fine_tunes), best_volume)
