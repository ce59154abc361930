"""Figures of panels, with their colour bars and legends.

Margins are fixed in inches, since Matplotlib's layout engines double the time of a picture.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

PAGE = (11.0, 8.0)  # the most room for all panels together
LARGEST = (8.0, 6.5)  # of one panel
LEFT, RIGHT, BOTTOM, TOP = 0.85, 0.25, 0.6, 0.4
BAR, BAR_GAP, BAR_LABELS = 0.15, 0.15, 0.85
NARROWEST = 4.5  # of a figure, so that titles and legends fit
LETTERS = 11  # of a legend, in an inch
LONGEST_NAME = 24


def new_panels(
    count: int,
    tall: float,
    *,
    bar: bool = False,
    labelled: bool = True,
    largest: tuple[float, float] = LARGEST,
    new: Callable[..., Figure] = pyplot.figure,
    **style: Any,
) -> tuple[Figure, list[Any]]:
    """`count` panels, each `tall` times as high as wide, in the grid that makes them largest.

    There is room for a colour `bar`, and for ticks and labels between panels if all are `labelled`.
    """

    def width_with(columns: int) -> float:
        height = min(PAGE[1] / math.ceil(count / columns), largest[1])
        return min(PAGE[0] / columns, largest[0], height / tall)

    columns = max(range(1, count + 1), key=lambda k: (width_with(k), -(-count % k), k))
    rows, width = math.ceil(count / columns), width_with(columns)
    across, down = (LEFT, BOTTOM + TOP) if labelled else (0.2, TOP)
    inner = (columns * (width + across) - across, rows * (width * tall + down) - down)
    right = BAR_LABELS if bar else RIGHT
    used = LEFT + inner[0] + bar * (BAR + BAR_GAP) + right
    size = (max(used, NARROWEST), inner[1] + BOTTOM + TOP)
    spare = (size[0] - used) / 2
    figure = new(figsize=size, layout="none")
    figure.subplots_adjust(
        left=(LEFT + spare) / size[0],
        right=1 - (right + spare) / size[0],
        bottom=BOTTOM / size[1],
        top=1 - TOP / size[1],
        wspace=across / width,
        hspace=down / (width * tall),
    )
    return figure, [figure.add_subplot(rows, columns, k + 1, **style) for k in range(count)]


def line_panel(ax: Any, bar: bool = False, **labels: str) -> tuple[Figure, Any]:
    """A labelled panel for curves: `ax`, or a new one."""
    ax = ax or new_panels(1, 0.55, bar=bar, largest=(6.5, 4))[1][0]
    ax.set(**labels)
    return ax.get_figure(), ax


def colour_bar(panels: Sequence[Any], colours: Any, label: str, **style: Any) -> Any:
    """One bar to the right of all the panels."""
    figure = panels[0].get_figure()
    corners = np.vstack([panel.get_position(original=True).get_points() for panel in panels])
    width, height = np.ptp(corners, axis=0) * figure.bbox.size / figure.dpi
    length = min(height, 3.5)
    return figure.colorbar(
        colours, ax=list(panels), label=label, fraction=BAR / width, pad=BAR_GAP / width,
        shrink=length / height, aspect=length / BAR, **style,
    )  # fmt: skip


def title(ax: Any, text: str, **style: Any) -> Any:
    """A title at a fixed height, which spares Matplotlib from measuring the axes for it."""
    return ax.set_title(text, y=1, **style)


def dots(ax: Any, points: np.ndarray, colour: Any, **style: Any) -> Any:
    """Draw points (n, 2 or 3)."""
    style = {"markersize": 2.5, "alpha": 0.5, "zorder": 4} | style
    return ax.plot(*points.T, "o", color=colour, markeredgewidth=0, **style)[0]


def legend(
    ax: Any, marks: Sequence[tuple[str, dict[str, Any]]], over_all: bool = False, **more: Any
) -> Any:
    """Name `marks`, each a text and its style: above the panel if they fit, to hide nothing.

    `over_all` puts them in a new strip at the top of the figure.
    """
    dot: dict[str, Any] = {"marker": "o", "linestyle": ""}
    handles = [Line2D([], [], **dot | style) for _, style in marks]
    texts = [printable(text) for text, _ in marks]
    above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": len(marks)}
    place = above | {"frameon": False, "borderaxespad": 0} | more
    if over_all:
        figure = ax.get_figure()
        height, margins = figure.get_figheight(), figure.subplotpars
        kept = height / (height + TOP)
        figure.set_figheight(height + TOP)
        figure.subplots_adjust(bottom=kept * margins.bottom, top=kept * margins.top)
        place |= {"bbox_to_anchor": (0.5, kept), "bbox_transform": figure.transFigure}
    if sum(len(text) + 5 for text in texts) > LETTERS * ax.get_figure().get_figwidth():
        place = {"loc": "upper right", "fontsize": "small", "ncols": 1 + len(marks) // 17}
    # Matplotlib would drop a name that starts with _, and read one with $ as mathematics.
    key = ax.legend(
        handles, ["-"] * len(marks), handletextpad=0.4, handlelength=1, columnspacing=1.2, **place
    )
    for label, text in zip(key.get_texts(), texts, strict=True):
        label.set(text=text, parse_math=False)
    return key


def printable(name: str) -> str:
    """A user's text, on one short line."""
    line = "".join(letter if letter.isprintable() else " " for letter in name)
    return line if len(line) <= LONGEST_NAME else line[: LONGEST_NAME - 1] + "…"
