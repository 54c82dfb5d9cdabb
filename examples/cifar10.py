"""Search the optimiser of a ResNet-18 on CIFAR-10. A full run needs a GPU.

    python examples/cifar10.py workers=8 budget=8h task.module.target_accuracy=0.94

The task is conf/task/cifar10.yaml, and --help lists the keys.
"""

from optuna_caboil.tune.cli import main

if __name__ == "__main__":
    main(defaults=["task=cifar10"])
