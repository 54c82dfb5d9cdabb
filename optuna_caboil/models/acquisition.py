"""Expected improvement of a best score or of a front, in log space, from BoTorch."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from optuna_caboil.models.gp import Normal
from optuna_caboil.models.libraries import (
    FastNondominatedPartitioning,
    LogExpectedImprovement,
    Model,
)

_LEAST_STD = 0.02
_SURPRISE_WIDTH = 6.0
_LOG_SURPRISE_ODDS = -4.0


class _GivenMarginals(Model):
    """A BoTorch model whose inputs are its own posterior means and deviations."""

    num_outputs = 1

    def posterior(self, X: Tensor, *args: Any, **kwargs: Any) -> Any:
        return torch.distributions.Normal(X[..., :1], X[..., 1:], validate_args=False)


@cache
def _log_ei_over_zero() -> LogExpectedImprovement:
    return LogExpectedImprovement(_GivenMarginals(), torch.zeros((), dtype=torch.float64))


def log_expected_improvement(score: Normal, incumbent: float) -> Tensor:
    """``log E[max(f - incumbent, 0)]`` for ``(m,)`` normal scores, stable far into the tail."""
    return _log_ei_over_zero()(torch.stack([score.mean - incumbent, score.std], -1)[:, None])


def log_open_minded_improvement(score: Normal, incumbent: float) -> Tensor:
    """Log-EI, allowing for a small chance that the model is far too sure of itself.

    Once a search has settled, plain EI falls off so steeply that no difference in cost matters,
    and it would stay at an expensive optimum beside an equally good cheap one.
    """
    std = (score.std.square() + _LEAST_STD**2).sqrt()
    both = Normal(score.mean.repeat(2), torch.cat([std, _SURPRISE_WIDTH * std]))
    usual, surprised = log_expected_improvement(both, incumbent).chunk(2)
    return torch.logaddexp(usual, surprised + _LOG_SURPRISE_ODDS)


def open_boxes(front: Tensor, corner: Tensor) -> Tensor:
    """``(2, c, k)`` bounds of boxes that fill what lies above the corner and beyond the front."""
    return FastNondominatedPartitioning(corner, front).get_hypercell_bounds()


def log_gain_in(
    boxes: Tensor, scores: Sequence[Normal], improvement: Callable[[Normal, float], Tensor]
) -> Tensor:
    """The log of the volume that ``m`` runs are expected to win in the boxes.

    The objectives are independent, so each box gives a product of ``EI(lower) - EI(upper)`` (Yang
    et al. 2019). One objective has one box, open above, and this is its log-EI.
    """
    volumes = torch.zeros((), dtype=torch.float64)
    for bounds, (mean, std) in zip(boxes.unbind(-1), scores, strict=True):
        levels, places = bounds.unique(return_inverse=True)
        levels = levels[levels.isfinite()]
        above = Normal((mean[:, None] - levels).flatten(), std.repeat_interleave(len(levels)))
        gains = improvement(above, 0.0).view(len(mean), -1)
        lower, upper = torch.nn.functional.pad(gains, (0, 1), value=-torch.inf)[:, places].unbind(1)
        volumes = volumes + lower + (upper - lower).expm1().neg().clamp_min(0).log()
    return volumes.logsumexp(-1)
