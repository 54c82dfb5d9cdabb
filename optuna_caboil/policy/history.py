"""A study as the search sees it: runs, their costs, and how their steps map to positions."""

import heapq
import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from optuna_caboil.models.space import Space, point_keys
from optuna_caboil.policy.agreement import Likeness, agreement, best_of
from optuna_caboil.policy.conditions import Conditions
from optuna_caboil.policy.runs import Curve, Outcome, Run

MAX_MODELLED = 110  # Runs in the utility model.
_RECENT = 50
_FIRST_RUNS = 100
_CLEAR_SIGNAL = 4.0  # Noise alone spreads scores by less than this many wobbles.
# Runs this many times longer, or shorter, than max_steps count their steps in another unit.
_LENGTH_TOLERANCE = 1.1
_OTHER_UNIT = 8
_CONDITION_RUNS = 150
_BRANCHES = 32
# A running trial is given up on once each worker could have done this many of the longest runs.
_PATIENCE = 3
_PATIENCE_FOR_FORECAST = 1.25  # Less, as a paused run's start-up is scaled up with its steps.


class _ScoredRun(NamedTuple):
    score: float
    run: Run


class History:
    """Runs in the order in which they began, with the costs that were paid.

    Args:
        max_steps: The steps of a full run, or None to learn them from the runs that finish.
        budget_left: What the study may still spend.
        n_earlier: How many trials were begun, also those that left no run.
        earlier: A past history of the same study, whose work is reused.
        resume_steps: What it costs to pause a run and resume it, in steps. Infinite if runs cannot
            be resumed.
    """

    def __init__(
        self,
        space: Space,
        runs: Sequence[Run],
        costs: dict[int, float],
        max_steps: int | None = None,
        budget_left: float = math.inf,
        n_earlier: int | None = None,
        earlier: "History | None" = None,
        resume_steps: float = math.inf,
    ) -> None:
        self.space: Space = space
        self.runs, self.costs = runs, costs
        self._places: dict[Run, tuple[np.ndarray, bytes]] = {}
        if earlier is not None and earlier.space.axes == space.axes:
            self._places = {run: earlier._places[run] for run in runs if run in earlier._places}
        self.max_steps, self.budget_left = max_steps, budget_left
        self.resume_steps = resume_steps
        self.n_earlier = len(runs) if n_earlier is None else n_earlier
        self.finished = [run for run in runs if run.outcome is Outcome.FINISHED]
        self.running = [run for run in runs if run.outcome is Outcome.RUNNING]
        self.failed = [run for run in runs if run.has_failed]
        self.agreement = agreement(self.finished)
        self.curves_are_scores = self.agreement.likeness >= Likeness.CLOSE
        self.curves_rank_runs = self.agreement.likeness >= Likeness.SAME_ORDER

    @cached_property
    def informative(self) -> list[Run]:
        """The runs that have a value, or a curve that ranks them. A rerun replaces its original."""
        if not self.curves_rank_runs:
            return self.finished
        rerun = {run.repeats for run in self.runs if run.repeats is not None and self._is_live(run)}
        return [
            run
            for run in self.runs
            if run.peak > -math.inf and not run.has_failed and run.number not in rerun
        ]

    @cached_property
    def scored(self) -> list[Run]:
        """The informative runs whose `Run.peak` is on the scale of the returned values."""
        return self.informative if self.curves_are_scores else self.finished

    @cached_property
    def full_steps(self) -> float | None:
        """The steps of a full run: as stated, unless the reports show that to be wrong."""
        seen = self._finished_steps
        if self.max_steps is None:
            return seen
        longest = max((run.curve.length for run in self.runs[-_RECENT:] if run.curve), default=0)
        # Steps from 0 to max_steps count as one more.
        if max(longest, seen or 0) > _LENGTH_TOLERANCE * self.max_steps + 1:
            return max(longest, seen or 0)
        all_far_shorter = max(longest, seen or math.inf) <= self.max_steps / _OTHER_UNIT
        return seen if all_far_shorter and len(self.finished) >= 3 else self.max_steps

    @property
    def _finished_steps(self) -> float | None:
        recent = self.finished[-_RECENT:]
        lengths = [run.curve.steps[-1] / self.planned(run) for run in recent if run.curve]
        if not lengths:
            return None
        return float(np.median(lengths) if self.space.fidelity else max(lengths))

    @cached_property
    def usual_magnitude(self) -> float:
        """How far from zero a typical run's reports lie, or 0 if there are none."""
        sizes = [np.median(np.abs(run.curve.scores)) for run in self.runs[-_RECENT:] if run.curve]
        return float(np.quantile(sizes, 0.5, method="lower")) if sizes else 0.0

    @cached_property
    def has_curves(self) -> bool:
        return any(run.curve and len(run.curve.steps) > 1 for run in self.informative)

    @cached_property
    def n_long_runs(self) -> int:
        """How many of the first runs have come at least half of the way."""
        return sum(self.reached(run) >= 0.5 for run in self.informative[:_FIRST_RUNS])

    @cached_property
    def typical_first_score(self) -> float:
        return float(np.median(self._first_scores))

    @cached_property
    def _first_scores(self) -> list[float]:
        return [run.curve.first for run in self.informative if run.curve][:_FIRST_RUNS]

    @cached_property
    def learning_was_seen(self) -> bool:
        """Whether most full runs rise, or scores differ by clearly more than curves wobble."""
        latest = (r.curve for r in reversed(self.finished) if r.curve and len(r.curve.steps) > 3)
        curves = list(itertools.islice(latest, _RECENT))
        if not curves or 2 * sum(curve.rises for curve in curves) > len(curves):
            return True
        peak = max(run.curve.peak for run in self.informative if run.curve)
        wobble = float(np.median([curve.wobble for curve in curves]))
        return peak - min(self._first_scores) > _CLEAR_SIGNAL * wobble

    @cached_property
    def pending(self) -> list[Run]:
        """Running trials, but for those that so much has overtaken that they are likely dead."""
        running = self.running
        if not running:
            return []
        ended = [run for run in self.runs if run.outcome is not Outcome.RUNNING]
        numbers, costs = np.array([run.number for run in ended]), self.weights(ended)
        longest = _PATIENCE * costs.max(initial=0)
        if not self.finished:  # All that have ended may be far shorter than a resumed run.
            whole = [c / self.reached(r) for c, r in zip(costs, ended, strict=True) if r.is_paused]
            longest = max(longest, _PATIENCE_FOR_FORECAST * max(whole, default=0))
        limit = (len(running) + 1) * longest
        return [run for run in running if costs[numbers > run.number].sum() <= limit]

    @cached_property
    def resume_cost(self) -> float:
        """What a pause costs, as a share of a full run."""
        return self.resume_steps / self.steps_scale

    @cached_property
    def constraint_names(self) -> list[str]:
        return sorted({name for run in self.runs for name in run.constraints})

    def _is_live(self, run: Run) -> bool:
        return run.outcome is not Outcome.RUNNING or run in self.pending

    def is_feasible(self, run: Run) -> bool:
        """Whether it may count as the best."""
        if not self.constraint_names:
            return True
        # As in Optuna, a finished run that states no constraint has broken none.
        return (bool(run.constraints) or run.outcome is Outcome.FINISHED) and not run.violates

    @cached_property
    def rivals(self) -> list[Run]:
        """The informative runs that break no constraint."""
        return [run for run in self.informative if not run.violates]

    def best_runs(self, count: int) -> list[Run]:
        runs = filter(self.is_feasible, self.scored)
        return heapq.nlargest(count, runs, key=lambda run: run.peak)

    @cached_property
    def best_curve(self) -> Curve | None:
        """That of the best finished run."""
        scores = (_ScoredRun(self.agreement.score(run), run) for run in self.finished if run.curve)
        best = best_of(scores, sign=1)
        return None if best is None else best.run.curve

    def stopped_without_score(self, curves_count: bool) -> list[Run]:
        """Somebody judged them poor, and left out they would be proposed again and again."""
        return [
            run
            for run in self.runs[-MAX_MODELLED // 2 :]
            if run.outcome is Outcome.STOPPED and not (run.curve and curves_count)
        ]

    @cached_property
    def ended_or_pending(self) -> list[Run]:
        return [run for run in self.runs if run.outcome is not Outcome.RUNNING] + self.pending

    @cached_property
    def tried(self) -> set[bytes]:
        """`point_keys` of the points that have been run or are running."""
        forced = [run for run in self.ended_or_pending if run.forced]
        keys = [key for _, key in self._placed(self.ended_or_pending)]
        return {*keys, *point_keys(self._chosen_units(forced))}

    @cached_property
    def branches(self) -> np.ndarray:
        """``(k, p)`` masks of what the sampler had no say in, where the rest may well repeat."""
        runs = self.ended_or_pending[-_CONDITION_RUNS:]
        forced = np.isnan(self._chosen_units([run for run in runs if run.forced]))
        unasked = np.isnan(self.units(runs))
        discrete = np.array([axis.size < math.inf for axis in self.space.axes.values()], dtype=bool)
        unasked = unasked[unasked.any(axis=1) & (unasked | discrete).all(axis=1)]
        masks = np.vstack([unasked, forced])
        return np.unique(masks, axis=0)[:_BRANCHES] if len(masks) else masks

    def _chosen_units(self, runs: Sequence[Run]) -> np.ndarray:
        units = self.units(runs)
        for row, run in zip(units, runs, strict=True):
            row[[name in run.forced for name in self.space.names]] = np.nan
        return units

    @cached_property
    def conditions(self) -> Conditions:
        complete = [r for r in self.runs if r.outcome in (Outcome.FINISHED, Outcome.STOPPED)]
        return Conditions(self.space, self.units(representative(complete, _CONDITION_RUNS)))

    def units(self, runs: Sequence[Run]) -> np.ndarray:
        """``(n, p)`` coordinates of the runs."""
        rows = [row for row, _ in self._placed(runs)]
        return np.array(rows).reshape(len(runs), len(self.space.names))

    def _placed(self, runs: Sequence[Run]) -> list[tuple[np.ndarray, bytes]]:
        places = self._places
        if new := [run for run in runs if run not in places]:
            units = self.space.to_units([run.config for run in new])
            places.update(zip(new, zip(units, point_keys(units), strict=True), strict=True))
        return [places[run] for run in runs]

    def weights(self, runs: Sequence[Run]) -> np.ndarray:
        """Costs for bookkeeping, with a typical one in place of each that is unknown."""
        costs = np.array([self.costs.get(run.number, np.nan) for run in runs])
        paid = costs[costs > 0]
        return np.nan_to_num(costs, nan=np.median(paid)) if len(paid) else np.ones(len(runs))

    def planned(self, run: Run) -> float:
        """The position at which the run was meant to end."""
        if self.space.fidelity is None or self.space.fidelity not in run.config:
            return 1.0
        return float(self.space.position_of(np.array(run.config[self.space.fidelity])))

    def reached(self, run: Run) -> float:
        """The position at which the run ended, or is now."""
        if run.outcome is Outcome.FINISHED or run.curve is None:
            return self.planned(run)
        return min(run.curve.steps[-1] / self.steps_scale, self.planned(run))

    @cached_property
    def steps_scale(self) -> float:
        """The steps at position 1."""
        if self.full_steps is not None:
            return self.full_steps
        # No run has finished, so the full length lies beyond all that have been seen.
        return 2 * max((float(run.curve.steps[-1]) for run in self.runs if run.curve), default=1)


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
