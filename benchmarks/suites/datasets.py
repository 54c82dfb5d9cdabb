"""Small real and generated data sets, standardised and split."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from sklearn import datasets

_VALIDATION = 300

Examples = tuple[np.ndarray, np.ndarray]


class Data(NamedTuple):
    """Inputs and ``(n, outputs)`` targets, which are one-hot for classes."""

    train: Examples
    validation: Examples
    classes: bool


def split(examples: Examples, most_train: int) -> Data:
    """Integer targets are classes."""
    inputs, targets = examples
    classes = targets.dtype.kind == "i"
    inputs = (inputs - inputs.mean(0)) / (inputs - inputs.mean(0)).std()
    if classes:
        targets = targets[:, None] == np.unique(targets)
    else:
        targets = ((targets - targets.mean()) / targets.std())[:, None]
    order = np.random.default_rng(0).permutation(len(inputs))[: _VALIDATION + most_train]
    inputs, targets = inputs[order].astype(np.float32), targets[order].astype(np.float32)
    held_out = inputs[:_VALIDATION], targets[:_VALIDATION]
    return Data((inputs[_VALIDATION:], targets[_VALIDATION:]), held_out, classes)


def fashion_images(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The first of Fashion-MNIST's validation images, normalised, and their labels."""
    from lightning_modules.fashion_mnist import FashionMNISTDataModule

    module = FashionMNISTDataModule(batch_size=count)
    module.setup()
    images, labels = next(iter(module.val_dataloader()))
    return images, labels


@cache
def _fashion() -> Examples:
    images, labels = fashion_images(4000)
    return images.numpy().reshape(-1, 7, 4, 7, 4).mean(axis=(2, 4)).reshape(-1, 49), labels.numpy()


IMAGES: dict[str, Callable[[int], Examples]] = {
    "digits": lambda seed: datasets.load_digits(return_X_y=True),
    "fashion": lambda seed: _fashion(),
}
SOURCES: dict[str, Callable[[int], Examples]] = IMAGES | {
    "clusters": lambda seed: datasets.make_classification(
        3000, 20, n_informative=10, n_classes=4, n_clusters_per_class=3, random_state=seed
    ),
    "quantiles": lambda seed: datasets.make_gaussian_quantiles(
        n_samples=3000, n_features=5, random_state=seed
    ),
    "friedman": lambda seed: datasets.make_friedman1(3000, 10, noise=1.0, random_state=seed),
    "roll": lambda seed: datasets.make_swiss_roll(3000, noise=0.3, random_state=seed),
}
