"""Which of a few configurations is best under fresh seeds, and how sure that is.

A *contender* is one of those configurations, and a *round* trains each under one more seed. All
is decided from whole rounds in their order, so neither the number of workers nor a restart changes
it. The score that made a configuration a contender is left out: it was chosen for being high.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from scipy.special import stdtrit

CONTENDERS = 4  # Besides the baseline. Two gain less in the benchmarks, and six no more.
_MISS = 0.05  # The chance that the truth lies beyond one end of a 90% interval.
WRONG_DROP = 0.1  # The chance, in each round, of dropping a rival that is as good as the leader.

# For each contender, its scores by the index of the seed. Higher is better, and NaN is a failure.
Scores = Mapping[int, Mapping[int, float]]


class Estimate(NamedTuple):
    mean: float
    interval: tuple[float, float] | None  # None unless the scores differ.

    def times(self, sign: float) -> "Estimate":
        if self.interval is None:
            return Estimate(sign * self.mean, None)
        low, high = sorted(sign * end for end in self.interval)
        return Estimate(sign * self.mean, (low, high))


class Standings(NamedTuple):
    rounds: int
    remaining: list[int]  # Those that are not dropped, the leader first.


class Verdict(NamedTuple):
    winner: int
    rounds: int
    values: list[float]  # The winner's, without its failures.
    score: Estimate
    gain: Estimate | None  # Over the baseline, if there is one and it is not the winner.


def standings(
    scores: Scores, baseline: int | None = None, *, wrong_drop: float = WRONG_DROP
) -> Standings:
    """Go through the whole rounds. The baseline is never dropped, as the gain needs its scores."""
    rounds, remaining = 0, list(scores)
    while remaining and all(rounds in scores[contender] for contender in remaining):
        rounds += 1
        table = _with_failures_as_worst(scores, remaining, rounds)
        failures = {c: rounds - len(_finished(scores[c], rounds)) for c in table}
        # Among close scores the worst is a mild penalty, so one that fails half of the time cannot
        # lead. Of equals, the one that failed less leads, and then the one that was given first.
        remaining = sorted(
            (contender for contender in scores if contender in table),
            key=lambda c: (2 * failures[c] >= rounds, -statistics.fmean(table[c]), failures[c]),
        )
        leader = table[remaining[0]]
        remaining = [
            c for c in remaining if c == baseline or not _is_behind(table[c], leader, wrong_drop)
        ]
    return Standings(rounds, remaining)


def wanted_runs(
    scores: Scores, seeds: int, baseline: int | None = None, *, wrong_drop: float = WRONG_DROP
) -> list[tuple[int, int]]:
    """The contender and the seed's index of each run that is missing, the earliest round first."""
    remaining = standings(scores, baseline, wrong_drop=wrong_drop).remaining
    return [(c, seed) for seed in range(seeds) for c in remaining if seed not in scores[c]]


def verdict(
    scores: Scores, baseline: int | None = None, *, wrong_drop: float = WRONG_DROP
) -> Verdict | None:
    """None until a whole round has given a score."""
    found = standings(scores, baseline, wrong_drop=wrong_drop)
    if not found.remaining:
        return None
    winner, rounds = found.remaining[0], found.rounds
    if not (own := _finished(scores[winner], rounds)):
        return None
    gain = None
    if baseline is not None and baseline != winner:
        other = _finished(scores[baseline], rounds)
        gains = [own[seed] - other[seed] for seed in own if seed in other]
        gain = estimate(gains, best_of=len(scores) - 1) if gains else None
        if gain and len(gains) > 1 and not gain.interval and len(set(own.values())) > 1:
            gain = Estimate(gain.mean, (gain.mean, gain.mean))  # The seed moves both alike.
    values = list(own.values())
    return Verdict(winner, rounds, values, estimate(values, best_of=len(scores)), gain)


def front_row(trial: int, values: Sequence[Sequence[float]], rounds: int) -> dict[str, Any]:
    """A front's contender, as best.json holds it. ``values`` are those of its sound runs."""
    columns, differ = list(zip(*values, strict=True)), len(set(map(tuple, values))) > 1
    return {
        "trial": trial,
        "values": list(map(list, values)),
        "means": [float(statistics.mean(column)) for column in columns] or None,
        "margins": [_margin(column, _MISS) for column in columns] if differ else None,
        "failures": rounds - len(values),
    }


def estimate(values: Sequence[float], *, best_of: int = 1) -> Estimate:
    """The mean with Student's 90% interval.

    The highest of several means tends to be too high, so the lower end is moved out until it would
    hold for all of them at once (Bonferroni).
    """
    mean = statistics.fmean(values)
    if len(set(values)) < 2:
        return Estimate(mean, None)
    return Estimate(mean, (mean - _margin(values, _MISS / best_of), mean + _margin(values, _MISS)))


def _margin(values: Sequence[float], miss: float) -> float:
    error = statistics.stdev(values) / math.sqrt(len(values))
    return float(stdtrit(len(values) - 1, 1 - miss)) * error


def _is_behind(rival: Sequence[float], leader: Sequence[float], wrong_drop: float) -> bool:
    """A paired t test."""
    gaps = [ahead - behind for ahead, behind in zip(leader, rival, strict=True)]
    return len(gaps) > 1 and wrong_drop > 0 and statistics.fmean(gaps) > _margin(gaps, wrong_drop)


def _finished(scores: Mapping[int, float], rounds: int) -> dict[int, float]:
    return {seed: scores[seed] for seed in range(rounds) if math.isfinite(scores[seed])}


def _with_failures_as_worst(
    scores: Scores, contenders: Sequence[int], rounds: int
) -> dict[int, list[float]]:
    """So that a contender gains nothing by failing under a hard seed."""
    finished = {contender: _finished(scores[contender], rounds) for contender in contenders}
    worst = min((score for own in finished.values() for score in own.values()), default=0.0)
    return {c: [own.get(seed, worst) for seed in range(rounds)] for c, own in finished.items()}
