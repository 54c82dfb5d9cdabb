"""A command's options that say where to write. Each run gets such a place in its own folder.

Only plain cases count, such as ``--output_dir`` or ``--save model.pt``. A ``--checkpoint_dir`` may
hold a pretrained model, so it stays, and `trial.fixed_files` sees to what is written there.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from optuna_caboil.runner.place_names import FILE, FOLDER, INPUT, OUTPUT, SUFFIX

_SETTING = re.compile(r"[-+]*([\w.-]+)=")
_OPTION = re.compile(r"--?([A-Za-z][\w.-]*)")
# The place of an earlier run is read, and is the same for all of ours.
_EARLIER = re.compile(r"(^|_)(resume|restore|init|from|teacher|base|prev|ref)")
_MAY_BE_READ = re.compile(r"(^|_)(log|dump|backup|result|trace|run|exp|experiment)s?_?(file|path)")
_NO_PLACE = re.compile(
    r"|[-+.]*\d[-+\d.e]*|true|false|none|null|json|csv|text|std(out|err)|/dev/.*|.*://.*"
)
_PLAIN = re.compile(r"[\w./-]+", re.ASCII)


class _Output(NamedTuple):
    at: int  # Among the words.
    option: str
    prefix: str  # What its word has before the value.
    value: str


def output_options(words: Sequence[str], home: Path) -> list[str]:
    return [output.option for output in _outputs(words, home)]


def with_own_outputs(words: Sequence[str], home: Path, folder: Path) -> list[str]:
    """A folder that the user has made is made there too, but empty."""
    words = list(words)
    for index, _, prefix, value in _outputs(words, home):
        usual = home / os.path.expanduser(value)
        own = own_place(usual, home, folder)
        (own if usual.is_dir() else own.parent).mkdir(parents=True, exist_ok=True)
        # Hydra parses an override again, and takes no space in it.
        is_awkward = prefix[:1] not in ("", "-") and not _PLAIN.fullmatch(str(own))
        text = os.path.relpath(own, home) if is_awkward else str(own)
        words[index] = prefix + text + "/" * value.endswith("/")
    return words


def own_place(path: Path, home: Path, folder: Path) -> Path:
    """The place in a run's folder that stands for this one."""
    path = Path(os.path.normpath(path))
    parts = path.relative_to(home if path.is_relative_to(home) else path.anchor).parts
    return folder.joinpath(*[part for part in parts if "${" not in part] or ["output"])


def _outputs(words: Sequence[str], home: Path) -> Iterator[_Output]:
    for index, (before, word) in enumerate(zip(["", *words], words, strict=False)):
        if setting := _SETTING.match(word):
            value = word[setting.end() :]
            name, output = setting[1], _Output(index, setting[0][:-1], setting[0], value)
        elif (option := _OPTION.fullmatch(before)) and not word.startswith("-"):
            name, output = option[1], _Output(index, before, "", word)
        else:
            continue
        if _is_written(re.sub(r"[.-]", "_", name).lower(), output.value, home):
            yield output


def _is_written(name: str, value: str, home: Path) -> bool:
    if _NO_PLACE.fullmatch(value.lower()) or INPUT.search(name) or _EARLIER.search(name):
        return False
    place = home / os.path.expanduser(value)
    if name in ("o", "save", "log", "results", "export") or name.endswith("save_model"):
        return "/" in value or bool(SUFFIX.search(value)) or os.path.isdir(place)  # Or a setting.
    if _MAY_BE_READ.search(name) and os.path.isfile(place):
        return False
    if name.endswith(("name", "_to")) and "/" not in value:  # A script may join it to a folder.
        return False
    is_place = FOLDER.search(name) or (FILE.search(name) and not name.endswith(("_out", "_output")))
    return bool(is_place and OUTPUT.search(name))
