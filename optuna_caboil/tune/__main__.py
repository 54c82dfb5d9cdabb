"""``python -m optuna_caboil.tune``: the same as ``caboil-tune``, in the form that torchrun takes."""

from optuna_caboil.tune.cli import main

main()
