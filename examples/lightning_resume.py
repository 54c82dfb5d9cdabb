"""Pause runs and go on with the best: python examples/lightning_resume.py [N_TRIALS] [FOLDER]"""

import sys
from pathlib import Path

import optuna
from lightning.pytorch import Trainer

from lightning_modules.fashion_mnist import FashionMNISTDataModule
from lightning_modules.mlp import MLP
from optuna_caboil import CABOILPruner, CABOILSampler, resumed_from
from optuna_caboil.lightning import CABOILCallback

EPOCHS, FOLDER = 5, Path(sys.argv[2] if sys.argv[2:] else "checkpoints")
OPTIONS = {"limit_train_batches": 0.1, "logger": False, "enable_checkpointing": False}


def objective(trial: optuna.Trial) -> float:
    model = MLP(
        learning_rate=trial.suggest_float("learning_rate", 1e-4, 1e-1, log=True),
        hidden_units=trial.suggest_int("hidden_units", 50, 400),
    )
    earlier = resumed_from(trial)  # The number of a paused trial, or None.
    start = None if earlier is None else next(FOLDER.glob(f"{earlier}.ckpt"), None)
    callback = CABOILCallback(trial, monitor="val_acc")
    trainer = Trainer(callbacks=[callback], devices=1, max_epochs=EPOCHS, **OPTIONS)
    try:
        trainer.fit(model, FashionMNISTDataModule(), ckpt_path=start)
    except optuna.TrialPruned:
        trainer.save_checkpoint(FOLDER / f"{trial.number}.ckpt")
        raise
    return callback.best_score


pruner = CABOILPruner(max_steps=EPOCHS, resumable=True)
study = optuna.create_study(direction="maximize", sampler=CABOILSampler(), pruner=pruner)
study.optimize(objective, n_trials=int(sys.argv[1]) if sys.argv[1:] else 20)
print(f"Best accuracy {study.best_value:.3f} with {study.best_params}")
