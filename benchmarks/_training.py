"""A Trainer with nothing but training in it, for the benchmarks that really train."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from platform import machine, processor

import torch
from lightning.pytorch import Callback, Trainer


def quieten_lightning() -> None:
    for name in ("lightning.pytorch", "lightning.pytorch.utilities.rank_zero", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")


def bare_trainer(epochs: int, callbacks: Sequence[Callback] = (), validate: bool = True) -> Trainer:
    quieten_lightning()
    return Trainer(
        accelerator="cpu",
        max_epochs=epochs,
        callbacks=list(callbacks),
        limit_val_batches=None if validate else 0,
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_model_summary=False,
        enable_progress_bar=False,
    )


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    cpu = names[0] if names else processor() or machine()
    return f"one thread of {cpu}, PyTorch {torch.__version__}"
