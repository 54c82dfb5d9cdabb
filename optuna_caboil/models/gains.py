"""Which parameters make a run a slow starter: one that gains more than the lead later on."""

import numpy as np

from optuna_caboil.models.space import Axis, Space

_SCATTER = 0.3  # Of the log ratio, between runs with the same parameters.
_UNKNOWN_SLOPE = 0.3  # The prior's deviation for a parameter of which nothing is known.
_LONGEST_SHARE = 0.6  # Of a run. A range of warm-up steps is taken to reach this far.
_MOST = 3.0  # In log. Keeps an extrapolation finite.


class LateGains:
    """Bayesian linear regression of log(what a run still gains / what the lead does).

    Args:
        lead: Its ``(p,)`` coordinates.
        units: The ``(n, p)`` coordinates of runs that trained long enough to tell.
        log_ratios: ``(n,)`` as those runs showed them.
        weights: ``(n,)`` up to 1, which is that of a finished run.
    """

    def __init__(
        self,
        space: Space,
        lead: np.ndarray,
        units: np.ndarray,
        log_ratios: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        self._space, self._lead = space, space.features(lead[None])
        axes = [space.axes[space.names[column]] for column in space.config_columns]
        expected = np.array([_expected_slope(axis) for axis in axes])[space.feature_groups]
        x = space.features(units) - self._lead
        weighted = x.T * weights / _SCATTER**2
        precision = np.diag(1 / (_UNKNOWN_SLOPE**2 + np.square(expected))) + weighted @ x
        self._covariance = np.linalg.inv(precision)
        self._slopes = expected + self._covariance @ weighted @ (log_ratios - x @ expected)

    def ratios(self, units: np.ndarray, optimism: float = 0.0) -> np.ndarray:
        """For ``(m, p)`` points, so many standard deviations above the expected."""
        x = self._space.features(units) - self._lead
        std = np.sqrt(((x @ self._covariance) * x).sum(1) + _SCATTER**2)
        return np.exp((x @ self._slopes + optimism * std).clip(-_MOST, _MOST))


def _expected_slope(axis: Axis) -> float:
    """Over the whole range."""
    if axis.kind is None or axis.categorical:
        return 0.0
    if axis.kind.is_rate:
        return axis.kind.late_gain * min(axis.decades, 3) / 3
    is_share = axis.high <= 1
    return axis.kind.late_gain * (min(axis.high / _LONGEST_SHARE, 1) if is_share else 1)
