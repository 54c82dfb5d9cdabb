"""BOIL's way to turn learning curves into the utility model's observations."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from optuna_caboil.models.augmentation import MAX_ADDED, earlier_steps
from optuna_caboil.models.kernel import Kernel, Points

_MIDPOINT_RANGE = (-2.0, 3.0)
_GROWTH_RANGE = (0.5, 2.0)


class Trace(NamedTuple):
    """A run's scores by position."""

    positions: np.ndarray
    scores: np.ndarray


class Observed(NamedTuple):
    """Runs to be modelled: their ``(r, d)`` features, ``(r,)`` numbers and warped traces."""

    x: np.ndarray
    numbers: np.ndarray
    traces: Sequence[Trace]

    def points(self, picks: Sequence[Sequence[int]]) -> Points:
        """The model inputs for the given indices into each trace."""
        owners = np.repeat(np.arange(len(picks)), [len(pick) for pick in picks])
        positions = [
            t.positions[i] for t, pick in zip(self.traces, picks, strict=True) for i in pick
        ]
        return Points.at(self.x[owners], np.array(positions), self.numbers[owners])


def sigmoid_shape(params: Tensor) -> tuple[Tensor, Tensor]:
    """The midpoint and growth that two unbounded parameters stand for."""
    midpoint, growth = (
        low + (high - low) * share
        for (low, high), share in zip(
            (_MIDPOINT_RANGE, _GROWTH_RANGE), params.sigmoid(), strict=True
        )
    )
    return midpoint, growth


def compress(positions: Tensor, scores: Tensor, midpoint: Tensor, growth: Tensor) -> Tensor:
    """BOIL's compression of every prefix of ``(r, t)`` curves: a mean with sigmoid weights.

    ``w = 1 / (1 + exp(-growth (s - midpoint)))``, with a full run spanning ``s`` in [-6, 6].
    Dividing by the weights' sum keeps the result free of the scores' sign and offset.
    """
    weights = torch.sigmoid(growth * (12 * positions - 6 - midpoint))
    return (weights * scores).cumsum(-1) / weights.cumsum(-1)


class SigmoidCompression:
    """BOIL's summary (Nguyen et al. 2020): learnt compression, augmented with earlier steps."""

    n_params = 2

    def __init__(self) -> None:
        # By run number and curve length, most informative first.
        self.added: dict[str, list[int]] = {}

    def pick(self, observed: Observed, kernel: Kernel, room: int) -> list[list[int]]:
        """For each trace, the indices to observe: its last, and up to ``room`` more in all."""
        lengths = [len(trace.positions) for trace in observed.traces]
        keys = [f"{run}:{length}" for run, length in zip(observed.numbers, lengths, strict=True)]
        each = min(MAX_ADDED, room // max(1, sum(length > 1 for length in lengths)))
        self.added = {key: self.added[key] for key in keys if key in self.added}
        picks = [
            [length - 1, *self.added.get(key, [])[:each]]
            for key, length in zip(keys, lengths, strict=True)
        ]
        for index, key in enumerate(keys):
            if key in self.added or lengths[index] == 1 or each == 0:
                continue
            offered: list[Sequence[int]] = [[] for _ in keys]
            offered[index] = range(lengths[index] - 1)
            added = earlier_steps(kernel, observed.points(picks), observed.points(offered), each)
            self.added[key] = added
            picks[index] += added
        return picks

    def targets(self, observed: Observed, picks: list[list[int]]) -> Callable[[Tensor], Tensor]:
        """The targets at ``picks``, as a function of the sigmoid's parameters."""
        padded = np.zeros((2, len(picks), max(len(trace.positions) for trace in observed.traces)))
        for row, trace in enumerate(observed.traces):
            padded[:, row, : len(trace.positions)] = trace.positions, trace.scores
        positions, scores = torch.from_numpy(padded)
        # The first step maps to the start of the sigmoid's span.
        start = min(float(positions[:, 0].min()), 0.5)
        positions = (positions - start) / (1 - start)
        rows = torch.tensor([row for row, pick in enumerate(picks) for _ in pick])
        columns = torch.tensor([index for pick in picks for index in pick])
        return lambda params: compress(positions, scores, *sigmoid_shape(params))[rows, columns]
