"""Limits on other metrics than the one that is optimised."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optuna_caboil.tune.config.schema import Number, Schema
from optuna_caboil.tune.errors import BadKeyError

# Metrics are logged in float32, where a recall of 0.9 is 0.89999998.
_ROUNDING = 1e-7
_NOT_A_NUMBER = 1e30  # The excess of a metric that is NaN or infinite. Storages take finite ones.


class _Bounds(Schema):
    min: Number | None = None
    max: Number | None = None


@dataclass(frozen=True)
class Constraint:
    metric: str
    side: str  # "min" or "max".
    bound: float

    def __str__(self) -> str:
        return f"{self.metric} {'<=' if self.side == 'max' else '>='} {self.bound:g}"

    def excess(self, value: float) -> float:
        """By how much a value breaks the limit, as Optuna counts it: 0 or less if it does not."""
        excess = (value - self.bound) * (1 if self.side == "max" else -1)
        excess = excess if math.isfinite(excess) else _NOT_A_NUMBER
        return min(excess, 0.0) if excess <= _ROUNDING * abs(self.bound) else excess


def read_constraints(node: Mapping[str, Any], prefix: str = "") -> list[Constraint]:
    constraints = []
    for name, entry in node.items():
        metric, key = f"{prefix}{name}", f"constraints.{prefix}{name}"
        if isinstance(entry, dict) and entry and all(isinstance(e, dict) for e in entry.values()):
            constraints += read_constraints(entry, f"{metric}.")  # As an override nests a dot.
        elif entry is not None:
            bounds = _Bounds.read(key, entry) if isinstance(entry, dict) else _Bounds()
            if bounds.min is None and bounds.max is None:
                raise BadKeyError(key, f"expected {{max: N}} or {{min: N}}, got {entry!r}.")
            if bounds.min is not None and bounds.max is not None and bounds.min > bounds.max:
                raise BadKeyError(key, f"min ({bounds.min:g}) is above max ({bounds.max:g}).")
            given = bounds.model_dump(exclude_none=True)
            constraints += [Constraint(metric, side, bound) for side, bound in given.items()]
    return constraints
