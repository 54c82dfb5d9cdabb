# CA-BOIL as published: the sampler chooses each run's length beforehand.
name: caboil
kappa: 1.0
n_startup_trials: 3
fidelity: epochs  # With null, every run is of full length.
