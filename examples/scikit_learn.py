"""Plain Optuna with scikit-learn. No cost is stated, so a trial's seconds are its cost."""

import optuna
from sklearn.datasets import load_digits
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.model_selection import cross_val_score

from optuna_caboil import CABOILSampler, CostBudget

images, labels = load_digits(return_X_y=True)


def objective(trial: optuna.Trial) -> float:
    forest = ExtraTreesClassifier(
        n_estimators=trial.suggest_int("n_estimators", 5, 200, log=True),
        max_depth=trial.suggest_int("max_depth", 2, 32, log=True),
        criterion=trial.suggest_categorical("criterion", ["gini", "entropy"]),
        random_state=0,
    )
    return cross_val_score(forest, images, labels, cv=3).mean()


study = optuna.create_study(direction="maximize", sampler=CABOILSampler(seed=0))
study.optimize(objective, callbacks=[CostBudget(5)])  # Five seconds of training.
print(f"Best score {study.best_value:.3f} with {study.best_params}")
