"""Translates between Optuna's distributions and the search's axes."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from optuna_caboil.models.space import Axis

_RECENT = 6  # Trials.
_EDITS = 4
_LARGEST_EXACT = 2**53


def to_axis(distribution: BaseDistribution) -> Axis:
    if isinstance(distribution, CategoricalDistribution):
        choices = distribution.choices
        return Axis(0, len(choices) - 1, step=1, categorical=True, choices=choices)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return Axis(distribution.low, distribution.high, distribution.log, distribution.step)


class AskedRanges:
    """The distributions that one parameter was asked with, and the axis that spans them."""

    def __init__(self) -> None:
        self._recent: deque[BaseDistribution] = deque(maxlen=_RECENT)
        self._widest: list[Axis] = []
        self._changes = 0

    @property
    def latest(self) -> BaseDistribution:
        return self._recent[-1]

    def add(self, distribution: BaseDistribution) -> None:
        if not self._recent or distribution != self.latest:
            self._changes += 1
            self._widest = [_spanning([*self._widest, to_axis(distribution)])]
        self._recent.append(distribution)

    @property
    def axis(self) -> Axis:
        """An edited range replaces the old one. One that keeps changing depends on other values."""
        if 1 < self._changes <= _EDITS:
            return _spanning(list(map(to_axis, self._recent)))
        return self._widest[0]


def _spanning(axes: Sequence[Axis]) -> Axis:
    """The last axis, widened to the others of its kind."""
    axis = axes[-1]
    if axis.categorical:
        return axis
    alike = [a for a in axes if (a.log, a.step, a.categorical) == (axis.log, axis.step, False)]
    return replace(axis, low=min(a.low for a in alike), high=max(a.high for a in alike))


def to_param(value: float, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, IntDistribution) and abs(value) >= _LARGEST_EXACT:
        # A float cannot hold every integer of a range such as a 64-bit seed's.
        return max(distribution.low, min(round(value), distribution.high))
    return distribution.to_external_repr(
        value if isinstance(distribution, FloatDistribution) else round(value)
    )


def nearest_param(param: Any, distribution: BaseDistribution, otherwise: float) -> Any:
    """What the distribution has nearest to a value, or else at the unit coordinate given."""
    axis = to_axis(distribution)
    value = axis.value_of(param)
    if math.isnan(value):
        value = float(axis.from_unit(np.array(otherwise)))
    elif axis.step:
        value = float(axis.from_unit(axis.to_unit(np.array(value))))
    return to_param(min(max(value, axis.low), axis.high), distribution)
