"""A LightningCLI project's config files as they are written, before the parser resolves them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.runner.kinds.reading import keys_in, short
from optuna_caboil.tune.config.yaml_files import read_yaml


def with_included(path: Path) -> list[Any]:
    """A config, and those that its sections name by their paths."""
    return [content for _, content in _files(path)]


def followers(
    paths: Sequence[Path], searched: Mapping[str, Any], given: Iterable[str]
) -> dict[str, Any]:
    """The keys that reach a searched one through ``${...}``, and the values that they then have.

    Args:
        given: The keys that the command line sets, and which so follow nothing.
    """
    files = [file for path in paths for file in _files(path)]
    try:
        before, after, again = (_values(files, values) for values in ({}, searched, {}))
    except OmegaConfBaseException:  # The parser will say what is wrong.
        return {}
    taken = {short(key) for key in (*searched, *given)}
    return {
        key: value
        for key, value in after.items()
        # A resolver such as the clock's changes by itself.
        if key in before and value != before[key] == again[key] and short(key) not in taken
    }


def _files(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with the start of its keys."""
    content = read_yaml(path, "the config") or {}
    yield "", content
    sections = content["fit"] if isinstance(content.get("fit"), dict) else content
    for section, name in sections.items():
        if str(name).endswith((".yaml", ".yml")) and (path.parent / name).is_file():
            yield f"{section}.", read_yaml(path.parent / name, "the config") or {}


def _values(files: list[tuple[str, dict[str, Any]]], searched: Mapping[str, Any]) -> dict[str, Any]:
    """Each key's value if the files held the searched ones. Each file is resolved on its own."""
    wanted = {short(key): value for key, value in searched.items()}
    values: dict[str, Any] = {}
    for start, content in files:
        root = OmegaConf.create(content)
        for path, node in keys_in(content).items():
            key = short(_key(start, path))
            # A class's name in place of its section would take the arguments away.
            if key in wanted and isinstance(node, dict) == isinstance(wanted[key], dict):
                with suppress(OmegaConfBaseException):
                    OmegaConf.update(root, path, wanted[key])
        resolved = keys_in(OmegaConf.to_container(root, resolve=True)).items()
        values |= {_key(start, path): v for path, v in resolved if not isinstance(v, dict)}
    return values


def _key(start: str, path: str) -> str:
    return start + path.removeprefix("fit.")
