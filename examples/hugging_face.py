"""Hugging Face's Trainer: each evaluation is a report, and a trial's seconds are its cost."""

import argparse
import inspect

import optuna
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

from optuna_caboil import CABOILPruner, CABOILSampler

STEPS = 32
lines = torch.tensor(list(inspect.getsource(argparse).encode())).unfold(0, 16, 16)
samples = [{"input_ids": line, "labels": line} for line in lines]
config = GPT2Config(vocab_size=256, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)

options = {"eval_strategy": "steps", "eval_steps": 4, "save_strategy": "no", "report_to": "none"}
trainer = Trainer(
    model_init=lambda: GPT2LMHeadModel(config),  # Or from_pretrained(...).
    args=TrainingArguments("results/hf", max_steps=STEPS, disable_tqdm=True, **options),
    train_dataset=samples[:-32],
    eval_dataset=samples[-32:],
)
best = trainer.hyperparameter_search(
    lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 1e-4, 1, log=True)},
    n_trials=10,  # Five or more, so that one is sure to finish.
    backend="optuna",
    sampler=CABOILSampler(seed=0),
    pruner=CABOILPruner(max_steps=STEPS),
    storage=(storage := optuna.storages.InMemoryStorage()),
)
study = optuna.load_study(study_name=None, storage=storage)
print(f"Best score {best.objective:.3f} with {best.hyperparameters}")
