"""Data that lives in memory and is indexed a whole batch at a time."""

import math
from collections.abc import Callable, Iterator

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

Split = tuple[Tensor, Tensor]  # Inputs and labels.


class Batches:
    """One rank's share of a split, in batches. With a seed, each pass has a new order."""

    def __init__(
        self,
        split: Split,
        batch_size: int,
        *,
        rank: int = 0,
        world_size: int = 1,
        seed: int | None = None,
        transform: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self._inputs, self._labels = split
        self._batch_size = batch_size
        self._share = slice(rank, None, world_size)
        self._transform = transform
        # Named as in a DataLoader, where whoever resumes a run looks for it.
        self.generator = None if seed is None else torch.Generator().manual_seed(seed)
        # Training ranks must take equally many steps. Evaluation counts each sample once.
        self._used = len(self._labels) - (0 if seed is None else len(self._labels) % world_size)

    def __len__(self) -> int:
        return math.ceil(len(range(self._used)[self._share]) / self._batch_size)

    def __iter__(self) -> Iterator[Split]:
        if self.generator is None:
            order = torch.arange(len(self._labels))
        else:
            order = torch.randperm(len(self._labels), generator=self.generator)
        for indices in order[: self._used][self._share].split(self._batch_size):
            inputs = self._inputs.index_select(0, indices)
            if self._transform is not None:
                inputs = self._transform(inputs)
            yield inputs, self._labels.index_select(0, indices)


class InMemoryDataModule(LightningDataModule):
    """Serves the splits "train", "val" and "test", which a subclass's ``setup`` fills in."""

    def __init__(self, batch_size: int) -> None:
        super().__init__()
        if not isinstance(batch_size, int) or batch_size < 1:
            raise ValueError(f"batch_size must be a positive integer, not {batch_size!r}.")
        self.batch_size = batch_size
        self._splits: dict[str, Split] = {}

    def train_dataloader(self) -> Batches:
        seed = int(torch.randint(2**62, ()))
        if self.trainer is not None:
            # The ranks' shares are disjoint only if all shuffle alike.
            seed = self.trainer.strategy.broadcast(seed)
        return self._batches("train", seed)

    def val_dataloader(self) -> Batches:
        return self._batches("val")

    def test_dataloader(self) -> Batches:
        return self._batches("test")

    def transfer_batch_to_device(
        self, batch: Split, device: torch.device, dataloader_idx: int
    ) -> Split:
        # Quicker than the default, which searches any nested collection.
        return batch[0].to(device), batch[1].to(device)

    def _transform(self, split: str) -> Callable[[Tensor], Tensor] | None:
        return None

    def _batches(self, split: str, seed: int | None = None) -> Batches:
        return Batches(
            self._splits[split],
            self.batch_size,
            rank=self.trainer.global_rank if self.trainer else 0,
            world_size=self.trainer.world_size if self.trainer else 1,
            seed=seed,
            transform=self._transform(split),
        )
