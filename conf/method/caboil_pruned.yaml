# CA-BOIL, with the pruner that stops the runs that fall behind.
name: caboil_pruned
kappa: 1.0
n_startup_trials: null  # The sampler's default.
