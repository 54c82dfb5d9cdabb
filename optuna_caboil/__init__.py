"""Cost-aware Bayesian optimisation from learning curves, as Optuna samplers and a pruner."""
