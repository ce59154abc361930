"""The crowd in motion, as a GIF."""

import io
from os import PathLike
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from tdcfm.plot.crowd import draw_bodies
from tdcfm.plot.scenery import draw_cost, draw_obstacles
from tdcfm.plot.view import CROWD, TARGET, Axes, View, affordable, array, dots, sample
from tdcfm.solution import Paths, Solution
from tdcfm.storage import write_atomically
from tdcfm.support.checks import as_count, as_positive

MOST_FRAMES = 1000
PAUSE = 700  # milliseconds on the last frame


def animate(
    solution: Solution,
    path: str | PathLike[str],
    paths: Paths | None = None,
    *,
    radius: float | None = None,
    n: int | None = None,
    frames: int = 51,
    seconds: float = 4.0,
    seed: int = 0,
    axes: Axes = None,
) -> Path:
    """Write a GIF of n fresh agents, or of the given `paths` with bodies of `radius`."""
    if Path(path).suffix.lower() != ".gif":
        raise ValueError(f"an animation is written as a GIF; end {str(path)!r} with .gif")
    frames = as_count(frames, "frames", least=2, most=MOST_FRAMES)
    delay = max(20, round(1000 * as_positive(seconds, "seconds") / frames))
    if paths is None:
        times = np.linspace(0, solution.problem.horizon, frames)
        paths = sample(solution, n or affordable(solution, 600), seed, times)
    view = View.of(solution.problem, [paths], axes)
    figure, (ax,) = view.panels(new=Figure)
    figure.set_dpi(80)
    canvas = FigureCanvasAgg(figure)

    # What does not move is drawn once, unless a cost that may change is shaded beneath it.
    fixed = draw_obstacles(ax, view, only="fixed")
    fixed.append(dots(ax, view.place(solution.problem.horizon, view.target), TARGET, alpha=0.15))
    title = ax.set_title("t = 0", loc="left", animated=True)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    clock, x = array(paths.t), array(paths.x)

    def picture(t: float) -> Image.Image:
        k, part = divmod(float(np.interp(t, clock, np.arange(len(clock)))), 1)
        now = (1 - part) * x[int(k)] + part * x[min(int(k) + 1, len(x) - 1)]
        shading = draw_cost(ax, view, t)
        moving = draw_obstacles(ax, view, t, only="moving")
        moving.append(draw_bodies(ax, view, view.place(t, now), CROWD, radius))
        title.set_text(f"t = {t:.3g}")
        canvas.restore_region(background)
        for artist in [*([ax.patch, shading, *fixed] if shading else []), *moving, title]:
            if hasattr(artist, "do_3d_projection"):
                artist.do_3d_projection()
            ax.draw_artist(artist)
        for artist in filter(None, [shading, *moving]):
            artist.remove()
        return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")

    # One palette for all frames is several times faster, and does not flicker.
    palette = picture(float(clock.mean())).quantize(128)
    first, *rest = (
        picture(t).quantize(palette=palette, dither=Image.Dither.NONE)
        for t in np.linspace(clock[0], clock[-1], frames).tolist()
    )
    gif, delays = io.BytesIO(), [delay] * (frames - 1) + [PAUSE]
    first.save(
        gif, "GIF", save_all=True, append_images=rest, duration=delays, loop=0, optimize=False
    )
    write_atomically(path, gif.getvalue())
    return Path(path)
