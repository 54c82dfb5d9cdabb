"""Hugging Face's Trainer: each evaluation is a report, and a trial's seconds are its cost."""

import argparse
import inspect

import optuna
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

from optuna_caboil import CABOILPruner, CABOILSampler, CostBudget

STEPS, BUDGET = 32, CostBudget(600)  # Seconds.
lines = torch.tensor(list(inspect.getsource(argparse).encode())).unfold(0, 16, 16)
samples = [{"input_ids": line, "labels": line} for line in lines]
config = GPT2Config(vocab_size=256, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)


def hp_space(trial: optuna.Trial) -> dict[str, float]:
    if BUDGET.is_spent(trial.study):  # hyperparameter_search takes no callbacks.
        trial.study.stop()
        raise optuna.TrialPruned  # Or this trial would still be trained.
    return {"learning_rate": trial.suggest_float("learning_rate", 1e-4, 1, log=True)}


options = {"eval_strategy": "steps", "eval_steps": 4, "save_strategy": "no", "report_to": "none"}
trainer = Trainer(
    model_init=lambda: GPT2LMHeadModel(config),  # Or from_pretrained(...).
    args=TrainingArguments("results/hf", max_steps=STEPS, disable_tqdm=True, **options),
    train_dataset=samples[:-32],
    eval_dataset=samples[-32:],
)
best = trainer.hyperparameter_search(
    hp_space,
    n_trials=10,  # The search ends here or at the budget, whichever comes first.
    backend="optuna",
    sampler=CABOILSampler(seed=0),
    pruner=CABOILPruner(max_steps=STEPS),
    storage=(storage := optuna.storages.InMemoryStorage()),
)
study = optuna.load_study(study_name=None, storage=storage)
print(f"Best score {best.objective:.3f} with {best.hyperparameters}")
