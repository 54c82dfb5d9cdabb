"""What to run next, for each answer to who sets a run's length: nobody, the sampler, the pruner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from optuna_caboil.models.acquisition import Gain, ambitious_gain, open_minded_gain
from optuna_caboil.models.space import Axis, Space
from optuna_caboil.models.summaries import BestSoFar, SigmoidCompression, Summary
from optuna_caboil.policy.belief import Assessment, Belief
from optuna_caboil.policy.candidates import Candidate, Candidates
from optuna_caboil.policy.hedging import hedge_is_due
from optuna_caboil.policy.history import History
from optuna_caboil.policy.runs import Outcome, Role

_START = 2
_START_LENGTHS = 0.3  # By default, start points keep to this share of the fidelity's range.
_SHORT_RUNS_PER_FULL_RUN = 7
_SHORT_COST = 1.0  # In full runs.
_SCREENING_COST = 0.3  # In full runs.
_MAX_SCREENED = 15
_SCREENED_BEFORE_LEADER = 8  # So that one of the first ten trials finishes.
_SCREENED_BLIND = 5  # While the length of a run is unknown.
_HEDGE_TRIES = 8


@dataclass(frozen=True)
class Request:
    """One trial to be planned.

    Args:
        belief: Fits the models, which not every plan needs.
        limits: Ranges that replace the space's own for this trial.
        start: ``(p,)`` coordinates of the trial's point in the space-filling sequence.
    """

    number: int
    history: History
    belief: Callable[[], Belief]
    limits: Mapping[str, Axis]
    start: Callable[[], np.ndarray]
    rng: np.random.Generator

    def candidates(self) -> Candidates:
        return Candidates(self.history, self.limits, self.rng)

    def at_full_length(self) -> "Request":
        return replace(self, limits={**full_length(self.history.space), **self.limits})


class Plan(NamedTuple):
    role: Role
    candidate: Candidate
    assessment: Assessment | None = None
    repeats: int | None = None


def full_length(space: Space) -> dict[str, Axis]:
    """Limits that hold the fidelity, if there is one, at its highest."""
    if space.fidelity is None:
        return {}
    axis = space.axes[space.fidelity]
    return {space.fidelity: replace(axis, low=axis.high)}


class FullRuns:
    """Every run is as long as the objective makes it."""

    def __init__(self, n_startup_trials: int | None) -> None:
        self._default_start = n_startup_trials is None
        self._n_start = _START if n_startup_trials is None else n_startup_trials

    def summary(self) -> Summary:
        return BestSoFar()

    def gain(self) -> Gain:
        return open_minded_gain

    def start_role(self, number: int, history: History) -> Role | None:
        """The role of a trial that comes before the model, or None for a later one."""
        return Role.START if number < self._n_start or len(history.scored) < 2 else None

    def start_length(self, draw: float) -> float:
        """Where in the fidelity's range a start point lies, for its uniform ``draw``."""
        return draw

    def plan(self, request: Request) -> Plan:
        role = self.start_role(request.number, request.history)
        if role is not None:
            return Plan(role, request.candidates().at(request.start()))
        return self._plan_by_model(request)

    def _plan_by_model(self, request: Request) -> Plan:
        belief = request.belief()
        best = request.candidates().maximise(belief.acquisition)
        belief.best_new_run = belief.assess(best.units)
        return Plan(Role.SEARCH, best, belief.best_new_run)


class ChosenLengths(FullRuns):
    """The published method: the acquisition picks the length along with the configuration."""

    def summary(self) -> Summary:
        return SigmoidCompression()

    def start_length(self, draw: float) -> float:
        return draw * _START_LENGTHS if self._default_start else draw

    def _plan_by_model(self, request: Request) -> Plan:
        if request.history.space.fidelity and self._full_run_is_due(request.history):
            candidates = request.at_full_length().candidates()
            predicted_best = candidates.maximise(request.belief().promise)
            if not predicted_best.is_repeat:
                return Plan(Role.LEADER, predicted_best)
        return super()._plan_by_model(request)

    @staticmethod
    def _full_run_is_due(history: History) -> bool:
        """Short runs only estimate; after a full run's worth of them, cash the estimate in."""
        lengths = []
        for run in reversed(history.runs):
            if history.planned(run) == 1:
                break
            lengths.append(history.planned(run))
        return len(lengths) >= _SHORT_RUNS_PER_FULL_RUN or sum(lengths) >= _SHORT_COST


class StoppedRuns(FullRuns):
    """Every run aims at full length, and the pruner ends those that fall short."""

    def gain(self) -> Gain:
        return ambitious_gain

    def start_length(self, draw: float) -> float:
        return 1.0

    def start_role(self, number: int, history: History) -> Role | None:
        if not history.trusts_curves or (history.finished and history.full_steps is None):
            return super().start_role(number, history)
        count = self._screening_count(history)
        if not history.finished:
            if not any(run.role is Role.LEADER for run in history.pending):
                count = min(count, _SCREENED_BEFORE_LEADER)
                return Role.SCREEN if number < count else None if history.scored else Role.LEADER
            if number == _SCREENED_BEFORE_LEADER + 1:
                return Role.LEADER  # The running one may have lost its worker.
        return Role.SCREEN if number <= count or len(history.scored) < 2 else None

    def plan(self, request: Request) -> Plan:
        return super().plan(request.at_full_length())

    def _screening_count(self, history: History) -> int:
        if history.full_steps is None:
            return max(self._n_start, _SCREENED_BLIND)
        affordable = int(_SCREENING_COST * history.reports_per_run)
        return max(self._n_start, min(affordable, _MAX_SCREENED))

    def _plan_by_model(self, request: Request) -> Plan:
        history, candidates = request.history, request.candidates()
        leader = history.leader or max(history.scored, key=lambda run: run.peak)
        rerun = any(run.repeats == leader.number for run in history.ended_or_pending)
        if leader.outcome is Outcome.STOPPED and not rerun:
            return Plan(Role.LEADER, candidates.repeat(leader.config), repeats=leader.number)
        if hedge_is_due(history):
            unstopped = history.units([*history.finished[-200:], *history.pending])
            return Plan(Role.HEDGE, candidates.far_from(unstopped, _HEDGE_TRIES))
        return super()._plan_by_model(request)
