"""The reference experiment: tune an MLP's learning rate and width on Fashion-MNIST.

    python examples/fmnist.py
    python examples/fmnist.py method=caboil_pruned budget=2m
    python examples/fmnist.py -m 'seed=range(20)' method=boil,caboil

The task is conf/task/fmnist.yaml, and --help lists the keys.
"""

from optuna_caboil.tune.cli import main

if __name__ == "__main__":
    main(defaults=["task=fmnist", "method=caboil"])
