"""A late learner: search the optimiser, its settings and the width for addition modulo 97.

    python examples/modular.py budget=10m

The task is conf/task/modular.yaml, and --help lists the keys.
"""

from optuna_caboil.tune.cli import main

if __name__ == "__main__":
    main(defaults=["task=modular"])
