"""Fashion-MNIST, read once for each process and kept in memory as normalised tensors."""

import functools
import gzip
import math
import os
import struct
import tempfile
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lightning_modules._batches import InMemoryDataModule, Split
from lightning_modules._cache import cache_dir

_DEBIAN_DIR = Path("/usr/share/datasets/fashion-mnist")
_TORCHVISION_SUBDIR = Path("FashionMNIST", "raw")
_SHAPES = {
    "train-images-idx3-ubyte": (60_000, 28, 28),
    "train-labels-idx1-ubyte": (60_000,),
    "t10k-images-idx3-ubyte": (10_000, 28, 28),
    "t10k-labels-idx1-ubyte": (10_000,),
}
_TRAIN_SIZE = 50_000
_REMEDY = (
    "Install Debian's package (apt install dataset-fashion-mnist), or set data_dir to a folder "
    f"that holds {', '.join(_SHAPES)}, gzipped or not."
)


class FashionMNISTDataModule(InMemoryDataModule):
    """The first 50,000 training images, the last 10,000 for validation, and the test set.

    Images have the shape (1, 28, 28) and are normalised with mean and deviation 0.5.

    Args:
        data_dir: A folder with the four IDX files, or a torchvision root. Without one, Debian's
            ``dataset-fashion-mnist`` is used, or else torchvision downloads into the user's cache.
        batch_size: Samples in a batch, on each device.
    """

    def __init__(self, data_dir: str | os.PathLike[str] | None = None, batch_size: int = 128):
        super().__init__(batch_size)
        self.data_dir = data_dir

    def prepare_data(self) -> None:
        _locate(self.data_dir)

    def setup(self, stage: str | None = None) -> None:
        self._splits = _load(_locate(self.data_dir))


def _locate(data_dir: str | os.PathLike[str] | None) -> tuple[Path, ...]:
    if data_dir is not None:
        folder = Path(data_dir).expanduser().resolve()
        files = _files_in(folder) or _files_in(folder / _TORCHVISION_SUBDIR)
        if not files:
            raise FileNotFoundError(f"Fashion-MNIST's four files are not in {folder}. {_REMEDY}")
        return files
    cache = cache_dir() / "fashion-mnist"
    return _files_in(_DEBIAN_DIR) or _files_in(cache) or _download(cache)


def _files_in(folder: Path) -> tuple[Path, ...]:
    """The four files, or nothing if one is missing."""
    files = []
    for name in _SHAPES:
        found = [path for path in (folder / name, folder / f"{name}.gz") if path.is_file()]
        if not found:
            return ()
        files.append(found[0])
    return tuple(files)


def _download(cache: Path) -> tuple[Path, ...]:
    try:
        from torchvision.datasets import FashionMNIST

        cache.mkdir(parents=True, exist_ok=True)
        # Files appear whole, so that parallel workers never read each other's partial downloads.
        with tempfile.TemporaryDirectory(dir=cache) as root:
            FashionMNIST(root, download=True)
            for name in _SHAPES:
                Path(root, _TORCHVISION_SUBDIR, name).replace(cache / name)
    except (ImportError, OSError, RuntimeError) as error:
        raise FileNotFoundError(
            f"Fashion-MNIST is not on this machine and could not be downloaded ({error}). {_REMEDY}"
        ) from error
    return _files_in(cache)


@functools.lru_cache(maxsize=1)
def _load(files: tuple[Path, ...]) -> dict[str, Split]:
    images, labels, test_images, test_labels = map(_read_idx, files, _SHAPES.values())
    images, labels = _normalise(images), labels.long()
    return {
        "train": (images[:_TRAIN_SIZE], labels[:_TRAIN_SIZE]),
        "val": (images[_TRAIN_SIZE:], labels[_TRAIN_SIZE:]),
        "test": (_normalise(test_images), test_labels.long()),
    }


def _normalise(images: Tensor) -> Tensor:
    return images.unsqueeze(1).float().div_(127.5).sub_(1)


def _read_idx(path: Path, shape: tuple[int, ...]) -> Tensor:
    damaged = f"{path} is truncated or is not a Fashion-MNIST file. Replace or delete it. {_REMEDY}"
    content = path.read_bytes()
    if path.suffix == ".gz":
        try:
            content = gzip.decompress(content)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(damaged) from error
    header = struct.pack(f">HBB{len(shape)}I", 0, 0x08, len(shape), *shape)
    if not content.startswith(header) or len(content) != len(header) + math.prod(shape):
        raise ValueError(damaged)
    return torch.tensor(np.frombuffer(content, np.uint8, offset=len(header))).view(shape)
