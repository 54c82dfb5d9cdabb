"""The search space as a unit cube, in which NaN marks a parameter that is not asked for."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

import numpy as np

from optuna_caboil.models.kinds import Kind, kind_of

# Old trials may lie far outside a range that has since been narrowed.
_UNIT_LIMITS = (-2.0, 3.0)
_kind_of = lru_cache(maxsize=1024)(kind_of)


@dataclass(frozen=True)
class Axis:
    """One parameter's range. The values of a categorical parameter are its choices' indices."""

    low: float
    high: float
    log: bool = False
    step: float | None = None
    categorical: bool = False
    choices: Sequence[Any] = field(default=(), compare=False)
    kind: Kind | None = field(default=None, compare=False)
    own: float = field(default=math.nan, compare=False)  # The user's value.

    def named(self, name: str, neighbours: Sequence[str] = (), own: Any = math.nan) -> "Axis":
        """The same range, with what its name tells and with the user's own value."""
        sample = next(iter(self.choices), (self.low + self.high) / 2)
        kind = (
            _kind_of(name, tuple(neighbours), sample) if isinstance(sample, int | float) else None
        )
        return replace(self, kind=kind, own=self.value_of(own))

    @cached_property
    def start(self) -> float:
        """The unit coordinate of the user's value, or else of a usual one, or else the middle."""
        value = self.own
        if math.isnan(value) and self.kind and self.kind.usual is not None:
            value = self.value_of(self.kind.usual)
        if math.isnan(value):
            return 0.5
        return float(self.to_unit(np.clip(value, self.low, self.high)))

    @property
    def size(self) -> float:
        if self.low == self.high:
            return 1
        return round((self.high - self.low) / self.step) + 1 if self.step else math.inf

    @property
    def decades(self) -> float:
        """The factors of ten that it spans. Infinite if that cannot be said."""
        is_positive = self.low > 0 and not self.categorical
        return math.log10(self.high / self.low) if is_positive else math.inf

    def to_unit(self, values: np.ndarray) -> np.ndarray:
        start, end = self._ends()
        if start == end:
            return np.where(np.isnan(values), np.nan, 0.5)
        scaled = np.log(np.maximum(values, 1e-300)) if self.log else values
        return ((scaled / 2 - start / 2) / (end / 2 - start / 2)).clip(*_UNIT_LIMITS)

    def from_unit(self, units: np.ndarray) -> np.ndarray:
        """The nearest values that the parameter can take."""
        start, end = self._ends()
        values = start * (1 - units) + end * units
        if self.log:
            values = np.exp(values)
        if self.step:
            values = self.low + np.round((values - self.low) / self.step) * self.step
        return values.clip(self.low, self.high)

    def value_of(self, param: Any) -> float:
        """A parameter as the user sees it, as a value in this range or not; NaN if it is none."""
        if self.categorical:
            return self.choices.index(param) if param in self.choices else math.nan
        return float(param) if isinstance(param, Real) else math.nan

    def param_of(self, value: float) -> Any:
        return self.choices[round(value)] if self.categorical else value

    def units_from(self, other: "Axis", units: np.ndarray) -> np.ndarray:
        """Convert coordinates on another range of the same parameter, of whatever kind."""
        if other == self and other.choices == self.choices:
            return units
        asked = ~np.isnan(units)
        values = np.full(len(units), np.nan)
        theirs = other.from_unit(units[asked])
        if self.categorical or other.categorical:
            theirs = np.array([self.value_of(other.param_of(value)) for value in theirs.tolist()])
        values[asked] = theirs
        return self.to_unit(values)

    def _ends(self) -> tuple[float, float]:
        # Half a step of margin gives the end values as much of the cube as the others.
        margin = (self.step or 0) / 2
        start, end = self.low - margin, self.high + margin
        return (math.log(start), math.log(end)) if self.log else (start, end)


