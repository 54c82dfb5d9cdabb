"""What the search knows of each trial."""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

_MAX_CURVE_POINTS = 100
_TREND_REPORTS = 5  # Noise alone often rises over fewer.
# Differences and squares of larger scores would overflow.
SCORE_LIMIT = 1e150


class Outcome(enum.Enum):
    FINISHED = enum.auto()
    STOPPED = enum.auto()
    DIVERGED = enum.auto()  # Stopped on a report that is not finite.
    FAILED = enum.auto()
    RUNNING = enum.auto()


class Role(enum.StrEnum):
    """Why a trial was started. The values are stored with the study."""

    START = "start"  # Fills the space before there is a model.
    SCREEN = "screen"  # The same, in studies that an earlier release began.
    SEARCH = "search"  # Chosen by the acquisition function.
    LEADER = "leader"  # A rerun of the best so far, or the predicted best, at full length.
    HEDGE = "hedge"  # Fills the space and is never stopped, in case it learns late.
    PROBE = "probe"  # An earlier study's best, which may or may not suit this task.


@dataclass(frozen=True, eq=False)
class Curve:
    """The finite reports of a run: steps done, scores, and the best score up to each."""

    steps: np.ndarray
    scores: np.ndarray
    best: np.ndarray
    _best_by_step: dict[float, float] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def first(self) -> float:
        return float(self.scores[0])

    @cached_property
    def length(self) -> float:
        return float(self.steps[-1])

    @cached_property
    def peak(self) -> float:
        return float(self.best[-1])

    def best_at(self, step: float) -> float:
        if step not in self._best_by_step:
            self._best_by_step[step] = float(np.interp(step, self.steps, self.best))
        return self._best_by_step[step]

    @cached_property
    def rises(self) -> bool:
        """Whether it sets out upwards: its gain outweighs half of its ups and downs."""
        travelled = np.abs(np.diff(self.scores)).cumsum()
        upwards = self.scores[1:] - self.first > travelled / 2
        return bool(upwards[min(_TREND_REPORTS, len(self.scores)) - 2 :].any())

    @cached_property
    def wobble(self) -> float:
        """How far, on average, it lies below its best so far."""
        return float((self.best - self.scores).mean())

    @classmethod
    def of(cls, reports: Mapping[int, float], sign: float) -> Self | None:
        steps = np.fromiter(reports.keys(), float, len(reports))
        scores = sign * np.fromiter(reports.values(), float, len(reports))
        if 0 in reports:
            steps += 1
        order = np.argsort(steps)
        order = order[np.isfinite(scores[order])]
        if not len(order):
            return None
        steps, scores = steps[order], scores[order].clip(-SCORE_LIMIT, SCORE_LIMIT)
        best = np.maximum.accumulate(scores)
        if len(steps) <= _MAX_CURVE_POINTS:
            return cls(steps, scores, best)
        counts = np.linspace(1, len(steps), _MAX_CURVE_POINTS)
        kept = np.round(counts).astype(int) - 1
        return cls(steps[kept], scores[kept], best[kept])


@dataclass(frozen=True, eq=False)
class Run:
    number: int
    config: Mapping[str, float]
    outcome: Outcome
    role: Role = Role.SEARCH
    value: float | None = None  # What a finished run returned.
    curve: Curve | None = None
    constraints: Mapping[str, float] = field(default_factory=dict)
    repeats: int | None = None  # The stopped run that this one takes further.
    is_challenger: bool = False
    is_paused: bool = False  # Stopped in such a way that it can be resumed.
    planned: Mapping[str, float] | None = None  # What the sampler meant, if the run differs.
    forced: frozenset[str] = frozenset()  # Parameters that differ since their range was one value.

    @cached_property
    def peak(self) -> float:
        """The returned value, or else the best report."""
        if self.value is not None:
            return self.value
        return -math.inf if self.curve is None else self.curve.peak

    @property
    def is_exempt(self) -> bool:
        """Whether it is stopped only if it diverges."""
        return self.role in (Role.LEADER, Role.HEDGE)

    @cached_property
    def has_failed(self) -> bool:
        return self.outcome in (Outcome.DIVERGED, Outcome.FAILED)

    @cached_property
    def violates(self) -> bool:
        return any(not value <= 0 for value in self.constraints.values())
