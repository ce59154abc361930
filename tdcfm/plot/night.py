"""A swarm in three dimensions, drawn as lights in a night sky."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, to_rgba_array
from matplotlib.figure import Figure

from tdcfm.plot.agents import Subject, array, positions
from tdcfm.plot.ends import group_marks
from tdcfm.plot.panels import legend
from tdcfm.plot.scenery import distances, wire_frame
from tdcfm.plot.view import View
from tdcfm.solution import Paths
from tdcfm.support.checks import settle

SKY, GROUND, OBSTACLE, TEXT = "#070b1a", "#1c2848", "#6d7ca6", "#aab6d8"
LIGHTS = LinearSegmentedColormap.from_list("lights", ["#27e0c8", "#4f9dff", "#e070ff", "#ffb347"])
GLOW = ((3.2, 0.05), (2.2, 0.1), (1.5, 0.25), (1.0, 1.0))  # each halo's width and opacity
ELEVATION, SWAY = math.radians(12), math.radians(18)
DISTANCE = 3.0  # of the camera, in sizes of the scene
TRAIL = 0.06  # of the whole flight, in an animation
WIDE = 1.25  # a frame's width over its height
MOST_FORMATIONS = 12


def formations(solution: Subject, paths: Paths) -> Figure:
    """A 3-D swarm as a light show: a panel for each formation, with the trails that led to it."""
    sky = NightSky(View.of(solution, [paths]), paths)
    if not sky.view.solid:
        raise ValueError("formations draws three dimensions: use plot.paths for this problem")
    legs = sky.legs[:MOST_FORMATIONS]
    columns = len(legs) if len(legs) < 4 else math.ceil(math.sqrt(len(legs)))
    rows, width = math.ceil(len(legs) / columns), min(8, 14 / columns)
    figure = pyplot.figure(figsize=(columns * width, rows * width / WIDE), facecolor=SKY)
    figure.subplots_adjust(0, 0, 1, 1, 0, 0)
    for index, (since, t) in enumerate(legs):
        ax = figure.add_subplot(rows, columns, index + 1)
        sky.draw(ax, t, since, sky.facing + SWAY / 2, trail_opacity=0.45)
    return figure


@dataclass(frozen=True, eq=False)
class NightSky:
    """The `paths` in perspective, above a ground at their lowest height."""

    view: View
    paths: Paths

    def __post_init__(self) -> None:
        if self.paths.x.shape[-1] > 3:  # velocities follow
            settle(self, paths=replace(self.paths, x=self.paths.x[..., :3]))

    @cached_property
    def legs(self) -> list[tuple[float, float]]:
        """When each move to a new formation begins and ends."""
        summary = getattr(self.paths, "summary", None)  # a plan may run behind its timetable
        arrivals = summary.arrivals if summary else [c.time for c in self.view.problem.constraints]
        times = sorted({float(self.paths.t[0]), *arrivals})
        moves = np.abs(np.diff(positions(self.paths, times), axis=0)).max((1, 2))
        legs = list(pairwise(times))
        return [leg for leg, move in zip(legs, moves, strict=True) if move >= 0.02 * moves.max()]

    @cached_property
    def facing(self) -> float:
        """The bearing from which upright formations look widest; 0 is from negative y."""
        shapes = positions(self.paths, [t for _, t in self.legs])
        shapes = shapes - shapes.mean(1, keepdims=True)
        flat = (shapes[..., :2] * shapes[..., 2:].std(1, keepdims=True)).reshape(-1, 2)
        spreads, directions = np.linalg.eigh(flat.T @ flat)
        x, y = directions[:, 1]
        return math.atan(y / (x or 1e-9)) if spreads[1] > 1.5 * spreads[0] else 0.0

    def film(self) -> Callable[[float], np.ndarray]:
        """A function from a time to the pixels of its frame, as the camera sways."""
        figure = Figure((5.6 * WIDE, 5.6), dpi=100, facecolor=SKY)
        canvas, ax = FigureCanvasAgg(figure), figure.add_axes((0, 0, 1, 1))
        first, last = float(self.paths.t[0]), float(self.paths.t[-1])

        def frame(t: float) -> np.ndarray:
            for artist in [*ax.collections, *ax.texts]:
                artist.remove()
            sway = SWAY * math.cos(2 * math.pi * (t - first) / (last - first or 1))
            self.draw(ax, t, t - TRAIL * (last - first), self.facing + sway, trail_opacity=0.6)
            canvas.draw()
            return np.asarray(canvas.buffer_rgba())

        return frame

    def draw(self, ax: Any, t: float, since: float, bearing: float, trail_opacity: float) -> None:
        """The scene at time t, with trails that fade back to the time `since`."""
        low, high = self._window
        ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        ax.set_axis_off()
        for lines, colour, alpha in ((self._grid, GROUND, 1), (self._obstacles(t), OBSTACLE, 0.4)):
            drawn = [self._project(line, bearing)[0] for line in lines]
            ax.add_collection(LineCollection(drawn, colors=colour, linewidths=0.6, alpha=alpha))

        trails = positions(self.paths, np.linspace(since, t, 25))
        n, pieces = trails.shape[1], np.arange(0, len(trails) - 1, 3)
        seen, nearness = self._project(trails, bearing)
        bottom, top = self._box[:, 2]
        colours = LIGHTS((trails[..., 2] - bottom) / (top - bottom or 1))
        if self.view.is_game and (sizes := self.paths.groups):
            own = to_rgba_array([self.view.colour(name) for name in sizes])
            colours[:] = own.repeat(list(sizes.values()), 0)
            legend(ax, group_marks(self.view), bbox_to_anchor=(0.5, 0.02), labelcolor=TEXT)
        fading = np.linspace(0.1, 1, len(pieces)) ** 2 * trail_opacity * min(1, (100 / n) ** 0.7)
        for k, alpha in zip(pieces, fading, strict=True):
            piece = list(seen[k : k + 4].swapaxes(0, 1))
            ax.add_collection(LineCollection(piece, colors=colours[k], alpha=alpha, linewidths=0.8))

        # The more lights there are, the smaller they must be to stay apart.
        width = ax.bbox.width / ax.figure.dpi * min(0.9, 7 / math.sqrt(n)) * nearness[-1]
        shadows = self._project(trails[-1] * [1, 1, 0] + [0, 0, bottom], bearing)[0]
        ax.scatter(*shadows.T, width**2, colours[-1], alpha=0.1, linewidths=0)
        for grow, alpha in GLOW:
            ax.scatter(*seen[-1].T, (grow * width) ** 2, colours[-1], alpha=alpha, lw=0, zorder=3)
        ax.scatter(*seen[-1].T, (width / 2) ** 2, "white", linewidths=0, zorder=3)
        ax.text(0.04, 0.93, f"t = {t:.1f}", transform=ax.transAxes, color=TEXT, size="large")

    def _project(self, points: np.ndarray, bearing: float) -> tuple[np.ndarray, np.ndarray]:
        """Places (..., 2) in the picture, and how much nearness enlarges each."""
        x, y, z = np.moveaxis((points - self._box.mean(0)) / self._size, -1, 0)
        across = x * math.cos(bearing) + y * math.sin(bearing)
        away = y * math.cos(bearing) - x * math.sin(bearing)
        up = z * math.cos(ELEVATION) + away * math.sin(ELEVATION)
        nearness = DISTANCE / (DISTANCE + away * math.cos(ELEVATION) - z * math.sin(ELEVATION))
        return np.stack([across, up], -1) * nearness[..., None], nearness

    @cached_property
    def _box(self) -> np.ndarray:
        x = array(self.paths.x)
        return np.stack([x.min((0, 1)), x.max((0, 1))])

    @cached_property
    def _size(self) -> float:
        return float(np.ptp(self._box, axis=0).max()) or 1.0

    @cached_property
    def _window(self) -> tuple[np.ndarray, np.ndarray]:
        """The corners of a frame that holds every path, wherever the camera sways to."""
        x = array(self.paths.x[:: 1 + len(self.paths.x) // 200]).reshape(-1, 3)
        seen = np.vstack([self._project(x, self.facing + k * SWAY)[0] for k in (-1, 0, 1)])
        low, high = seen.min(0), seen.max(0)
        half = 0.6 * (max(high[0] - low[0], WIDE * (high[1] - low[1])) or 1) / np.array([1, WIDE])
        return (low + high) / 2 - half, (low + high) / 2 + half

    @cached_property
    def _grid(self) -> list[np.ndarray]:
        """Chords of a disc on the ground."""
        centre = np.append(self._box.mean(0)[:2], self._box[0, 2])
        offsets = np.linspace(-1, 1, 19)[1:-1]
        ends = np.sqrt(1 - offsets**2)[:, None] * [-1, 1]
        chords = np.stack(np.broadcast_arrays(offsets[:, None], ends, 0), -1)
        return list(centre + 0.75 * self._size * np.vstack([chords, chords[..., [1, 0, 2]]]))

    @torch.no_grad()
    def _obstacles(self, t: float) -> list[np.ndarray]:
        """Wire frames of what stands above the ground."""
        problem, lines = self.view.problem, []
        for obstacle in self.view.obstacles:
            now = 0.0 if obstacle.motion is None else min(t, problem.horizon)
            lines += wire_frame(self.view, distances(self.view, obstacle, now))
        return [line for line in lines if line[:, 2].max() > self._box[0, 2] + 0.01 * self._size]
