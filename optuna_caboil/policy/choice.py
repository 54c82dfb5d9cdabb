"""What to run next, unless the sampler chooses run lengths.

The first of these that applies:

1. The stopped run that holds the best score, to its end: *resumed* if it can be, or else a *rerun*.
2. A *hedge*, a space-filling point that is never stopped, while no run has been seen to learn.
3. A paused run that has come to rank well enough to go on.
4. A space-filling *start* point, until two runs have finished or the user's prior is trusted. After
   an opening round of paused runs, one is enough.
5. A *challenger*, the maximum of the acquisition function, for a fixed share of the runs.
6. An *explorer*, the best of some random points.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from optuna_caboil.models.gp import GaussianProcess
from optuna_caboil.models.kernel import Points
from optuna_caboil.models.utility import SCORE_PRIORS, fit_scores, normal_ranks
from optuna_caboil.models.warp import Warp
from optuna_caboil.policy.belief import Learner
from optuna_caboil.policy.candidates import Candidates
from optuna_caboil.policy.forecast import final_scores
from optuna_caboil.policy.history import History
from optuna_caboil.policy.plans import Plan, Request
from optuna_caboil.policy.runs import Outcome, Role, Run
from optuna_caboil.policy.settings import Settings
from optuna_caboil.policy.stopping import OPENING_RUNS, due_to_go_on, pauses_are_cheap

_LONGEST_START = 12  # Under another pruner, hardly any run may finish.
_CHALLENGERS_MARGIN = 0.4  # Of the full margin, as they must also refine the best run.


@dataclass(frozen=True)
class Policy:
    """Every run aims at full length.

    Args:
        stops_runs: Whether our pruner is there to end those that fall short.
    """

    settings: Settings
    n_startup_trials: int | None
    stops_runs: bool
    refit_growth: ClassVar[float] = 1.4  # Refits are most of the think time.

    def plan(self, request: Request) -> Plan:
        request = request.at_full_length() if self.stops_runs else request
        history, candidates = request.history, request.candidates()
        if self.stops_runs and (stopped := wrongly_stopped(history)):
            return Plan(Role.LEADER, candidates.repeat(stopped.config), repeats=stopped.number)
        if self.stops_runs and hedge_is_due(history, self.settings):
            return Plan(Role.HEDGE, candidates.at(request.start()))
        paused = due_to_go_on(history, self.settings) if request.may_resume else None
        # With other values, as in a narrower range, it would have to be trained again.
        if paused and (same := candidates.repeat(paused.config)).is_at(paused.config):
            return Plan(Role.SEARCH, same, repeats=paused.number)
        if self._is_starting(request):
            return Plan(Role.START, candidates.at(request.start(), self._start_spread(history)))
        return self._plan_by_model(request, candidates)

    def blind_role(self, number: int) -> Role:
        return Role.HEDGE if self.stops_runs and number == OPENING_RUNS else Role.START

    def start_length(self, draw: float) -> float:
        return 1.0

    def fit_utility(self, history: History, learner: Learner) -> GaussianProcess:
        runs, scores = zip(*final_scores(history), strict=True)
        # Where the objective could not take a planned value, the plan is known to lead here too.
        rows = [(i, config) for i, run in enumerate(runs) for config in (run.config, run.planned)]
        owners, configs = zip(*(row for row in rows if row[1]), strict=True)
        x = history.space.features(history.space.to_units(configs))
        numbers = np.array([runs[owner].number for owner in owners])
        targets = np.array(scores)[list(owners)]
        # A forecast from a few steps is good for a rank only. Whole runs also tell by how much.
        is_forecast = self._can_stop(history) or any(r.outcome is Outcome.STOPPED for r in runs)
        return fit_scores(
            Points.at(x, np.ones(len(x)), numbers),
            normal_ranks(targets) if is_forecast else Warp(targets, targets)(targets),
            learner.fitter(history.space, SCORE_PRIORS, "scores"),
            sizes=(len(history.runs),),
        )

    def _can_stop(self, history: History) -> bool:
        return self.stops_runs and history.curves_rank_runs and history.has_curves

    def _is_starting(self, request: Request) -> bool:
        number, history = request.number, request.history
        if len(history.informative) < 2:
            return True
        if self.n_startup_trials is not None:
            return number < self.n_startup_trials
        needed = 1 if pauses_are_cheap(history, self.settings) else 2
        is_early = self.stops_runs and len(history.finished) < needed and number < _LONGEST_START
        return is_early and not (request.has_sources and request.belief().prior.is_trusted)

    def _start_spread(self, history: History) -> float:
        is_opening = self.n_startup_trials is None and pauses_are_cheap(history, self.settings)
        middle_learns = any(run.curve and run.curve.rises for run in history.informative)
        return self.settings.opening_spread if is_opening and middle_learns else 1.0

    def _plan_by_model(self, request: Request, candidates: Candidates) -> Plan:
        history, belief, settings = request.history, request.belief(), self.settings
        can_stop = self._can_stop(history)
        margin = settings.margin if can_stop else 0.0
        if request.lot < (settings.challengers if can_stop else settings.challengers_unpruned):
            score = partial(belief.acquisition, margin=_CHALLENGERS_MARGIN * margin)
            best = candidates.maximise(score, belief.prior.favourites())
            return Plan(Role.SEARCH, best, is_challenger=True)
        score = partial(belief.acquisition, margin=margin)
        return Plan(Role.SEARCH, candidates.best_of_few(score, settings.explorer_candidates))


def wrongly_stopped(history: History) -> Run | None:
    """The stopped run with the best score, if no run that may yet finish has reported as much."""
    if not history.curves_rank_runs:
        return None
    if any(run.repeats is not None and run.is_exempt for run in history.pending):
        return None
    # A run that could not be stopped and still ended early would do so again.
    stopped = [
        run
        for run in history.rivals
        if run.outcome is Outcome.STOPPED and run.curve and (run.is_paused or not run.is_exempt)
    ]
    leader = max(filter(history.is_feasible, stopped), key=lambda run: run.peak, default=None)
    if leader is None:
        return None
    dead = set(history.running) - set(history.pending)
    if any(
        run.curve.peak >= leader.peak and run not in dead and history.is_feasible(run)
        for run in history.rivals
        if run.curve and run.outcome is not Outcome.STOPPED
    ):
        return None
    # Until a run has finished, others are tried first. A probe has waited for just one.
    has_won = leader.role is Role.PROBE and len(history.rivals) > 1
    return leader if has_won or history.finished or _owes_a_finished_run(history) else None


def hedge_is_due(history: History, settings: Settings) -> bool:
    """Whether the next run must not be stopped, since early scores may say nothing."""
    if not history.finished:
        return _owes_a_finished_run(history)
    if not history.curves_rank_runs or history.learning_was_seen:
        return False
    full_run = float(np.median(history.weights(history.finished)))
    runs = history.ended_or_pending
    costs = np.where(
        [run.outcome is Outcome.RUNNING for run in runs], full_run, history.weights(runs)
    )
    unstopped = [run.is_exempt or run.outcome is Outcome.FINISHED for run in runs]
    return bool(costs[unstopped].sum() < settings.hedge_share * costs.sum())


def _owes_a_finished_run(history: History) -> bool:
    one_is_coming = any(run.is_exempt for run in history.pending)
    return (history.n_earlier >= OPENING_RUNS or _is_last_chance(history)) and not one_is_coming


def _is_last_chance(history: History) -> bool:
    """Whether the budget has no room for more than a paused run's remaining steps."""
    paused = [run for run in history.rivals if run.is_paused and run.number in history.costs]
    if not paused:
        return False
    leader = max(paused, key=lambda run: run.peak)
    return history.budget_left < history.costs[leader.number] / history.reached(leader)
