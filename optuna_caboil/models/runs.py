"""A study's runs as the models see them."""

import heapq
import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from optuna_caboil.models.agreement import Likeness, agreement
from optuna_caboil.models.run import Outcome, Run
from optuna_caboil.models.space import Space, point_keys

RECENT = 50  # Runs that are enough to tell what is usual.
# A running trial is given up on once each worker could have done this many of the dearest runs.
_PATIENCE = 3
_BLOWN_UP = 1e6  # A factor between a poor score's size and that of all better ones.


class Runs:
    """Runs in the order in which they began, with the costs that were paid.

    Args:
        max_steps: The steps of a full run, if the user has stated them.
        budget_left: What the study may still spend.
        earlier: The same study's runs at an earlier time, whose work is reused.
    """

    def __init__(
        self,
        space: Space,
        runs: Sequence[Run],
        costs: Mapping[int, float],
        max_steps: int | None = None,
        budget_left: float = math.inf,
        earlier: "Runs | None" = None,
    ) -> None:
        self.space: Space = space
        self.all, self.costs = runs, costs
        self.max_steps, self.budget_left = max_steps, budget_left
        self._places: dict[Run, tuple[np.ndarray, bytes]] = {}
        if earlier is not None and earlier.space.axes == space.axes:
            self._places = {run: earlier._places[run] for run in runs if run in earlier._places}
        self.finished = [run for run in runs if run.outcome is Outcome.FINISHED]
        self.failed = [run for run in runs if run.has_failed]
        self.ended = [run for run in runs if run.outcome is not Outcome.RUNNING]
        self.agreement = agreement(self.finished)
        self.curves_are_scores = self.agreement.likeness >= Likeness.CLOSE
        self.curves_rank_runs = self.agreement.likeness >= Likeness.SAME_ORDER

    @cached_property
    def pending(self) -> list[Run]:
        """Running trials, but for those that so much has overtaken that they are likely dead."""
        running = [run for run in self.all if run.outcome is Outcome.RUNNING]
        if not running:
            return []
        numbers, costs = np.array([run.number for run in self.ended]), self.weights(self.ended)
        longest = _PATIENCE * costs.max(initial=0)
        if not self.finished and self.max_steps:  # Then all that have ended are short.
            steps = [run.curve.steps[-1] if run.curve else math.inf for run in self.ended]
            longest = max(longest, self.max_steps * (costs / steps).max(initial=0))
        limit = (len(running) + 1) * longest
        return [run for run in running if costs[numbers > run.number].sum() <= limit]

    def is_dead(self, run: Run) -> bool:
        return run.outcome is Outcome.RUNNING and run not in self.pending

    @cached_property
    def informative(self) -> list[Run]:
        """The runs with a value, or a curve that ranks them. A repeat replaces its original."""
        if not self.curves_rank_runs:
            return self.finished
        repeated = {run.repeats for run in (*self.ended, *self.pending)}
        return [
            run
            for run in self.all
            if run.peak > -math.inf and not run.has_failed and run.number not in repeated
        ]

    @cached_property
    def scored(self) -> list[Run]:
        """The informative runs whose `Run.peak` is on the scale of the returned values."""
        return self.informative if self.curves_are_scores else self.finished

    @cached_property
    def usual_magnitude(self) -> float:
        """How far from zero a typical run's reports lie, or 0 if there are none."""
        sizes = [np.median(np.abs(run.curve.scores)) for run in self.all[-RECENT:] if run.curve]
        return float(np.quantile(sizes, 0.5, method="lower")) if sizes else 0.0

    @cached_property
    def blown_up(self) -> set[Run]:
        """Finished runs with an absurdly poor score, such as a penalty that stands for failure."""
        scores = np.unique([run.peak for run in self.finished])[::-1]
        better = np.maximum.accumulate(np.abs(scores))[1:-1]
        first = scores[2:][scores[2:] / _BLOWN_UP < -better].max(initial=-math.inf)
        return {run for run in self.finished if run.peak <= first}

    @cached_property
    def constraint_names(self) -> list[str]:
        return sorted({name for run in self.all for name in run.constraints})

    def is_feasible(self, run: Run) -> bool:
        """Whether it may count as the best."""
        if not self.constraint_names:
            return True
        # As in Optuna, a finished run that states no constraint has broken none.
        return (bool(run.constraints) or run.outcome is Outcome.FINISHED) and not run.violates

    def best(self, count: int) -> list[Run]:
        return heapq.nlargest(count, filter(self.is_feasible, self.scored), key=lambda r: r.peak)

    def best_if_stopped(self) -> Run | None:
        """The run with the best report, if it was stopped, as when the one it lost to failed."""
        if any(run.repeats is not None and run.is_exempt for run in self.pending):
            return None
        # A run that could not be stopped and still ended early would do so again.
        peaks = {
            run: (run.curve.peak, run.outcome is not Outcome.STOPPED)
            for run in self.informative
            if run.curve and self.is_feasible(run) and not self.is_dead(run)
            if run.outcome is not Outcome.STOPPED or run.is_paused or not run.is_exempt
        }
        best = max(peaks, key=peaks.__getitem__, default=None)
        return best if best and best.outcome is Outcome.STOPPED else None

    def distance_from_finished(self, units: np.ndarray) -> np.ndarray:
        """How far ``(m, p)`` points lie from the nearest run that has finished or may."""
        seen = self.space.features(self.units([*self.finished, *self.pending]))
        return np.square(self.space.features(units)[:, None] - seen).sum(2).min(1, initial=np.inf)

    def stopped_without_score(self, curves_count: bool) -> list[Run]:
        """Somebody judged them poor, and left out they would be proposed again and again."""
        return [
            run
            for run in self.all[-RECENT:]
            if run.outcome is Outcome.STOPPED and not (run.curve and curves_count)
        ]

    def planned(self, run: Run) -> float:
        """The share of the fidelity's full length at which the run was meant to end."""
        if self.space.fidelity is None or self.space.fidelity not in run.config:
            return 1.0
        return float(self.space.position_of(np.array(run.config[self.space.fidelity])))

    def weights(self, runs: Sequence[Run]) -> np.ndarray:
        """Costs for bookkeeping, with a typical one in place of each that is unknown."""
        costs = np.array([self.costs.get(run.number, np.nan) for run in runs])
        paid = costs[costs > 0]
        return np.nan_to_num(costs, nan=np.median(paid)) if len(paid) else np.ones(len(runs))

    def units(self, runs: Sequence[Run]) -> np.ndarray:
        """``(n, p)`` coordinates of the runs."""
        rows = [row for row, _ in self._placed(runs)]
        return np.array(rows).reshape(len(runs), len(self.space.names))

    @cached_property
    def tried(self) -> set[bytes]:
        """`point_keys` of the points that have been run or are running."""
        return {key for _, key in self._placed([*self.ended, *self.pending])}

    def _placed(self, runs: Sequence[Run]) -> list[tuple[np.ndarray, bytes]]:
        places = self._places
        if new := [run for run in runs if run not in places]:
            units = self.space.to_units([run.config for run in new])
            places.update(zip(new, zip(units, point_keys(units), strict=True), strict=True))
        return [places[run] for run in runs]


def representative(runs: Sequence[Run], limit: int) -> list[Run]:
    """At most ``limit`` runs: the best, the latest, and an even spread of the rest."""
    if len(runs) <= limit:
        return list(runs)
    kept = np.zeros(len(runs), dtype=bool)
    peaks = np.array([run.peak for run in runs])
    kept[np.argsort(-peaks, kind="stable")[: limit // 3]] = True
    kept[-limit // 3 :] = True
    rest = np.flatnonzero(~kept)
    kept[rest[np.linspace(0, len(rest) - 1, limit - kept.sum()).astype(int)]] = True
    return [runs[index] for index in np.flatnonzero(kept).tolist()]
