"""Train each trial on two devices: python examples/ddp.py [N_TRIALS], or the same by torchrun."""

import sys

import optuna
from lightning.pytorch import Trainer

from lightning_modules.fashion_mnist import FashionMNISTDataModule
from lightning_modules.mlp import MLP
from optuna_caboil import CABOILPruner, CABOILSampler
from optuna_caboil.lightning import CABOILCallback, optimize_ddp

DEVICES, EPOCHS = 2, 5
OPTIONS = {"limit_train_batches": 0.1, "logger": False, "enable_checkpointing": False}


def make_study() -> optuna.Study:  # Runs on rank 0.
    pruner = CABOILPruner(max_steps=EPOCHS)
    return optuna.create_study(direction="maximize", sampler=CABOILSampler(), pruner=pruner)


def objective(trial: optuna.Trial) -> float:  # Runs on every rank, with the same parameters.
    model = MLP(
        learning_rate=trial.suggest_float("learning_rate", 1e-4, 1e-1, log=True),
        hidden_units=trial.suggest_int("hidden_units", 50, 400),
    )
    callback = CABOILCallback(trial, monitor="val_acc")
    trainer = Trainer(
        callbacks=[callback], strategy="ddp", devices=DEVICES, max_epochs=EPOCHS, **OPTIONS
    )
    trainer.fit(model, FashionMNISTDataModule())
    return callback.best_score


n_trials = int(sys.argv[1]) if sys.argv[1:] else 20
study = optimize_ddp(make_study, objective, devices=DEVICES, n_trials=n_trials)
if study is not None:  # Under torchrun, only rank 0 has it.
    print(f"Best accuracy {study.best_value:.3f} with {study.best_params}")
