"""A model of the score at full length over a study's whole space. Importing it loads torch."""

from collections.abc import Sequence

import numpy as np
from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.models.gp import Fitter
from optuna_caboil.models.host import isolated
from optuna_caboil.models.kernel import Points
from optuna_caboil.models.utility import SCORE_PRIORS, fit_scores
from optuna_caboil.models.warp import Warp
from optuna_caboil.policy.forecast import final_scores
from optuna_caboil.policy.history import MAX_MODELLED, History, representative
from optuna_caboil.policy.runs import Outcome, Run
from optuna_caboil.study.notices import Notices
from optuna_caboil.study.reader import Reader
from optuna_caboil.study.trials import sign_of


class _NoNotices(Notices):
    """They advise on a running search, which reading a study is not."""

    def warn_once(self, topic: str, message: str) -> None:
        pass


def read_history(study: Study, trials: Sequence[FrozenTrial]) -> History:
    return Reader(sign_of(study), None, None, _NoNotices(study)).read(trials, None)


def scores_at_full_length(history: History) -> dict[Run, float]:
    """As the sampler forecasts them. A run that diverged counts as the worst of the others."""
    if not history.informative:
        return {}
    # The sampler also counts a stopped run that has no score as poor, which is only a guess.
    informative = set(history.informative)
    scores = {run: score for run, score in final_scores(history) if run in informative}
    diverged = [run for run in history.failed if run.outcome is Outcome.DIVERGED]
    return scores | dict.fromkeys(representative(diverged, MAX_MODELLED // 4), min(scores.values()))


class Surface:
    """The sampler's GP, on a scale on which the best run is at 1 and a poor one at 0.

    Args:
        scores: Higher is better, and they are not all the same.
    """

    def __init__(self, history: History, scores: dict[Run, float]) -> None:
        self.space, self._conditions = history.space, history.conditions
        self.runs = list(scores)
        self.units = history.units(self.runs)
        self.scores = np.array(list(scores.values()))
        with isolated():
            self.levels = Warp(self.scores, self.scores)(self.scores)
            # After a failed fit, the priors' own parameters serve.
            fitter = Fitter(self.space, SCORE_PRIORS, on_failure=lambda error: None)
            self._gp = fit_scores(self._points(self.units), self.levels, fitter, [len(scores)])
            inverse = np.linalg.inv(self._gp.kernel.noisy(self._gp.points).numpy())
            targets = self._gp.targets.numpy()
            left_out = targets - inverse @ targets / inverse.diagonal()
            # How well each run is predicted from the others.
            self.skill = float(np.nan_to_num(np.corrcoef(left_out, self.levels)[0, 1]))

    def mean(self, units: np.ndarray) -> np.ndarray:
        """The levels at ``(m, p)`` points, less the parameters that they would not ask for."""
        with isolated():
            found = self._gp.predict(self._points(self._conditions.blank_inactive(units)))
        return self.levels.mean() + self.levels.std() * found.mean.numpy()

    def joint(self, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same with their ``(m, m)`` covariance."""
        with isolated():
            mean, covariance = self._gp.joint(self._points(self._conditions.blank_inactive(units)))
        spread = self.levels.std()
        return self.levels.mean() + spread * mean.numpy(), spread**2 * covariance.numpy()

    def _points(self, units: np.ndarray) -> Points:
        return Points.at(self.space.features(units), np.ones(len(units)))
