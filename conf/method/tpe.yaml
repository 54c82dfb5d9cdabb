# Optuna's TPESampler with its MedianPruner.
name: tpe
n_startup_trials: null  # The sampler's default.
