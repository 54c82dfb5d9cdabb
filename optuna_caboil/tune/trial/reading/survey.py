"""What a first run shows: its series, the choice among them, and what to say if there is none."""

import difflib
import itertools
import json
import math
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from optuna_caboil.study.passwords import hide_passwords
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.trial.reading import choosing, names
from optuna_caboil.tune.trial.reading.fields import label_of
from optuna_caboil.tune.trial.reading.points import BAR, PATTERN, PRINTED, Key, Parser, Point
from optuna_caboil.tune.trial.reading.series import BATCHES, FOLDS, Candidate, candidates_in
from optuna_caboil.tune.trial.reading.wanted import Wanted

_MOST_LINES = 2000  # Of one kind. They are enough to tell what it is.
_MOST_SHOWN, _SHOWN_WIDTH = 6, 110
_HINTS = ["val", "test", "loss", "acc", "return", "reward"]
_NEAR = 0.5  # How alike two names are to be. A curve or a known score is near in any case.
_CLEAR_TREND = 0.3  # A curve's gain, as a share of all its ups and downs.


class UnclearScoreError(TuneError):
    """A whole run has not shown which number is meant, so no other run would."""

    def __init__(self, message: str, is_missing: bool = False) -> None:
        super().__init__(message)
        self.is_missing = is_missing  # Else, several numbers fit.


class Survey:
    """
    Args:
        is_broad: Whether to look for every score, and not only for the wanted names.
    """

    def __init__(self, wanted: Wanted, is_broad: bool = False) -> None:
        self._wanted, self._is_broad = wanted, is_broad
        own = [name.partition(" #")[0] for name in wanted.metrics if name not in wanted.patterns]
        self._words = [_without_digits(label_of(name)) for name in own]
        hints = [label_of(name) for name in own] + _HINTS * is_broad
        self.parser = Parser(self._may_fit, hints, wanted.patterns, _MOST_LINES)
        self._points: dict[Key, list[Point]] = defaultdict(list)
        self._counts: Counter[tuple[Key, tuple[str, ...]]] = Counter()
        self.size = 0  # The points that a name may fit.

    def add(self, points: Iterable[Point]) -> None:
        for point in points:
            if self._counts[point.key, point.field.before] < _MOST_LINES:
                self._counts[point.key, point.field.before] += 1
                self._points[point.key].append(point)
                self.size += self._may_fit(point.field.name)

    def candidates(self, has_ended: bool = True) -> list[Candidate]:
        """In the order in which they came. Until the run ends, only those that a name may fit."""
        groups = (
            points
            for points in self._points.values()
            if has_ended or self._may_fit(points[0].field.name)
        )
        found = (
            c for points in groups for c in candidates_in(points, self._wanted.sign, has_ended)
        )
        return sorted(found, key=lambda candidate: candidate.point.order)

    def meant_by(self, name: str, candidates: Sequence[Candidate]) -> list[Candidate]:
        if name not in self._wanted.patterns:
            return choosing.meant_by(name, candidates)
        matched = [c for c in candidates if c.series.key[:2] == (PATTERN, name)]
        return sorted(matched, key=lambda c: c.series.key.marks)[:1]  # A bar only if nothing else.

    def choose(self, candidates: Sequence[Candidate]) -> dict[str, Candidate]:
        """One for each metric. Raises ``UnclearScoreError``."""
        wanted, chosen = self._wanted, dict[str, Candidate]()
        for name in wanted.metrics:
            meant = self.meant_by(name, candidates)
            orders = {candidate.point.order for candidate in chosen.values()}
            meant = [candidate for candidate in meant if candidate.point.order in orders] or meant
            if not meant:
                raise _missing(name, name in wanted.patterns, candidates)
            if len(meant) > 1:
                is_first = name == wanted.metrics[0]
                raise _ambiguous(
                    f"{len(meant)} numbers that may be {name}", meant, candidates, is_first
                )
            chosen[name] = meant[0]
        return chosen

    def suggest(self, direction: str | None) -> tuple[str, str]:
        """A task's metric and direction, where the user has not given them."""
        candidates, metric = self.candidates(), next(iter(self._wanted.metrics), None)
        if metric is None:
            found, is_plain = choosing.validation_score(candidates)
            if not found:
                raise _missing("score that is known by its name", False, candidates)
            if len(found) > 1 or not is_plain:
                what = (
                    f"{len(found)} validation scores" if is_plain else "no plain validation score"
                )
                raise _ambiguous(what, found, candidates, True)
            metric = choosing.name_for(found[0], candidates)
        chosen = Survey(Wanted([metric])).choose(candidates)[metric]
        sign = names.sign_of(chosen.point.field.name) or _trend(chosen.values)
        if direction is None and not sign:
            raise UnclearScoreError(
                f"Neither the name of {metric} nor its curve tells which way is better:\n"
                f"  {_sample(chosen)}\n"
                "Run the command again with task.direction=minimize or task.direction=maximize."
            )
        return metric, direction or ("maximize" if sign > 0 else "minimize")

    def _may_fit(self, name: str) -> bool:
        words = names.tokens(name)
        if self._is_broad and (names.sign_of(name) or names.role_in(words) or "score" in words):
            return True
        return name in self._wanted.patterns or any(w <= _without_digits(name) for w in self._words)


