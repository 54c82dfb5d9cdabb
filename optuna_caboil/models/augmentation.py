"""BOIL's augmentation: a run also shows every shorter run of the same configuration."""

import bisect
import math

import numpy as np
import torch
from torch import Tensor

from optuna_caboil.models.gp import GaussianProcess
from optuna_caboil.models.kernel import Kernel, Points

MAX_ADDED = 10
MAX_LOG_CONDITION = 15.0


def log_condition(matrix: Tensor) -> float:
    eigenvalues = torch.linalg.eigvalsh(matrix)
    return math.log(eigenvalues[-1] / eigenvalues[0]) if eigenvalues[0] > 0 else math.inf


def earlier_steps(kernel: Kernel, known: Points, offered: Points, limit: int) -> list[int]:
    """Indices of up to ``limit`` offered points, each the least certain given those before it.

    The list ends before the point that would take the log condition number of the kernel matrix
    past ``MAX_LOG_CONDITION``.
    """
    _, covariance = GaussianProcess(kernel, known, torch.zeros_like(known.time)).joint(offered)
    chosen: list[int] = []
    for _ in range(min(limit, len(offered.x))):
        variance = covariance.diagonal().clone()
        variance[chosen] = -math.inf
        index = int(variance.argmax())
        chosen.append(index)
        column = covariance[index]
        covariance = covariance - torch.outer(column, column) / (column[index] + kernel.noise)

    matrix = kernel.noisy(known.join(offered.take(np.array(chosen))))

    def too_many(count: int) -> bool:
        size = len(known.x) + count
        return log_condition(matrix[:size, :size]) > MAX_LOG_CONDITION

    if not too_many(len(chosen)):
        return chosen
    # A further point never lowers the condition number, so the limit can be bisected.
    return chosen[: bisect.bisect_left(range(1, len(chosen)), True, key=too_many)]
