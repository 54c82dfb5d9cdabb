"""Addition modulo 97: a task that learns late, long after it has memorised its training pairs."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from lightning_modules._batches import InMemoryDataModule
from lightning_modules.classifier import Classifier

_MODULUS = 97
_EMBEDDING_SIZE = 32
_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": functools.partial(torch.optim.Adam, fused=True),
    "adamw": functools.partial(torch.optim.AdamW, fused=True),
    "sgd": functools.partial(torch.optim.SGD, momentum=0.9),
    "rmsprop": torch.optim.RMSprop,
}


class ModularAddition(Classifier):
    """Embeds both numbers in 32 dimensions and reads their sum from one hidden layer.

    ``optimizer`` is "adam", "adamw", "sgd" (with momentum 0.9) or "rmsprop", in any case.
    """

    def __init__(
        self,
        optimizer: str = "adamw",
        learning_rate: float = 1e-2,
        weight_decay: float = 1.0,
        width: int = 256,
    ) -> None:
        super().__init__()
        if optimizer.lower() not in _OPTIMIZERS:
            raise ValueError(f"optimizer must be one of {list(_OPTIMIZERS)}, not {optimizer!r}.")
        if not isinstance(width, int) or width < 1:
            raise ValueError(f"width must be a positive integer, not {width!r}.")
        self.save_hyperparameters()
        self._make_optimizer = functools.partial(
            _OPTIMIZERS[optimizer.lower()], lr=learning_rate, weight_decay=weight_decay
        )
        self.layers = nn.Sequential(
            nn.Embedding(_MODULUS, _EMBEDDING_SIZE),
            nn.Flatten(),
            nn.Linear(2 * _EMBEDDING_SIZE, width),
            nn.ReLU(),
            nn.Linear(width, _MODULUS),
        )

    def forward(self, pairs: Tensor) -> Tensor:
        return self.layers(pairs)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self._make_optimizer(self.parameters())


class ModularAdditionDataModule(InMemoryDataModule):
    """All 9,409 pairs in a fixed split: half to train on, a quarter each to validate and test."""

    def __init__(self, batch_size: int = 512) -> None:
        super().__init__(batch_size)

    def setup(self, stage: str | None = None) -> None:
        numbers = torch.arange(_MODULUS)
        order = torch.randperm(_MODULUS**2, generator=torch.Generator().manual_seed(0))
        train, held_out = torch.cartesian_prod(numbers, numbers)[order].chunk(2)
        val, test = held_out.chunk(2)
        self._splits = {
            name: (pairs, pairs.sum(dim=1) % _MODULUS)
            for name, pairs in {"train": train, "val": val, "test": test}.items()
        }
