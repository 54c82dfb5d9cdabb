"""The space-filling sequence that comes before the model."""

from functools import lru_cache

import numpy as np
from scipy.stats import qmc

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
