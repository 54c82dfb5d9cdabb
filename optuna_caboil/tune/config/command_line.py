"""A task's command, cut into its arguments as a shell would, but with none of a shell's powers."""

import os
import re
import shlex
from typing import Any

from optuna_caboil.tune.config.secret_values import hidden_in_command, in_variables
from optuna_caboil.tune.errors import BadKeyError

SOURCES = (".py", ".sh", ".bash", ".r", ".jl", ".js", ".ts", ".lua", ".rb", ".pl", ".m")

_OPERATOR = re.compile(r"(&|\||[12]?>).*|<[^>]*|.*;")


def without_typed_secrets(command: Any) -> Any:
    """As it is if it has none, and else its arguments with a variable for each."""
    words = words_of(command) if isinstance(command, str) else command
    if not isinstance(words, list):
        return command
    hidden = in_variables("task.command", hidden_in_command(words))
    return command if hidden == words else hidden


def words_of(command: str) -> list[str]:
    # YAML may have folded the line break that follows a backslash.
    lexer = shlex.shlex(re.sub(r"(?<=\s)\\(\s|$)", " ", command), posix=True)
    lexer.whitespace += "\N{NO-BREAK SPACE}"  # As pasted from a web page.
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError as error:
        raise BadKeyError("command", f"cannot be split into arguments: {error}.") from None
    for word in words:
        if _OPERATOR.fullmatch(word) and word in command.split():
            problem = f"has {word}, but there is no shell. Put the line in a script, and run that."
            raise BadKeyError("command", problem)
    return [os.path.expanduser(word) if word.startswith("~/") else word for word in words]
