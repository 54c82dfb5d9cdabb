"""The mathematics, against independent implementations and against its definitions."""

import math

import mpmath
import numpy as np
import pytest
import torch
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, DotProduct, Matern

from optuna_caboil.models import augmentation, compression, cost, utility
from optuna_caboil.models.acquisition import log_expected_improvement
from optuna_caboil.models.compression import Trace
from optuna_caboil.models.gains import LateGains
from optuna_caboil.models.gp import Fitter, GaussianProcess, Normal, negative_log_likelihood
from optuna_caboil.models.kernel import Kernel, Points
from optuna_caboil.models.space import Axis, Space

LINE = Space({"x": Axis(0, 1)})
PLANE = Space({"x": Axis(0, 1), "y": Axis(0, 1)})


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def kernel(timed, noise=0.01, private=0.1):
    # Two lengthscales, then the rest in the order of `Priors`.
    params = tensor([0.3, 0.8, 1.7, 0.4, noise, 1.5, private, 0.7, 1.0])
    return Kernel(params.log(), torch.from_numpy(PLANE.feature_groups), timed)


def fitter(space, priors, n_target_params=0):
    return Fitter(space, priors, pytest.fail, n_target_params)


def test_the_posterior_and_the_likelihood_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    seen, asked, targets = rng.random((25, 2)), rng.random((9, 2)), rng.normal(size=25)
    ours = GaussianProcess(kernel(False), Points.at(seen, np.ones(25)), tensor(targets))
    covariance = 1.7 * Matern(1, nu=2.5) + 0.4 * DotProduct(0) + ConstantKernel(1)
    theirs = GaussianProcessRegressor(covariance, alpha=0.010001, optimizer=None)
    with np.errstate(divide="ignore"):
        theirs.fit(seen / [0.3, 0.8], targets)
    mean, std = theirs.predict(asked / [0.3, 0.8], return_std=True)

    points = Points.at(asked, np.ones(9))
    np.testing.assert_allclose(torch.stack(ours.predict(points)), [mean, std], atol=1e-6)
    _, joint = theirs.predict(asked / [0.3, 0.8], return_cov=True)
    np.testing.assert_allclose(ours.joint(points)[1], joint, atol=1e-6)
    loss = negative_log_likelihood(ours.kernel.noisy(ours.points), ours.targets)
    assert -loss - 12.5 * math.log(2 * math.pi) == pytest.approx(theirs.log_marginal_likelihood())


def test_between_runs_the_kernel_is_a_product_over_configuration_and_length():
    rng = np.random.default_rng(0)
    points = Points.at(rng.random((6, 2)), rng.uniform(0.02, 1, 6), np.arange(6))
    in_time = RBF(1.5 / math.sqrt(2))(points.time[:, None].numpy())
    expected = kernel(False)(points, points).numpy() * in_time + 0.1 * np.eye(6) + 1
    np.testing.assert_allclose(kernel(True)(points, points), expected)
    np.testing.assert_allclose(kernel(True).diagonal(points), expected.diagonal())


def test_the_closed_form_gradient_matches_finite_differences():
    root = tensor(np.random.default_rng(0).random((5, 5))).requires_grad_()
    targets = tensor([1, 0, -2, 0.5, 3]).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda a, y: negative_log_likelihood(a @ a.T + torch.eye(5), y), (root, targets)
    )


@pytest.mark.parametrize("mean", [3.0, 0.5, -1.0, -8.0, -300.0])
def test_log_ei_agrees_with_high_precision_arithmetic(mean):
    with mpmath.workdps(50):
        z = (mpmath.mpf(mean) - 0.5) / 2
        expected = float(mpmath.log(2 * (mpmath.npdf(z) + z * mpmath.ncdf(z))))
    found = log_expected_improvement(Normal(tensor([mean]), tensor([2.0])), 0.5)
    assert found.item() == pytest.approx(expected, rel=1e-9)


def fit_cost(model, space, units, amounts):
    paid = cost.Paid(space.features(units), np.ones(len(units)), amounts, len(units))
    predict = model.fit(paid, fitter(space, cost.PRIORS))
    return lambda asked: predict(space.features(asked), np.ones(len(asked)))


def test_on_a_non_linear_cost_the_gp_beats_the_line_and_is_calibrated():
    rng, deviations = np.random.default_rng(0), []
    for _ in range(6):
        units = rng.random((260, 2))
        log_cost = 3 * np.sin(5 * units[:, 0]) + 4 * units[:, 1] ** 2 + rng.normal(0, 0.15, 260)
        by_gp, by_line = (
            fit_cost(model, PLANE, units[:60], np.exp(log_cost[:60]))(units[60:]).log_cost
            for model in (cost.RiskAdjustedCost(1), cost.LinearCost())
        )
        errors = np.abs(by_gp.mean.numpy() - log_cost[60:])
        assert errors.mean() < 0.2 * np.abs(by_line.mean.numpy() - log_cost[60:]).mean()
        deviations.append(errors / by_gp.std.numpy())
    assert np.mean(np.array(deviations) < 1) == pytest.approx(0.68, abs=0.08)
    assert np.mean(np.array(deviations) < 1.96) == pytest.approx(0.95, abs=0.04)


