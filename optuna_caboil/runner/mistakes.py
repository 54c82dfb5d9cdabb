"""A mistake in the task that only the user's code can show, and the words for it."""

import difflib
from collections.abc import Iterable


class MistakeError(Exception):
    """The task's key, given by its dotted path, has a value that cannot be used."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")
        self.key, self.problem = key, problem


def hint(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or all of them if none is near."""
    words = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(str(word).lower(), words, n=1)
    if nearest:
        return f"Did you mean {words[nearest[0]]!r}?"
    return f"Choose from: {', '.join(words.values()) or '(none)'}."
