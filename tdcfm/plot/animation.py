"""The crowd in motion, as a GIF."""

import io
from collections.abc import Callable
from os import PathLike
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from tdcfm.plot.agents import Crowds, Subject, affordable, crowds_of, positions, sample
from tdcfm.plot.crowd import draw_bodies
from tdcfm.plot.ends import draw_ends, group_marks
from tdcfm.plot.framing import Axes
from tdcfm.plot.night import NightSky
from tdcfm.plot.panels import legend, title
from tdcfm.plot.scenery import draw_cost, draw_obstacles
from tdcfm.plot.view import View
from tdcfm.solution import Paths
from tdcfm.storage import write_atomically
from tdcfm.support.checks import as_count, as_positive
from tdcfm.support.groups import problems_of

MOST_FRAMES = 1000
PAUSE = 700  # milliseconds on the last frame
TICK = 10  # milliseconds, in which a GIF counts; browsers slow down a frame of only one


def animate(
    solution: Subject,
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
    """Write a GIF of n fresh agents of each group, or of the given `paths` with bodies of `radius`.

    Given paths in three dimensions are drawn as a light show. By default, each leg between
    waypoints takes 4 seconds and 50 frames.
    """
    if Path(path).suffix.lower() != ".gif":
        raise ValueError(f"an animation is written as a GIF; end {str(path)!r} with .gif")
    problems = list(problems_of(solution).values())
    legs = min(max(len(problem.constraints) for problem in problems) - 1, 5)
    frames = as_count(50 * legs + 1 if frames is None else frames, "frames", 2, MOST_FRAMES)
    seconds = as_positive(4 * legs if seconds is None else seconds, "seconds")
    times = np.linspace(0, problems[0].horizon, frames)
    crowds = crowds_of(paths or sample(solution, n or affordable(solution, 600), seed, times))
    view, clock = View.of(solution, crowds.values(), axes), next(iter(crowds.values())).t
    draw = NightSky(view, paths).film() if paths and view.solid else _film(view, crowds, radius)

    def picture(t: float) -> Image.Image:
        return Image.fromarray(draw(t)).convert("RGB")

    # One palette for all frames is several times faster, and does not flicker.
    instants = np.linspace(float(clock[0]), float(clock[-1]), frames).tolist()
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


def _film(view: View, crowds: Crowds, radius: float | None) -> Callable[[float], np.ndarray]:
    """A function from a time to the pixels of its frame."""
    figure, (ax,) = view.panels(new=Figure)
    figure.set_dpi(80)
    canvas = FigureCanvasAgg(figure)

    # What does not move is drawn once, unless a cost that may change is shaded beneath it.
    fixed = draw_obstacles(ax, view, only="fixed")
    fixed += draw_ends(ax, view, slice(1, None), alpha=0.25)[0]
    if view.is_game:
        legend(ax, group_marks(view), over_all=True)
    clock = title(ax, "t = 0", loc="left", animated=True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)

    def frame(t: float) -> np.ndarray:
        shading = draw_cost(ax, view, t)
        moving = draw_obstacles(ax, view, t, only="moving")
        for name, paths in crowds.items():
            points = view.place(t, positions(paths, t))
            moving.append(draw_bodies(ax, view, points, view.colour(name), radius))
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
