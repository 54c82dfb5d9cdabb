"""``python -m optuna_caboil.tune``: ``caboil-tune`` in the form that torchrun takes."""

from optuna_caboil.tune.cli import main

main()
