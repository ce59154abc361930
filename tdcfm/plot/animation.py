"""The crowd in motion, as a GIF."""

import io
from collections.abc import Callable
from os import PathLike
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from tdcfm.plot.crowd import draw_bodies, draw_end
from tdcfm.plot.night import NightSky
from tdcfm.plot.panels import title
from tdcfm.plot.scenery import draw_cost, draw_obstacles
from tdcfm.plot.view import CROWD, Axes, View, affordable, positions, sample
from tdcfm.solution import Paths, Solution
from tdcfm.storage import write_atomically
from tdcfm.support.checks import as_count, as_positive

MOST_FRAMES = 1000
PAUSE = 700  # milliseconds on the last frame
TICK = 10  # milliseconds, in which a GIF counts; browsers slow down a frame of only one


def animate(
    solution: Solution,
    path: str | PathLike[str],
    paths: Paths | None = None,
    *,
    radius: float | None = None,
    n: int | None = None,
    frames: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    axes: Axes = None,
) -> Path:
    """Write a GIF of n fresh agents, or of the given `paths` with bodies of `radius`.

    Given paths in three dimensions are drawn as a light show. By default, each leg between
    waypoints takes 4 seconds and 50 frames.
    """
    if Path(path).suffix.lower() != ".gif":
        raise ValueError(f"an animation is written as a GIF; end {str(path)!r} with .gif")
    legs = min(len(solution.problem.constraints) - 1, 5)
    frames = as_count(50 * legs + 1 if frames is None else frames, "frames", 2, MOST_FRAMES)
    seconds = as_positive(4 * legs if seconds is None else seconds, "seconds")
    given = paths is not None
    if paths is None:
        times = np.linspace(0, solution.problem.horizon, frames)
        paths = sample(solution, n or affordable(solution, 600), seed, times)
    view = View.of(solution.problem, [paths], axes)
    draw = NightSky(view, paths).film() if given and view.solid else _film(view, paths, radius)

    def picture(t: float) -> Image.Image:
        return Image.fromarray(draw(t)).convert("RGB")

    # One palette for all frames is several times faster, and does not flicker.
    instants = np.linspace(float(paths.t[0]), float(paths.t[-1]), frames).tolist()
    spread = [draw(t)[::2, :, :3].copy() for t in instants[:: 1 + frames // 5]]
    palette = Image.fromarray(np.vstack(spread)).quantize(255, Image.Quantize.MAXCOVERAGE)
    first, *rest = (
        picture(t).quantize(palette=palette, dither=Image.Dither.NONE) for t in instants
    )
    ticks = np.diff(np.linspace(0, 1000 * seconds / TICK, frames).round()).clip(2)
    gif, delays = io.BytesIO(), [*(TICK * ticks).tolist(), PAUSE]
    first.save(
        gif, "GIF", save_all=True, append_images=rest, duration=delays, loop=0, optimize=False
    )
    write_atomically(path, gif.getvalue())
    return Path(path)


def _film(view: View, paths: Paths, radius: float | None) -> Callable[[float], np.ndarray]:
    """A function from a time to the pixels of its frame."""
    figure, (ax,) = view.panels(new=Figure)
    figure.set_dpi(80)
    canvas = FigureCanvasAgg(figure)

    # What does not move is drawn once, unless a cost that may change is shaded beneath it.
    fixed = draw_obstacles(ax, view, only="fixed")
    fixed += [draw_end(ax, view, index, alpha=0.25) for index in range(1, len(view.ends))]
    clock = title(ax, "t = 0", loc="left", animated=True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)

    def frame(t: float) -> np.ndarray:
        shading = draw_cost(ax, view, t)
        moving = draw_obstacles(ax, view, t, only="moving")
        moving.append(draw_bodies(ax, view, view.place(t, positions(paths, t)), CROWD, radius))
        clock.set_text(f"t = {t:.3g}")
        canvas.restore_region(background)
        for artist in [*([ax.patch, shading, *fixed] if shading else []), *moving, clock]:
            if hasattr(artist, "do_3d_projection"):
                artist.do_3d_projection()
            ax.draw_artist(artist)
        for artist in filter(None, [shading, *moving]):
            artist.remove()
        return np.asarray(canvas.buffer_rgba())

    return frame
