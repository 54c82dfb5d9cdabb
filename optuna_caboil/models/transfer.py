"""What the user knew before the study began, and how far the study bears it out.

Each *source*, a guess or an earlier study, predicts the normal score of a configuration's rank.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy.optimize import nnls

from optuna_caboil.models.ensemble import Ensemble, Prior
from optuna_caboil.models.space import Space

_GUESS_HEIGHT = 2.0  # In standard deviations: about the best of 30 runs.
_GUESS_WIDTH = 0.25  # Of each range.
_MOST_TRUSTED = 3  # Further sources would add think time, and little else.


class Source(Protocol):
    first_trust: ClassVar[float]  # How many runs the trust that it starts with is worth.
    fades_after: ClassVar[float]  # After this many runs, it has half of its weight.

    @property
    def objective(self) -> int:
        """The place, among the study's objectives, of the one that it speaks of."""

    @property
    def params(self) -> Mapping[str, Any]:
        """Its best configuration."""

    def predict(self, space: Space, units: np.ndarray) -> np.ndarray:
        """``(m,)`` normal scores of ``(m, p)`` points, or zeros if the space is unknown."""


@dataclass(frozen=True, eq=False)
class Guess:
    """Values that the user expects to be good: a hill around them."""

    params: Mapping[str, Any]
    objective: int = 0
    first_trust: ClassVar[float] = 1.0
    fades_after: ClassVar[float] = 20

    def predict(self, space: Space, units: np.ndarray) -> np.ndarray:
        config = space.config_of(self.params)
        named = np.array([name in config for name in space.names])
        if not named.any():
            return np.zeros(len(units))
        x = space.features(np.where(named, units, np.nan))
        squares = np.square(x - space.features(space.to_units([config]))).sum(1)
        return _GUESS_HEIGHT * np.exp(-squares / (2 * _GUESS_WIDTH**2 * named.sum()))


@dataclass(eq=False)
class EarlierStudy:
    """A study as it was when the sampler was made: its runs' points and their normal ranks."""

    name: str
    params: Mapping[str, Any]
    space: Space
    units: np.ndarray
    ranks: np.ndarray
    objective: int = 0
    metrics: Sequence[str] = ()  # The names of all of the study's objectives, if it gave them.
    first_trust: ClassVar[float] = 0.3  # With more, a search clings to what a sibling task liked.
    fades_after: ClassVar[float] = math.inf

    def shares_parameters(self, names: Sequence[str]) -> bool:
        return not self.space.axes.keys().isdisjoint(names)

    def predict(self, space: Space, units: np.ndarray) -> np.ndarray:
        if not self.shares_parameters(space.names):
            return np.zeros(len(units))
        # A parameter that is no longer searched has most likely been fixed at its best value.
        converted = self.space.to_units([self.space.config_of(self.params)]).repeat(len(units), 0)
        for column, (name, axis) in enumerate(self.space.axes.items()):
            if name in space.axes and name != space.fidelity:
                theirs = units[:, space.names.index(name)]
                converted[:, column] = axis.units_from(space.axes[name], theirs)
        # Beyond a bound the model would fall back to its mean, and so shun a widened range.
        return self._model.predict(converted.clip(0, 1))[0]

    @cached_property
    def _model(self) -> Ensemble:
        return Ensemble(self.space, self.units, self.ranks, prior=Prior())


class Trust:
    """The sources, weighed against ``(n,)`` standardised scores at ``(n, p)`` points.

    It is a ridge regression that starts from equal weights which sum to 1, and allows none below
    0. So a source that misleads, or that knows nothing of the space, gets no weight.
    """

    def __init__(
        self, sources: Sequence[Source], space: Space, units: np.ndarray, scores: np.ndarray
    ) -> None:
        self._space, self._level = space, 0.0
        self.weights: dict[Source, float] = {}
        if not sources:
            return
        predicted = np.column_stack([source.predict(space, units) for source in sources])
        speaks = predicted.any(axis=0)
        pull = np.diag(np.sqrt([source.first_trust for source in sources]))
        inputs = np.vstack([predicted - predicted.mean(0), pull])
        targets = np.append(scores - scores.mean(), pull @ speaks / max(speaks.sum(), 1))
        weights = nnls(inputs, targets)[0]
        weights[np.argsort(-weights, kind="stable")[_MOST_TRUSTED:]] = 0
        weights /= max(weights.sum(), 1.0)
        weights /= 1 + len(units) / np.array([source.fades_after for source in sources])
        self.weights = {s: weight for s, weight in zip(sources, weights, strict=True) if weight}
        self._level = float((predicted @ weights).mean())

    def mean(self, units: np.ndarray) -> np.ndarray:
        """What is expected of ``(m, p)`` points before the study's own model has its say."""
        terms = (w * source.predict(self._space, units) for source, w in self.weights.items())
        return sum(terms, np.full(len(units), -self._level))

    def favourites(self) -> list[dict[str, float]]:
        return [self._space.config_of(source.params) for source in self.weights]
