import optuna
import pytest

from optuna_caboil.tune.output.warm_start import on_warm_start


def searched(name, optimum, n_trials, parameter="x"):
    study = optuna.create_study(study_name=name, sampler=optuna.samplers.RandomSampler(len(name)))
    study.optimize(lambda trial: abs(trial.suggest_float(parameter, 0, 1) - optimum), n_trials)
    return study


@pytest.mark.parametrize(
    ("optima", "n_trials", "verdict"),
    [
        ({"alike": 0.85}, 12, "The warm start helped: alike foretold"),
        ({"unlike": 0.1}, 12, "The warm start did not help: unlike foretold"),
        ({"unlike": 0.1, "alike": 0.85}, 12, "The warm start helped: alike, the nearest of 2,"),
        ({"alike": 0.85}, 4, "Too few runs"),
    ],
)
def test_it_helped_if_the_earlier_study_foretold_the_runs(optima, n_trials, verdict):
    earlier = [searched(name, optimum, 20) for name, optimum in optima.items()]
    assert on_warm_start(searched("new", 0.9, n_trials), earlier).startswith(verdict)


def test_a_study_of_other_parameters_did_not_help():
    assert "did not help" in on_warm_start(searched("new", 0.9, 8), [searched("old", 0.9, 8, "y")])
