"""Secrets in a task move to the environment before Hydra, which saves what it is given, sees them.

In a command only the secret itself is replaced, so the rest of its argument can still be read and
searched. Any other value moves whole, to a variable whose name is part of stored studies' names.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from optuna_caboil.processes.environment import typed_variable, with_public_names
from optuna_caboil.study.passwords import PASSWORD_NAME, holds_secret, without_secrets

_VARIABLE = "CABOIL_SECRET_"  # A name that `environment.unresolved` takes for a secret's.
_INTERPOLATION = re.compile(r"\$\{[\w.]+(?::[\w.,]+)?\}")
_PASSWORD_KEY = re.compile(rf"{PASSWORD_NAME}$", re.IGNORECASE)
_NO_PASSWORDS = ("", "''", '""', "null", "true", "false")

# Names are compared in lower case, with underscores between their words.
_PASSWORD = re.compile(r"(\w*_)?([a-z]*(password|passwd|passphrase|secret)|pwd?)")
_ISSUER = "api|access|secret|private|auth|app|license|account|subscription|wandb|openai|comet"
_OF_TEXT = "[be]os|eot|pad|unk|mask|sep|cls|start|end|stop|special|image|placeholder|initializer"
_CREDENTIAL = re.compile(
    rf"(?!(\w*_)?({_OF_TEXT})_token)\w*token|\w*({_ISSUER})_?key(_id)?"
    r"|(\w*_)?(pass|pat|auth|credentials?|sig|signature|webhook(_url)?)"
)
# Anywhere in a name, such a word counts if the value looks random.
_HINT = re.compile(
    r"(?<![a-z])(token|secret|jwt|bearer|sas|api|login|cookie|auth)s?(?![a-z])|keys?$"
)
_NO_SECRET = re.compile(r"|true|false|none|null|yes|no|auto|\$\w+|.*\$\{.*|\{[\w.]+\}", re.I)
_NO_CREDENTIAL = re.compile(r"[-+]?[\d.]{1,7}|<.*>|\[.*\]")  # A count, or a tokenizer's token.
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]*[A-Za-z\d]{10}[\w+/=-]*")

_NAME = r"(?P<name>[A-Za-z_][\w.-]*)"
_OPTION = re.compile(rf"(?:--?|(?=\w+\.)){_NAME}")  # Also as in "WANDB.API_KEY VALUE".
_SETTING = re.compile(rf"[-+]*{_NAME}=(?P<quote>['\"]?)(?P<value>.*)(?P=quote)", re.DOTALL)
_VALUE = r"""['"]?(?P<value>(?<=')[^']+|(?<=")[^"]+|[^\s'"&,;}]+)"""
# Within an argument: a line for a shell, a header, a mapping or a URL's query.
_INNER = (
    re.compile(rf"""(?<![\w.$])(?<!\w-)(?={_NAME}['"]?\s*[=:](?!//)\s*{_VALUE})"""),
    re.compile(rf"(?<!\S)(?=--?{_NAME}\s+(?!-){_VALUE})"),
)
_BY_FORM = {
    "PASSWORD": re.compile(r"://[^:/\s]*:(?!\d+/)(?P<value>\S+|[^@]+)@"),
    "TOKEN": re.compile(
        r"(?:Authorization['\"]?: *['\"]?\w+ |Bearer |://(?=\w{20,}@)"
        r"|hooks\.slack\.com/services/|/api/webhooks/|api\.telegram\.org/bot\d+:"
        r"|\b(?=(?:hf_|sk-(?:\w+-)*|gh[pousr]_|github_pat_|glpat-|xox[bp]-|AIza)[A-Za-z\d]{20}))"
        r"(?P<value>[\w.+/=-]+)"
    ),
}


def hidden_in_command(words: Sequence[Any]) -> list[Any]:
    """The arguments, with ``${oc.env:NAME}`` for each secret."""
    names: dict[str, str] = {}
    return [
        _hidden(word, str(before), names) if isinstance(word, str | int) else word
        for before, word in zip(["", *words], words, strict=False)
    ]


def hidden_value(name: str, value: Any) -> Any:
    """The same for a parameter's constant value."""
    if isinstance(value, dict):
        return {key: hidden_value(str(key), item) for key, item in value.items()}
    return hidden_in_command([f"--{name}", value])[1]


def _hidden(word: str | int, before: str, names: dict[str, str]) -> str | int:
    text, pieces, done = str(word), [], 0
    for start, end, name in sorted(_secrets_in(text, before), key=lambda s: (s[0], -s[1])):
        if start >= done:
            secret = text[start:end]
            name = re.sub(r"\W", "_", name, flags=re.ASCII).upper()
            while names.setdefault(name, secret) != secret:
                name += "_2"
            pieces += [text[done:start], typed_variable(name, secret)]
            done = end
    return "".join([*pieces, text[done:]]) if pieces else word


def _secrets_in(word: str, before: str) -> Iterator[tuple[int, int, str]]:
    """Where each begins and ends, and a name for it. They may overlap."""
    option = _OPTION.fullmatch(before)
    if option and not word.startswith("--") and _is_credential(option["name"], word):
        yield 0, len(word), option["name"]
    whole = _SETTING.fullmatch(word)
    for match in filter(None, [whole, *(m for form in _INNER for m in form.finditer(word))]):
        if _is_credential(match["name"], match["value"]):
            yield *match.span("value"), match["name"]
    for name, form in _BY_FORM.items():
        for match in form.finditer(word):
            if not _NO_SECRET.fullmatch(match["value"]):
                yield *match.span("value"), name


def _is_credential(name: str, value: str) -> bool:
    if _NO_SECRET.fullmatch(value) or name == "PWD":
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name).lower()
    if _PASSWORD.fullmatch(words):
        return True
    if _NO_CREDENTIAL.fullmatch(value) or os.path.exists(value):
        return False
    # A "key" is as often a column's or a metric's name.
    is_key = name.endswith("_KEY") or bool(_HINT.search(words) and _RANDOM.fullmatch(value))
    return is_key or bool(_CREDENTIAL.fullmatch(words))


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
    rest = node.removeprefix(kept)
    os.environ[name] = re.sub(r"\$\{oc\.env:(\w+)\}", lambda m: os.getenv(m[1], m[0]), rest)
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
