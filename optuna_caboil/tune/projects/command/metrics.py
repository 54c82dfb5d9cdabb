"""Finding named metrics in a line of output."""

import re
import warnings
from collections.abc import Iterable, Mapping

from optuna_caboil.tune.errors import BadKeyError, TuneError

# "1,234" is left unread, as it may be 1234 or 1.234.
_NUMBER = r"[-+]?(?:(?:\d++\.\d*+|\.\d++|\d++(?!,\d))(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?)\b)"
_VALUE = rf"""["']?\s*[:=]\s*(?:[\w.]+\(\[?)?["']?({_NUMBER})"""  # Also as in tensor(0.3).
_UNIT = re.compile(r" ?([kKMGT]i?B?|B|[nuµm]?s|min)(?![\w/-]| ?[:=])")
_NOT_WITHIN_A_NAME = r"(?<![\w/@-])(?<!\w\.)(?<![Bb]est )"
_ANY_METRIC = re.compile(rf"(?<![\w/@.-])([^\W\d][\w/@.-]{{0,80}}+){_VALUE}")
_WANDB_SUMMARY = re.compile(rf"wandb: +(\S+(?: \S+)*) ({_NUMBER})")


class MetricReader:
    """
    Args:
        names: The metrics to read.
        patterns: A regular expression for some of them. Its group of the metric's name, or else
            its first, holds the value. A group of another metric's name serves that one too.
    """

    def __init__(self, names: Iterable[str], patterns: Mapping[str, str]) -> None:
        given = {name: _compiled(pattern) for name, pattern in patterns.items()}
        lent = {name: pattern for pattern in given.values() for name in pattern.groupindex}
        own = lent | given
        self._patterns = {name: own.get(name) or _usual(name) for name in names}
        self._has_own = own.keys()
        self._units: dict[str, str] = {}

    def read(self, line: str) -> dict[str, float]:
        found = {}
        for name, pattern in self._patterns.items():
            if name not in line and name not in self._has_own:
                continue
            group = name if name in pattern.groupindex else 1
            matches = list(pattern.finditer(line))
            values = [value for match in matches for value in _numbers(match[group])]
            if matches and name not in self._has_own:
                self._check_unit(name, matches[0])
            if values:
                found[name] = values[0]
            if len(set(map(str, values))) > 1:
                warnings.warn(
                    f"A line of the output gives {name} more than once, and the first counts. If "
                    "another is meant, name the metric as it is printed, or give a pattern.",
                    stacklevel=1,
                )
        return found

    def _check_unit(self, name: str, match: re.Match[str]) -> None:
        """Only the number is read, so 900K would count as more than 1.2M."""
        if not match[1][-1].isalpha():  # NaN and infinity need none.
            found = _UNIT.match(match.string, match.end())
            unit = found[1] if found else "none"
            if (first := self._units.setdefault(name, unit)) != unit:
                raise TuneError(
                    f"The unit in which the command prints {name} has changed from {first} to "
                    f"{unit}. Print it in one unit, and give the task another name for a new study."
                )

    def read_summary(self, line: str) -> dict[str, float]:
        """A line of the table that wandb prints when its run ends."""
        match = _WANDB_SUMMARY.fullmatch(line)
        return {match[1]: float(match[2])} if match and match[1] in self._patterns else {}


def names_in(line: str) -> list[str]:
    """Of all that looks like a metric."""
    return [match[1] for match in _ANY_METRIC.finditer(line)] if "=" in line or ":" in line else []


def _usual(name: str) -> re.Pattern[str]:
    return re.compile(_NOT_WITHIN_A_NAME + re.escape(name) + _VALUE)


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise BadKeyError("pattern", f"{pattern} is no regular expression: {error}.") from None
    if not compiled.groups:
        raise BadKeyError("pattern", r"needs a group around the number, as in 'loss +(\S+)'.")
    return compiled


def _numbers(text: str | None) -> list[float]:
    """One or none. A group such as (\\S+) takes in what follows the number."""
    try:
        return [float((text or "").rstrip(".,;|%)]}"))]
    except ValueError:
        return []
