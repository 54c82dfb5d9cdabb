"""What a strategy is asked for one trial, and what it answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from optuna_caboil.models.space import Axis
from optuna_caboil.policy.belief import Belief, Valuation
from optuna_caboil.policy.candidates import Candidate, Candidates
from optuna_caboil.policy.history import History
from optuna_caboil.policy.runs import Role


@dataclass(frozen=True)
class Request:
    """One trial to be planned.

    Args:
        belief: Fits the models, which not every plan needs.
        limits: Ranges that replace the space's own for this trial.
        start: ``(p,)`` coordinates of the trial's point in the space-filling sequence.
        lot: A uniform draw that stays the same if the trial is planned again.
        has_sources: Whether the user gave a guess or an earlier study.
        may_resume: Whether this trial can go on with a paused run.
    """

    number: int
    history: History
    belief: Callable[[], Belief]
    limits: Mapping[str, Axis]
    start: Callable[[], np.ndarray]
    rng: np.random.Generator
    lot: float
    has_sources: bool
    may_resume: bool = False

    def candidates(self) -> Candidates:
        return Candidates(self.history, self.limits, self.rng)

    def at_full_length(self) -> "Request":
        """The same, with the fidelity, if there is one, held at its highest."""
        space = self.history.space
        if space.fidelity is None:
            return self
        axis = space.axes[space.fidelity]
        return replace(self, limits={space.fidelity: replace(axis, low=axis.high), **self.limits})


class Plan(NamedTuple):
    role: Role
    candidate: Candidate
    repeats: int | None = None
    is_challenger: bool = False


class Strategy(Valuation, Protocol):
    def plan(self, request: Request) -> Plan: ...

    def blind_role(self, number: int) -> Role:
        """The role of a trial that begins before any parameter is known."""

    def start_length(self, draw: float) -> float:
        """Where in the fidelity's range a start point lies, for its uniform ``draw``."""
