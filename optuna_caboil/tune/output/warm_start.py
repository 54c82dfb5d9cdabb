"""Whether the studies of ``warm_start`` helped: how well they foretold this study's runs."""

from collections.abc import Sequence

import numpy as np
import optuna
from scipy.stats import spearmanr

from optuna_caboil.analysis.text import printable
from optuna_caboil.models.endings import Endings
from optuna_caboil.models.scores import final_scores
from optuna_caboil.study.earlier import read_earlier
from optuna_caboil.study.table import read_table

_FEWEST_RUNS = 5
_BY_CHANCE = 0.1  # A one-sided p-value.


def on_warm_start(study: optuna.Study, earlier: Sequence[optuna.Study]) -> str:
    """A sentence on the earlier study that ranks the runs most as they turned out."""
    runs = read_table(study).runs()
    with np.errstate(all="ignore"):
        scored = final_scores(Endings(runs))
        scores = np.array(list(scored.values()))
        if len(set(scores)) < _FEWEST_RUNS:
            return "Too few runs differ in score to say whether the warm start helped."
        units = runs.units(list(scored))
        olds = (old for old in read_earlier(earlier) if not old.objective)
        ratings = {old.name: old.predict(runs.space, units) for old in olds}
    tests = {
        name: spearmanr(rated, scores, alternative="greater")
        for name, rated in ratings.items()
        if np.ptp(rated)
    }
    if not tests:
        return "The warm start did not help: no earlier study tells these runs apart."
    name = max(tests, key=lambda name: tests[name].statistic)
    correlation = tests[name].statistic
    # A search that was led well has only good runs, which are hard to rank. So this counts too.
    place = 1 + int((scores > scores[ratings[name].argmax()]).sum())
    if correlation <= 0:
        verdict = "The warm start did not help"
    elif place == 1 or tests[name].pvalue < _BY_CHANCE / len(tests):
        verdict = "The warm start helped"
    else:
        verdict = "It is unclear whether the warm start helped"
    source = printable(name) + (f", the nearest of {len(ratings)}," if len(ratings) > 1 else "")
    return (
        f"{verdict}: {source} foretold these runs with a rank correlation of {correlation:.2f}, "
        f"and its favourite is number {place} of {len(scores)}."
    )
