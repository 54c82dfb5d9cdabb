"""Tune a Lightning model with the callback: python examples/lightning_callback.py [N_TRIALS]"""

import sys

import optuna
from lightning.pytorch import Trainer

from lightning_modules.fashion_mnist import FashionMNISTDataModule
from lightning_modules.mlp import MLP
from optuna_caboil import CABOILPruner, CABOILSampler
from optuna_caboil.lightning import CABOILCallback

EPOCHS = 5


def objective(trial: optuna.Trial) -> float:
    model = MLP(
        learning_rate=trial.suggest_float("learning_rate", 1e-4, 1e-1, log=True),
        hidden_units=trial.suggest_int("hidden_units", 50, 400),
    )
    callback = CABOILCallback(trial, monitor="val_acc")
    trainer = Trainer(
        callbacks=[callback],
        devices=1,
        max_epochs=EPOCHS,
        limit_train_batches=0.1,
        logger=False,
        enable_checkpointing=False,
    )
    trainer.fit(model, FashionMNISTDataModule())  # Raises optuna.TrialPruned if it was stopped.
    return callback.best_score


study = optuna.create_study(
    direction="maximize", sampler=CABOILSampler(), pruner=CABOILPruner(max_steps=EPOCHS)
)
study.optimize(objective, n_trials=int(sys.argv[1]) if sys.argv[1:] else 20)
print(f"Best accuracy {study.best_value:.3f} with {study.best_params}")
