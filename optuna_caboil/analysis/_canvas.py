"""What all figures share. Nothing here touches pyplot or Matplotlib's global settings."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from optuna_caboil.analysis._charts import YELLOW
from optuna_caboil.analysis.text import printable, show

PANEL = (5.2, 3.7)  # Inches. It can be read at a phone's width.
STAR: dict[str, Any] = {"marker": "*", "ms": 13, "color": YELLOW, "mec": "black", "mew": 0.6}
STAR |= {"linestyle": "none", "zorder": 5}


def label(text: str, width: int = 40) -> str:
    """A user's text in a few short lines that Matplotlib will not read as mathematics."""
    return textwrap.fill(printable(text), width, max_lines=3).replace("$", r"\$")


def panels(
    count: int = 1, columns: int = 1, size: tuple[float, float] = PANEL, title: str = ""
) -> tuple[Figure, list[Axes]]:
    """A figure with this many panels, each of ``size`` inches."""
    columns, rows = min(columns, count), math.ceil(count / columns)
    width, height = max(size[0] * columns, 6 * bool(title)), size[1] * rows + 0.4 * bool(title)
    # The page stretches a figure without a title to fill its column.
    figure = Figure((width, height), dpi=100 if title else 150, layout="constrained")
    if title:
        figure.suptitle(label(title, int(width * 8)), fontweight="bold")
    every = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for axes in every:
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=6)
        axes.ticklabel_format(useOffset=False)
    return figure, every


def describe(axes: Axes, title: str, across: str, up: str = "", columns: int = 3) -> None:
    """Label a panel. Its legend goes below, where no data can lie beneath it."""
    axes.set_title(label(title), fontsize=10)
    axes.set(xlabel=label(across), ylabel=label(up, 30))
    if axes.get_legend_handles_labels()[0]:
        below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0)}
        axes.legend(**below, borderaxespad=4.5, ncols=columns, frameon=False, fontsize=8)


def log_scale_if_wide(axes: Axes, which: str, values: np.ndarray) -> bool:
    """Make an axis logarithmic if its values are positive and span a factor of 20."""
    finite = values[np.isfinite(values)]
    if len(finite) == 0 or finite.min() <= 0 or finite.max() < 20 * finite.min():
        return False
    axes.set(**{f"{which}scale": "log"})
    axis, is_narrow = getattr(axes, f"{which}axis"), finite.max() < 150 * finite.min()
    axis.set_major_locator(LogLocator(subs=(1, 3) if is_narrow else (1,), numticks=7))
    axis.set_major_formatter(lambda value, _: show(float(value)))
    axis.set_minor_locator(NullLocator())
    return True


def fit_scores(axes: Axes, scores: Any, sign: float, keep: Any) -> None:
    """Scale a labelled panel so that poor scores do not flatten the good ones, or hide ``keep``."""
    gains, kept = (sign * each[np.isfinite(each)] for each in map(np.array, (scores, keep)))
    if not len(gains) or (sign < 0 and log_scale_if_wide(axes, "y", -np.append(gains, kept))):
        return
    best, quartile = max([gains.max(), *kept]), np.quantile(gains, 0.25, method="higher")
    worst = min([*gains[gains >= best - 5 * (best - quartile)], *kept])
    if (margin := 0.07 * (best - worst)) > 0:
        axes.set_ylim(*sorted([sign * (worst - margin), sign * (best + margin)]))
        if gains.min() < worst - margin:
            axes.set_ylabel(f"{axes.get_ylabel()}\n(worst not shown)")


def save(figures: Sequence[Figure], pdf: Path) -> list[bytes]:
    """Write a PDF file with a page for each figure, and return each as a PNG image."""
    images = []
    # Without a date, the same studies give the same files.
    with warnings.catch_warnings(), PdfPages(pdf, metadata={"CreationDate": None}) as pages:
        # A letter that the font lacks is drawn as a box; the page's text has the whole name.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for figure in figures:
            figure.savefig(png := io.BytesIO(), format="png")
            figure.set_layout_engine(None)  # It takes most of the time, and has been found.
            pages.savefig(figure)
            images.append(png.getvalue())
    return images
