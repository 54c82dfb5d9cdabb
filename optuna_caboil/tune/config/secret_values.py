"""A password in a config's value moves to the environment before Hydra sees it."""

import hashlib
import os
import re
from typing import Any

from optuna_caboil.processes.environment import with_public_names
from optuna_caboil.study.passwords import PASSWORD_NAME, holds_secret, without_secrets

_VARIABLE = "CABOIL_SECRET_"  # A name that `environment.unresolved` takes for a secret's.
_INTERPOLATION = re.compile(r"\$\{[\w.]+(?::[\w.,]+)?\}")
_PASSWORD_KEY = re.compile(rf"{PASSWORD_NAME}$", re.IGNORECASE)
_NO_PASSWORDS = ("", "''", '""', "null", "true", "false")


def is_secret(key: str, value: str) -> bool:
    written = _INTERPOLATION.sub("", value)
    is_password = bool(_PASSWORD_KEY.search(key)) and written.lower() not in _NO_PASSWORDS
    return is_password or holds_secret(written)


def in_variables(key: str, node: Any) -> Any:
    """The node with ``${oc.env:NAME}`` for each text that holds a secret."""
    if isinstance(node, dict):
        return {name: in_variables(f"{key}.{name}", item) for name, item in node.items()}
    if isinstance(node, list):
        return [in_variables(key, item) for item in node]
    if not isinstance(node, str) or not is_secret(key, node):
        return node
    kept, name = _variable_for(key, node)
    os.environ[name] = re.sub(r"\$\{oc\.env:(\w+)\}", _read, node.removeprefix(kept))
    return f"{kept}${{oc.env:{name}}}"


def in_study_name(word: Any) -> Any:
    """A command's argument as the study's name is made from it, which no secret may change."""
    if (public := with_public_names(word)) == word:
        return word
    if is_secret("task.command", filled := _INTERPOLATION.sub("x", word)):
        return "{}${{oc.env:{}}}".format(*_variable_for("task.command", filled))
    return public


def _variable_for(key: str, text: str) -> tuple[str, str]:
    """What stays readable of the text, and the name of the variable that holds the rest."""
    kept = match[0] if (match := re.match(r"[+\w.]+=(?=[\w+]+://)", text)) else ""
    # Named after all but the secret, so that a new password makes no new study.
    known_by = key + without_secrets(text) * holds_secret(text)
    return kept, _VARIABLE + hashlib.sha256(known_by.encode()).hexdigest()[:8].upper()


def blank_variables() -> None:
    os.environ.update({name: "***" for name in os.environ if name.startswith(_VARIABLE)})


def _read(interpolation: re.Match[str]) -> str:
    return os.environ.get(interpolation[1], interpolation[0])
