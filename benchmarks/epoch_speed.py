"""Time one training epoch of the 200-unit MLP on Fashion-MNIST in three ways.

    python -m benchmarks.epoch_speed

The repeats are interleaved, so that all three see the same machine load.
"""

import argparse
import time
from collections.abc import Callable

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks._summary import summary
from benchmarks._training import bare_trainer, hardware
from lightning_modules.fashion_mnist import FashionMNISTDataModule
from lightning_modules.mlp import MLP

OURS = "Lightning, our DataModule"
PER_SAMPLE = "Lightning, per-sample transforms"
BARE = "bare PyTorch loop"


class PerSampleImages(Dataset[tuple[Tensor, int]]):
    """Serves samples as torchvision's data sets do: bytes, a PIL image, then the transforms."""

    def __init__(self, images: Tensor, labels: Tensor) -> None:
        self.pixels = ((images[:, 0] + 1) * 127.5).round().to(torch.uint8)
        self.labels = labels
        self.transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.5)])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index].numpy())), int(self.labels[index])


def bare_epoch(images: Tensor, labels: Tensor) -> None:
    network = MLP().layers
    parameters = list(network.parameters())
    optimizer = torch.optim.Adam(parameters, fused=True)
    for indices in torch.randperm(len(labels)).split(128):
        optimizer.zero_grad()
        F.cross_entropy(network(images.index_select(0, indices)), labels[indices]).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Time an epoch of the Fashion-MNIST MLP.")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--data-dir")
    args = parser.parse_args(argv)
    torch.set_num_threads(1)

    data = FashionMNISTDataModule(args.data_dir)
    data.setup()
    images, labels = map(torch.cat, zip(*data.train_dataloader(), strict=True))
    loader = DataLoader(PerSampleImages(images, labels), batch_size=128, shuffle=True)
    ways: dict[str, Callable[[], None]] = {
        OURS: lambda: bare_trainer(1, validate=False).fit(MLP(), datamodule=data),
        PER_SAMPLE: lambda: bare_trainer(1, validate=False).fit(MLP(), loader),
        BARE: lambda: bare_epoch(images, labels),
    }
    ways[OURS]()  # Warm up.
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(args.repeats):
        for name, epoch in ways.items():
            start = time.process_time()
            epoch()
            seconds[name].append(time.process_time() - start)

    print(f"CPU seconds on {hardware()}: median (range) of {args.repeats}")
    for name, times in seconds.items():
        print(f"{name:34} {summary(times)}")
    for slow, fast in ((PER_SAMPLE, OURS), (OURS, BARE)):
        ratios = [a / b for a, b in zip(seconds[slow], seconds[fast], strict=True)]
        print(f"{slow} / {fast}: {summary(ratios)}")


if __name__ == "__main__":
    main()
