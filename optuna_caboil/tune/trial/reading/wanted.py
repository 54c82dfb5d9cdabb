"""What a task asks of each run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.errors import BadKeyError, hint


@dataclass(frozen=True)
class Wanted:
    metrics: Sequence[str] = ()  # The first makes the steps. Constraints' metrics come last.
    sign: float = 1.0  # The first times this is better when it is higher.
    # The group of a metric's name, or else the first, holds its value.
    patterns: Mapping[str, re.Pattern[str]] = field(default_factory=dict)
    takes_last: bool = False  # The last step counts, and not the best.


def wanted(task: Task) -> Wanted:
    """Raises ``BadKeyError`` for a pattern that cannot work."""
    metrics, texts = task.printed_metrics, task.keys.pattern or {}
    texts = {task.metric: texts} if isinstance(texts, str) else texts
    for name in texts.keys() - metrics:
        problem = f"is neither the metric nor a constraint. {hint(name, metrics)}"
        raise BadKeyError(f"pattern.{name}", problem)
    given = {name: _compiled(text) for name, text in texts.items()}
    # A group of another metric's name serves that one too.
    lent = {name: p for p in given.values() for name in p.groupindex if name in metrics}
    sign = task.signs[0] if task.has_goal else 1.0
    return Wanted(metrics, sign, lent | given, task.keys.score == "last")


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise BadKeyError(
            "pattern", f"{pattern} is not a valid regular expression: {error}."
        ) from None
    if not compiled.groups:
        raise BadKeyError("pattern", r"needs a group around the number, as in 'loss +(\S+)'.")
    return compiled
