"""How long each run is, and so how far it has come. Runs are compared at equal progress."""

import itertools
import math
from collections.abc import Callable
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from optuna_caboil.models.ensemble import FLAT, Ensemble
from optuna_caboil.models.run import Curve, Outcome, Run
from optuna_caboil.models.runs import RECENT, Runs

_SAME_LENGTH = 0.1  # In log: steps from 0, or a last report out of turn, add a little.
_ROUGHLY = 0.4  # In log: how far the lengths of a few reports stray from a law.
_FEWEST_MODELLED = 4
_UNEXPLAINED = 0.1  # Of the variance of log length, for the usual run. More would only add noise.


class Lengths:
    """Learnt from the runs that finished. Until one has, the user's ``max_steps`` serves.

    A searched batch size changes a run's steps but not the number of its reports, and reports by
    the clock do the opposite. So length is counted in whichever finished runs agree on more.
    """

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        whole = [(r, r.curve) for r in runs.finished[-RECENT:] if r.curve and not r.curve.broke_off]
        self._finished = [run for run, _ in whole]
        steps = np.array([curve.steps[-1] / runs.planned(run) for run, curve in whole])
        counts = np.array([curve.counts[-1] for _, curve in whole])
        self.most_steps: float | None = steps.max() if whole else runs.max_steps
        as_stated = runs.max_steps and _spread(np.append(steps, runs.max_steps)) <= _SAME_LENGTH
        is_open = bool(whole) and not runs.space.fidelity and not as_stated
        by_counts = is_open and _spread(counts) <= _spread(steps)
        self._clock = attrgetter("counts" if by_counts else "steps")
        self._seen = counts if by_counts else steps
        self._is_open = is_open
        self._vary = is_open and _spread(self._seen) > _SAME_LENGTH
        # All runs so far may be short ones, as by the user's own early stopping.
        longest = math.exp(_SAME_LENGTH) * steps.max(initial=0)
        self.may_be_longer = is_open and longest < (runs.max_steps or math.inf)
        self._predicted: dict[Run, float] = {}

    @property
    def have_steps(self) -> bool:
        """Whether runs report before their end, so that they can be stopped."""
        return any(run.curve and run.curve.counts[-1] > 1 for run in self._runs.all)

    def progress(self, run: Run) -> np.ndarray:
        """At each point of its curve. Above 1 if it has outlived its forecast."""
        assert run.curve is not None
        return self._clock(run.curve) / self._length(run, run.curve)

    def reached(self, run: Run) -> float:
        """The progress at which the run ended, or is now."""
        if run.outcome is Outcome.FINISHED or run.curve is None:
            return self._runs.planned(run)
        return min(float(self.progress(run)[-1]), self._runs.planned(run))

    def _length(self, run: Run, curve: Curve) -> float:
        if not self._laws and self._model is None:
            return self._usual
        if run.outcome is Outcome.FINISHED and not curve.broke_off:
            return self._clock(curve)[-1]
        # On the long side, as a run that is taken for further than it is gets stopped wrongly.
        if self._laws:
            return max(law(run) for law in self._laws)
        assert self._model is not None
        if run not in self._predicted:
            # The first call asks about the latest runs too, which is faster than one by one.
            runs = [run] if self._predicted else [run, *self._runs.all[-4 * RECENT :]]
            mean, std = self._model.predict(self._runs.units(runs))
            logs = np.log(self._seen)
            lengths = np.exp(logs.mean() + logs.std() * (mean + std))
            self._predicted |= zip(runs, lengths.clip(max=self._seen.max()).tolist(), strict=True)
        return self._predicted[run]

    @cached_property
    def _usual(self) -> float:
        """That of the best run, which the others are compared with."""
        if self._runs.space.fidelity and self._finished:
            return float(np.median(self._seen))
        if self._finished:
            return float(self._seen[np.argmax([run.peak for run in self._finished])])
        # With nothing to go by, the full length lies beyond all that have been seen.
        longest = max((run.curve.steps[-1] for run in self._runs.all if run.curve), default=1)
        return self._runs.max_steps or 2 * float(longest)

    @cached_property
    def _laws(self) -> list[Callable[[Run], float]]:
        """Rules for a run's length that the finished runs obey. None if all are simply equal.

        Names suggest some, such as that half the batch size takes twice the steps.
        """
        if not self._is_open:
            return []
        named = [n for n, a in self._runs.space.axes.items() if a.kind and a.kind.length_power]
        subsets = [c for size in range(3) for c in itertools.combinations(named, size)]
        ratios = {
            s: self._seen / [self._power(s, 1, run) for run in self._finished] for s in subsets
        }
        tolerance = min(min(map(_spread, ratios.values())) + _SAME_LENGTH, _ROUGHLY)
        if any(kept := [s for s in subsets if _spread(ratios[s]) <= tolerance]):
            return [partial(self._power, s, ratios[s].max()) for s in kept]
        if self._vary and np.diff(np.log(self._seen)).min() > -_SAME_LENGTH:
            # The user has gone on with longer runs.
            numbers = [run.number for run in self._finished[:-1]]
            return [lambda run: self._seen[np.searchsorted(numbers, run.number)]]
        return []

    def _power(self, names: tuple[str, ...], factor: float, run: Run) -> float:
        for name in names:
            axis = self._runs.space.axes[name]
            assert axis.kind is not None
            value = axis.param_of(run.config[name]) if name in run.config else None
            if isinstance(value, int | float) and value > 0:
                factor *= value**axis.kind.length_power
        return factor

    @cached_property
    def _model(self) -> Ensemble | None:
        """None unless the parameters set the length. Early stopping mostly leaves it to chance."""
        if not self._vary or len(self._finished) < _FEWEST_MODELLED:
            return None
        logs, units = np.log(self._seen), self._runs.units(self._finished)
        model = Ensemble(self._runs.space, units, (logs - logs.mean()) / logs.std(), prior=FLAT)
        return model if np.median(model.errors() ** 2) < _UNEXPLAINED else None


def _spread(lengths: np.ndarray) -> float:
    return math.log(lengths.max() / lengths.min())
