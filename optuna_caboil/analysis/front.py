"""A study's front: the few trials that stand for it, and its knee.

Not public: it is shared with the application, and needs nothing from an extra.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.models.front import learning
from optuna_caboil.study.table import read_table
from optuna_caboil.study.trials import signs_of
from optuna_caboil.study.winner import front_trials

MOST_SHOWN = 5  # The best in each of four objectives, and the knee.


def is_beaten(
    values: Sequence[float], rivals: Iterable[Sequence[float]], signs: Sequence[float]
) -> bool:
    """Whether a rival is as good in each objective that it has. An unknown value, NaN, is open."""
    return any(
        all(sign * theirs >= sign * ours for theirs, ours, sign in zip(rival, values, signs))  # noqa: B905
        for rival in rivals
    )


def main_objective(study: Study) -> int:
    """The first that training improves. The others are what it is traded for."""
    runs = [row.run.by_objective for row in read_table(study).rows]
    objectives = range(len(study.directions))
    return learning([[c for run in runs if (c := run[k].curve)] for k in objectives])[0]


def members_of(study: Study) -> list[FrozenTrial]:
    """The front, ending in the best in the main objective. So it begins with the smallest model."""
    main = main_objective(study)
    sign = signs_of(study)[main]
    return sorted(front_trials(study), key=lambda trial: sign * trial.values[main])


def shown_of(members: Sequence[FrozenTrial], signs: Sequence[float]) -> list[FrozenTrial]:
    """The best in each objective, the knee, and those that fill the widest gaps between them."""
    if len(members) <= MOST_SHOWN:
        return list(members)
    scores = np.array([trial.values for trial in members]) * signs
    units = _units(scores)
    chosen = set(units.argmax(axis=0).tolist())
    if (knee := knee_of(scores)) is not None:
        chosen.add(knee)
    while len(chosen) < MOST_SHOWN:
        gaps = np.linalg.norm(units[:, None] - units[list(chosen)], axis=2).min(axis=1)
        gaps[list(chosen)] = -1
        chosen.add(int(gaps.argmax()))
    return [trial for index, trial in enumerate(members) if index in chosen]


def knee_of(scores: np.ndarray) -> int | None:
    """The row that lies furthest beyond the line between a front's ends, if any is no end.

    Args:
        scores: ``(n, k)``, and higher is better.
    """
    units = _units(scores)
    inner = sorted(set(range(len(units))) - set(units.argmax(axis=0)))
    # On a straight front, the middle.
    return max(inner, key=lambda i: (units[i].sum().round(9), units[i].min()), default=None)


def _units(scores: np.ndarray) -> np.ndarray:
    """From 0 for an objective's worst to 1 for its best."""
    halves = scores / 2  # So that no difference overflows.
    spans = np.ptp(halves, axis=0)
    return (halves - halves.min(axis=0)) / np.where(spans > 0, spans, 1)
