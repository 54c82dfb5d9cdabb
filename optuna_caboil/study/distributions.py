"""Translates between Optuna's distributions and the search's axes."""

import math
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


def to_axis(distribution: BaseDistribution) -> Axis:
    if isinstance(distribution, CategoricalDistribution):
        choices = distribution.choices
        return Axis(0, len(choices) - 1, step=1, categorical=True, choices=choices)
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    return Axis(distribution.low, distribution.high, distribution.log, distribution.step)


def spanning_axis(distributions: Sequence[BaseDistribution]) -> Axis:
    """The last distribution's axis, widened to the others: a range may depend on a choice."""
    axis = to_axis(distributions[-1])
    alike = [
        other
        for other in map(to_axis, distributions)
        if (other.log, other.step, other.categorical) == (axis.log, axis.step, False)
    ]
    if axis.categorical:
        return axis
    return replace(axis, low=min(a.low for a in alike), high=max(a.high for a in alike))


def fixed_axis(value: float) -> Axis:
    return Axis(value, value)


def to_param(value: float, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, IntDistribution):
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
