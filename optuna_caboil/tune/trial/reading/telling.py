"""What the user is told of the choice, or is asked where there is none."""

import difflib
import re
import shlex
from collections.abc import Mapping, Sequence

from optuna_caboil.processes.environment import unresolved
from optuna_caboil.study.passwords import hide_passwords
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.trial.reading import choosing, names
from optuna_caboil.tune.trial.reading.points import BAR, PATTERN, PRINTED
from optuna_caboil.tune.trial.reading.series import BATCHES, FOLDS, Candidate
from optuna_caboil.tune.trial.reading.wanted import Wanted

_MOST_SHOWN, _SHOWN_WIDTH = 6, 110
_NEAR = 0.5  # How alike two names are to be. A curve or a known score is near in any case.


class UnclearScoreError(TuneError):
    """A whole run has not shown which number is meant, so no other run would."""

    def __init__(self, message: str, is_missing: bool = False) -> None:
        super().__init__(message)
        self.is_missing = is_missing  # Else, several numbers fit.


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
            f"{sample(candidate)}"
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


def ambiguous(
    what: str, meant: Sequence[Candidate], candidates: Sequence[Candidate], is_metric: bool
) -> UnclearScoreError:
    shown = meant[-_MOST_SHOWN:]
    return UnclearScoreError(
        f"The first run gave {what}:\n{_listed(shown, candidates)}\n"
        + _how_to_choose(choosing.name_for(shown[-1], candidates), is_metric)
    )


def missing(
    name: str, has_pattern: bool, candidates: Sequence[Candidate], is_metric: bool
) -> UnclearScoreError:
    def nearness(c: Candidate) -> float:
        own = c.point.field.name
        likeness = difflib.SequenceMatcher(None, name.lower(), own.lower()).ratio()
        is_score = len(c.values) > 1 or names.sign_of(own)
        return max(likeness, _NEAR + likeness / 4 if is_score else 0)

    real = [c for c in candidates if not choosing.is_echo(c, candidates)]
    nearest = sorted(real, key=nearness, reverse=True)[:_MOST_SHOWN]
    nearest = [candidate for candidate in nearest if nearness(candidate) >= _NEAR] or nearest
    problem = f"The first run gave no {name}"
    if has_pattern:
        problem = f"No line of the first run matches the pattern for {name}"
    if not nearest:
        remedy = "Have the script print a line such as 'val_loss: 0.5', or give a pattern."
        return UnclearScoreError(f"{problem}, and no other named number. {remedy}", True)
    remedy = _how_to_choose(choosing.name_for(nearest[0], candidates), is_metric)
    listed = _listed(nearest, candidates)
    return UnclearScoreError(f"{problem}. The nearest that it gave:\n{listed}\n{remedy}", True)


def _how_to_choose(example: str, is_metric: bool) -> str:
    if not is_metric:
        return "Write one of these names in the task instead, or give a pattern."
    is_plain = re.fullmatch(r"[\w@./ -]+", example, re.ASCII)
    override = shlex.quote(f"task.metric={example}" if is_plain else f'task.metric="{example}"')
    return f"Write one of these names in the task, or run the command again with, say, {override}."


def _listed(shown: Sequence[Candidate], candidates: Sequence[Candidate]) -> str:
    rows = {choosing.name_for(candidate, candidates): sample(candidate) for candidate in shown}
    width = max(map(len, rows))
    return "\n".join(f"  {name:{width}}   {sample}" for name, sample in rows.items())


def sample(candidate: Candidate) -> str:
    """Its line, cut so that the name shows."""
    line = " ".join(hide_passwords(unresolved(candidate.point.line)).split())
    start = max(0, line.find(candidate.series.key.label) + 30 - _SHOWN_WIDTH)
    end = start + _SHOWN_WIDTH
    return "..." * (start > 0) + line[start:end] + "..." * (end < len(line))
