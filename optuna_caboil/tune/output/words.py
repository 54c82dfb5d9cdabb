"""Scores, parameters, times and paths as the command prints them."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from optuna_caboil.analysis.text import printable, show
from optuna_caboil.processes.environment import unresolved
from optuna_caboil.study.passwords import hide_passwords
from optuna_caboil.tune.config.task import Task


def value_text(value: Any) -> str:
    """One line that holds no secret, and nothing that a terminal would obey."""
    if isinstance(value, float):
        return f"{value:.4g}"
    return printable(hide_passwords(unresolved(str(value))))


def score_text(task: Task, scores: Sequence[float]) -> str:
    """Of several, those that are known, and a size in full."""
    if not task.has_front:
        return f"{printable(task.metric)} {value_text(scores[0])}"
    known = (pair for pair in zip(task.metrics, scores, strict=True) if not math.isnan(pair[1]))
    return ", ".join(f"{printable(metric)} {show(score)}" for metric, score in known)


def params_text(params: Mapping[str, Any]) -> str:
    return " ".join(f"{printable(name)}={value_text(value)}" for name, value in params.items())


def searched_text(task: Task, params: Mapping[str, Any]) -> str:
    """Without the constants, of which a sweep file may have dozens."""
    only = {p.name: p.extremes() for p in task.space.parameters}
    return params_text({name: v for name, v in params.items() if only.get(name) != [v]})


def time_text(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def path_text(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def table_text(rows: Mapping[str, str], indent: str = "") -> str:
    """Those of the rows that say something. A text of several lines stays in its column."""
    margin = len(indent) + max(len(name) for name in rows if rows[name]) + 2
    lines = (f"{indent + name:<{margin}}{text}" for name, text in rows.items() if text)
    return "\n".join(line.replace("\n", "\n" + " " * margin) for line in lines)
