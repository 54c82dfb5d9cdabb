"""What all figures share. Nothing here touches pyplot or Matplotlib's global settings."""

import io
import math
import warnings
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from PIL import Image

from optuna_caboil.analysis.records import FAILED, FINISHED, INTERRUPTED, RUNNING, STOPPED
from optuna_caboil.analysis.text import printable, shorten

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#707070"
STATE_COLOURS = {
    FINISHED: COLOURS[0],
    STOPPED: COLOURS[4],
    FAILED: COLOURS[3],
    INTERRUPTED: COLOURS[5],
    RUNNING: GREY,
}
BEST_MARK: dict[str, Any] = {
    "marker": "*",
    "markersize": 13,
    "markeredgecolor": "black",
    "markeredgewidth": 0.6,
    "linestyle": "none",
    "zorder": 5,
    "clip_on": False,
    "in_layout": False,
}
BEST_COLOUR = "#F0E442"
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
    title: str, count: int, columns: int, size: tuple[float, float] = (4.3, 3.5)
) -> tuple[Figure, list[Axes]]:
    """A figure with this many panels, each of ``size`` inches."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    width = max(size[0] * columns, 6.0)
    figure, every = _grid((width, size[1] * rows + 0.4), 100, rows, columns, count)
    figure.suptitle(label(title, int(width * 8)), fontsize=12, fontweight="bold")
    return figure, every


def tile() -> tuple[Figure, Axes]:
    """A figure of one panel, which can be read at a phone's width."""
    figure, (axes,) = _grid((3.7, 2.7), 130, 1, 1, 1)
    return figure, axes


def _grid(
    inches: tuple[float, float], dpi: int, rows: int, columns: int, count: int
) -> tuple[Figure, list[Axes]]:
    figure = Figure(inches, dpi, layout=ConstrainedLayoutEngine(h_pad=0.09, w_pad=0.09))
    FigureCanvasAgg(figure)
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


def legend_below(axes: Axes, handles: Sequence[Artist], columns: int = 2) -> None:
    """Outside the panel, where no data can lie beneath it."""
    axes.legend(
        handles,
        [str(handle.get_label()) for handle in handles],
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


def save_pages(figures: Sequence[Figure], pdf: Path) -> list[bytes]:
    """`save` for a file with a page for each figure."""
    with PdfPages(pdf, metadata=_NO_DATE) as pages:
        return [save(figure, pages) for figure in figures]


def save(figure: Figure, pdf: Path | PdfPages) -> bytes:
    """Write the figure as a PDF file or a page of one, and return it as a PNG image."""
    with warnings.catch_warnings():
        # A letter that the font lacks is drawn as a box; the page's text has the whole name.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        # The layout takes most of the time, and need not be found again for the PDF.
        figure.set_layout_engine(None)
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        if isinstance(pdf, PdfPages):
            pdf.savefig(figure)
        else:
            figure.savefig(pdf, format="pdf", metadata=_NO_DATE)
    # A palette makes the page about a third of the size.
    png = io.BytesIO()
    image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(png, "png")
    return png.getvalue()
