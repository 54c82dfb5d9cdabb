"""How repeated timings are printed."""

import statistics
from collections.abc import Sequence


def summary(values: Sequence[float]) -> str:
    """The median, and the range in brackets."""
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"
