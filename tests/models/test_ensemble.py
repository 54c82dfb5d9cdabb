import numpy as np
import pytest
from sklearn.gaussian_process.kernels import Matern

from optuna_caboil.models.ensemble import FLAT, Ensemble, Prior
from optuna_caboil.models.space import Axis, Space

PLANE = Space({"a": Axis(0, 1), "b": Axis(0, 1)})


def test_the_parameter_that_matters_is_found_and_predicted():
    rng = np.random.default_rng(0)
    seen, asked = rng.random((30, 2)), rng.random((200, 2))
    model = Ensemble(PLANE, seen, np.sin(7 * seen[:, 0]), prior=FLAT)
    mean, std = model.predict(asked)
    errors = np.abs(mean - np.sin(7 * asked[:, 0]))
    assert errors.mean() < 0.08
    assert np.mean(errors < 2 * std) > 0.9
    assert model.log_odds > 10 > 0 > Ensemble(PLANE, seen, rng.normal(size=30), prior=FLAT).log_odds


def test_a_members_posterior_and_left_out_errors_are_those_of_a_plain_gp(monkeypatch):
    monkeypatch.setattr("optuna_caboil.models.ensemble._normal_draws", lambda *s: np.zeros(s))
    rng, prior = np.random.default_rng(1), Prior(slope=0, curvature=0, bowl=0)
    seen, targets, asked = rng.random((12, 2)), rng.normal(size=12), rng.random((5, 2))
    kernel = Matern(prior.lengthscale * np.sqrt(2), nu=2.5) + 1

    def posterior(rows, points):
        covariance = kernel(seen[rows]) + prior.noise * np.eye(len(rows))
        weights = np.linalg.solve(covariance, kernel(seen[rows], points))
        return weights.T @ targets[rows], np.sqrt(2 - (weights * kernel(seen[rows], points)).sum(0))

    model = Ensemble(PLANE, seen, targets, prior=prior)
    np.testing.assert_allclose(model.predict(asked), posterior(range(12), asked), atol=1e-4)
    left_out, _ = posterior(range(1, 12), seen[:1])
    assert model.errors()[0] == pytest.approx(targets[0] - left_out[0], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "is_rate"),
    [
        *((name, True) for name in ("lr", "optimizer.init_args.LR", "max_lr", "learning_rate")),
        *((name, False) for name in ("min_lr", "lr_decay", "beta", "lr_scheduler.step_size")),
    ],
)
def test_only_a_learning_rates_name_makes_it_matter_more(name, is_rate):
    def predicted(first):
        space = Space({first: Axis(0, 1), "other": Axis(0, 1)})
        model = Ensemble(space, np.full((1, 2), 0.5), np.zeros(1), prior=Prior())
        return model.predict(np.array([[0.9, 0.5]]))[1][0]

    assert (predicted(name) > predicted("x")) == is_rate
