"""A study as the search sees it: runs, their costs, and how their steps map to positions."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from optuna_caboil.models.space import Space, point_keys
from optuna_caboil.policy.agreement import Likeness, agreement
from optuna_caboil.policy.conditions import Conditions
from optuna_caboil.policy.runs import Outcome, Run, Trace

_RECENT = 50
_TAKEOFF_SHARE = 0.05  # Of the way from a typical first report to the best score.
_LATE = 0.2
_CONDITION_RUNS = 150
_BRANCHES = 32
# A running trial is given up on once each worker could have done this many of the dearest runs.
_PATIENCE = 3


class History:
    """Runs in the order in which they began, with their costs where known.

    Args:
        max_steps: The steps of a full run, or None to learn them from the runs that finish.
        budget: What the whole study may cost.
        earlier: A past history of the same study, whose work is reused.
    """

    def __init__(
        self,
        space: Space,
        runs: Sequence[Run],
        costs: dict[int, float],
        max_steps: int | None = None,
        budget: float | None = None,
        earlier: "History | None" = None,
    ) -> None:
        self.space: Space = space
        self.runs, self.costs = runs, costs
        self._places: dict[Run, tuple[np.ndarray, bytes]] = {}
        if earlier is not None and earlier.space.axes == space.axes:
            self._places = {run: earlier._places[run] for run in runs if run in earlier._places}
        self._max_steps = max_steps
        self.budget_left = math.inf if budget is None else budget - math.fsum(costs.values())
        self.finished = [run for run in runs if run.outcome is Outcome.FINISHED]
        self.failed = [run for run in runs if run.has_failed]
        self.agreement = agreement(self.finished)
        self.trusts_curves = self.agreement.likeness >= Likeness.CLOSE
        self.scored = self.finished
        if self.trusts_curves:
            self.scored = [run for run in runs if not run.has_failed and run.peak > -math.inf]

    @cached_property
    def full_steps(self) -> float | None:
        """The steps of a full run, if stated or seen."""
        if self._max_steps is not None:
            return self._max_steps
        recent = self.finished[-_RECENT:]
        lengths = [run.curve.steps[-1] / self.planned(run) for run in recent if run.curve]
        if not lengths:
            return None
        return float(np.median(lengths) if self.space.fidelity else max(lengths))

    @cached_property
    def reports_per_run(self) -> float:
        """How many times the gap between two reports fits into a full run."""
        if self.full_steps is None:
            return 1.0
        steps = [run.curve.steps for run in self.runs[:_RECENT] if run.curve]
        gaps = [(own[-1] - own[0]) / (len(own) - 1) for own in steps if len(own) > 1]
        return self.full_steps / min(gaps or [own[0] for own in steps], default=1)

    @cached_property
    def usual_magnitude(self) -> float:
        """How far from zero a typical run's reports lie, or 0 if there are none."""
        sizes = [np.median(np.abs(run.curve.scores)) for run in self.runs[-_RECENT:] if run.curve]
        return float(np.quantile(sizes, 0.5, method="lower")) if sizes else 0.0

    @property
    def early_stop_saving(self) -> float:
        """How much stopping early is worth: 0 up to 10 reports a run, rising to 1 at 50."""
        if self.late_takeoff:
            return 0.0
        return min(max(math.log(self.reports_per_run / 10, 5), 0), 1)

    @cached_property
    def late_takeoff(self) -> float:
        """The position at which the leader left the pack, if that was late, or else 0."""
        firsts = [run.curve.scores[0] for run in self.scored[:_RECENT] if run.curve]
        if not firsts or self.leader is None or not self.trusts_curves:
            return 0.0
        pack, trace = np.median(firsts), self.trace(self.leader)
        ahead = trace.scores >= pack + _TAKEOFF_SHARE * (self.leader.peak - pack)
        position = float(trace.positions[ahead.argmax()])
        return position if position > _LATE and not ahead[0] else 0.0

    @cached_property
    def pending(self) -> list[Run]:
        """Running trials, but for those that so much has overtaken that they are likely dead."""
        running = [run for run in self.runs if run.outcome is Outcome.RUNNING]
        if not running:
            return []
        ended = [run for run in self.runs if run.outcome is not Outcome.RUNNING]
        numbers, costs = np.array([run.number for run in ended]), self.weights(ended)
        limit = _PATIENCE * (len(running) + 1) * costs.max(initial=0)
        return [run for run in running if costs[numbers > run.number].sum() <= limit]

    @cached_property
    def constraint_names(self) -> list[str]:
        return sorted({name for run in self.runs for name in run.constraints})

    @cached_property
    def contenders(self) -> list[Run]:
        """The scored runs that may count as the best."""
        doomed = {run.repeats for run in self.failed}
        runs = [run for run in self.scored if run.number not in doomed]
        if not self.constraint_names:
            return runs
        # As in Optuna, a finished run that states no constraint has broken none.
        stated = [run for run in runs if run.constraints or run.outcome is Outcome.FINISHED]
        return [run for run in stated if not run.violates]

    @cached_property
    def leader(self) -> Run | None:
        return max(self.contenders, key=lambda run: (run.peak, run.value is not None), default=None)

    @cached_property
    def stall(self) -> float:
        """How many full runs' worth of training has ended since the leader began."""
        after = -1 if self.leader is None else self.leader.number
        since = [run for run in self.runs[-200:] if run.number > after]
        return sum(self.reached(run) for run in since if run.outcome is not Outcome.RUNNING)

    @cached_property
    def ended_or_pending(self) -> list[Run]:
        return [run for run in self.runs if run.outcome is not Outcome.RUNNING] + self.pending

    @cached_property
    def tried(self) -> set[bytes]:
        """`point_keys` of the points that have been run or are running."""
        return {key for _, key in self._placed(self.ended_or_pending)}

    @cached_property
    def discrete_branches(self) -> np.ndarray:
        """``(k, p)`` masks of what recent runs were not asked, where all the rest is discrete."""
        unasked = np.isnan(self.units(self.ended_or_pending[-_CONDITION_RUNS:]))
        discrete = np.array([axis.size < math.inf for axis in self.space.axes.values()], dtype=bool)
        unasked = unasked[unasked.any(axis=1) & (unasked | discrete).all(axis=1)]
        return np.unique(unasked, axis=0)[:_BRANCHES]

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
        return min(run.curve.steps[-1] / self._steps_scale, self.planned(run))

    def trace(self, run: Run) -> Trace:
        """The scores of a run from `scored`, or of one that is still training."""
        planned = self.planned(run)
        if run.curve is None or not self.trusts_curves:
            return Trace(np.array([planned]), np.array([run.peak]), np.array([run.peak]))
        positions = np.minimum(run.curve.steps / self._steps_scale, planned)
        standing = self.agreement.standing(run.curve)
        if run.value is not None:
            # However many steps it took, a finished run has gone the whole of its way.
            if self.space.fidelity:
                positions = planned * run.curve.steps / run.curve.steps[-1]
            positions = np.append(positions[:-1], planned)
            standing = np.append(standing[:-1], run.value)
        return Trace(positions, run.curve.scores, standing)

    @cached_property
    def _steps_scale(self) -> float:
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
