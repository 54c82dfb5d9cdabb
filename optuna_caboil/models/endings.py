"""How the runs that have begun would end, so that short and long ones can be compared."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from optuna_caboil.models.gains import LateGains
from optuna_caboil.models.lengths import Lengths
from optuna_caboil.models.run import Outcome, Run
from optuna_caboil.models.runs import RECENT, Runs

_LEAST_REPORTS = 4  # Fewer show no noise.
_EARLY = np.array([1 / 8, 1 / 4, 1 / 2])  # The progress from which runs' gains are compared.
_SMALL_GAIN = 0.07  # Of the way from a usual first report to the lead's best.
_PACE_SINCE = 0.6  # Of a run's progress.


class Endings:
    """The *lead* is the best finished run. Any other is forecast by its gap to the lead.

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
        return self._best_at(self.lead, self.lengths.reached(run)) - run.peak

    def catch_up(self, run: Run, optimism: float) -> float:
        """How much more than the lead it gains from here on, going by its parameters.

        Args:
            optimism: In standard deviations above the expected.
        """
        assert self.lead is not None
        progress = self.lengths.reached(run)
        left = self._best_at(self.lead, math.inf) - self._best_at(self.lead, progress)
        ratio = float(self._late_gains.ratios(self.runs.units([run]), optimism)[0])
        return (ratio - 1) * (left + self._small_gain * (1 - progress))

    def keeps_pace(self, run: Run) -> bool:
        """Whether it moves along the lead's curve fast enough to reach the top by its own end."""
        assert self.lead is not None
        assert self.lead.curve is not None
        now, first = self.lengths.reached(run), self.lengths.progress(run)[0]
        then = max(_PACE_SINCE * now, first)
        levels, steps = np.unique(self.lead.curve.best, return_index=True)
        times = self.lengths.progress(self.lead)[steps]
        was, has = np.interp([self._best_at(run, then), run.peak], levels, times)
        return bool(has > was and (has - was) * (1 - now) >= (times[-1] - has) * (now - then))

    def share_ahead(self, run: Run, progress: float) -> float:
        """Of the latest runs that came so far, the lead aside, the share that was as good there.

        It leans to a half by one run's worth on each side, so that a few runs settle nothing.
        """
        bests = [
            np.interp(progress, theirs, best)
            for rival, theirs, best, end in self._rivals
            if theirs[0] <= progress <= end and rival.number != run.number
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

    @cached_property
    def _small_gain(self) -> float:
        """Added to every gain, so that two tiny ones do not make a great ratio."""
        assert self.lead is not None
        firsts = [run.curve.first for run in (self.lead, *self.runs.all[-RECENT:]) if run.curve]
        return _SMALL_GAIN * max(self._best_at(self.lead, math.inf) - float(np.median(firsts)), 0)

    @cached_property
    def _late_gains(self) -> LateGains:
        assert self.lead is not None
        runs, log_ratios, weights = [], [], []
        for run, progress, _, end in self._rivals if self._small_gain else ():
            since = _EARLY.clip(max(progress[0], self.lengths.progress(self.lead)[0]))
            if len(since := since[since < end]):
                own, leads = (self._gains(r, since, end) for r in (run, self.lead))
                runs.append(run)
                log_ratios.append(np.log(own / leads).mean())
                weights.append((end - since[0]) / (1 - since[0]))
        lead, units = self.runs.units([self.lead])[0], self.runs.units(runs)
        return LateGains(self.runs.space, lead, units, np.array(log_ratios), np.array(weights))

    def _gains(self, run: Run, since: np.ndarray, until: float) -> np.ndarray:
        assert run.curve is not None
        best = np.interp([*since, until], self.lengths.progress(run), run.curve.best)
        return best[-1] - best[:-1] + self._small_gain

    def _competes(self, run: Run) -> bool:
        return bool(run.curve) and not run.violates and all(run.number in n for n in self._among)

    def _best_at(self, run: Run, progress: float) -> float:
        assert run.curve is not None
        return float(np.interp(progress, self.lengths.progress(run), run.curve.best))

    @cached_property
    def _rivals(self) -> list[tuple[Run, np.ndarray, np.ndarray, float]]:
        return [
            (run, self.lengths.progress(run), run.curve.best, self.lengths.reached(run))
            for run in self.runs.informative[-2 * RECENT :]
            if run.curve and self._competes(run) and run is not self.lead
        ]


def _differences(run: Run, other: Run) -> set[str]:
    return {name for name, _ in run.config.items() ^ other.config.items()}
