"""What the search knows of one run."""

import enum
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

_MAX_CURVE_POINTS = 100
_TREND_REPORTS = 5  # Noise alone often rises over fewer.
_ROUGH = 0.1  # Of what a curve gains.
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
    SEARCH = "search"  # Chosen by the acquisition function.
    LEADER = "leader"  # Never stopped: the user's own values, or the best so far.
    HEDGE = "hedge"  # Never stopped: it looks for runs that last longer than those seen.

    @classmethod
    def _missing_(cls, value: object) -> "Role":
        return cls.START  # Formats 1 and 2 have "screen" and "probe" too.


@dataclass(frozen=True, eq=False)
class Curve:
    """The finite reports of a run: the steps and reports done, and the score and best at each."""

    steps: np.ndarray
    counts: np.ndarray
    scores: np.ndarray
    best: np.ndarray
    broke_off: bool  # Its last report was not finite.

    @cached_property
    def first(self) -> float:
        return float(self.scores[0])

    @cached_property
    def peak(self) -> float:
        return float(self.best[-1])

    @cached_property
    def rises(self) -> bool:
        """Whether it sets out upwards: its gain outweighs half of its ups and downs."""
        travelled = np.abs(np.diff(self.scores)).cumsum()
        upwards = self.scores[1:] - self.first > travelled / 2
        return bool(upwards[min(_TREND_REPORTS, len(self.scores)) - 2 :].any())

    @property
    def is_flat(self) -> bool:
        """Whether it has enough reports to show a trend, and shows none upwards."""
        return len(self.scores) > 2 and not self.rises

    @cached_property
    def wobble(self) -> float:
        """How far, on average, it lies below its best so far."""
        return float((self.best - self.scores).mean())

    @cached_property
    def is_rough(self) -> bool:
        """Whether it peaks in its first half or wobbles much, as under too high a rate."""
        peaks_early = 2 * (self.scores.argmax() + 1) <= len(self.scores)
        return bool(peaks_early or self.wobble > _ROUGH * (self.peak - self.first))

    @classmethod
    def of(cls, reports: Mapping[int, float], sign: float) -> Self | None:
        steps = np.fromiter(reports.keys(), float, len(reports)) + (0 in reports)
        order = np.argsort(steps)
        scores = sign * np.fromiter(reports.values(), float, len(reports))[order]
        finite = np.flatnonzero(np.isfinite(scores))
        if not len(finite):
            return None
        broke_off = finite[-1] < len(scores) - 1
        scores = scores[finite].clip(-SCORE_LIMIT, SCORE_LIMIT)
        columns = [steps[order][finite], finite + 1.0, scores, np.maximum.accumulate(scores)]
        if len(scores) > _MAX_CURVE_POINTS:
            kept = np.round(np.linspace(1, len(scores), _MAX_CURVE_POINTS)).astype(int) - 1
            columns = [column[kept] for column in columns]
        steps, counts, scores, best = columns
        return cls(steps, counts, scores, best, bool(broke_off))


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
    is_paused: bool = False  # Stopped in such a way that it can be resumed.
    meant: Mapping[str, float] | None = None  # What the sampler meant, if the run differs.
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # The numeric ones.
    others: tuple["Run", ...] = ()  # The same run, as each further objective sees it.

    @property
    def by_objective(self) -> tuple["Run", ...]:
        return self, *self.others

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
