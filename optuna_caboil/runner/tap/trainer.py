"""Hands a program's Lightning to the runner, if that can take it over."""

from __future__ import annotations

import importlib
import os
import sys
from types import ModuleType

from .channel import VARIABLE

_WRAPPING = "optuna_caboil.runner.wrapping"


def tap_lightning(module: ModuleType) -> None:
    """It raises, unseen, in an environment that lacks this package or has an older Lightning."""
    if VARIABLE in os.environ:
        importlib.import_module(_WRAPPING).join_command()


def tap_pytorch_lightning(module: ModuleType) -> None:
    """The same release of ``lightning`` is the same code, and the runner can take that over."""
    from importlib.metadata import version

    is_the_same = VARIABLE in os.environ and version("lightning") == module.__version__
    if is_the_same and importlib.import_module("lightning") and _WRAPPING in sys.modules:
        importlib.import_module("optuna_caboil.runner.user_code").alias_pytorch_lightning()
