"""Whether going on with a run buys less improvement per cost than starting another."""

import math

import numpy as np

from optuna_caboil.models.kernel import EARLY_POSITION
from optuna_caboil.policy.belief import Belief
from optuna_caboil.policy.candidates import Candidates
from optuna_caboil.policy.history import History
from optuna_caboil.policy.runs import Run
from optuna_caboil.policy.strategies import full_length

THRESHOLDS = (0.05, 0.5)
_CHECK_GROWTH = 1.3


def next_check(steps_done: float, full_steps: float) -> float:
    """Checks come at geometric steps: a curve says less and less that is new."""
    return max(steps_done * _CHECK_GROWTH, EARLY_POSITION * full_steps)


def threshold(history: History) -> float:
    """A run stops when its rate falls below this share of a new run's. Short runs get leeway."""
    return float(np.interp(history.early_stop_saving, (0, 1), THRESHOLDS))


def holds_best(history: History, run: Run) -> bool:
    return not run.violates and (history.leader is None or run.peak >= history.leader.peak)


def _new_run_log_rate(belief: Belief, seed: int, by_our_sampler: bool) -> float:
    if belief.best_new_run is None:
        history = belief.history
        candidates = Candidates(history, full_length(history.space), np.random.default_rng(seed))
        # Another sampler will not start the best run by this model, so take a typical one.
        units = (
            candidates.maximise(belief.acquisition).units if by_our_sampler else candidates.sample()
        )
        belief.best_new_run = belief.assess(units)
    return belief.best_new_run.log_rate


def _log_remaining_cost(
    belief: Belief, units: np.ndarray, position: float, spent: float | None
) -> float:
    """By the cost model, which knows of start-up costs, corrected by what has been spent."""
    so_far, full = belief.log_costs_at(units, np.array([position, 1.0])).tolist()
    share_left = max(-math.expm1(min(so_far - full, 0)), (1 - position) / 10)
    surprise = math.log(spent) - so_far if spent and belief.knows_cost else 0
    return full + math.log(share_left) + surprise


def relative_rate(belief: Belief, run: Run, spent: float | None, by_our_sampler: bool) -> float:
    """Expected improvement per remaining cost, as a share of the best new run's.

    Args:
        spent: The run's cost so far, if known in the unit of the other runs' costs.
    """
    history = belief.history
    units = history.units([run])
    log_gain = belief.utility.log_improvement_of(run)
    log_gain += belief.feasibility.log_weight(belief.points(units)).item()
    log_rate = log_gain - _log_remaining_cost(belief, units, history.reached(run), spent)
    return math.exp(min(log_rate - _new_run_log_rate(belief, run.number, by_our_sampler), 50))
