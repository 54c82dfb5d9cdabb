"""One rank's random state: the libraries' generators, and those of its training data."""

import random
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Trainer

from optuna_caboil.tune.execution.loops import train_loaders


def capture(trainer: Trainer) -> dict[str, Any]:
    device = trainer.strategy.root_device
    is_gpu = device.type in ("cuda", "mps")
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
        device.type: torch.get_device_module(device).get_rng_state(device) if is_gpu else None,
        "loaders": [generator.get_state() for generator in _generators(trainer)],
    }


def restore(trainer: Trainer, state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    device = trainer.strategy.root_device
    if (on_device := state.get(device.type)) is not None:
        torch.get_device_module(device).set_rng_state(on_device, device)
    for generator, saved in zip(_generators(trainer), state["loaders"], strict=False):
        generator.set_state(saved)


def _generators(trainer: Trainer) -> list[torch.Generator]:
    loaders = train_loaders(trainer)
    owners = [*loaders, *(getattr(loader, "sampler", None) for loader in loaders)]
    found = (getattr(owner, "generator", None) for owner in owners)
    return [generator for generator in found if isinstance(generator, torch.Generator)]
