"""A bare PyTorch loop with the pruner, on scikit-learn's handwritten digits."""

import optuna
import torch
from sklearn.datasets import load_digits
from torch import nn

from optuna_caboil import CABOILPruner, CABOILSampler

EPOCHS = 20
pixels, digits = load_digits(return_X_y=True)
x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)


def objective(trial: optuna.Trial) -> float:
    width = trial.suggest_int("width", 8, 256, log=True)
    model = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))
    optimizer = torch.optim.Adam(model.parameters(), trial.suggest_float("lr", 1e-4, 1, log=True))
    best = 0.0
    for epoch in range(EPOCHS):
        for batch in torch.randperm(1400).split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
        accuracy = (model(x[1400:]).argmax(1) == y[1400:]).float().mean().item()
        best = max(best, accuracy)
        trial.report(accuracy, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return best


pruner = CABOILPruner(max_steps=EPOCHS)
study = optuna.create_study(direction="maximize", sampler=CABOILSampler(), pruner=pruner)
study.optimize(objective, n_trials=30)
print(f"Best score {study.best_value:.3f} with {study.best_params}")
