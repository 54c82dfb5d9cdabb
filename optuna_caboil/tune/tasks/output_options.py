"""A command's options that say where to write. Each run gets such a place in its own folder.

Only plain cases count, such as ``--output_dir`` or ``--save model.pt``. A ``--checkpoint_dir`` may
hold a pretrained model, so it stays, and `trial.fixed_files` sees to what is written there.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from optuna_caboil.runner.place_names import FILE, FOLDER, INPUT, OUTPUT, SUFFIX
from optuna_caboil.tune.tasks.options import assignments, name_of

# The place of an earlier run is read, and is the same for all of ours.
_EARLIER = re.compile(r"(^|_)(resume|restore|init|from|teacher|base|prev|ref)")
_MAY_BE_READ = re.compile(r"(^|_)(log|dump|backup|result|trace|run|exp|experiment)s?_?(file|path)")
_NO_PLACE = re.compile(
    r"-?|[-+.]*\d[-+\d.e]*|true|false|none|null|json|csv|text|std(out|err)|/dev/.*|.*://.*"
)
_PLAIN = re.compile(r"[\w./-]+", re.ASCII)


def output_options(words: Sequence[str], home: Path) -> list[str]:
    return [
        option for option, _, _, value in assignments(words) if _is_written(option, value, home)
    ]


def with_own_outputs(words: Sequence[str], home: Path, folder: Path) -> list[str]:
    """A folder that the user has made is made there too, but empty."""
    changed = list(words)
    for option, _, index, value in assignments(words):
        if _is_written(option, value, home):
            usual, prefix = home / os.path.expanduser(value), words[index].removesuffix(value)
            own = own_place(usual, home, folder)
            (own if usual.is_dir() else own.parent).mkdir(parents=True, exist_ok=True)
            # Hydra parses an override again, and takes no space in it.
            is_awkward = prefix[:1] not in ("", "-") and not _PLAIN.fullmatch(str(own))
            text = os.path.relpath(own, home) if is_awkward else str(own)
            changed[index] = prefix + text + "/" * value.endswith("/")
    return changed


def own_place(path: Path, home: Path, folder: Path) -> Path:
    """The place in a run's folder that stands for this one."""
    path = Path(os.path.normpath(path))
    parts = path.relative_to(home if path.is_relative_to(home) else path.anchor).parts
    return folder.joinpath(*[part for part in parts if "${" not in part] or ["output"])


def _is_written(option: str, value: str, home: Path) -> bool:
    name = name_of(option).replace(".", "_").lower()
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
