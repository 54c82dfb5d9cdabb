"""The files that a program may change, if it has no tap to tell us: a shell, or a binary.

They are told by their names alone. To compare the whole project would also catch the user's own
edits and other trainings, and those must never be undone.
"""

import glob
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from optuna_caboil.runner.tap.files import CONFIGS
from optuna_caboil.tune.config.command_line import SOURCES
from optuna_caboil.tune.trial.file_names import MODELS, Holds, holds

_NAME = re.compile(r"[\w./*~@+-]+")
_VARIABLE = re.compile(r"\$(\w+|\{[^}]*\})")
_COMMENT = re.compile(r"(?m)(^|\s)#.*")
_REDIRECTED = re.compile(r"""(?<![->])>\|? *["']?([\w./*~@+-]+)""")
_REMOVED = re.compile(r"(?m)(?:^|[;&|]) ?(rm|mv) ([^;&|<>\n]+)")
# What people edit while a search is under way, and the databases that it may be using.
_NO_OUTPUT = re.compile(
    r"^\.|conf|cfg|param|setting|makefile|\.(db|sqlite)"
    r"|\.(md|rmd|ipynb|tex|docx|xlsx|ya?ml|toml|ini|c|cc|cpp|cu|h|hpp|rs|go|java|scala|stan)$"
)
# Scripts often ask these about their surroundings. They save no model.
_ENQUIRY = re.compile(r"(\S*sh -c )?(git|nvidia-smi|pip|hostname|uname|lscpu|free|df)\b[^;&\n]*")
_LARGEST_SCRIPT, _MOST_MATCHES = 100_000, 1000


class OtherProgram:
    """One that is about to start in this folder, with the scripts and configs that it names."""

    def __init__(self, words: Sequence[str], folder: Path, home: Path) -> None:
        self._words, self._folder, self._home = words, folder, home
        texts, scripts = [" ".join(words), *words], set[Path]()
        for text in texts:  # It grows, as one script names another.
            for path in {path for path in self._named_in(text) if _is_script(path)} - scripts:
                scripts.add(path)
                texts.append(_COMMENT.sub("", path.read_text(errors="replace")))
        self._text = "\n".join(texts)

    def may_write(self) -> dict[Path, int]:
        """With their sizes: the files that it names or whose folder it names, and nearby models."""
        named = {*self._named_in(self._text), *(self._folder / word for word in self._words)}
        for path in [path for path in named if self._is_own_folder(path)]:
            named.update(itertools.islice(path.glob("*"), _MOST_MATCHES))
        if not _ENQUIRY.fullmatch(" ".join(self._words)):
            named.update(p for p in self._folder.glob("*") if holds(p, self._home) in MODELS)
        outputs = {p for p in named if not (_is_code(p) or _NO_OUTPUT.search(p.name.lower()))}
        redirected = _REDIRECTED.findall(_VARIABLE.sub("*", self._text))
        outputs.update(self._named_in(" ".join(redirected)))
        sizes = {}
        for path in (p for p in outputs if os.path.isfile(p) and os.access(p, os.R_OK)):
            with suppress(OSError):  # Another run may have removed it.
                sizes[path.resolve()] = path.stat().st_size
        return sizes

    def removes(self) -> Iterator[Path]:
        """What its ``rm`` and ``mv`` take away, which may be a whole tree."""
        for tool, rest in _REMOVED.findall(self._text):
            words = [word.strip("'\"") for word in rest.split() if not word.startswith("-")]
            # A bare "*" is likely to follow a "cd".
            for word in filter(re.compile(r"\w").search, words if tool == "rm" else words[:-1]):
                yield from (self._folder / name for name in glob.glob(word, root_dir=self._folder))

    def _named_in(self, text: str) -> Iterator[Path]:
        """A variable may stand for any part of a file's name."""
        for name in map(os.path.expanduser, set(_NAME.findall(_VARIABLE.sub("*", text)))):
            if "*" not in name:
                yield self._folder / name
            elif re.search(r"\w/|[./][A-Za-z]", name):  # Not a bare "$1", nor a product.
                matches = itertools.islice(glob.iglob(name, root_dir=self._folder), _MOST_MATCHES)
                yield from filter(os.path.isfile, (self._folder / match for match in matches))

    def _is_own_folder(self, path: Path) -> bool:
        is_inside = os.path.isdir(path) and self._home in path.resolve().parents
        return is_inside and holds(path / "any", self._home) is not Holds.DATA


def _is_script(path: Path) -> bool:
    """A Python script is left out, as it has the tap."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)) or path.suffix == ".py":
        return False
    is_read = _is_code(path) or path.suffix in CONFIGS
    return is_read and path.stat().st_size < _LARGEST_SCRIPT


def _is_code(path: Path) -> bool:
    return path.suffix.lower() in SOURCES or (not path.suffix and os.access(path, os.X_OK))
