"""What all figures share. Nothing here touches pyplot or Matplotlib's global settings."""

import io
import math
import warnings
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from PIL import Image

from optuna_caboil.analysis._colours import GREY, YELLOW
from optuna_caboil.analysis.text import printable, shorten

PANEL = (5.2, 3.7)  # Inches. It can be read at a phone's width.
BEST_MARK: dict[str, Any] = {
    "color": YELLOW,
    "marker": "*",
    "markersize": 13,
    "markeredgecolor": "black",
    "markeredgewidth": 0.6,
    "linestyle": "none",
    "zorder": 5,
    "clip_on": False,
    "in_layout": False,
}
_NO_DATE = {"CreationDate": None}  # So that the same studies give the same files.


def label(text: str, width: int = 36) -> str:
    """A user's text as one short line that Matplotlib will not read as mathematics."""
    return shorten(printable(text), width).replace("$", r"\$")


def distinct_labels(names: Sequence[str], width: int) -> list[str]:
    """Labels for names that may be long and differ only in the middle."""
    labels = [label(name, width) for name in names]
    if len(set(labels)) == len(labels):
        return labels
    shared = list(takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False)))
    start = max(len(shared) - width // 3, 1)
    return [label(f"\N{HORIZONTAL ELLIPSIS}{name[start:]}", width) for name in names]


def panels(
    title: str, count: int, columns: int, size: tuple[float, float]
) -> tuple[Figure, list[Axes]]:
    """A figure with this many panels, each of ``size`` inches."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    width, height = size[0] * columns, size[1] * rows
    dpi = 150  # The page stretches a figure without a title to fill its column.
    if title:
        width, height, dpi = max(width, 6.0), height + 0.4, 100
    figure = Figure((width, height), dpi, layout=ConstrainedLayoutEngine(h_pad=0.09, w_pad=0.09))
    FigureCanvasAgg(figure)
    if title:
        figure.suptitle(label(title, int(width * 8)), fontsize=12, fontweight="bold")
    grid = figure.add_gridspec(rows, columns)
    every = [figure.add_subplot(grid[divmod(index, columns)]) for index in range(count)]
    for axes in every:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
        axes.locator_params(nbins=6)
        axes.ticklabel_format(useOffset=False)
    return figure, every


def describe(axes: Axes, title: str, x_label: str = "", y_label: str = "") -> None:
    axes.set_title(title, fontsize=10)
    axes.set_xlabel(x_label, fontsize=9)
    axes.set_ylabel(y_label, fontsize=9)


def legend_below(axes: Axes, columns: int) -> None:
    """Outside the panel, where no data can lie beneath it."""
    if not axes.get_legend_handles_labels()[0]:
        return
    axes.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=4.3,
        ncols=columns,
        frameon=False,
        fontsize=8,
        columnspacing=1.0,
    )


def log_scale_if_wide(axes: Axes, which: str, values: np.ndarray) -> bool:
    """Make an axis logarithmic if its values are positive and span a factor of 20."""
    finite = values[np.isfinite(values)]
    if len(finite) == 0 or finite.min() <= 0 or finite.max() < 20 * finite.min():
        return False
    axes.set(**{f"{which}scale": "log"})
    axis: Axis = getattr(axes, f"{which}axis")
    subdivisions = (1, 3) if finite.max() < 150 * finite.min() else (1,)
    axis.set_major_locator(LogLocator(subs=subdivisions, numticks=7))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())
    return True


def focus_on_good_scores(axes: Axes, scores: np.ndarray, sign: float, keep: np.ndarray) -> None:
    """Cut off outliers on the bad side, so that one diverged run does not flatten the others."""
    gains = sign * scores[np.isfinite(scores)]
    if len(gains) == 0:
        return
    kept = sign * keep[np.isfinite(keep)]
    best, quartile = max([gains.max(), *kept]), np.quantile(gains, 0.25, method="higher")
    near = gains[gains >= best - 5 * (best - quartile)]
    worst = min([near.min(), *kept])
    if best > worst:
        margin = 0.07 * (best - worst)
        axes.set_ylim(*sorted([sign * (worst - margin), sign * (best + margin)]))


def cut_off_outliers(axes: Axes, scores: np.ndarray, sign: float, keep: np.ndarray) -> None:
    """`focus_on_good_scores`, with a note of how many it hides."""
    focus_on_good_scores(axes, scores, sign, keep)
    low, high = axes.get_ylim()
    if hidden := int(np.sum((scores < low) | (scores > high))):
        axes.set_title(f"{hidden} off scale", loc="right", fontsize=7, color=GREY)


def save(figures: Sequence[Figure], pdf: Path) -> list[bytes]:
    """Write a PDF file with a page for each figure, and return each as a PNG image."""
    with warnings.catch_warnings(), PdfPages(pdf, metadata=_NO_DATE) as pages:
        # A letter that the font lacks is drawn as a box; the page's text has the whole name.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        images = list(map(_as_png, figures))
        for figure in figures:
            figure.set_layout_engine(None)  # It takes most of the time, and has been found.
            pages.savefig(figure)
    return images


def _as_png(figure: Figure) -> bytes:
    canvas, png = FigureCanvasAgg(figure), io.BytesIO()
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    # A palette makes the page about a third of the size.
    image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(png, "png")
    return png.getvalue()
