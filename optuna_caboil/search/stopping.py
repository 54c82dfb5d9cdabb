"""Whether going on with a run buys less improvement per cost than starting another."""

import math

import numpy as np

from optuna_caboil.search.belief import Belief
from optuna_caboil.search.candidates import Candidates
from optuna_caboil.search.history import History
from optuna_caboil.search.kernel import EARLY_POSITION
from optuna_caboil.search.runs import Run
from optuna_caboil.search.strategies import best_new_run, full_length

# A run stops when its rate falls below this share of a new run's.
THRESHOLD = 0.5
_CHECK_GROWTH = 1.3
GUARD = True


def next_check(steps_done: float, full_steps: float) -> float:
    """Checks come at geometric steps: a curve says less and less that is new."""
    return max(steps_done * _CHECK_GROWTH, EARLY_POSITION * full_steps)


def is_protected(history: History, run: Run) -> bool:
    """Whether the run holds the best score, or is doing as well as the best run was by now."""
    leader = history.leader
    if run.violates:
        return False
    if leader is None or run.peak >= leader.peak:
        return True
    ours, theirs = history.trace(run), history.trace(leader)
    if not GUARD or theirs.positions[0] > ours.positions[-1]:
        return False
    return bool(ours.scores[-1] >= np.interp(ours.positions[-1], theirs.positions, theirs.scores))


def relative_rate(belief: Belief, run: Run, spent: float | None) -> float:
    """Expected improvement per remaining cost, as a share of the best new run's.

    Args:
        spent: The run's cost so far, if known in the unit of the other runs' costs.
    """
    history = belief.history
    if belief.best_log_rate is None:
        rng = np.random.default_rng(run.number)
        best_new_run(belief, Candidates(history, full_length(history.space), rng))
    assert belief.best_log_rate is not None
    units, position = history.units([run]), history.reached(run)
    if spent and belief.knows_cost:
        log_full_cost = math.log(spent) - math.log(position)
    else:
        log_full_cost = belief.cost(units).log_cost.mean.item()
    log_gain = belief.utility.log_improvement_of(run)
    log_gain += belief.feasibility.log_weight(belief.points(units)).item()
    log_rate = log_gain - log_full_cost - math.log1p(-position)
    return math.exp(min(log_rate - belief.best_log_rate, 50))
