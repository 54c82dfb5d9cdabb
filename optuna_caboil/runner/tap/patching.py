"""Patching a library once the program has imported it, so that none is imported for our sake."""

from __future__ import annotations

import functools
import importlib
import sys
from contextlib import suppress

TYPE_CHECKING = False  # Importing typing would double what the tap costs at each start.
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_CONNECTOR = "trainer.connectors.logger_connector.logger_connector"
# A library's module, and the file and function of ours that are given it once it is imported.
_TAPS = (
    ("sys", "files", "tap_python"),
    ("torch.serialization", "files", "tap_torch"),
    ("safetensors.torch", "files", "tap_safetensors"),
    ("xgboost.core", "files", "tap_booster"),
    ("lightgbm.basic", "files", "tap_booster"),
    ("h5py._hl.files", "files", "tap_h5py"),
    ("wandb.sdk.wandb_run", "logged", "tap_wandb"),
    ("wandb.sdk.lib.noop_run", "logged", "tap_wandb"),
    ("wandb.sdk.wandb_summary", "logged", "tap_wandb_summary"),
    ("torch.utils.tensorboard.writer", "logged", "tap_tensorboard"),
    ("tensorboardX.writer", "logged", "tap_tensorboard"),
    ("sys", "floods", "tap_stdout"),
    ("lightning", "trainer", "tap_lightning"),
    ("pytorch_lightning", "trainer", "tap_pytorch_lightning"),
    (f"lightning.pytorch.{_CONNECTOR}", "logged", "tap_logged_metrics"),
    (f"pytorch_lightning.{_CONNECTOR}", "logged", "tap_logged_metrics"),
    ("argparse", "options", "tap_argparse"),
    ("tyro", "options", "tap_tyro"),
    ("hydra.core.utils", "options", "tap_hydra"),
    ("lightning.pytorch.cli", "options", "tap_lightning_cli"),
    ("pytorch_lightning.cli", "options", "tap_lightning_cli"),
)
_TAPPED = frozenset(name for name, _, _ in _TAPS)


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    for name in _TAPPED & sys.modules.keys():
        _patch(name)


def before(owner: Any, name: str, observer: Callable[..., object]) -> None:
    """Before each call, give its arguments to the observer, which may fail unseen."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def watched(*arguments: Any, **options: Any) -> Any:
        with suppress(Exception):
            observer(*arguments, **options)
        return original(*arguments, **options)

    setattr(owner, name, watched)


def _patch(name: str) -> None:
    for tapped, file, function in _TAPS:
        if tapped == name:
            with suppress(Exception):  # A version that we do not know runs untapped.
                tap = importlib.import_module(f"{__package__}.{file}")
                getattr(tap, function)(sys.modules[name])


class _Finder:
    def __init__(self) -> None:
        self._sought: set[str] = set()  # Another library's finder may ask all finders in turn.

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _TAPPED or name in self._sought:
            return None
        self._sought.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(filter(None, (f.find_spec(name, path, target) for f in finders)), None)
        finally:
            self._sought.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's own loader until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._own: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._own
        self._own.exec_module(module)
        _patch(self._spec.name)