def test_the_linear_divisor_is_scaled_floored_and_offset():
    predict = fit_cost(
        cost.LinearCost(), LINE, np.array([[0.4], [0.6], [0.8]]), np.array([10, 20, 30.0])
    )
    divisors = predict(np.array([[0.0], [0.6], [1.0]])).log_divisor.exp()
    np.testing.assert_allclose(divisors, [0.1, 0.6, 1.6])


def test_a_higher_kappa_prefers_the_known_cost_to_a_cheaper_guess():
    units = np.linspace(0, 0.3, 12)[:, None]
    amounts = np.exp(np.sin(25 * units[:, 0]))

    def cheaper(kappa):
        predict = fit_cost(cost.RiskAdjustedCost(kappa), LINE, units, amounts)
        known, unknown = predict(np.array([[0.1], [0.9]])).log_divisor
        return "known" if known < unknown else "unknown"

    assert (cheaper(0), cheaper(2)) == ("unknown", "known")


def test_compression_is_a_mean_with_sigmoid_weights():
    scores = np.array([0.1, 0.5, 0.4, 0.8, 0.9])
    weights = 1 / (1 + np.exp(-1.5 * (np.linspace(-6, 6, 5) - 1)))
    expected = [np.average(scores[:t], weights=weights[:t]) for t in range(1, 6)]
    found = compression.compress(
        tensor(np.linspace(0, 1, 5)), tensor(scores), tensor(1), tensor(1.5)
    )
    np.testing.assert_allclose(found, expected)
    assert compression.sigmoid_shape(tensor([-99, -99])) == (-2, 0.5)
    assert compression.sigmoid_shape(tensor([99, 99])) == (3, 2)


def observed(curves, units):
    positions = np.arange(1, curves.shape[1] + 1) / curves.shape[1]
    traces = [Trace(positions, curve) for curve in curves]
    return compression.Observed(PLANE.features(units), np.arange(len(curves)), traces)


def test_the_sigmoid_is_learnt_and_the_curves_are_recompressed_with_it():
    def midpoint(noisy_steps):
        rng = np.random.default_rng(0)
        units = rng.random((40, 2))
        curves = np.sin(3 * units[:, :1]) + units[:, 1:] + np.zeros(12)
        curves[:, noisy_steps] += rng.normal(size=(40, 1))
        data, picks = observed(curves, units), [[11]] * 40
        targets = compression.SigmoidCompression().targets(data, picks)
        fitted = fitter(PLANE, utility.PRIORS, 2)
        gp = fitted.fit(data.points(picks), lambda p: utility._standardise(targets(p)), (40,), True)
        assert torch.equal(gp.targets, utility._standardise(targets(fitted.target_params)))
        return compression.sigmoid_shape(fitted.target_params)[0]

    assert midpoint(noisy_steps=slice(0, 7)) > 2
    assert midpoint(noisy_steps=slice(10, 12)) < -1


def one_run(steps):
    everything = observed(np.zeros((1, steps)), np.array([[0.5, 0.5]])).points([range(steps)])
    return everything.take(np.array([steps - 1])), everything.take(np.arange(steps - 1))


def test_augmentation_adds_the_least_certain_steps_one_by_one():
    known, offered = one_run(30)
    added = augmentation.earlier_steps(kernel(True), known, offered, 6)
    assert len(added) == 6
    for index in added:
        std = (
            GaussianProcess(kernel(True), known, torch.zeros_like(known.time)).predict(offered).std
        )
        assert std[index] == pytest.approx(std.max())
        known = known.join(offered.take(np.array([index])))


def test_augmentation_adds_at_most_ten_steps_a_run():
    data = observed(np.zeros((2, 40)), np.array([[0.1, 0.1], [0.9, 0.9]]))
    picks = compression.SigmoidCompression().pick(data, kernel(True), room=1000)
    assert [(pick[0], len(set(pick))) for pick in picks] == [(39, 11), (39, 11)]


def test_augmentation_stops_before_the_log_condition_number_passes_fifteen(monkeypatch):
    sharp, (known, offered) = kernel(True, noise=1e-9, private=1e-9), one_run(30)
    added = augmentation.earlier_steps(sharp, known, offered, 10)
    monkeypatch.setattr(augmentation, "MAX_LOG_CONDITION", math.inf)
    unlimited = augmentation.earlier_steps(sharp, known, offered, 10)
    assert added == unlimited[: len(added)]
    within, beyond = (
        np.log(np.linalg.cond(sharp.noisy(known.join(offered.take(np.array(unlimited[:count]))))))
        for count in (len(added), len(added) + 1)
    )
    assert within <= 15 < beyond


def test_late_gains_follow_the_name_until_runs_show_otherwise():
    space = Space({"warmup_steps": Axis(0, 500, step=1), "other": Axis(0, 1)})
    lead, moves = np.array([0.2, 0.2]), np.array([[0.7, 0.2], [0.2, 0.7]])
    before = LateGains(space, lead, np.empty((0, 2)), np.empty(0), np.empty(0))
    assert before.ratios(moves) == pytest.approx([np.exp(1.25), 1])
    seen = np.random.default_rng(0).random((100, 2))
    after = LateGains(space, lead, seen, seen[:, 1] - 0.2, np.ones(100))
    assert after.ratios(moves) == pytest.approx([1, np.exp(0.5)], rel=0.1)
    assert (after.ratios(moves, optimism=1) > after.ratios(moves)).all()
