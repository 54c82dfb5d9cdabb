"""Numbers and users' text, made fit to be shown."""

import math
from collections.abc import Sequence
from typing import Any


def show(value: Any) -> str:
    """A table cell: four significant digits for a float, and a dash for what is missing."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "\N{EN DASH}"
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def show_parameter(value: Any) -> str:
    """With enough digits to train it again."""
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def rounded(value: float, digits: int) -> str:
    """To so many significant digits, and ``1200`` rather than ``1.2e+03``."""
    return f"{float(f'{value:.{digits}g}'):.9g}"


def listed(parts: Sequence[str], word: str = "and") -> str:
    """``a, b and c``, less the empty ones."""
    parts = list(filter(None, parts))
    return f" {word} ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Cells in columns, for a terminal."""
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def printable(text: str) -> str:
    """One line without control characters, which a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)
