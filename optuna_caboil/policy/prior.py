"""How far the study's own runs bear out each source, and what those that they do then add.

The score model takes a weighted sum of the sources' predictions as its prior mean.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from optuna_caboil.models.cost import Paid
from optuna_caboil.models.gp import GaussianProcess
from optuna_caboil.models.space import Space
from optuna_caboil.policy.history import History
from optuna_caboil.policy.sources import EarlierStudy, Source

_MOST_TRUSTED = 3  # Further sources would add think time, and little else.
_BORROWED_COSTS = 12  # Earlier studies fill the cost model up to this many runs.


class Shortlist:
    """Picks the few sources that predict a study best."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self._asked: object = None
        self._predicted = np.empty(0)

    def pick(self, space: Space, units: np.ndarray, scores: np.ndarray) -> Sequence[Source]:
        """By the runs at ``(n, p)`` points, oldest first, with ``(n,)`` scores."""
        if len(self.sources) <= _MOST_TRUSTED:
            return self.sources
        # Asking every source is slow, so it is done after 2, 3, 4, 6, 8, 12, 16, 24... runs.
        stride = 2 ** max(len(units).bit_length() - 2, 0)
        units = units[: len(units) // stride * stride]
        if self._asked != (asked := (space.axes, units.tobytes())):
            self._asked, self._predicted = asked, _predictions(self.sources, space, units)
        weights = _trust(self.sources, self._predicted, scores[: len(units)])
        return [self.sources[i] for i in np.argsort(-weights, kind="stable")[:_MOST_TRUSTED]]


class Prior:
    """The sources, weighed against the standardised scores that a GP was given."""

    def __init__(self, shortlist: Shortlist, history: History, gp: GaussianProcess) -> None:
        self._space = history.space
        self._sources: Sequence[Source] = ()
        self._trusted: list[tuple[Source, float]] = []
        self.at_runs: Tensor | None = None
        if not shortlist.sources:
            return
        by_number, numbers = {run.number: run for run in history.runs}, gp.points.run.numpy()
        units, scores = history.units([by_number[n] for n in numbers.tolist()]), gp.targets.numpy()
        by_age = np.argsort(numbers, kind="stable")
        self._sources = shortlist.pick(self._space, units[by_age], scores[by_age])
        predicted = _predictions(self._sources, self._space, units)
        weights = _trust(self._sources, predicted, scores)
        weights /= 1 + len(units) / np.array([source.fades_after for source in self._sources])
        self._trusted = [pair for pair in zip(self._sources, weights, strict=True) if pair[1]]
        means = predicted @ weights
        self._level = means.mean()
        self.at_runs = torch.from_numpy(means - self._level)

    @property
    def is_trusted(self) -> bool:
        return bool(self._trusted)

    def mean(self, units: np.ndarray) -> Tensor:
        means = np.zeros(len(units))
        for source, weight in self._trusted:
            means += weight * source.predict(self._space, units)
        return torch.from_numpy(means - self._level if self._trusted else means)

    def favourites(self) -> list[dict[str, float]]:
        return [config for source, _ in self._trusted for config in source.favourites(self._space)]

    def with_earlier_costs(self, paid: Paid, units: np.ndarray) -> Paid:
        """Add, while few costs were paid, what the earlier study that fits them best expects."""
        space, count = self._space, _BORROWED_COSTS - len(units)
        studies = [source for source in self._sources if isinstance(source, EarlierStudy)]
        if count <= 0 or not studies or not paid.amounts.all():
            return paid
        draws = np.random.default_rng(0).random((count, len(space.names)))
        own = np.log(paid.amounts / paid.positions)
        known = [study.log_costs(space, np.vstack([draws, units])) for study in studies]
        # Equal costs everywhere are the rival that a study must beat, and come last to lose ties.
        flat = np.zeros(count + len(own))
        forecasts = [*(forecast for forecast in known if forecast is not None), flat]
        best = min(forecasts, key=lambda forecast: np.var(own - forecast[count:]))
        if best is flat:
            return paid
        return paid._replace(
            x=torch.cat([paid.x, space.features(draws)]),
            positions=np.append(paid.positions, np.ones(count)),
            amounts=np.append(paid.amounts, np.exp(best[:count] + np.mean(own - best[count:]))),
        )


def _predictions(sources: Sequence[Source], space: Space, units: np.ndarray) -> np.ndarray:
    return np.column_stack([source.predict(space, units) for source in sources])


def _trust(sources: Sequence[Source], predicted: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The ``(k,)`` weights, none below 0, with which ``(n, k)`` predictions best give the scores.

    It is a ridge regression that starts from equal weights which sum to 1. A source that knows
    nothing of the space gets no weight.
    """
    speaks = (predicted != 0).sum(axis=0) > 0
    pull = np.diag(np.sqrt([source.first_trust for source in sources]))
    inputs = np.vstack([predicted - predicted.mean(0), pull])
    targets = np.append(scores - scores.mean(), pull @ speaks / max(speaks.sum(), 1))
    weights = nnls(inputs, targets)[0]
    return weights / max(weights.sum(), 1.0)
