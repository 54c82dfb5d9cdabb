"""What each trial of a study cost: the one rule that models, budgets and reports share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import keys
from optuna_caboil.study.reports import steps_of
from optuna_caboil.study.resumption import continued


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


def _steps_trained(trial: FrozenTrial) -> float:
    steps = steps_of(trial)
    if continued(trial) is None or not steps:
        return max(steps, default=0) + (0 in steps)
    # It is taken to have begun one of its usual gaps before its first report.
    return (max(steps) - min(steps)) * len(steps) / (len(steps) - 1) if len(steps) > 1 else 1


def summed(amounts: Sequence[float | None]) -> float | None:
    """What a run's trials cost together. A trial that lost its worker may have left no cost."""
    known = [amount for amount in amounts if amount is not None]
    return math.fsum(known) if amounts[-1] is not None else None


class Charge(NamedTuple):
    """What one trial says of its cost, which no longer changes once it has ended."""

    supplied: bool
    amount: float | None
    steps: float
    ended_early: bool
    predicted: float | None  # For a full run, if the study's costs were supplied ones by then.

    @classmethod
    def of(cls, trial: FrozenTrial) -> "Charge":
        supplied, attrs = supplies_cost(trial), trial.user_attrs
        in_unit = attrs.get(keys.COST_SOURCE) == keys.UNKNOWN
        return cls(
            supplied,
            supplied_cost(trial) if supplied else clocked_cost(trial),
            steps=_steps_trained(trial),
            ended_early=trial.state in (TrialState.PRUNED, TrialState.FAIL),
            predicted=as_cost(attrs.get(keys.PREDICTED_COST)) if in_unit else None,
        )


class Tally(NamedTuple):
    """Each trial's cost as it was paid, or None, and an estimate where that is missing."""

    paid: list[float | None]
    estimated: list[float | None]

    @property
    def costs(self) -> list[float | None]:
        return [guess if paid is None else paid for paid, guess in zip(*self, strict=True)]

    @property
    def total(self) -> float:
        return math.fsum(cost for cost in self.costs if cost is not None)

    @property
    def has_estimates(self) -> bool:
        return any(self.estimated)


def tally(charges: Sequence[Charge]) -> Tally:
    """Once any objective has supplied a cost, only those count: seconds are another unit.

    An objective that sets its cost at the end sets none for a run that ends early, which was not
    free. It is charged by its steps, at its predicted price or else at that of the other runs.
    """
    any_supplied = any(charge.supplied for charge in charges)
    paid = [charge.amount if charge.supplied == any_supplied else None for charge in charges]
    unpaid = [any_supplied and charge.ended_early and not charge.supplied for charge in charges]
    priced = [(c.amount, c.steps) for c in charges if c.supplied and c.amount and c.steps]
    if not priced or not any(unpaid):
        return Tally(paid, [None] * len(charges))
    amounts, steps = zip(*priced, strict=True)
    usual_price, full_steps = math.fsum(amounts) / sum(steps), max(steps)

    def estimate(charge: Charge) -> float | None:
        price = charge.predicted / full_steps if charge.predicted else usual_price
        return price * charge.steps or None

    return Tally(
        paid, [estimate(c) if owes else None for c, owes in zip(charges, unpaid, strict=True)]
    )
