"""Two ways to turn learning curves into the utility model's observations."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from optuna_caboil.models.augmentation import MAX_ADDED, earlier_steps
from optuna_caboil.models.kernel import EARLY_POSITION, Kernel, Points
from optuna_caboil.policy.runs import Trace

_MIDPOINT_RANGE = (-2.0, 3.0)
_GROWTH_RANGE = (0.5, 2.0)


class Observed(NamedTuple):
    """Runs to be modelled: their ``(r, d)`` features, ``(r,)`` numbers and warped traces."""

    x: Tensor
    numbers: np.ndarray
    traces: Sequence[Trace]

    def points(self, picks: Sequence[Sequence[int]]) -> Points:
        """The model inputs for the given indices into each trace."""
        owners = np.repeat(np.arange(len(picks)), [len(pick) for pick in picks])
        positions = [
            t.positions[i] for t, pick in zip(self.traces, picks, strict=True) for i in pick
        ]
        return Points.at(
            self.x[torch.from_numpy(owners)], np.array(positions), self.numbers[owners]
        )


class Summary(Protocol):
    n_params: int

    def pick(self, observed: Observed, kernel: Kernel, room: int) -> list[list[int]]:
        """For each trace, the indices to observe: its last, and up to ``room`` more in all."""

    def targets(self, observed: Observed, picks: list[list[int]]) -> Callable[[Tensor], Tensor]:
        """The targets at ``picks``, as a function of the summary's parameters."""


def landmarks(positions: np.ndarray) -> list[int]:
    """A curve's last index, its first that is not too early to matter, and one between."""
    last = len(positions) - 1
    if last == 0:
        return [0]
    first = min(int(np.searchsorted(positions, EARLY_POSITION * 0.999)), last)
    middle = int(np.searchsorted(positions, np.sqrt(positions[first] * positions[last]) * 0.999))
    return list(dict.fromkeys([last, first, middle]))


class BestSoFar:
    """A curve at a step is what the run would have returned had it ended there."""

    n_params = 0

    def pick(self, observed: Observed, kernel: Kernel, room: int) -> list[list[int]]:
        picks = [landmarks(trace.positions) for trace in observed.traces]
        # Long runs come first, as they show how early scores relate to late ones.
        for index in np.argsort([-trace.positions[-1] for trace in observed.traces], kind="stable"):
            picks[index] = picks[index][: 1 + room]
            room -= len(picks[index]) - 1
        return picks

    def targets(self, observed: Observed, picks: list[list[int]]) -> Callable[[Tensor], Tensor]:
        values = [
            t.standing[i] for t, pick in zip(observed.traces, picks, strict=True) for i in pick
        ]
        targets = torch.tensor(values, dtype=torch.float64)
        return lambda params: targets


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
        self._added: dict[tuple[int, int], list[int]] = {}

    def pick(self, observed: Observed, kernel: Kernel, room: int) -> list[list[int]]:
        lengths = [len(trace.positions) for trace in observed.traces]
        keys = list(zip(observed.numbers.tolist(), lengths, strict=True))
        each = min(MAX_ADDED, room // max(1, sum(length > 1 for length in lengths)))
        self._added = {key: self._added[key] for key in keys if key in self._added}
        picks = [[key[1] - 1, *self._added.get(key, [])[:each]] for key in keys]
        for index, key in enumerate(keys):
            if key in self._added or key[1] == 1 or each == 0:
                continue
            offered: list[Sequence[int]] = [[] for _ in keys]
            offered[index] = range(key[1] - 1)
            added = earlier_steps(kernel, observed.points(picks), observed.points(offered), each)
            self._added[key] = added
            picks[index] += added
        return picks

    def targets(self, observed: Observed, picks: list[list[int]]) -> Callable[[Tensor], Tensor]:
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
