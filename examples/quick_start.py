"""Cost-aware search on a simulated model, whose cost the objective states."""

import math
import random

import optuna

from optuna_caboil import CABOILSampler

noise = random.Random(0)


def objective(trial: optuna.Trial) -> float:
    lr = trial.suggest_float("lr", 1e-4, 1e-1, log=True)
    hidden_units = trial.suggest_int("hidden_units", 50, 400)
    trial.set_user_attr("cost", 0.4 * hidden_units + 1200 * lr**2 + noise.gauss(0, 1))
    # A simulated accuracy: best at a rate of 1e-3, and hardly better beyond 200 units.
    return 0.9 - 0.03 * (math.log10(lr) + 3) ** 2 - 0.1 * math.exp(-hidden_units / 50)


study = optuna.create_study(direction="maximize", sampler=CABOILSampler(seed=0))
study.optimize(objective, n_trials=20)
spent = sum(trial.user_attrs["cost"] for trial in study.trials)
print(f"Best score {study.best_value:.3f} with {study.best_params}, for a cost of {spent:.0f}")
