"""Numbers and users' text, made fit for each place in which they are shown."""

import hashlib
import math
import re
from collections.abc import Sequence
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
_MISSING = "\N{EN DASH}"


def show(value: Any) -> str:
    """A table cell: four significant digits for a float, and a dash for what is missing."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return _MISSING
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def rounded(value: float, digits: int) -> str:
    """To so many significant digits, and ``1200`` rather than ``1.2e+03``."""
    return f"{float(f'{value:.{digits}g}'):.9g}"


def listed(parts: Sequence[str], word: str = "and") -> str:
    """``a, b and c``."""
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


def shorten(text: str, width: int) -> str:
    """Cut the middle: names of related studies tend to differ at either end."""
    if len(text) <= width:
        return text
    half = (width - 1) // 2
    return f"{text[:half]}\N{HORIZONTAL ELLIPSIS}{text[-half:]}"


def markdown(text: str) -> str:
    # An underscore between two letters or digits is never emphasis.
    return re.sub(r"[\\`*\[\]<>|&#~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def csv_cell(value: Any) -> Any:
    """Mark text that a spreadsheet would run as a formula. ``from_csv_cell`` undoes it."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value


def from_csv_cell(cell: str) -> str:
    return cell.removeprefix("'")


def file_stem(name: str) -> str:
    """A name for a file on any system; different names get different ones."""
    stem = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:60]
    if stem == name:
        return stem
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{stem}-{digest}".lstrip("-")
