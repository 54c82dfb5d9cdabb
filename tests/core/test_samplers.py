import math
import subprocess
import sys

import numpy as np
import optuna
import pytest
from scipy.stats import qmc

from optuna_caboil import BOILSampler, CABOILPruner, CABOILSampler
from tests.core.problems import create, hill, in_state, params, run, saturating, train

both = pytest.mark.parametrize("sampler", [BOILSampler, CABOILSampler])


@both
def test_finds_the_optimum_over_every_kind_of_parameter(sampler):
    def objective(trial):
        rate = trial.suggest_float("rate", 1e-5, 1, log=True)
        width = trial.suggest_int("width", 8, 512, log=True)
        share = trial.suggest_float("share", 0, 1, step=0.25)
        kind = trial.suggest_categorical("kind", ["a", None, 3])
        trial.set_user_attr("cost", 1)
        misfit = (math.log10(rate) + 4) ** 2 / 4 + math.log2(width / 128) ** 2 / 9
        return misfit + (share - 0.75) ** 2 + (kind is not None)

    study = run(objective, 35, sampler(seed=0), direction="minimize")
    assert study.best_value < 0.02


@both
def test_chooses_lengths_and_cashes_in_at_full_length(sampler):
    def objective(trial):
        return train(trial, saturating(trial), trial.suggest_int("epochs", 1, 10))

    study = run(objective, 25, sampler(seed=0, fidelity="epochs"))
    lengths = params(study, "epochs")
    assert study.best_value > 0.97 * (1 - 0.6 * math.exp(-10 / 3))
    assert sum(length <= 4 for length in lengths[3:]) >= 3
    assert all(10 in lengths[start : start + 8] for start in range(1, 17))


def test_a_float_fidelity_needs_no_curve():
    def objective(trial):
        curve, share = saturating(trial), trial.suggest_float("share", 0.05, 1)
        trial.set_user_attr("cost", share)
        return curve(10 * share)

    study = run(objective, 25, CABOILSampler(seed=0, fidelity="share"))
    assert study.best_value > 0.95
    assert sum(share < 0.5 for share in params(study, "share")[3:]) >= 3


@pytest.mark.parametrize("label", [lambda s: s - 1, lambda s: s, lambda s: 391 * s])
def test_learns_from_pruned_curves_however_steps_are_counted(label):
    def objective(trial):
        score = train(trial, saturating(trial), 10 if trial.number == 0 else 3, label=label)
        if trial.number > 0:
            raise optuna.TrialPruned
        return score

    study = run(objective, 20)
    assert min(math.dist(t.params.values(), (0.3, 0.7)) for t in study.trials) < 0.05


@pytest.mark.parametrize(
    "pruner",
    [
        optuna.pruners.MedianPruner(),
        optuna.pruners.HyperbandPruner(max_resource=9),
        optuna.pruners.SuccessiveHalvingPruner(),
    ],
)
def test_works_under_optunas_pruners(pruner):
    study = run(lambda t: train(t, saturating(t), 9), 25, pruner=pruner, study_name="brackets")
    assert in_state(study.trials, "PRUNED")
    assert study.best_value > 0.95
    assert all("acquisition_value" in trial.user_attrs for trial in study.trials[3:])


def test_a_stated_start_is_a_scrambled_sobol_sequence():
    study = run(hill, 16, CABOILSampler(seed=1, n_startup_trials=16))
    points = np.array([params(study, "x"), params(study, "y")]).T
    for column in points.T:
        assert sorted((column * 16).astype(int)) == list(range(16))
    assert qmc.discrepancy(points) < 0.005
    assert params(run(hill, 1, CABOILSampler(seed=2, n_startup_trials=16)), "x")[0] != points[0, 0]


def test_without_a_rate_the_start_is_followed_by_two_opposite_points():
    centre, first, second = (np.array(list(t.params.values())) for t in run(hill, 3).trials)
    assert centre.tolist() == [0.5, 0.5]
    np.testing.assert_allclose(first + second, 1)
    assert np.abs(first - 0.5).min() > 0.1


def network(trial, best_rate=1e-2):
    rate = trial.suggest_float("optimizer.lr", 1e-5, 1e-1, log=True)
    momentum = trial.suggest_float("momentum", 0.5, 0.99)
    trial.suggest_float("dropout", 0.2, 0.6)
    trial.suggest_float("unknown", 0, 1)
    top = -abs(math.log10(rate / best_rate)) - (momentum - 0.8) ** 2
    return train(trial, lambda step: top - 1 / step, 8)


def test_a_search_starts_at_usual_values_and_then_moves_the_rate_alone():
    study = run(network, 4)
    start = {"optimizer.lr": 1e-3, "momentum": 0.9, "dropout": 0.2, "unknown": 0.5}
    expected = [start | {"optimizer.lr": rate} for rate in (1e-3, 1e-2, 1e-1)]
    assert [trial.params for trial in study.trials[:3]] == list(map(pytest.approx, expected))
    assert study.trials[3].params["unknown"] != 0.5


