# BOIL: as caboil, but with a linear cost model.
name: boil
n_startup_trials: 3
fidelity: epochs  # With null, every run is of full length.
