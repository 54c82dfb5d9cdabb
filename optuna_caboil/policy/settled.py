"""What spending as much again is likely to add to the best score.

While the best few runs lie far apart, the next good one is apt to pass them by much. A sampler that
keeps to one place brings them close together, so the model of scores is asked too whether it sees
a better place, and how unsure it is. ``benchmarks.settling`` measures how well this holds.
"""

import math

import numpy as np

from optuna_caboil.models.candidates import Candidates
from optuna_caboil.models.conditions import Conditions
from optuna_caboil.models.endings import Endings
from optuna_caboil.models.ensemble import Ensemble, Prior
from optuna_caboil.models.run import Run
from optuna_caboil.models.scores import final_scores, normal_ranks, standardised
from optuna_caboil.models.space import point_keys
from optuna_caboil.models.warp import Warp

_LEADERS = 9  # The spread of fewer is too often small by chance.
_LEAST_FULL_RUNS = 10  # Before that, a search has seen too little of its space.
_BLOWN_UP = 20  # In usual gaps to the best. A wider spread comes from runs whose loss blew up.
# Four searches in five gain less than those signs show after this many full runs. A younger one
# gains more in proportion, and an older one less, down to half. The model's doubt never ends by
# itself, so it fades faster.
_YOUNG, _LEAST_SHARE = 21, 0.5
_LEAST_REPORTS = 5  # Over fewer, noise often rises and hardly wobbles.
_CLEAR_LEAD = 6.0  # In wobbles. The luckiest of thousands of reports of noise leads by about 4.
_BY_CHANCE = 1e4  # Odds. They are high, as the question is asked again after each trial.


def foresee(endings: Endings) -> float | None:
    """A gain, in the metric's unit, that spending as much again is unlikely to pass.

    None if there is no best run, too little was trained, or nothing has learnt.
    """
    runs = endings.runs
    best = max((run.peak for run in runs.finished if not run.violates), default=None)
    if best is None or not runs.space.names:
        return None
    candidates = Candidates(runs, Conditions(runs), {}, np.random.default_rng(0))
    if candidates.are_used_up() and not runs.pending:
        return 0.0
    # A stopped run counts by its progress, so no costs are needed.
    trained = sum(endings.lengths.reached(run) for run in runs.informative[-500:])
    scores = {run: min(s, best) for run, s in final_scores(endings).items() if not run.violates}
    leaders = sorted(scores, key=lambda run: -scores[run])[:_LEADERS]
    if trained < _LEAST_FULL_RUNS or len(leaders) < _LEADERS:
        return None
    units, values = runs.units(list(scores)), np.array(list(scores.values()))
    if not _have_learnt(endings, leaders, units, values):
        return None
    # The model knows of no ceiling, such as an accuracy of 1, and would stay unsure above it.
    at_the_top = [run for run in runs.scored if run.peak == best and not run.violates]
    if len(set(point_keys(runs.units(at_the_top)))) >= _LEADERS:
        return 0.0
    top = np.array([scores[run] for run in leaders])
    spread = min(np.mean(top[:-1] - top[-1]), _BLOWN_UP * (best - np.median(np.unique(top))))
    warp = Warp(values, values)
    warped = warp(values)
    model = Ensemble(runs.space, units, standardised(warped), prior=Prior())
    found = candidates.maximise(lambda points: model.predict(points)[0])
    youth, unit = _YOUNG / trained, warped.std() * warp.scale
    rise = max(found.score - model.predict(units)[0].max(), 0) * unit
    doubt = model.predict(found.units)[1][0] * unit * min(youth, 1) ** 3
    return float((spread + rise + doubt) * max(youth, _LEAST_SHARE))


def _have_learnt(
    endings: Endings, leaders: list[Run], units: np.ndarray, scores: np.ndarray
) -> bool:
    """The luckiest runs at chance level lie close together too. When in doubt, the answer is no."""
    runs = endings.runs
    curves = [r.curve for r in leaders if r.curve and len(r.curve.steps) >= _LEAST_REPORTS]
    if runs.curves_are_scores and curves:
        start = np.quantile([run.curve.first for run in runs.informative[:20] if run.curve], 0.25)
        lead, wobble = np.median([(curve.peak - start, curve.wobble) for curve in curves], axis=0)
        if lead <= _CLEAR_LEAD * wobble:
            return False
        if 2 * sum(curve.rises for curve in curves) > len(curves):
            return True
    # Some curves never rise, such as those of the folds of a cross-validation.
    model = Ensemble(runs.space, units, standardised(normal_ranks(scores)), prior=Prior())
    return np.ptp(scores) > 0 and model.log_odds > math.log(_BY_CHANCE)
