import runpy
from pathlib import Path

import pytest

import optuna_caboil

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("quick_start.py", 0.895, 0.9),
        ("scikit_learn.py", 0.88, 1),
        ("pytorch_loop.py", 0.85, 1),
        ("pytorch_resume.py", 0.8, 1),
        ("perplexity.py", 1, 30),
    ],
)
@pytest.mark.slow
def test_an_example_finds_a_good_model(name, low, high, capsys):
    study = runpy.run_path(str(EXAMPLES / name), run_name="__main__")["study"]
    assert low < study.best_value <= high
    assert f"Best score {study.best_value:.3f}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "last_step", "low", "high"),
    [
        ("hugging_face.py", 32, 1, 3.5),
        ("lightgbm_rounds.py", 32, 0, 0.4),
        ("cross_validation.py", 16, 0.9, 1),
    ],
)
@pytest.mark.slow
def test_a_recipe_gives_the_pruner_curves_and_costs(
    name, last_step, low, high, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    study = runpy.run_path(str(EXAMPLES / name), run_name="__main__")["study"]
    assert low < study.best_value <= high
    assert study.best_trial.last_step == last_step
    assert min(trial.last_step for trial in study.trials) < last_step
    assert all(trial.user_attrs["cost"] > 0 for trial in study.trials)


def test_a_spent_budget_ends_a_hugging_face_search(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    less_than_a_trial = optuna_caboil.CostBudget(1e-3)
    monkeypatch.setattr(optuna_caboil, "CostBudget", lambda total: less_than_a_trial)

    script = runpy.run_path(str(EXAMPLES / "hugging_face.py"), run_name="__main__")

    trained, untrained = script["study"].trials
    assert trained.last_step == 32
    assert script["best"].hyperparameters == trained.params
    assert not untrained.params
    assert not untrained.intermediate_values