def _without_digits(name: str) -> set[str]:
    return {word.rstrip("0123456789") for word in names.tokens(name)} - {""}


def notice(
    wanted: Wanted, chosen: Mapping[str, Candidate], candidates: Sequence[Candidate]
) -> list[str]:
    """What is read, for the user to check."""
    lines = []
    for name, candidate in chosen.items():
        source = candidate.series.key.source
        where = {PRINTED: "lines", PATTERN: "lines", BAR: "progress bars"}.get(source)
        where = f"{where} such as" if where else f"what is logged to {source}, such as"
        how = {BATCHES: " over all batches,", FOLDS: " as the mean over the folds,"}
        lines.append(
            f"{name} is read{how.get(candidate.series.made_of, '')} from {where}: "
            f"{_sample(candidate)}"
        )
    first = chosen[wanted.metrics[0]]
    counts = "its last value" if wanted.takes_last else "its best step, or its level if it is noisy"
    way = "Higher" if wanted.sign > 0 else "Lower"
    is_curve = len(first.values) > 1 and first.series.made_of != FOLDS
    lines.insert(1, f"{way} is better." + f" A run's score is {counts}." * is_curve)
    fitting = choosing.fitting(wanted.metrics[0], candidates) if not first.role else ()
    if others := [candidate for candidate in fitting if candidate.role == names.VALIDATION]:
        lines.insert(2, f"The validation's is {choosing.name_for(others[0], candidates)}.")
    return lines


def _trend(values: Sequence[float]) -> int:
    """Training improves a score, so the way that its first half goes is the better one."""
    finite = [value for value in values if math.isfinite(value)]
    early = finite[: max(3, len(finite) // 2)]
    early = [sum(part) / len(part) for part in _parts(early, 5)]
    travelled = sum(abs(later - earlier) for earlier, later in itertools.pairwise(early))
    if len(early) < 3 or abs(early[-1] - early[0]) <= _CLEAR_TREND * travelled:
        return 0
    return 1 if early[-1] > early[0] else -1


def _parts(values: Sequence[float], most: int) -> list[Sequence[float]]:
    size = max(1, len(values) // most)
    return [values[start : start + size] for start in range(0, len(values), size)]


def _ambiguous(
    what: str, meant: Sequence[Candidate], candidates: Sequence[Candidate], is_metric: bool
) -> UnclearScoreError:
    shown = meant[-_MOST_SHOWN:]
    return UnclearScoreError(
        f"The first run gave {what}:\n{_listed(shown, candidates)}\n"
        + _how_to_choose(choosing.name_for(shown[-1], candidates), is_metric)
    )


def _missing(name: str, has_pattern: bool, candidates: Sequence[Candidate]) -> UnclearScoreError:
    def nearness(c: Candidate) -> float:
        own = c.point.field.name
        likeness = difflib.SequenceMatcher(None, name.lower(), own.lower()).ratio()
        is_score = len(c.values) > 1 or names.sign_of(own)
        return max(likeness, _NEAR + likeness / 4 if is_score else 0)

    real = [
        c
        for c in candidates
        if c.series.key.source != PATTERN and not choosing.is_echo(c, candidates)
    ]
    nearest = sorted(real, key=nearness, reverse=True)[:_MOST_SHOWN]
    nearest = [candidate for candidate in nearest if nearness(candidate) >= _NEAR] or nearest
    problem = f"The first run gave no {name}"
    if has_pattern:
        problem = f"No line of the first run matches the pattern for {name}"
    if not nearest:
        remedy = "Have the script print a line such as 'val_loss: 0.5', or give a pattern."
        return UnclearScoreError(f"{problem}, and no other named number. {remedy}", True)
    remedy = _how_to_choose(choosing.name_for(nearest[0], candidates), True)
    listed = _listed(nearest, candidates)
    return UnclearScoreError(f"{problem}. The nearest that it gave:\n{listed}\n{remedy}", True)


def _how_to_choose(example: str, is_metric: bool) -> str:
    if not is_metric:
        return "Write one of these names in the task instead."
    is_plain = re.fullmatch(r"[\w@./ -]+", example, re.ASCII)
    override = shlex.quote(
        f"task.metric={example if is_plain else json.dumps(example, ensure_ascii=False)}"
    )
    return f"Write one of these names in the task, or run the command again with, say, {override}."


def _listed(shown: Sequence[Candidate], candidates: Sequence[Candidate]) -> str:
    rows = {choosing.name_for(candidate, candidates): _sample(candidate) for candidate in shown}
    width = max(map(len, rows))
    return "\n".join(f"  {name:{width}}   {sample}" for name, sample in rows.items())


def _sample(candidate: Candidate) -> str:
    """Its line, cut so that the name shows."""
    line = " ".join(hide_passwords(candidate.point.line).split())
    start = max(0, line.find(candidate.series.key.label) + 30 - _SHOWN_WIDTH)
    end = start + _SHOWN_WIDTH
    return "..." * (start > 0) + line[start:end] + "..." * (end < len(line))
