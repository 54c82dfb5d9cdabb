"""LightGBM: each boosting round is a step of the curve, and a trial's seconds are its cost."""

import lightgbm
import optuna
from sklearn.datasets import load_digits

from optuna_caboil import CABOILPruner, CABOILSampler

ROUNDS = 32
images, labels = load_digits(return_X_y=True)


def objective(trial: optuna.Trial) -> float:
    def report(env: lightgbm.callback.CallbackEnv) -> None:
        trial.report(env.evaluation_result_list[0][2], step := env.iteration + 1)
        if step < ROUNDS and trial.should_prune():
            raise optuna.TrialPruned

    params = {"objective": "multiclass", "num_class": 10, "verbose": -1}
    params["learning_rate"] = trial.suggest_float("learning_rate", 1e-2, 1, log=True)
    params["num_leaves"] = trial.suggest_int("num_leaves", 2, 32, log=True)
    params["feature_fraction"] = trial.suggest_float("feature_fraction", 0.1, 1)
    train = lightgbm.Dataset(images[:1200], labels[:1200])
    held_out = train.create_valid(images[1200:], labels[1200:])
    booster = lightgbm.train(params, train, ROUNDS, [held_out], callbacks=[report])
    return booster.best_score["valid_0"]["multi_logloss"]


pruner = CABOILPruner(max_steps=ROUNDS)
study = optuna.create_study(direction="minimize", sampler=CABOILSampler(seed=0), pruner=pruner)
study.optimize(objective, n_trials=20)
print(f"Best score {study.best_value:.3f} with {study.best_params}")
