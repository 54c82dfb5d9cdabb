"""ResNet-18 on CIFAR-10, with crop, flip and cutout applied to whole batches."""

import functools
import os
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.datasets import CIFAR10
from torchvision.models import resnet18

from lightning_modules._batches import InMemoryDataModule, Split
from lightning_modules._cache import cache_dir
from lightning_modules.classifier import Classifier

_SUBDIR = "cifar-10-batches-py"
_FILES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_MEAN = (0.4914, 0.4822, 0.4465)
_STD = (0.2470, 0.2435, 0.2616)
_SIDE, _PADDING, _CUTOUT = 32, 4, 16
_REMEDY = f"Unpack CIFAR-10's Python version and set data_dir to its folder, {_SUBDIR}."


class ResNet18(Classifier):
    """ResNet-18 with the stem for 32-pixel images, under a cosine learning-rate schedule.

    Args:
        optimizer: Makes the optimiser from the parameters: a ``functools.partial``, or a Hydra
            ``_target_`` with ``_partial_: true``. The default is SGD with a learning rate of 0.1,
            momentum 0.9 and weight decay 5e-4. Checkpoints do not hold this argument.
        schedule_epochs: The epochs in which the learning rate falls to zero.
        target_accuracy: Stop once validation accuracy, from 0 to 1, reaches this.
    """

    def __init__(
        self,
        optimizer: Callable[..., torch.optim.Optimizer] | None = None,
        schedule_epochs: int = 60,
        target_accuracy: float | None = None,
    ) -> None:
        super().__init__()
        if optimizer is not None and not callable(optimizer):
            raise TypeError(
                "optimizer must be a callable that takes the parameters, such as "
                f"functools.partial(torch.optim.Adam, lr=1e-3), not {optimizer!r}."
            )
        if target_accuracy is not None and not 0 <= target_accuracy <= 1:
            raise ValueError(f"target_accuracy must be from 0 to 1, not {target_accuracy!r}.")
        # A pickled callable would keep a checkpoint from loading with weights_only=True.
        self.save_hyperparameters(ignore="optimizer")
        self._make_optimizer = optimizer or functools.partial(
            torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=5e-4
        )
        self.schedule_epochs = schedule_epochs
        self.target_accuracy = target_accuracy
        self.network = resnet18(num_classes=10)
        self.network.conv1 = nn.Conv2d(3, 64, kernel_size=3, padding=1, bias=False)
        self.network.maxpool = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = self._make_optimizer(self.parameters())
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.schedule_epochs)
        return [optimizer], [schedule]

    def on_validation_end(self) -> None:
        if self.target_accuracy is not None and self.trainer.state.fn == "fit":
            reached = self.trainer.callback_metrics["val_acc"] >= self.target_accuracy
            if reached and not self.trainer.sanity_checking:
                self.trainer.should_stop = True


class CIFAR10DataModule(InMemoryDataModule):
    """The training images less their last tenth, which validates, and the test set.

    Args:
        data_dir: The folder ``cifar-10-batches-py`` or its parent. The files are pickles, so use
            only a copy that you trust. Without one, torchvision downloads into the user's cache.
        batch_size: Samples in a batch, on each device.
    """

    def __init__(self, data_dir: str | os.PathLike[str] | None = None, batch_size: int = 256):
        super().__init__(batch_size)
        self.data_dir = data_dir

    def prepare_data(self) -> None:
        if self.data_dir is None and _missing_files(self._folder()):
            try:
                _download(cache_dir())
            except (OSError, RuntimeError) as error:
                message = f"CIFAR-10 could not be downloaded ({error}). {_REMEDY}"
                raise FileNotFoundError(message) from error

    def setup(self, stage: str | None = None) -> None:
        self._splits = _load(self._folder())

    def _folder(self) -> Path:
        root = cache_dir() if self.data_dir is None else Path(self.data_dir).expanduser().resolve()
        return root / _SUBDIR if (root / _SUBDIR).is_dir() else root

    def _transform(self, split: str) -> Callable[[Tensor], Tensor]:
        return _augment if split == "train" else _normalise


def _download(cache: Path) -> None:
    (cache / _SUBDIR).mkdir(parents=True, exist_ok=True)
    # Files appear whole, so that parallel jobs never read each other's partial downloads.
    with tempfile.TemporaryDirectory(dir=cache) as root:
        CIFAR10(root, download=True)
        for name in _FILES:
            Path(root, _SUBDIR, name).replace(cache / _SUBDIR / name)


def _missing_files(folder: Path) -> list[str]:
    return [name for name in _FILES if not (folder / name).is_file()]


@functools.lru_cache(maxsize=1)
def _load(folder: Path) -> dict[str, Split]:
    if missing := _missing_files(folder):
        raise FileNotFoundError(f"{folder} lacks CIFAR-10's {', '.join(missing)}. {_REMEDY}")
    *parts, test = (_read(folder / name) for name in _FILES)
    images, labels = (torch.cat(column) for column in zip(*parts, strict=True))
    cut = len(labels) - len(labels) // 10
    return {
        "train": (images[:cut], labels[:cut]),
        "val": (images[cut:], labels[cut:]),
        "test": test,
    }


def _read(path: Path) -> Split:
    try:
        batch = pickle.loads(path.read_bytes(), encoding="latin1")
        labels = torch.tensor(batch["labels"])
        images = np.asarray(batch["data"], np.uint8).reshape(len(labels), 3, _SIDE, _SIDE)
    except (pickle.UnpicklingError, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is truncated or is not a CIFAR-10 batch. {_REMEDY}") from error
    return torch.tensor(images), labels


def _normalise(images: Tensor) -> Tensor:
    mean, std = torch.tensor([_MEAN, _STD]).view(2, 3, 1, 1)
    return (images / 255 - mean) / std


def _augment(images: Tensor) -> Tensor:
    """A random crop, flip and cutout for each image. torchvision would draw one for the batch."""
    count, pixels = len(images), torch.arange(_SIDE)
    rows, columns = torch.randint(2 * _PADDING + 1, (2, count, 1)) + pixels
    columns = torch.where(torch.rand(count, 1) < 0.5, columns.flip(1), columns)
    padded = F.pad(images, [_PADDING] * 4)
    crops = padded[torch.arange(count)[:, None, None], :, rows[:, :, None], columns[:, None, :]]

    # The square's centre is any pixel, so it may hang over the edge.
    offsets = pixels - torch.randint(_SIDE, (2, count, 1)) + _CUTOUT // 2
    in_rows, in_columns = (offsets >= 0) & (offsets < _CUTOUT)
    square = in_rows[:, None, :, None] & in_columns[:, None, None, :]
    return _normalise(crops.permute(0, 3, 1, 2)).masked_fill_(square, 0)
