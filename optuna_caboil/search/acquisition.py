"""Expected improvement in log space, from BoTorch, for marginals that are already computed."""

from typing import Any

import torch
from botorch.acquisition import LogExpectedImprovement
from botorch.models.model import Model
from torch import Tensor

from optuna_caboil.search.gp import Normal


class _GivenMarginals(Model):
    """A BoTorch model whose inputs are its own posterior means and deviations."""

    num_outputs = 1

    def posterior(self, X: Tensor, *args: Any, **kwargs: Any) -> Any:
        return torch.distributions.Normal(X[..., :1], X[..., 1:], validate_args=False)


def log_expected_improvement(belief: Normal, incumbent: float) -> Tensor:
    """``log E[max(f - incumbent, 0)]`` for ``(m,)`` normal beliefs, stable far into the tail."""
    best = torch.tensor(incumbent, dtype=torch.float64)
    return LogExpectedImprovement(_GivenMarginals(), best)(torch.stack(belief, -1)[:, None])
