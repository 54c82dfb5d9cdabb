"""The curves that a study reads, from its first run: what the user is told, or else asked."""

import difflib
import re
import shlex
from collections.abc import Mapping, Sequence

from optuna_caboil.processes.environment import unresolved
from optuna_caboil.study.passwords import hide_passwords
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.trial.reading import choosing, names
from optuna_caboil.tune.trial.reading.points import PATTERN, PRINTED
from optuna_caboil.tune.trial.reading.series import BATCHES, FOLDS, Curve
from optuna_caboil.tune.trial.reading.steps import STAND_IN
from optuna_caboil.tune.trial.reading.wanted import Wanted

_MOST_SHOWN, _SHOWN_WIDTH = 6, 110
_NEAR = 0.5  # How alike two names are to be. A curve or a known score is near in any case.
_CLEAR_TREND = 0.8  # The share of a curve's steps that are on one side of its first.


class UnclearScoreError(TuneError):
    """A whole run has not shown which number is meant, so no other run would."""

    def __init__(self, message: str, is_missing: bool = False) -> None:
        super().__init__(message)
        self.is_missing = is_missing  # Else, several numbers fit.


def choose(wanted: Wanted, curves: Sequence[Curve]) -> tuple[dict[str, Curve], list[str]]:
    """One for each metric, and what to tell the user. Raises ``UnclearScoreError``."""
    chosen: dict[str, Curve] = {}
    for name in wanted.metrics:
        meant = _meant_by(name, wanted, curves)
        lines = {curve.point.order for curve in chosen.values()}
        meant = [curve for curve in meant if curve.point.order in lines] or meant
        if not meant:
            raise _missing(name, wanted, curves)
        if len(meant) > 1:
            problem = f"The first run showed {len(meant)} numbers that may be {name}:"
            raise _question(problem, meant[-_MOST_SHOWN:], curves, wanted)
        chosen[name] = meant[0]
    notice, first = _notice(wanted, chosen, curves), chosen[wanted.metrics[0]]
    for curve in curves if first.key.is_logged and len(set(first.values)) > 1 else ():
        if curve.key.source == PRINTED and choosing.are_twins(curve, first):
            chosen.setdefault(STAND_IN, curve)
    return chosen, notice


def choose_early(wanted: Wanted, curves: Sequence[Curve], is_hasty: bool) -> dict[str, Curve]:
    """Only if the rest of the run is unlikely to overturn it, as steps cannot be taken back."""
    meant = {name: _meant_by(name, wanted, curves) for name in wanted.metrics}
    first = meant[wanted.metrics[0]]
    is_sure = first and (is_hasty or (len(first) == 1 and choosing.is_plain(first[0])))
    return {name: found[0] for name, found in meant.items() if found and is_sure}


def suggest(curves: Sequence[Curve], metric: str | None, direction: str | None) -> tuple[str, str]:
    """A task's metric and direction, where the user has not given them."""
    if metric is None:
        found, is_plain = choosing.validation_score(curves)
        if not found:
            raise _missing("number whose name says that it is a score", Wanted(), curves)
        if len(found) > 1 or not is_plain:
            what = f"{len(found)} validation scores" if is_plain else "no plain validation score"
            raise _question(f"The first run showed {what}:", found[-_MOST_SHOWN:], curves, Wanted())
        metric = choosing.name_for(found[0], curves)
    chosen = choose(Wanted([metric]), curves)[0][metric]
    sign = names.sign_of(chosen.name) or _trend(chosen.values)
    if direction is None and not sign:
        raise UnclearScoreError(
            f"Neither the name of {metric} nor its curve tells which way is better:\n"
            f"  {_sample(chosen)}\n"
            "Run the command again with task.direction=minimize or task.direction=maximize."
        )
    return metric, direction or ("maximize" if sign > 0 else "minimize")


def _meant_by(name: str, wanted: Wanted, curves: Sequence[Curve]) -> list[Curve]:
    own = [curve for curve in curves if curve.key.label == name]
    matched = [curve for curve in own if curve.key.source == PATTERN]
    matched = sorted(matched, key=lambda curve: curve.key.marks)[:1]  # A bar only if nothing else.
    if name in wanted.patterns:
        return matched
    logged = [curve for curve in own if curve.key.source.startswith("wandb")]
    if logged and wanted.takes_last:  # A sweep goes by the last that wandb got under this name.
        return [max(logged, key=lambda curve: curve.orders[-1]).undivided()]
    return choosing.meant_by(name, curves) or matched


