"""What the policy is asked for one trial, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from optuna_caboil.models.candidates import Candidate, Candidates
from optuna_caboil.models.forecast import Forecast
from optuna_caboil.models.run import Role
from optuna_caboil.models.sobol import sobol_point
from optuna_caboil.models.space import Axis


@dataclass(frozen=True)
class Request:
    """One trial to be planned.

    Args:
        limits: Ranges that replace the space's own for this trial.
        may_resume: Whether this trial can go on with a paused run.
    """

    number: int
    seed: int
    forecast: Forecast
    limits: Mapping[str, Axis]
    rng: np.random.Generator
    may_resume: bool = False

    def candidates(self) -> Candidates:
        return Candidates(self.forecast.runs, self.forecast.conditions, self.limits, self.rng)

    def sobol_point(self) -> np.ndarray:
        """The ``(p,)`` coordinates of this trial in the space-filling sequence."""
        return sobol_point(self.seed, self.number, self.forecast.runs.space)

    def at_full_length(self) -> "Request":
        """The same, with the fidelity, if there is one, held at its highest."""
        space = self.forecast.runs.space
        if space.fidelity is None:
            return self
        axis = space.axes[space.fidelity]
        return replace(self, limits={space.fidelity: replace(axis, low=axis.high), **self.limits})


class Plan(NamedTuple):
    role: Role
    candidate: Candidate
    repeats: int | None = None  # The stopped run that it takes further.
