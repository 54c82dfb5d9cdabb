"""What each trial of a study cost: the one rule that models, budgets and reports share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import keys


def as_cost(value: Any) -> float | None:
    """The value as a float, or None unless it is a finite, non-negative scalar."""
    if isinstance(value, str | bytes | bool):
        return None
    try:
        cost = float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None
    return cost if 0 <= cost < math.inf else None


def supplies_cost(trial: FrozenTrial) -> bool:
    """Whether the objective set this trial's ``cost``, to a valid value or not."""
    # A waiting retry holds the attributes of the trial that it repeats.
    if trial.state == TrialState.WAITING or keys.COST not in trial.user_attrs:
        return False
    source = trial.user_attrs.get(keys.COST_SOURCE)
    if source == keys.UNKNOWN:
        # Attributes cannot be deleted, so a retry's inherited cost is overwritten with zero.
        return as_cost(trial.user_attrs[keys.COST]) != 0
    return source != keys.FROM_CLOCK


def supplied_cost(trial: FrozenTrial) -> float | None:
    return as_cost(trial.user_attrs[keys.COST]) if supplies_cost(trial) else None


def clocked_cost(trial: FrozenTrial) -> float | None:
    """A finished trial's seconds, where they are known."""
    attrs = trial.user_attrs
    if not trial.state.is_finished():
        return None
    if attrs.get(keys.COST_SOURCE) == keys.FROM_CLOCK:
        return as_cost(attrs.get(keys.COST))
    # A trial that our sampler began but never ended lost its worker: its duration includes the
    # time until somebody noticed.
    if keys.THINK_SECONDS in attrs or trial.duration is None:
        return None
    seconds = trial.duration.total_seconds()
    return seconds if seconds > 0 else None


class Charge(NamedTuple):
    """What one trial says of its cost, which no longer changes once it has ended."""

    supplied: bool
    amount: float | None

    @classmethod
    def of(cls, trial: FrozenTrial) -> "Charge":
        if supplies_cost(trial):
            return cls(True, supplied_cost(trial))
        return cls(False, clocked_cost(trial))


def counted(charges: Sequence[Charge]) -> list[float | None]:
    """Once any objective has supplied a cost, only those count: seconds are another unit."""
    any_supplied = any(charge.supplied for charge in charges)
    return [amount if supplied == any_supplied else None for supplied, amount in charges]


def trial_costs(trials: Sequence[FrozenTrial]) -> list[float | None]:
    """The cost of each of a study's trials, or None where it is unknown.

    A running trial counts with the cost that it has supplied so far.
    """
    return counted([Charge.of(trial) for trial in trials])


def total_cost(trials: Iterable[FrozenTrial]) -> float:
    """The summed cost of a study's trials, in whatever state."""
    return math.fsum(cost for cost in trial_costs(list(trials)) if cost is not None)
