"""How the runs that have begun would end, so that short and long ones can be compared."""

import math
from functools import cached_property

import numpy as np

from optuna_caboil.models.lengths import Lengths
from optuna_caboil.models.run import Outcome, Run
from optuna_caboil.models.runs import RECENT, Runs

_LEAST_REPORTS = 4  # Fewer show no noise.


class Endings:
    """The *lead* is the best finished run. Any other is taken to keep its gap to the lead."""

    def __init__(self, runs: Runs) -> None:
        self.runs, self.lengths = runs, Lengths(runs)
        whole = (run for run in runs.finished if run.curve and not run.violates)
        self.lead = max(whole, key=lambda run: run.peak, default=None)

    def of(self, run: Run) -> float:
        """What it returned, or would at its end."""
        if run.value is not None or self.lead is None:
            return run.peak
        return self.lead.peak - self.gap(run)

    def stopped_by_promise(self) -> list[Run]:
        """Those first that would end best."""
        stopped = [run for run in self.runs.informative if run.outcome is Outcome.STOPPED]
        return sorted(stopped, key=lambda run: (run.violates, -self.of(run)))

    def gap(self, run: Run) -> float:
        """How far it is behind where the lead was at the same progress."""
        assert self.lead is not None
        return self._best_at(self.lead, self.lengths.reached(run)) - run.peak

    def gain_left(self, progress: float) -> float:
        """What the lead still gained from there."""
        assert self.lead is not None
        return self._best_at(self.lead, math.inf) - self._best_at(self.lead, progress)

    def rivals_ahead(self, run: Run) -> tuple[int, int]:
        """How many of the latest runs that have come as far were as good there, and of how many."""
        here = self.lengths.reached(run)
        bests = [
            np.interp(here, progress, best)
            for number, progress, best, end in self._rivals
            if end >= here and number != run.number
        ]
        return int((np.array(bests) >= run.peak).sum()), len(bests)

    @cached_property
    def signal(self) -> float:
        """How far scores spread, in wobbles of a finished curve. Infinite if most of those rise."""
        curves = [run.curve for run in self.runs.finished[-RECENT:] if run.curve]
        curves = [curve for curve in curves if len(curve.steps) >= _LEAST_REPORTS]
        if not curves or 2 * sum(curve.rises for curve in curves) > len(curves):
            return math.inf
        seen = [run.curve for run in self.runs.informative if run.curve]
        spread = max(curve.peak for curve in seen) - min(curve.first for curve in seen[:RECENT])
        wobble = float(np.median([curve.wobble for curve in curves]))
        return spread and (spread / wobble if wobble else math.inf)

    def _best_at(self, run: Run, progress: float) -> float:
        assert run.curve is not None
        return float(np.interp(progress, self.lengths.progress(run), run.curve.best))

    @cached_property
    def _rivals(self) -> list[tuple[int, np.ndarray, np.ndarray, float]]:
        return [
            (run.number, self.lengths.progress(run), run.curve.best, self.lengths.reached(run))
            for run in self.runs.informative[-2 * RECENT :]
            if run.curve and not run.violates
        ]
