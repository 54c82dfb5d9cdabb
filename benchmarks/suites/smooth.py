"""Smooth functions of two to eight parameters, without curves, noise or differences in cost."""

from collections.abc import Callable

import numpy as np
from scipy.stats import ortho_group

from benchmarks.suites.drawn import Config, Drawn, between
from benchmarks.suites.task import Step, Training


def _bowl(z: np.ndarray) -> float:
    return -float(z @ z)


def _hill(z: np.ndarray) -> float:
    return float(np.expm1(-6 * z @ z / len(z)))


def _bent_valley(z: np.ndarray) -> float:
    return -float(z[0] ** 2 + 5 * np.square(z[1:] - z[:-1] ** 2).sum())


def _ripples(z: np.ndarray) -> float:
    return -float((z**2 + 0.05 * (1 - np.cos(12 * z))).sum())


# Each is highest at the origin, where it is 0.
_SHAPES: tuple[Callable[[np.ndarray], float], ...] = (_bowl, _hill, _bent_valley, _ripples)


class Smooth(Drawn):
    """A seed draws where the top lies, and how the axes are turned and stretched."""

    best, unit, steps, no_score = 0.0, 1.0, 1, -np.inf

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng([seed, 3])
        size = int(rng.integers(2, 9))
        self.seed, self._shape = seed, _SHAPES[seed % len(_SHAPES)]
        self.space = {f"x{index}": between(0, 1, log=False) for index in range(size)}
        self._top = rng.uniform(0.1, 0.9, size)
        self._axes = ortho_group.rvs(size, random_state=rng) * 2 ** rng.uniform(-1, 1, size)
        scores = [self.score_of(self.config_at(point)) for point in rng.random((1000, size))]
        self.median = float(np.median(scores))

    def run(self, searched: Config, seed: int | None = None) -> Training:
        yield Step(self._shape((list(searched.values()) - self._top) @ self._axes), 1.0, True)
