"""Cross-validation: the first fold's epochs are the curve, and the mean of all is the score."""

import numpy as np
import optuna
from sklearn.datasets import load_digits
from sklearn.model_selection import KFold
from sklearn.neural_network import MLPClassifier

from optuna_caboil import CABOILPruner, CABOILSampler

EPOCHS = 16
images, labels = load_digits(return_X_y=True)
images = images / 16


def objective(trial: optuna.Trial) -> float:
    width = trial.suggest_int("width", 8, 128, log=True)
    rate = trial.suggest_float("rate", 1e-4, 1, log=True)
    scores = []
    for fold, (train, held_out) in enumerate(KFold(3).split(images)):
        model = MLPClassifier([width], learning_rate_init=rate, random_state=0)
        for epoch in range(1, EPOCHS + 1):
            model.partial_fit(images[train], labels[train], classes=range(10))
            if fold == 0:
                trial.report(model.score(images[held_out], labels[held_out]), epoch)
                if trial.should_prune():
                    raise optuna.TrialPruned
        scores.append(model.score(images[held_out], labels[held_out]))
    return float(np.mean(scores))  # The trial's seconds, over all folds, are its cost.


pruner = CABOILPruner(max_steps=EPOCHS)
study = optuna.create_study(direction="maximize", sampler=CABOILSampler(seed=0), pruner=pruner)
study.optimize(objective, n_trials=20)
print(f"Best score {study.best_value:.3f} with {study.best_params}")
