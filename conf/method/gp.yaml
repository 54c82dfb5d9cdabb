# Optuna's GPSampler, with full runs.
name: gp
n_startup_trials: null  # The sampler's default.
