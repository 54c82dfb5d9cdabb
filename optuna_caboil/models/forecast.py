"""The forecast for any run, begun or not: how good it will end, how long it is, what it costs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from optuna_caboil.models import cost
from optuna_caboil.models.acquisition import (
    log_expected_improvement,
    log_gain_in,
    log_open_minded_improvement,
    open_boxes,
)
from optuna_caboil.models.conditions import Conditions
from optuna_caboil.models.endings import Endings
from optuna_caboil.models.ensemble import STEADY, Prior
from optuna_caboil.models.feasibility import Feasibility
from optuna_caboil.models.fits import Fits
from optuna_caboil.models.front import learning, undominated
from optuna_caboil.models.gp import Normal
from optuna_caboil.models.run import Outcome, Run
from optuna_caboil.models.runs import RECENT, Runs, representative
from optuna_caboil.models.scores import MODELLED, CloseUp, RankedScores, normal_ranks
from optuna_caboil.models.transfer import EarlierStudy, Source
from optuna_caboil.models.utility import Utility

_MAX_COSTS = 60
_SETTLED_AFTER = 5  # Runs for each parameter.
_OVERSHOOT = 1.5  # A run is avoided if it would cost this many times what is left of the budget.


@dataclass(frozen=True)
class Models:
    """Which models make the forecast.

    Args:
        compresses_curves: Whether scores are modelled as BOIL does, by configuration and length.
    """

    cost: cost.CostModel
    prior: Prior
    sources: Sequence[Source] = ()
    compresses_curves: bool = False


class Assessment(NamedTuple):
    """What is expected of ``m`` candidates."""

    acquisition: np.ndarray
    log_cost: Normal


class Forecast:
    """Of one moment in a study. Each model is made when it is first asked.

    `runs`, `endings` and `scores` are those of the first objective that training improves.
    """

    def __init__(self, objectives: Sequence[Runs], models: Models, fits: Fits) -> None:
        self._models, self._fits = models, fits
        self.objectives = [Endings(runs) for runs in objectives]
        self._learning = self._learning_with()
        self.endings = self.objectives[self._learning[0]]
        self.runs, self.lengths = self.endings.runs, self.endings.lengths
        self._scores: dict[int, RankedScores] = {}

    @cached_property
    def conditions(self) -> Conditions:
        return Conditions(self.runs)

    @cached_property
    def scores(self) -> RankedScores | Utility:
        """Of new runs. It needs a run with a score."""
        if self._models.compresses_curves:
            return Utility(self.runs, self.lengths, self._sources_of(0), self._fits)
        return self._scores_of(self._learning[0])

    @cached_property
    def front(self) -> list[Run]:
        """Of several objectives: finished runs that no other beats, evenly thinned if many."""
        first = self.objectives[0].runs
        runs = [run for run in first.finished if run.others and not run.violates]
        best = undominated(np.array([[own.peak for own in run.by_objective] for run in runs]))
        places = np.linspace(0, len(best) - 1, min(len(best), MODELLED // 2))
        return [runs[index] for index in sorted(best[round(place)] for place in places)]

    def contests(self, run: Run) -> Iterator[tuple[Endings, Run]]:
        """A run on each objective that training improves, among those no worse on the others."""
        for k in self._learning_with(run):
            others = (j for j in range(len(self.objectives)) if j != k)
            rivals = [self._no_worse(j, run.by_objective[j]) for j in others]
            yield self.objectives[k].among(rivals), run.by_objective[k]

    @property
    def has_earlier_studies(self) -> bool:
        return any(isinstance(source, EarlierStudy) for source in self._models.sources)

    @property
    def knows_cost(self) -> bool:
        return self._cost is not cost.by_length_alone

    def assess(self, units: np.ndarray, margin: float = 0.0) -> Assessment:
        """``log EI - log cost`` of ``(m, p)`` candidates, less for likely failure or overshoot.

        Args:
            margin: In standard deviations. Improvement counts from this far above the best.
        """
        scores = [Normal(*map(torch.from_numpy, model.predict(units))) for model in self._modelled]
        if len(scores) == 1:  # Along a front, bold and safe tries both have room.
            scores = [Normal(scores[0].mean - margin, scores[0].std)]
        # A margin keeps a settled search moving, and without one the allowance for surprise must.
        is_open = margin or len(self.runs.scored) < _SETTLED_AFTER * len(self.runs.space.names)
        improvement = log_expected_improvement if is_open else log_open_minded_improvement
        log_gain, costs = log_gain_in(self._boxes, scores, improvement), self._cost_of(units)
        acquisition = log_gain + self._log_caution(units, costs) - costs.log_divisor
        return Assessment(acquisition.numpy(), costs.log_cost)

    def assess_among_the_best(self, units: np.ndarray, close_up: CloseUp) -> np.ndarray:
        """The acquisition of `assess`, with the scores that a close-up predicts."""
        score, costs = Normal(*map(torch.from_numpy, close_up.predict(units))), self._cost_of(units)
        log_gain = log_expected_improvement(score, close_up.incumbent)
        return (log_gain + self._log_caution(units, costs) - costs.log_divisor).numpy()

    def promise(self, units: np.ndarray) -> np.ndarray:
        """The predicted score, with the same caution."""
        caution = self._log_caution(units, self._cost_of(units))
        return self.scores.predict(units)[0] + caution.numpy()

    def _learning_with(self, *more: Run) -> list[int]:
        """`learning`, by the finished runs or else by all that there are."""
        first = self.objectives[0].runs
        if len(self.objectives) == 1:
            return [0]
        runs = (first.finished or [*first.all, *more])[-RECENT:]
        curves = [[run.by_objective[k].curve for run in runs] for k in range(len(self.objectives))]
        return learning([list(filter(None, own)) for own in curves])

    def _sources_of(self, objective: int) -> list[Source]:
        # The ensemble's prior leans to the user's values already.
        keeps_guess = self._models.compresses_curves
        sources = (s for s in self._models.sources if keeps_guess or isinstance(s, EarlierStudy))
        return [source for source in sources if source.objective == objective]

    def _scores_of(self, objective: int) -> RankedScores:
        if objective not in self._scores:
            self._scores[objective] = RankedScores(
                self.objectives[objective],
                self._sources_of(objective),
                [self._models.prior, STEADY][: len(self.objectives)],
                {run.number for run in self.front},
                learns=objective in self._learning,
            )
        return self._scores[objective]

    @cached_property
    def _modelled(self) -> list[RankedScores | Utility]:
        """`scores`, then the other objectives of which something is known yet."""
        others = (
            self._scores_of(k)
            for k, endings in enumerate(self.objectives)
            if endings is not self.endings and endings.runs.informative
        )
        return [self.scores, *others]

    @cached_property
    def _boxes(self) -> torch.Tensor:
        """Where a run would be an improvement."""
        models = [model for model in self._modelled if isinstance(model, RankedScores)]
        if len(models) < 2:
            return torch.tensor([[[self.scores.incumbent]], [[math.inf]]], dtype=torch.float64)
        # A stopped run holds its place too, or it would be proposed and stopped again and again.
        runs = self.runs
        stopped = [run for run in runs.all[-RECENT:] if run.outcome is Outcome.STOPPED]
        held = filter(runs.is_feasible, (*self.front, *stopped, *runs.pending))
        units = runs.space.to_units([run.config for run in held])
        front = np.column_stack([model.predict(units)[0] for model in models])
        corner = np.array([model.floor for model in models])
        return open_boxes(torch.from_numpy(front), torch.from_numpy(corner))

    def _no_worse(self, objective: int, run: Run) -> set[int]:
        """The numbers of the runs that would end at least as well on this objective."""
        endings, runs = self.objectives[objective], self.objectives[objective].runs
        front = [own.by_objective[objective] for own in self.front]
        if run.curve and runs.curves_rank_runs:
            rivals = [*front, *runs.informative[-2 * RECENT :]]
            scores = np.array([endings.of(own) for own in (*rivals, run)])
        elif runs.informative:
            # It is measured only at the end, so the run has the benefit of the model's doubt.
            rivals = [*front, *runs.all[-2 * RECENT :]]
            scores, doubt = self._scores_of(objective).predict(runs.units([*rivals, run]))
            scores[-1] += doubt[-1]
        else:
            return set()
        *ranks, own = normal_ranks(scores)
        return {rival.number for rival, rank in zip(rivals, ranks, strict=True) if rank >= own}

    def _cost_of(self, units: np.ndarray) -> cost.CostForecast:
        space = self.runs.space
        return self._cost(space.features(units), space.planned_positions(units))

    @cached_property
    def _cost(self) -> cost.CostPredictor:
        # A failure's cost says nothing of the run, and neither does a stop at an unknown step.
        known = [
            run
            for run in self.runs.ended
            if run.number in self.runs.costs
            and (run.outcome is Outcome.FINISHED or (run.outcome is Outcome.STOPPED and run.curve))
        ]
        runs, space = representative(known, _MAX_COSTS), self.runs.space
        amounts = np.array([self.runs.costs[run.number] for run in runs])
        if not amounts.any():
            return cost.by_length_alone
        reached = np.array([self.lengths.reached(run) for run in runs])
        paid = cost.Paid(space.features(self.runs.units(runs)), reached, amounts, len(known))
        return self._models.cost.fit(paid, self._fits.fitter(space, cost.PRIORS, "cost"))

    @cached_property
    def _feasibility(self) -> Feasibility:
        return Feasibility(self.runs, self._fits)

    def _log_caution(self, units: np.ndarray, costs: cost.CostForecast) -> torch.Tensor:
        caution, left = self._feasibility.log_weight(units), self.runs.budget_left
        # A budget that is spent already belongs to an earlier call of `optimize`.
        if self.knows_cost and 0 < left < math.inf:
            mean, std = costs.log_cost
            # With next to nothing left, the cheapest corner would be taken, however poor it is.
            paid = [self.runs.costs.get(run.number) for run in self.runs.finished[-RECENT:]]
            allowed = max(_OVERSHOOT * left, min(filter(None, paid), default=0))
            headroom = (math.log(allowed) - mean) / std.clamp_min(0.1)
            caution = caution + torch.special.log_ndtr(headroom)
        return caution
