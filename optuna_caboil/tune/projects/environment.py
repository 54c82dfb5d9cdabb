"""Keeping what a config reads from the environment out of all that is printed or saved."""

import os
import re
from collections.abc import Collection, Iterable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|(^|_)(API_?)?KEY$|_PASS$", re.IGNORECASE)
_READ = re.compile(r"oc\.env:\s*(\w+)")
_SHORTEST = 6  # A shorter value may well turn up by chance inside a text.
_GUARDED = "CABOIL_GUARDED_VARIABLES"  # Their names, which workers and ranks inherit.


def variables_read_by(config: str) -> tuple[str, ...]:
    return tuple(sorted(set(_READ.findall(config))))


def guard(names: Iterable[str]) -> None:
    """Take these variables for secrets whatever they are called, unless they hold a path."""
    secret = (name for name in names if not os.path.exists(os.environ.get(name, "")))
    os.environ[_GUARDED] = " ".join(secret)


def unresolved(node: Any, also: Collection[str] = ()) -> Any:
    """Put ``${oc.env:NAME}`` back for secrets, and for the variables in ``also``."""
    guarded = os.environ.get(_GUARDED, "").split()

    def is_secret(name: str, value: str) -> bool:
        return len(value) >= _SHORTEST and (name in guarded or bool(_SECRET_NAME.search(name)))

    variables = {
        name: value
        for name, value in sorted(os.environ.items(), key=lambda item: -len(item[1]))
        if value and (name in also or is_secret(name, value))
    }

    def restore(node: Any) -> Any:
        if isinstance(node, str):
            for name, value in variables.items():
                if value in node and (len(value) >= _SHORTEST or value == node):
                    node = node.replace(value, f"${{oc.env:{name}}}")
            return node
        if isinstance(node, dict):
            changed = {key: new for key, item in node.items() if (new := restore(item)) is not item}
            return {**node, **changed} if changed else node
        if isinstance(node, list | tuple):
            items = list(map(restore, node))
            return (
                items if any(new is not old for new, old in zip(items, node, strict=True)) else node
            )
        return node

    return restore(node)


class SaveNoSecrets(Callback):
    """``save_hyperparameters()`` puts a constructor's arguments into every checkpoint."""

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        for key in checkpoint.keys() & {"hyper_parameters", "datamodule_hyper_parameters"}:
            checkpoint[key] = unresolved(checkpoint[key])
