"""A minimised metric: the perplexity of a character model of Python's argparse module."""

import argparse
import inspect

import optuna
import torch
from torch import nn

from optuna_caboil import CABOILPruner, CABOILSampler

windows = torch.tensor(list(inspect.getsource(argparse).encode())).unfold(0, 4, 1)
train, held_out = windows[:-3000], windows[-3000:]


def objective(trial: optuna.Trial) -> float:
    size = trial.suggest_int("embedding", 2, 64, log=True)
    model = nn.Sequential(nn.Embedding(256, size), nn.Flatten(), nn.Linear(3 * size, 256))
    optimizer = torch.optim.Adam(model.parameters(), trial.suggest_float("lr", 1e-4, 1, log=True))
    for step in range(1, 201):
        batch = train[torch.randint(len(train), (128,))]
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(batch[:, :3]), batch[:, 3]).backward()
        optimizer.step()
        if step % 20 == 0:
            loss = nn.functional.cross_entropy(model(held_out[:, :3]), held_out[:, 3])
            trial.report(perplexity := loss.exp().item(), step)
            if trial.should_prune():
                raise optuna.TrialPruned
    return perplexity


study = optuna.create_study(direction="minimize", sampler=CABOILSampler(), pruner=CABOILPruner())
study.optimize(objective, n_trials=20)
print(f"Best score {study.best_value:.3f} with {study.best_params}")
