"""Exact Gaussian-process inference, and warm-started fitting of its parameters."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from optuna_caboil.models.kernel import Kernel, Points, Priors
from optuna_caboil.models.libraries import NormalPrior, psd_safe_cholesky
from optuna_caboil.models.space import Space

_FIRST_FIT_ITERATIONS = 25
_REFIT_ITERATIONS = 8
_PRIOR_REACH = 3.5  # Parameters stay within this many prior deviations.
_TARGET_PRIOR_SIGMA = 1.5


class Normal(NamedTuple):
    mean: Tensor
    std: Tensor


class GaussianProcess:
    """A zero-mean GP conditioned on ``(n,)`` noisy targets."""

    def __init__(self, kernel: Kernel, points: Points, targets: Tensor) -> None:
        self.kernel, self.points, self.targets = kernel, points, targets
        self._factor = psd_safe_cholesky(kernel.noisy(points))
        self._weights = torch.cholesky_solve(targets[:, None], self._factor)[:, 0]

    @property
    def fitted(self) -> Tensor:
        """The posterior mean at the observations."""
        return self.targets - self.kernel.noise * self._weights

    def predict(self, points: Points) -> Normal:
        """Marginals of the noise-free function."""
        mean, whitened = self._project(points)
        variance = self.kernel.diagonal(points) - whitened.square().sum(0)
        return Normal(mean, variance.clamp_min(1e-12).sqrt())

    def predict_mean(self, points: Points) -> Tensor:
        return self.kernel(points, self.points) @ self._weights

    def joint(self, points: Points) -> tuple[Tensor, Tensor]:
        """The ``(m,)`` mean and ``(m, m)`` covariance of the noise-free function."""
        mean, whitened = self._project(points)
        return mean, self.kernel(points, points) - whitened.T @ whitened

    def expecting(self, points: Points) -> "GaussianProcess":
        """This GP, had it seen its own predictions at ``points``: the same mean, less doubt."""
        targets = torch.cat([self.targets, self.predict(points).mean])
        return GaussianProcess(self.kernel, self.points.join(points), targets)

    def _project(self, points: Points) -> tuple[Tensor, Tensor]:
        cross = self.kernel(points, self.points)
        whitened = torch.linalg.solve_triangular(self._factor, cross.T, upper=False)
        return cross @ self._weights, whitened


class Fitter:
    """Keeps one model's parameters between suggestions, and refits them as the data grows.

    Args:
        n_target_params: How many parameters of the targets are fitted along with the kernel's.
        refit_growth: By what factor the data must grow before they are fitted again.
        on_failure: Told of a fit that failed, after which the last good parameters stay.
    """

    def __init__(
        self,
        space: Space,
        priors: Priors,
        on_failure: Callable[[Exception], None],
        n_target_params: int = 0,
        refit_growth: float = 1.0,
    ) -> None:
        self._groups = torch.from_numpy(space.feature_groups)
        self._on_failure, self._refit_growth = on_failure, refit_growth
        kernel_moments = priors.moments(len(space.config_columns))
        self._n_kernel_params = kernel_moments.shape[1]
        target_moments = np.tile([[0.0], [_TARGET_PRIOR_SIGMA]], n_target_params)
        self._mean, self._sigma = torch.from_numpy(np.hstack([kernel_moments, target_moments]))
        self._prior = NormalPrior(self._mean, self._sigma)
        self._params = self._mean
        self._fitted_sizes: Sequence[int] = ()

    @property
    def state(self) -> list[Any]:
        """All that the next fit depends on besides its data, in plain numbers."""
        return [self._params.tolist(), list(self._fitted_sizes)]

    def restore(self, state: list[Any]) -> None:
        params, self._fitted_sizes = state
        self._params = torch.tensor(params, dtype=torch.float64)

    @property
    def target_params(self) -> Tensor:
        return self._params[self._n_kernel_params :]

    def kernel(self, timed: bool) -> Kernel:
        return Kernel(self._params[: self._n_kernel_params], self._groups, timed)

    def fit(
        self, points: Points, targets: Callable[[Tensor], Tensor], sizes: Sequence[int], timed: bool
    ) -> GaussianProcess:
        """Condition on the data, after a refit if any of its ``sizes`` has grown enough.

        Args:
            targets: Gives the ``(n,)`` targets for given target parameters.
        """
        if self._is_stale(sizes) and len(points.x) > 2:
            iterations = _REFIT_ITERATIONS if self._fitted_sizes else _FIRST_FIT_ITERATIONS
            self._fitted_sizes = sizes
            try:
                self._params = self._optimise(points, targets, timed, iterations)
            except (RuntimeError, ValueError, ArithmeticError) as error:
                self._on_failure(error)
        return GaussianProcess(self.kernel(timed), points, targets(self.target_params))

    def _is_stale(self, sizes: Sequence[int]) -> bool:
        return not self._fitted_sizes or any(
            now > self._refit_growth * then
            for now, then in zip(sizes, self._fitted_sizes, strict=True)
        )

    def _optimise(
        self, points: Points, targets: Callable[[Tensor], Tensor], timed: bool, iterations: int
    ) -> Tensor:
        # The search runs in prior deviations, and per observation, so that BFGS starts well scaled.
        scale = 1 / np.sqrt(len(points.x))

        def bounded(deviations: Tensor) -> Tensor:
            return self._mean + self._sigma * deviations.clamp(-_PRIOR_REACH, _PRIOR_REACH)

        def loss_and_gradient(start: np.ndarray) -> tuple[float, np.ndarray]:
            deviations = torch.tensor(start, requires_grad=True)
            params = bounded(deviations)
            kernel = Kernel(params[: self._n_kernel_params], self._groups, timed)
            loss = negative_log_likelihood(
                kernel.noisy(points), targets(params[self._n_kernel_params :])
            )
            loss = scale * (
                loss - self._prior.log_prob(self._mean + self._sigma * deviations).sum()
            )
            return loss.item(), torch.autograd.grad(loss, deviations)[0].numpy()

        start = ((self._params - self._mean) / self._sigma).numpy()
        options = {"maxiter": iterations, "gtol": 0.3 * scale}
        result = minimize(loss_and_gradient, start, jac=True, method="BFGS", options=options)
        if not np.isfinite(result.fun):
            raise FloatingPointError("the marginal likelihood is not finite")
        return bounded(torch.from_numpy(result.x))


def negative_log_likelihood(covariance: Tensor, targets: Tensor) -> Tensor:
    """``(y' K^-1 y + log det K) / 2``, with its gradient in closed form.

    That gradient costs one inverse, a fraction of differentiating through the factorisation.
    """
    with torch.no_grad():
        factor = psd_safe_cholesky(covariance)
        inverse = torch.cholesky_inverse(factor)
        weights = inverse @ targets
        value = weights @ targets / 2 + factor.diagonal().log().sum()
        by_covariance = (inverse - torch.outer(weights, weights)) / 2
    linearised = (by_covariance * covariance).sum() + weights @ targets
    return value + (linearised - linearised.detach())
