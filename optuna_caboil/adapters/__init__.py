"""Optuna's hooks: the samplers, the pruner and the callbacks that end a search."""
