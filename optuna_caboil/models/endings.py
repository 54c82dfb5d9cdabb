"""How the runs that have begun would end, so that short and long ones can be compared."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from optuna_caboil.models.lengths import Lengths
from optuna_caboil.models.run import Outcome, Run
from optuna_caboil.models.runs import RECENT, Runs

_LEAST_REPORTS = 4  # Fewer show no noise.


class Endings:
    """The *lead* is the best finished run. Any other is taken to keep its gap to the lead.

    Args:
        among: Sets of run numbers. Only a run that is in all of them is a lead or a rival.
    """

    def __init__(
        self, runs: Runs, lengths: Lengths | None = None, among: Sequence[set[int]] = ()
    ) -> None:
        self.runs, self.lengths, self._among = runs, lengths or Lengths(runs), among
        self.lead = max(filter(self._competes, runs.finished), key=lambda r: r.peak, default=None)

    def among(self, numbers: Sequence[set[int]]) -> "Endings":
        return Endings(self.runs, self.lengths, numbers) if numbers else self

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
        progress = self.lengths.reached(run)
        if progress < self.lengths.progress(self.lead)[0]:
            return 0.0  # The lead had not reported yet.
        return self._best_at(self.lead, progress) - run.peak

    def gain_left(self, progress: float) -> float:
        """What the lead still gained from there."""
        assert self.lead is not None
        return self._best_at(self.lead, math.inf) - self._best_at(self.lead, progress)

    def share_ahead(self, run: Run, progress: float) -> float:
        """Of the latest runs that came so far, the lead aside, the share that was as good there.

        It leans to a half by one run's worth on each side, so that a few runs settle nothing.
        """
        bests = [
            np.interp(progress, theirs, best)
            for number, theirs, best, end in self._rivals
            if theirs[0] <= progress <= end and number != run.number
        ]
        return (int((np.array(bests) >= self._best_at(run, progress)).sum()) + 1) / (len(bests) + 2)

    def twin_of(self, run: Run) -> Run | None:
        """A finished run whose every report it has repeated, if such runs also end the same.

        Under a fixed seed, a parameter that acts late gives equal beginnings and other endings.
        """
        twin = self._first_to_begin_like(run)
        if twin is None or not self._idle_parameters >= _differences(run, twin):
            return None
        return twin

    @cached_property
    def _idle_parameters(self) -> set[str]:
        """Those that changed no report of a whole run, unless equal beginnings have parted."""
        idle: set[str] = set()
        for run in self.runs.finished[-RECENT:]:
            if (twin := self._first_to_begin_like(run, reports=2)) and run.curve and twin.curve:
                if not np.array_equal(run.curve.scores, twin.curve.scores):
                    return set()
                idle |= _differences(run, twin)
        return idle

    def _first_to_begin_like(self, run: Run, reports: int | None = None) -> Run | None:
        own = run.curve.scores[:reports] if run.curve else np.empty(0)
        if len(set(own)) < 2:  # Runs at chance level are equal too.
            return None
        for other in self.runs.finished[-RECENT:]:
            is_rival = other.number < run.number and self._competes(other)
            theirs = other.curve.scores if is_rival and other.curve else None
            if (
                theirs is not None
                and theirs[0] == own[0]
                and np.array_equal(theirs[: len(own)], own)
            ):
                return other
        return None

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

    def _competes(self, run: Run) -> bool:
        return bool(run.curve) and not run.violates and all(run.number in n for n in self._among)

    def _best_at(self, run: Run, progress: float) -> float:
        assert run.curve is not None
        return float(np.interp(progress, self.lengths.progress(run), run.curve.best))

    @cached_property
    def _rivals(self) -> list[tuple[int, np.ndarray, np.ndarray, float]]:
        return [
            (run.number, self.lengths.progress(run), run.curve.best, self.lengths.reached(run))
            for run in self.runs.informative[-2 * RECENT :]
            if run.curve and self._competes(run) and run is not self.lead
        ]


def _differences(run: Run, other: Run) -> set[str]:
    return {name for name, _ in run.config.items() ^ other.config.items()}
