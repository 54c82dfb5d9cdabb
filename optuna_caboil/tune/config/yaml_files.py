"""Reading a user's YAML file, within limits that keep a mistake from taking all memory."""

import io
import re
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.tune.errors import TuneError

MAX_BYTES = 1_000_000
MAX_DEPTH = 40
MAX_VALUES = 20_000  # With every alias and interpolation written out.

_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels"
_REFERENCE = re.compile(r"\$\{(\.*)([\w.]+)\}")


def read_yaml(path: Path, what: str) -> dict[str, Any] | None:
    """The file's mapping with its interpolations unresolved, or None if it holds no mapping."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise _PastLimitError(f"is larger than the limit of {MAX_BYTES:,} bytes")
        if not _is_mapping_within_limits(data):
            return None
        content: Any = OmegaConf.to_container(OmegaConf.load(io.BytesIO(data)))
        _count_resolved(content, (), content, {})
        return content
    except OSError as error:
        raise TuneError(f"Cannot read {what} {path}: {error.strerror}.") from None
    except _PastLimitError as error:
        raise TuneError(f"{path}: {error}.") from None
    except RecursionError:
        raise TuneError(f"{path}: {_TOO_DEEP}.") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise TuneError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        where = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise TuneError(f"{path}{where}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, OmegaConfBaseException, ValueError) as error:
        raise TuneError(f"{path}: not a valid config: {error}") from None


class _PastLimitError(Exception):
    pass


def _check(values: int, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise _PastLimitError(_TOO_DEEP)
    if values > MAX_VALUES:
        raise _PastLimitError(
            f"with its aliases and interpolations written out, it holds more than the limit of "
            f"{MAX_VALUES:,} values"
        )


def _refuse_circle(name: str) -> _PastLimitError:
    return _PastLimitError(f"{name} refers to itself, so it {_TOO_DEEP}")


def _is_mapping_within_limits(data: bytes) -> bool:
    """Goes by the parser's events, as building the document is what would not end."""
    values, first = 0, None
    anchors: dict[str, tuple[int, int]] = {}  # Values and height.
    opened: list[tuple[str | None, int]] = []  # Anchor, and the values before it.
    heights = [0]
    for event in yaml.parse(data, yaml.SafeLoader):
        first = first or (event if isinstance(event, yaml.NodeEvent) else None)
        size = height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            heights.append(0)
            size = 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), height = opened.pop(), heights.pop() + 1
            anchors[anchor or ""] = values - before, height
        elif isinstance(event, yaml.AliasEvent):
            if any(event.anchor == anchor for anchor, _ in opened):
                raise _refuse_circle(f"*{event.anchor}")
            size, height = anchors.get(event.anchor or "", (1, 0))
        elif isinstance(event, yaml.ScalarEvent):
            size, height = 1, _nesting_in(event.value)
            anchors[event.anchor or ""] = size, 0
        values, heights[-1] = values + size, max(heights[-1], height)
        _check(values, len(opened) + height)
    return isinstance(first, yaml.MappingStartEvent)


def _nesting_in(text: str) -> int:
    """Of a dotted key, an interpolation or a sweep."""
    if re.fullmatch(r"[\w.]+", text):
        return text.count(".")
    depth = deepest = 0
    for bracket in re.findall(r"[][(){}]", text):
        depth += 1 if bracket in "[({" else -1
        deepest = max(deepest, depth)
    return deepest


def _count_resolved(
    node: Any, path: tuple[str, ...], root: Any, known: dict[tuple[str, ...], int | None]
) -> int:
    """How many values the node holds once its references to other keys are followed."""
    if path in known:
        if (count := known[path]) is None:
            raise _refuse_circle(".".join(path) or "the file")
        return count
    known[path], count = None, 1
    if isinstance(node, dict | list):
        for name, child in _children(node).items():
            count += _count_resolved(child, (*path, name), root, known)
    elif isinstance(node, str):
        for dots, name in _REFERENCE.findall(node):
            start = path[: -len(dots)] if dots else ()
            target, found = (*start, *name.removeprefix("task.").split(".")), root
            for part in target:
                found = _children(found).get(part)
            is_ours = dots or name.startswith("task.")  # Others are the command's keys.
            count += _count_resolved(found, target, root, known) if is_ours else 0
    _check(count, 0)
    known[path] = count
    return count


def _children(node: Any) -> dict[str, Any]:
    if isinstance(node, list):
        node = dict(enumerate(node))
    return {str(name): child for name, child in node.items()} if isinstance(node, dict) else {}
