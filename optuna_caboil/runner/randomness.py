"""The state of one rank's global random generators."""

import random
from typing import Any

import numpy as np
import torch


def capture(device: torch.device) -> dict[str, Any]:
    is_gpu = device.type in ("cuda", "mps")
    return {
        "python": random.getstate(),
        "numpy": np.random.get_state(),
        "torch": torch.get_rng_state(),
        "gpu": getattr(torch, device.type).get_rng_state(device) if is_gpu else None,
    }


def restore(device: torch.device, state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if state["gpu"] is not None:
        getattr(torch, device.type).set_rng_state(state["gpu"], device)
