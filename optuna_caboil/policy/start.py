"""The points that come before the model."""

from functools import lru_cache

import numpy as np
from scipy.stats import qmc

from optuna_caboil.models.space import Space

# Optuna reveals parameters one at a time, so the sequence comes in blocks of dimensions.
_BLOCK = 32


@lru_cache(maxsize=64)
def _sobol_block(seed: int, index: int, block: int) -> np.ndarray:
    engine = qmc.Sobol(_BLOCK, rng=np.random.default_rng([seed, block]))
    if index:
        engine.fast_forward(index)
    return engine.random(1)[0]


def sobol_coordinate(seed: int, index: int, dimension: int) -> float:
    """One coordinate of a scrambled Sobol sequence that all workers with this seed share."""
    return float(_sobol_block(seed, index, dimension // _BLOCK)[dimension % _BLOCK])


def sobol_point(seed: int, index: int, space: Space) -> np.ndarray:
    return np.array([sobol_coordinate(seed, index, column) for column in range(len(space.names))])


def first_point(seed: int, number: int, space: Space, reach: float) -> np.ndarray:
    """The centre, then pairs that face each other across it, ``reach`` to 1.5 times that away."""
    if number == 0:
        return np.full(len(space.names), 0.5)
    draws = sobol_point(seed, (number + 1) // 2, space)
    offsets = (np.sign(draws - 0.5) + draws - 0.5) * reach * (-1) ** number
    is_choice = [axis.categorical for axis in space.axes.values()]
    return np.where(is_choice, sobol_point(seed, number, space), 0.5 + offsets)
