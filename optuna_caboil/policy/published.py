"""BOIL as published: the acquisition function picks a run's length along with its configuration."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from optuna_caboil.models import utility
from optuna_caboil.models.compression import Observed, SigmoidCompression, Trace
from optuna_caboil.models.gp import GaussianProcess
from optuna_caboil.models.warp import Warp
from optuna_caboil.policy.belief import Learner
from optuna_caboil.policy.history import MAX_MODELLED, History, representative
from optuna_caboil.policy.plans import Plan, Request
from optuna_caboil.policy.runs import Role, Run

_START = 2
_START_LENGTHS = 0.3  # By default, start points keep to this share of the fidelity's range.
_SHORT_RUNS_PER_FULL_RUN = 7
_SHORT_COST = 1.0  # In full runs.


@dataclass(frozen=True)
class ChosenLengths:
    n_startup_trials: int | None
    refit_growth: ClassVar[float] = 1.12

    def plan(self, request: Request) -> Plan:
        history = request.history
        n_start = _START if self.n_startup_trials is None else self.n_startup_trials
        if request.number < n_start or len(history.scored) < 2:
            return Plan(Role.START, request.candidates().at(request.start()))
        belief = request.belief()
        favourites = belief.prior.favourites()
        if history.space.fidelity and _full_run_is_due(history):
            predicted_best = request.at_full_length().candidates().maximise(belief.promise)
            if not predicted_best.is_repeat:
                return Plan(Role.LEADER, predicted_best)
        return Plan(Role.SEARCH, request.candidates().maximise(belief.acquisition, favourites))

    def blind_role(self, number: int) -> Role:
        return Role.START

    def start_length(self, draw: float) -> float:
        return draw * _START_LENGTHS if self.n_startup_trials is None else draw

    def fit_utility(self, history: History, learner: Learner) -> GaussianProcess:
        runs = representative(history.scored, MAX_MODELLED)
        traces, peaks = [_trace(history, run) for run in runs], [run.peak for run in runs]
        warp = Warp(np.array(peaks), np.array([trace.scores[0] for trace in traces]))
        unscored = history.stopped_without_score(history.curves_are_scores)
        poor = np.quantile(peaks, [0.25], method="lower")
        traces += [Trace(np.ones(1), poor)] * len(unscored)
        runs += unscored
        observed = Observed(
            history.space.features(history.units(runs)),
            np.array([run.number for run in runs]),
            utility.warped(traces, warp),
        )
        return utility.fit_curves(
            observed,
            learner.compression,
            learner.fitter(history.space, utility.PRIORS, "utility", SigmoidCompression.n_params),
            sizes=(len(history.scored), len(history.finished)),
            timed=bool(history.space.fidelity) or any(trace.positions[0] < 1 for trace in traces),
        )


def _full_run_is_due(history: History) -> bool:
    """Short runs only estimate; after a full run's worth of them, cash the estimate in."""
    lengths = []
    for run in reversed(history.runs):
        if history.planned(run) == 1:
            break
        lengths.append(history.planned(run))
    return len(lengths) >= _SHORT_RUNS_PER_FULL_RUN or sum(lengths) >= _SHORT_COST


def _trace(history: History, run: Run) -> Trace:
    planned = history.planned(run)
    if run.curve is None or not history.curves_are_scores:
        return Trace(np.array([planned]), np.array([run.peak]))
    positions = np.minimum(run.curve.steps / history.steps_scale, planned)
    if run.value is not None:
        # However many steps it took, a finished run has gone the whole of its way.
        if history.space.fidelity:
            positions = planned * run.curve.steps / run.curve.steps[-1]
        positions = np.append(positions[:-1], planned)
    return Trace(positions, run.curve.scores)
