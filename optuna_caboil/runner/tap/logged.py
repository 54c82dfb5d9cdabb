"""Tells the search each number that a program gives to wandb, TensorBoard or Lightning."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from numbers import Real
from types import ModuleType
from typing import Any

from .channel import tell
from .patching import before


def tap_wandb(module: ModuleType) -> None:
    def log(run: Any, data: Any, step: Any = None, *_: Any, **__: Any) -> None:
        _tell("wandb", data, step)

    before(getattr(module, "NoopRun", None) or module.Run, "log", log)  # Disabled, or not.


def tap_wandb_summary(module: ModuleType) -> None:
    before(module.Summary, "update", lambda _, d: _tell("wandb summary", d))


def tap_tensorboard(module: ModuleType) -> None:
    # The parameters have the writer's own names, as a program may pass them by name.
    def add_scalar(
        writer: Any, tag: str, scalar_value: Any, global_step: Any = None, *_: Any, **__: Any
    ) -> None:
        # Writers in the folders train/ and val/ may share their tags.
        folder = os.path.basename(os.path.normpath(writer.get_logdir()))
        _tell("TensorBoard", {tag: scalar_value}, global_step, folder)

    def add_scalars(
        writer: Any, main_tag: str, tag_scalar_dict: Any, *rest: Any, **options: Any
    ) -> None:
        add_scalar(writer, main_tag, tag_scalar_dict, *rest, **options)

    before(module.SummaryWriter, "add_scalar", add_scalar)
    before(module.SummaryWriter, "add_scalars", add_scalars)


def tap_logged_metrics(module: ModuleType) -> None:
    """Of a Lightning that the runner may not have taken over."""

    def log_metrics(connector: Any, metrics: Any, *_: Any, **__: Any) -> None:
        if not connector.trainer.sanity_checking:
            _tell("Lightning", metrics, connector.trainer.global_step)

    connector = getattr(module, "_LoggerConnector", None) or module.LoggerConnector  # Before 2.0.
    before(connector, "log_metrics", log_metrics)


def _tell(source: str, data: Mapping[str, Any], step: Any = None, folder: str = "") -> None:
    if values := dict(numbers_in(data)):
        place = {"step": _number(step), "folder": folder}
        tell({"kind": "logged", "source": source, "values": values, **place})


def numbers_in(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Nested names are joined by dots, as wandb joins them."""
    for name, value in data.items():
        if isinstance(value, Mapping):
            yield from numbers_in(value, f"{prefix}{name}.")
        elif (number := _number(value)) is not None:
            yield f"{prefix}{name}", number


def _number(value: Any) -> float | None:
    """Also of a tensor or an array with one element."""
    if hasattr(value, "item") and all(size == 1 for size in getattr(value, "shape", ())):
        value = value.item()
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else None
