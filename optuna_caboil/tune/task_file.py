"""Read a user's task file, however their editor saved it."""

import codecs
import re
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.tune.errors import TuneError

SOURCE = "_file_"  # The key under which a task remembers its file while Hydra carries it.

# Only negative exponents: "12e4" may well be somebody's run id.
_QUOTED_SMALL_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)[eE]-\d+")


def read_task_file(path: Path) -> dict[str, Any]:
    content = _parse(path, _decode(path))
    if not content:
        raise TuneError(f"{path}: expected a task, with keys such as module, metric, max_epochs.")
    if isinstance(content.get("search_space"), dict):
        content["search_space"] = _nest(path, content["search_space"])
    content.setdefault("name", path.stem)
    code_dir = path.parent / Path(str(content.get("code_dir") or ".")).expanduser()
    return {**_unquote_numbers(content), "code_dir": str(code_dir.resolve()), SOURCE: str(path)}


def _decode(path: Path) -> str:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TuneError(f"Cannot read the task file {path}: {error.strerror}.") from None
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise TuneError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None


def _parse(path: Path, source: str) -> Any:
    try:
        if not isinstance(yaml.compose(source, yaml.SafeLoader), yaml.MappingNode):
            return None
        return OmegaConf.to_container(OmegaConf.create(source))
    except yaml.MarkedYAMLError as error:
        where = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise TuneError(f"{path}{where}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise TuneError(f"{path}: not a valid config: {error}") from None


def _nest(path: Path, node: dict[Any, Any]) -> dict[str, Any]:
    """Expand dotted keys, so that an override on the command line finds the same entry."""
    nested = OmegaConf.create()
    for key, value in node.items():
        try:
            OmegaConf.update(nested, str(key), value)
        except (OmegaConfBaseException, ValueError, TypeError):
            raise TuneError(f"{path}: search_space.{key}: clashes with another entry.") from None
    return dict(OmegaConf.to_container(nested))  # type: ignore[arg-type]


def _unquote_numbers(node: Any) -> Any:
    if isinstance(node, dict):
        return {key: _unquote_numbers(value) for key, value in node.items()}
    if isinstance(node, list):
        return [_unquote_numbers(value) for value in node]
    if isinstance(node, str) and _QUOTED_SMALL_NUMBER.fullmatch(node):
        return float(node)
    return node
