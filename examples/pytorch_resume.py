"""A bare PyTorch loop whose stopped runs are paused, so that no epoch is trained twice."""

import tempfile

import optuna
import torch
from sklearn.datasets import load_digits

from optuna_caboil import CABOILPruner, CABOILSampler, resumed_from

EPOCHS, FOLDER = 20, tempfile.TemporaryDirectory()  # A lasting study needs a lasting folder.
pixels, digits = load_digits(return_X_y=True)
x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits)


def objective(trial: optuna.Trial) -> float:
    model, best, done = torch.nn.Linear(64, 10), 0.0, 0
    optimizer = torch.optim.Adam(model.parameters(), trial.suggest_float("lr", 1e-4, 1, log=True))
    if (earlier := resumed_from(trial)) is not None:
        weights, moments, best, done = torch.load(f"{FOLDER.name}/{earlier}.pt")
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    for epoch in range(done + 1, EPOCHS + 1):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x[:1400]), y[:1400]).backward()
        optimizer.step()
        best = max(best, (model(x[1400:]).argmax(1) == y[1400:]).float().mean().item())
        trial.report(best, epoch)
        if trial.should_prune():
            state = model.state_dict(), optimizer.state_dict(), best, epoch
            torch.save(state, f"{FOLDER.name}/{trial.number}.pt")
            raise optuna.TrialPruned
    return best


pruner = CABOILPruner(max_steps=EPOCHS, resumable=True)
study = optuna.create_study(direction="maximize", sampler=CABOILSampler(), pruner=pruner)
study.optimize(objective, n_trials=30)
print(f"Best score {study.best_value:.3f} with {study.best_params}")