@pytest.mark.parametrize("is_enqueued", [False, True])
def test_the_users_own_values_overrule_usual_ones_and_the_rate_goes_down_too(is_enqueued):
    own = {"optimizer.lr": 1e-2, "momentum": 0.8, "dropout": 0.25, "unknown": 0.1}
    study = create(CABOILSampler(seed=0, default_params=None if is_enqueued else own))
    if is_enqueued:
        study.enqueue_trial(own)
    study.optimize(lambda trial: network(trial, best_rate=1e-4), n_trials=5)
    expected = [own | {"optimizer.lr": rate} for rate in (1e-2, 1e-1, 1e-3, 1e-4)]
    assert [trial.params for trial in study.trials[:4]] == list(map(pytest.approx, expected))
    assert study.trials[4].params["unknown"] < 0.4


@pytest.mark.parametrize(("best_rate", "better"), [(1e-1, 0), (1e-4, 1)])
def test_own_values_that_are_far_from_the_usual_start_are_compared_with_it(best_rate, better):
    own = {"optimizer.lr": 1e-2, "momentum": 0.6, "dropout": 0.5, "unknown": 0.1}
    usual = {"optimizer.lr": 1e-3, "momentum": 0.9, "dropout": 0.2, "unknown": 0.5}
    sampler = CABOILSampler(seed=0, default_params=own)
    study = run(lambda trial: network(trial, best_rate), 3, sampler)
    expected = [own, usual, [own, usual][better] | {"optimizer.lr": best_rate}]
    assert [trial.params for trial in study.trials] == list(map(pytest.approx, expected))


def test_a_misleading_name_rules_no_value_out():
    def objective(trial):
        trial.set_user_attr("cost", 1)
        momentum, rate = (
            trial.suggest_float("momentum", 0, 0.99),
            trial.suggest_float("lr", 1e-4, 1, log=True),
        )
        return -((momentum - 0.1) ** 2) - 0.001 * math.log10(rate) ** 2

    assert run(objective, 20).best_params["momentum"] == pytest.approx(0.1, abs=0.1)


def sequence(sampler, fidelity, pruner, scale=1, offset=0, unit=1):
    def objective(trial):
        curve = saturating(trial)
        steps = trial.suggest_int("epochs", 1, 10) if fidelity else 10
        cost = unit * (0.1 + trial.params["x"] ** 2)
        best = max if scale > 0 else min
        return train(trial, lambda s: scale * curve(s) + offset, steps, cost, best=best)

    direction = "maximize" if scale > 0 else "minimize"
    study = run(objective, 14, sampler(seed=3, fidelity=fidelity), pruner and pruner(), direction)
    return [(trial.params, trial.last_step) for trial in study.trials]


@pytest.mark.parametrize(
    "setup",
    [
        (CABOILSampler, None, None),
        (CABOILSampler, None, CABOILPruner),
        (CABOILSampler, "epochs", None),
        (BOILSampler, "epochs", None),
    ],
)
@pytest.mark.slow
def test_one_seed_gives_one_sequence_in_any_unit_scale_or_direction(setup):
    plain = sequence(*setup)
    assert sequence(*setup) == plain
    assert sequence(*setup, unit=1000) == plain
    assert sequence(*setup, scale=100, offset=-500) == plain
    assert sequence(*setup, scale=-0.01, offset=7, unit=1e-3) == plain


def test_another_seed_gives_another_sequence():
    first, second = (params(run(hill, 5, CABOILSampler(seed=seed)), "x") for seed in (0, 1))
    assert first != second


@pytest.mark.slow
def test_of_two_equal_optima_most_trials_go_to_the_cheaper():
    def cheap_share(cheap_side, seed):
        def objective(trial):
            x, y = trial.suggest_float("x", -1, 1), trial.suggest_float("y", -1, 1)
            trial.set_user_attr("cost", math.exp(-3 * cheap_side * x))
            return -((abs(x) - 0.5) ** 2) - y**2

        return np.mean(
            cheap_side * np.array(params(run(objective, 25, CABOILSampler(seed=seed)), "x")) > 0
        )

    assert min(cheap_share(side, seed) for side in (1, -1) for seed in (0, 1)) > 0.6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kappa": -1}, "kappa must be"),
        ({"kappa": math.nan}, "kappa must be"),
        ({"n_startup_trials": -1}, "n_startup_trials must be"),
        ({"seed": 1.5}, "seed must be"),
        ({"fidelity": 10}, "fidelity must name"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        CABOILSampler(**arguments)


def test_a_fidelity_that_is_never_asked_for_warns_once():
    with pytest.warns(UserWarning, match=r"fidelity='epoch'.*\['x', 'y'\]") as caught:
        study = run(hill, 15, CABOILSampler(seed=0, fidelity="epoch"))
    assert len(caught) == 1
    assert study.best_value > -0.01


@pytest.mark.slow
def test_importing_the_core_loads_no_extra_and_keeps_the_warning_filters():
    program = """
import sys, warnings, optuna, torch, scipy.stats, sympy
filters = list(warnings.filters)
from optuna_caboil import *
assert warnings.filters == filters
print(*sorted({"lightning", "hydra", "wandb", "matplotlib", "plotly", "pandas"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == ("", "")