class Space:
    """Named axes, one of which may be the fidelity: the length of a run.

    Args:
        own: The user's own values of some of the parameters.
    """

    def __init__(
        self,
        axes: Mapping[str, Axis],
        fidelity: str | None = None,
        own: Mapping[str, Any] | None = None,
    ) -> None:
        self.names, own = list(axes), own or {}
        self.axes = {n: a.named(n, self.names, own.get(n, math.nan)) for n, a in axes.items()}
        self.start = np.array([axis.start for axis in self.axes.values()])
        self.fidelity = fidelity if fidelity in axes else None
        self.config_columns = [i for i, name in enumerate(axes) if name != self.fidelity]
        configured = [axis for name, axis in axes.items() if name != self.fidelity]
        widths = [int(axis.size) if axis.categorical else 1 for axis in configured]
        # Which parameter each feature belongs to: a parameter has one lengthscale.
        self.feature_groups = np.repeat(np.arange(len(widths)), widths)

    @cached_property
    def usual(self) -> np.ndarray:
        """Where a search would start if the user had given no values."""
        return np.array([replace(axis, own=math.nan).start for axis in self.axes.values()])

    @cached_property
    def rate(self) -> int | None:
        """The column of the learning rate, if one is searched over a decade or more."""
        column = self.first_of("learning_rate", "shrinkage")
        return column if column is None or self.axes[self.names[column]].decades >= 1 else None

    @property
    def has_slow_starts(self) -> bool:
        """Whether a parameter, such as a warm-up, holds a run back at first for a later gain."""
        return any(axis.kind and axis.kind.late_gain > 0 for axis in self.axes.values())

    @property
    def may_slow_a_run(self) -> set[str]:
        """The names of those, and of the parameters that may set a run's length."""
        kinds = {name: axis.kind for name, axis in self.axes.items() if axis.kind}
        return {name for name, kind in kinds.items() if kind.late_gain > 0 or kind.length_power}

    def first_of(self, *kinds: str) -> int | None:
        """The column of the first numeric parameter of one of these kinds."""
        axes = enumerate(self.axes.values())
        return next(
            (c for c, a in axes if a.kind and a.kind.name in kinds and not a.categorical), None
        )

    def config_of(self, params: Mapping[str, Any]) -> dict[str, float]:
        """The values of those parameters that the space has, moved into their ranges."""
        values = {n: axis.value_of(params[n]) for n, axis in self.axes.items() if n in params}
        return {
            name: min(max(value, self.axes[name].low), self.axes[name].high)
            for name, value in values.items()
            if not math.isnan(value)
        }

    def params_of(self, config: Mapping[str, float]) -> dict[str, Any]:
        return {name: self.axes[name].param_of(value) for name, value in config.items()}

    def to_units(self, configs: Sequence[Mapping[str, float]]) -> np.ndarray:
        """``(n, p)`` coordinates of configurations given by name."""
        units = np.empty((len(configs), len(self.axes)))
        for column, (name, axis) in enumerate(self.axes.items()):
            values = np.array([config.get(name, np.nan) for config in configs], dtype=float)
            units[:, column] = axis.to_unit(values)
        return units

    def features(self, units: np.ndarray) -> np.ndarray:
        """``(n, d)`` model inputs, centred, so that a parameter not asked for is zero."""
        blocks = [np.empty((len(units), 0))]
        for column in self.config_columns:
            axis, unit = self.axes[self.names[column]], units[:, column, None]
            if axis.categorical:
                chosen = np.floor(unit * axis.size) == np.arange(axis.size)
                # Two choices lie as far apart as the ends of a numeric range.
                blocks.append(chosen / math.sqrt(2))
            else:
                blocks.append(np.where(np.isnan(unit), 0.0, unit - 0.5))
        return np.concatenate(blocks, axis=1)

    def planned_positions(self, units: np.ndarray) -> np.ndarray:
        """``(n,)`` share of a full run that each point's fidelity stands for."""
        if self.fidelity is None:
            return np.ones(len(units))
        unit = units[:, self.names.index(self.fidelity)]
        return self.position_of(self.axes[self.fidelity].from_unit(np.nan_to_num(unit, nan=1.0)))

    def position_of(self, fidelities: np.ndarray) -> np.ndarray:
        assert self.fidelity is not None
        axis = self.axes[self.fidelity]
        origin = 0.0 if axis.low > 0 else axis.low - (axis.step or (axis.high - axis.low) / 50 or 1)
        return ((fidelities - origin) / (axis.high - origin)).clip(1e-9, 1.0)


def all_points(axes: Sequence[Axis], limit: int) -> np.ndarray | None:
    """Unit coordinates of every point of a finite space of at most ``limit`` points."""
    if math.prod(axis.size for axis in axes) > limit:
        return None
    levels = [axis.to_unit(np.linspace(axis.low, axis.high, int(axis.size))) for axis in axes]
    return np.array(list(itertools.product(*levels)))


def point_keys(units: np.ndarray) -> list[bytes]:
    """Hashable rows, equal for points that differ by rounding only."""
    rounded = np.rint(np.where(np.isnan(units), -9.0, units) * 1e7).astype(np.int64)
    return [row.tobytes() for row in rounded]