def _trend(values: Sequence[float]) -> int:
    """Training improves a score, so the better way is the one that it has plainly gone."""
    above = sum(value > values[0] for value in values)
    below = sum(value < values[0] for value in values)
    if len(values) < 3 or max(above, below) < _CLEAR_TREND * (len(values) - 1):
        return 0
    return 1 if above > below else -1


def _notice(wanted: Wanted, chosen: Mapping[str, Curve], curves: Sequence[Curve]) -> list[str]:
    lines = []
    for name, curve in chosen.items():
        source = curve.key.source
        where = "lines" if source in (PRINTED, PATTERN) else "progress bars"
        where = f"what is logged to {source}," if curve.key.is_logged else where
        means = {BATCHES: " over all batches,", FOLDS: " as the mean over the folds,"}
        how = means.get(curve.series.made_of, "")
        lines.append(f"{name} is read{how} from {where} such as: {_sample(curve)}")
    first = chosen[wanted.metrics[0]]
    best = "its best value, or a mean over several steps if its curve is noisy"
    counts = "its last value" if wanted.takes_last else best
    way = "Higher" if wanted.sign > 0 else "Lower"
    is_curve = len(first.values) > 1 and first.series.made_of != FOLDS
    lines.insert(1, f"{way} is better." + f" A run's score is {counts}." * is_curve)
    fitting = [] if first.role else choosing.fitting(wanted.metrics[0], curves)
    if others := [c for c in fitting if c.role == names.VALIDATION and c.name != first.name]:
        lines.insert(2, f"The validation score seems to be {choosing.name_for(others[0], curves)}.")
    return lines


def _missing(name: str, wanted: Wanted, curves: Sequence[Curve]) -> UnclearScoreError:
    def nearness(curve: Curve) -> float:
        likeness = difflib.SequenceMatcher(None, name.lower(), curve.name.lower()).ratio()
        is_score = len(curve.values) > 1 or names.sign_of(curve.name)
        return max(likeness, _NEAR + likeness / 4 if is_score else 0)

    problem = f"The first run printed or logged no {name}"
    if name in wanted.patterns:
        problem = f"No line of the first run matches the pattern for {name}"
    if not curves:
        remedy = "Have the script print a line such as 'val_loss: 0.5', or give a pattern."
        return UnclearScoreError(f"{problem}, and no other named number. {remedy}", True)
    nearest = sorted(curves, key=nearness, reverse=True)[:_MOST_SHOWN]
    nearest = [curve for curve in nearest if nearness(curve) >= _NEAR] or nearest
    return _question(f"{problem}. These names come nearest:", nearest, curves, wanted, True)


def _question(
    problem: str,
    shown: Sequence[Curve],
    curves: Sequence[Curve],
    wanted: Wanted,
    is_missing: bool = False,
) -> UnclearScoreError:
    rows = {choosing.name_for(curve, curves): _sample(curve) for curve in shown}
    listed = [f"  {name:{max(map(len, rows))}}   {sample}" for name, sample in rows.items()]
    # Of several that fit, the last is likeliest to be of held-out data.
    example = [*rows][0 if is_missing else -1]
    example = example if re.fullmatch(r"[\w@./ -]+", example, re.ASCII) else f'"{example}"'
    again = f"run the command again with, say, {shlex.quote(f'task.metric={example}')}"
    other_way = "give a pattern" if len(wanted.metrics) > 1 else again
    remedy = f"Write one of these names in the task, or {other_way}."
    return UnclearScoreError("\n".join([problem, *listed, remedy]), is_missing)


def _sample(curve: Curve) -> str:
    """Its line, cut so that the name and the value show."""
    line = " ".join(hide_passwords(unresolved(curve.point.line)).split())
    start = max(0, line.find(curve.key.label) + len(curve.key.label) + 25 - _SHOWN_WIDTH)
    end = start + _SHOWN_WIDTH
    return "..." * (start > 0) + line[start:end] + "..." * (end < len(line))
