"""The points that come before the model."""

import numpy as np

from optuna_caboil.models.endings import Endings
from optuna_caboil.models.run import Outcome, Role
from optuna_caboil.models.sobol import sobol_point
from optuna_caboil.policy.settings import Settings
from optuna_caboil.policy.stop import may_learn_late

_PAIR_REACH = 0.18  # Of each range, at least. A nearer run differs too little to teach much.


def opening_point(endings: Endings, seed: int, settings: Settings) -> np.ndarray | None:
    """The start, and then other rates. Without a rate, two opposite points show every slope."""
    runs, space = endings.runs.all, endings.runs.space
    if not runs:
        return space.start
    is_far = np.linalg.norm((space.start - space.usual)[space.config_columns]) > settings.far_start
    count = len(runs) - int(is_far)  # The usual start comes in addition to the others.
    if count > settings.opening_runs or any(run.role is not Role.START for run in runs[1:]):
        return None
    if count == 0:
        return space.usual
    if space.rate is not None:
        if count > 1 and may_learn_late(endings, settings):
            return None  # Two rates have learnt nothing, so the fault lies elsewhere.
        return _next_rate(endings, space.rate, settings.rate_step)
    if count > 2:
        return None
    draws = sobol_point(seed, 1, space) - 0.5
    offsets = (np.sign(draws) + draws) * _PAIR_REACH * (-1) ** count
    # At an end of its range, a parameter has only one way to go, so it goes twice as far that way.
    offsets[abs(space.start + offsets - 0.5) > 0.5] *= -2
    is_choice = [axis.categorical for axis in space.axes.values()]
    return np.where(is_choice, sobol_point(seed, count, space), space.start + offsets)


def _next_rate(endings: Endings, column: int, step: float) -> np.ndarray | None:
    """The best run's point with another learning rate, until its rate lies between two others."""
    runs = endings.runs
    best = max(runs.informative, key=endings.of, default=runs.all[0])
    point, tried = np.nan_to_num(runs.units([best])[0], nan=0.5), runs.units(runs.all)[:, column]
    rate = np.nanmin([*tried, point[column]]) if best.has_failed else point[column]
    # A try above is cheap when it fails, so that comes first unless the rate looks too high.
    is_rough = best.outcome is Outcome.FINISHED and best.curve and best.curve.is_rough
    for way in [-1, 1] if is_rough or best.has_failed else [1, -1]:
        point[column] = np.clip(rate + way * step, 0, 1)
        if abs(point[column] - rate) > step / 8 and not (way * (tried - rate) > 0).any():
            return point
    return None
