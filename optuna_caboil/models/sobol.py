"""A space-filling sequence of points, for when there is no model to ask."""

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
