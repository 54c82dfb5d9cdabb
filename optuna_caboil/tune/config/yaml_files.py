"""Reading a user's YAML file, within limits that keep a mistake from taking all memory."""

import functools
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.tune.errors import TuneError

MAX_BYTES = 1_000_000
MAX_DEPTH = 40
MAX_VALUES = 20_000  # With every alias and interpolation written out.

_TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH} levels."
_REFERENCE = re.compile(r"\$\{(\.*)([\w.]+)\}")

_Path = tuple[str, ...]


def read_yaml(path: Path, what: str) -> dict[str, Any] | None:
    """The file's mapping with its interpolations unresolved, or None if it holds no mapping."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than the limit of {MAX_BYTES:,} bytes.")
        if not _is_mapping_within_limits(data):
            return None
        return OmegaConf.to_container(OmegaConf.load(io.BytesIO(data)))  # type: ignore[return-value]
    except OSError as error:
        raise TuneError(f"Cannot read {what} {path}: {error.strerror}.") from None
    except RecursionError:
        raise TuneError(f"{path}: {_TOO_DEEP}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise TuneError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        where = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise TuneError(f"{path}{where}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, OmegaConfBaseException, ValueError) as error:
        raise TuneError(f"{path}: not a valid config: {error}") from None


def _is_mapping_within_limits(data: bytes) -> bool:
    """Goes by the parser's nodes, as building the document is what would not end."""
    loader = yaml.SafeLoader(data)
    anchors, root = loader.anchors, loader.get_single_node()
    aliases = {node: f"*{name}" for name, node in anchors.items()}

    def depths(node: yaml.Node, path: _Path, within: dict[yaml.Node, _Path]) -> Iterator[int]:
        """Of each value, with aliases and references to other keys written out."""
        if node in within:
            name = aliases.get(node) or ".".join(within[node]) or "the file"
            raise ValueError(f"{name} refers to itself.")
        text = node.value if isinstance(node, yaml.ScalarNode) else ""
        yield len(path) + max(map(_nesting_in, [text, *path[-1:]]))
        for name, child in _children(node).items():
            yield from depths(child, (*path, name), within | {node: path})
        for target in _references_in(text, path):
            if found := functools.reduce(lambda n, key: _children(n).get(key), target, root):
                yield from depths(found, target, within | {node: path})

    for count, depth in enumerate(depths(root, (), {}) if root else ()):
        if depth > MAX_DEPTH:
            raise RecursionError
        if count >= MAX_VALUES:
            raise ValueError(f"written out, it has more than the limit of {MAX_VALUES:,} values.")
    return isinstance(root, yaml.MappingNode)


def _nesting_in(text: str) -> int:
    """Of a dotted key, an interpolation or a sweep."""
    if re.fullmatch(r"[\w.]+", text):
        return text.count(".")
    depth = deepest = 0
    for bracket in re.findall(r"[][(){}]", text):
        depth += 1 if bracket in "[({" else -1
        deepest = max(deepest, depth)
    return deepest


def _references_in(text: str, path: _Path) -> Iterator[_Path]:
    for dots, name in _REFERENCE.findall(text):
        if dots or name.startswith("task."):  # Others are the command's keys.
            start = path[: -len(dots)] if dots else ()
            yield (*start, *name.removeprefix("task.").split("."))


def _children(node: yaml.Node | None) -> dict[str, yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return {key.value: child for key, child in node.value if isinstance(key.value, str)}
    items = node.value if isinstance(node, yaml.SequenceNode) else ()
    return {str(index): child for index, child in enumerate(items)}
