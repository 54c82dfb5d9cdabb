"""Measure the median and the best score of each live task, which set the scale of its regret."""

import numpy as np
from scipy.optimize import differential_evolution

from benchmarks.suites.live import LIVE, Live


def reference_scores(task: Live) -> tuple[float, float]:
    """The median of 400 random runs, and the best after evolving the top 30 of them 25 times."""
    points = np.random.default_rng(0).random((400, len(task.space)))
    scores = np.array([task.score_at(point) for point in points])
    evolved = differential_evolution(
        lambda point: -task.score_at(point),
        [(0, 1)] * len(task.space),
        init=points[np.argsort(-scores)[:30]],
        maxiter=25,
        tol=0,
        polish=False,
        rng=0,
    )
    return float(np.median(scores)), -float(evolved.fun)


if __name__ == "__main__":
    for name, task in LIVE.items():
        print(name, *(f"{score:.4f}" for score in reference_scores(task)), flush=True)
