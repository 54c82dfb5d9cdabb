"""Counts of true against predicted labels, over the batches and ranks of one validation."""

import torch
from lightning.pytorch import Trainer
from torch import Tensor

# The matrix is stored with every trial, and this many classes fit in MySQL's 64 kB of text.
MAX_CLASSES = 128
_SIDE = MAX_CLASSES + 1  # The last row and column count all higher labels.


class Confusion:
    def __init__(self, device: torch.device) -> None:
        # Before torch 2.9, MPS cannot add 64-bit integers by index.
        kind = torch.int32 if device.type == "mps" else torch.int64
        self._counts = torch.zeros(_SIDE * _SIDE, dtype=kind, device=device)

    def add(self, predicted: Tensor, true: Tensor) -> None:
        if predicted.shape != true.shape or predicted.is_floating_point():
            raise ValueError(
                "predict must return the predicted and the true labels as integer tensors of one "
                f"shape, not {predicted.dtype} {tuple(predicted.shape)} and {true.dtype} "
                f"{tuple(true.shape)}. Take the argmax of logits."
            )
        pairs = torch.stack([true.flatten().long(), predicted.flatten().long()]).to(self._counts)
        counted = (pairs >= 0).all(dim=0)  # Negative labels mark samples to ignore.
        rows, columns = pairs.clamp(0, MAX_CLASSES)
        self._counts.index_add_(0, rows * _SIDE + columns, counted.to(self._counts))

    def matrix(self, trainer: Trainer) -> Tensor:
        """The counts of all ranks, up to the highest label seen. Every rank must call this."""
        counts = trainer.strategy.reduce(self._counts, reduce_op="sum").view(_SIDE, _SIDE).cpu()
        seen = (counts.sum(dim=0) + counts.sum(dim=1)).nonzero()
        classes = int(seen.max()) + 1 if len(seen) else 0
        return counts[:classes, :classes]
