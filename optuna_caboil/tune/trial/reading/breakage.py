"""Whether a run that exited with 0 has broken down all the same."""

import math
import re
from collections.abc import Collection, Sequence

from optuna_caboil.tune.trial.reading.fields import words_in
from optuna_caboil.tune.trial.reading.series import Curve

# These end a training. Other errors may be of what follows it, such as an upload.
_GRAVE = re.compile(
    r"(?i)out.?of.?memory|\bOOM\b|(Memory|Runtime|FloatingPoint|Overflow|Assertion|Cuda).?Error"
    r"|invalid loss|\d Killed|Segmentation fault"
    r"|diverg(ed|ing)|loss\b.{0,20}\b(nan|inf)\b|\b(nan|non-?finite)\b.{0,20}(loss|detected|grad)"
)
_TRACEBACK = "Traceback (most recent call last)"
_ERROR = re.compile(r"(?i)(error|exception)\b(?!\W*[\d.]+\b)|\b(failed|aborting|aborted|crashed)\b")
_OF_A_SCORE = re.compile(
    r"(?i)(val(id(ation)?)?|test|dev|squared?|absolute|best|lowest)[ _-]error|error[ _]rate"
    r"|failed to (improve|decrease|increase|beat)"
)
_EPOCH_OF = re.compile(r"(?i)epoch\W*(\d+) ?/ ?(\d+)")
_AT_EXIT = "Exception ignored"  # Python says so of an error in the clean-up after the program.


def errors_in(lines: Sequence[str]) -> list[str]:
    """The shapes of the lines that tell of one."""
    return [*dict.fromkeys(_shape(line) for line in lines if _is_error(line))]


def has_crashed(last_lines: Sequence[str]) -> bool:
    return any(_TRACEBACK in line or _GRAVE.search(line) for line in last_lines)


def breakage(
    name: str, curve: Curve, last_lines: Sequence[str], full: int | None, usual: Collection[str]
) -> str | None:
    """What happened, if it has.

    Args:
        full: The steps of the study's first run.
        usual: The errors that that run printed and came to no harm.
    """
    values, steps = curve.values, len(curve.values)
    if math.isnan(values[-1]) or (math.isinf(values[-1]) and any(map(math.isfinite, values))):
        return f"it diverged: {name} was {values[-1]} at its last step, {steps}"
    if math.isinf(values[-1]):
        return None  # It never had a finite score, and that cannot win.
    lines = [*last_lines]
    lines = lines[: next((i for i, line in enumerate(lines) if _AT_EXIT in line), None)]
    own = [i for i, line in enumerate(lines) if line == curve.last.line]
    # A traceback on stderr may have overtaken the last steps on stdout.
    start = next((i for i, line in enumerate(lines) if _TRACEBACK in line), len(lines))
    full = full or _planned_steps(curve)
    is_short = full is not None and steps < full
    last_step = own[-1] if own else 0
    lines = lines[min(last_step, start) if is_short else last_step :]
    errors = [line for line in lines if _is_error(line) and _shape(line) not in usual]
    if not is_short:
        errors = [line for line in errors if steps != full and _GRAVE.search(line)]
    if errors:
        return f"it ended after step {steps}{f' of {full}' * is_short} with: {errors[-1].strip()}"
    return None


def _planned_steps(curve: Curve) -> int | None:
    """If its lines count the epochs, as in "epoch 3/10"."""
    found = _EPOCH_OF.search(curve.last.line)
    return len(curve.values) * int(found[2]) // max(int(found[1]), 1) if found else None


def _is_error(line: str) -> bool:
    return has_crashed([line]) or bool(_ERROR.search(_OF_A_SCORE.sub("", line)))


def _shape(line: str) -> str:
    return " ".join(words_in(line)[:8])
