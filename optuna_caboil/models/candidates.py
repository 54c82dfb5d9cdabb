"""Draws candidates from the space, and climbs towards the one that scores best."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from optuna_caboil.models.conditions import Conditions
from optuna_caboil.models.runs import Runs
from optuna_caboil.models.space import Axis, all_points, point_keys

Score = Callable[[np.ndarray], np.ndarray]
Configs = Sequence[Mapping[str, float]]

_RANDOM = 128
_LOCAL = 128
_REFINEMENTS = ((0.15, 80), (0.04, 64))  # Step size and number of candidates in each round.
_PARENTS = 4
_STRETCH = 1.4  # Puts random candidates on the faces too, where the model knows least.
_SCORE_LIMIT = 1e7
_EXHAUSTIVE_UP_TO = 1024


class Candidate(NamedTuple):
    config: dict[str, float]  # Has a value for every parameter, asked for or not.
    units: np.ndarray  # (1, p)
    score: float

    @property
    def is_repeat(self) -> bool:
        return self.score < -2 * _SCORE_LIMIT

    def is_at(self, config: Mapping[str, float]) -> bool:
        return config.items() <= self.config.items()


class Candidates:
    """The points that one trial may take.

    Args:
        limits: Ranges that replace the space's own for this trial; a fixed value is a range too.
    """

    def __init__(
        self,
        runs: Runs,
        conditions: Conditions,
        limits: Mapping[str, Axis],
        rng: np.random.Generator,
    ) -> None:
        self._runs, self._conditions, self._space, self._rng = runs, conditions, runs.space, rng
        self._ranges = [limits.get(name, axis) for name, axis in self._space.axes.items()]
        self._categorical = np.array([axis.categorical for axis in self._ranges])

    def at(self, draw: np.ndarray) -> Candidate:
        """The point at ``(p,)`` coordinates of the allowed ranges, or an untried one if need be."""
        draws = np.vstack([draw, self._everything_or_random(_RANDOM)])
        return self._best_of(draws, lambda units: -np.arange(len(units), dtype=float))

    def repeat(self, config: Mapping[str, float]) -> Candidate:
        """The allowed point nearest to a configuration, tried or not."""
        nearest = self._candidate(self._draws_of([config])[0], 0.0)
        # The way through the unit cube rounds, and a repeat must train the very same values.
        same = {
            name: config[name]
            for name, value in nearest.config.items()
            if math.isclose(config.get(name, math.nan), value, rel_tol=1e-12)
        }
        return nearest._replace(config=nearest.config | same)

    def best_of_few(self, score: Score, count: int) -> Candidate:
        """The best of a few random points."""
        best = self._best_of(self._rng.random((count, len(self._ranges))), score)
        return self.maximise(score) if best.is_repeat else best

    def best_near(
        self, config: Mapping[str, float], reach: float, score: Score, count: int
    ) -> Candidate:
        """The best of a few random points, within a share of each range from a configuration."""
        centre, shape = self._draws_of([config]), (count, len(self._ranges))
        draws = self._rng.uniform((centre - reach).clip(0), (centre + reach).clip(max=1), shape)
        choices = np.where(self._rng.random(shape) < 0.5, centre, self._rng.random(shape))
        best = self._best_of(np.where(self._categorical, choices, draws), score)
        return self.maximise(score) if best.is_repeat else best

    def maximise(
        self, score: Score, favourites: Configs = (), *, quickly: bool = False
    ) -> Candidate:
        """The untried point with the highest score; a tried one only if no other is left.

        Args:
            quickly: With half of the candidates. The finest step would only find narrow wins.
        """
        everything = all_points(self._ranges, _EXHAUSTIVE_UP_TO)
        if everything is not None:
            return self._best_of(self._rng.permutation(everything), score)
        best = [*(run.config for run in self._runs.best(_PARENTS)), *favourites]
        share = 2 if quickly else 1
        draws = self._everything_or_random(_RANDOM // share)
        stretched = (0.5 + _STRETCH * (draws - 0.5)).clip(0, 1)
        draws = np.where(self._categorical, draws, stretched)
        if best:
            parents = self._draws_of(best)
            draws = np.vstack([draws, parents, self._mutate(parents, 0.25, _LOCAL // share)])
        self._spread_lengths(draws)
        scores = self._scores(draws, score)
        for step, count in _REFINEMENTS[: 1 if quickly else None]:
            parents = draws[np.argsort(-scores, kind="stable")[:_PARENTS]]
            children = self._mutate(parents, step, count)
            draws = np.vstack([draws, children])
            scores = np.append(scores, self._scores(children, score))
        return self._candidate(draws[scores.argmax()], scores.max())

    def are_used_up(self) -> bool:
        """Whether the space is finite, and every point of it has been tried."""
        everything = all_points(self._ranges, _EXHAUSTIVE_UP_TO)
        return everything is not None and self.at(everything[0]).is_repeat

    def _everything_or_random(self, count: int) -> np.ndarray:
        everything = all_points(self._ranges, _EXHAUSTIVE_UP_TO)
        if everything is None:
            return self._rng.random((count, len(self._ranges)))
        return self._rng.permutation(everything)

    def _spread_lengths(self, draws: np.ndarray) -> None:
        """Give short runs their share of the candidates, and full runs theirs."""
        if self._space.fidelity:
            column = self._space.names.index(self._space.fidelity)
            draws[:, column] = (1.2 * self._rng.random(len(draws)) ** 2).clip(0, 1)

    def _mutate(self, parents: np.ndarray, step: float, count: int) -> np.ndarray:
        rng, shape = self._rng, (count, parents.shape[1])
        children = parents[rng.integers(len(parents), size=count)]
        sizes = step * np.exp(rng.uniform(-2, 0.7, (count, 1)))
        moved = rng.random(shape) < rng.uniform(min(1, 1.5 / shape[1]), 1, (count, 1))
        numeric = (children + moved * sizes * rng.standard_normal(shape)).clip(0, 1)
        switched = rng.random(shape) < min(0.25, 1 / shape[1])
        return np.where(self._categorical, np.where(switched, rng.random(shape), children), numeric)

    def _draws_of(self, configs: Configs) -> np.ndarray:
        columns = [
            axis.to_unit(np.array([config.get(name, np.nan) for config in configs]))
            for name, axis in zip(self._space.names, self._ranges, strict=True)
        ]
        draws = np.column_stack(columns)
        return np.where(np.isnan(draws), self._rng.random(draws.shape), draws).clip(0, 1)

    def _units(self, draws: np.ndarray) -> np.ndarray:
        """Snap draws to values that can be taken, in the model's coordinates."""
        units = draws.copy()
        for column, axis in enumerate(self._space.axes.values()):
            allowed = self._ranges[column]
            if allowed.size < np.inf or allowed is not axis:
                units[:, column] = axis.to_unit(allowed.from_unit(draws[:, column]))
        return self._conditions.blank_inactive(units)

    def _scores(self, draws: np.ndarray, score: Score) -> np.ndarray:
        units = self._units(draws)
        # A likely repeat comes after any new point, and before a sure one.
        asked = self._conditions.as_asked(units)
        repeats = np.where(self._were_tried(units), 2, self._were_tried(asked))
        scores = np.nan_to_num(score(units), nan=-_SCORE_LIMIT).clip(-_SCORE_LIMIT, _SCORE_LIMIT)
        return scores - 4 * _SCORE_LIMIT * repeats

    def _were_tried(self, units: np.ndarray) -> np.ndarray:
        return np.array([key in self._runs.tried for key in point_keys(units)])

    def _best_of(self, draws: np.ndarray, score: Score) -> Candidate:
        scores = self._scores(draws, score)
        return self._candidate(draws[scores.argmax()], scores.max())

    def _candidate(self, draw: np.ndarray, score: float) -> Candidate:
        values = [
            float(axis.from_unit(unit)) for axis, unit in zip(self._ranges, draw, strict=True)
        ]
        return Candidate(
            dict(zip(self._space.names, values, strict=True)), self._units(draw[None]), score
        )
