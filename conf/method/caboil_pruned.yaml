# CA-BOIL, with the pruner that stops a run once starting another buys more.
name: caboil_pruned
kappa: 1.0
n_startup_trials: null  # The sampler's default.
