"""Values in the grammar of Hydra's overrides."""

import re
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString


def parse(text: str) -> Any:
    """A value or a sweep. Raises ``HydraException``."""
    return OverridesParser.create().parse_override(f"key={text}").value()


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def unquoted(node: Any) -> Any:
    if isinstance(node, list):
        return [unquoted(item) for item in node]
    if isinstance(node, dict):
        return {name: unquoted(item) for name, item in node.items()}
    return node.text if isinstance(node, QuotedString) else node


def written(value: Any) -> str:
    """The text that Hydra reads as this value."""
    if isinstance(value, list):
        return f"[{','.join(map(written, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{name}:{written(item)}' for name, item in value.items())}}}"
    if isinstance(value, str):
        is_plain = re.fullmatch(r"[\w./-]+", value, re.ASCII) and parse(value) == value
        return value if is_plain else quoted(value)
    return "null" if value is None else repr(value).lower()
