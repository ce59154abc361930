"""Which plane a picture shows, and how much of it."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from tdcfm.geometry.shape import Union
from tdcfm.interactions.obstacle import Obstacle
from tdcfm.plot.agents import array
from tdcfm.problem import Problem
from tdcfm.solution.paths import coordinate_names
from tdcfm.support.randomness import seeded

Axes = Sequence[int] | None


def choose_basis(
    problem: Problem, points: np.ndarray, axes: Axes, flat: bool
) -> tuple[np.ndarray, list[str]]:
    """A basis (d, k) for the states, by default among the positions, and its k labels."""
    dim, points = problem.positions, points[:, : problem.positions]
    if axes is None and dim <= (2 if flat else 3):
        axes = range(dim)
    elif axes is not None and (len(set(axes) & set(range(problem.dim))), len(axes)) != (2, 2):
        raise ValueError(
            f"axes must be two different coordinates below {problem.dim}, not {axes!r}"
        )
    if axes is None:
        rows = [(points - points.mean(0)) / (points.std(0).max() or 1)]
        for obstacle in problem.spatial_obstacles if dim > 3 else ():
            # The plane in which walls turn agents aside counts for most.
            normals = obstacle.distance_and_normal(0.0, torch.from_numpy(points).to(problem.dtype))
            rows.append(30 * array(normals[1]))
        with seeded(0):
            basis = torch.svd_lowrank(torch.from_numpy(np.vstack(rows)), min(dim, 8))[2].numpy()
        basis = basis[:, :2]
        weights = np.square(basis).sum(1) if dim > 3 else points.var(0)
        axes = sorted(np.argsort(weights)[-2:])
        if dim > 3 and weights[axes].sum() < 1.9:
            basis = np.pad(basis, ((0, problem.dim - dim), (0, 0)))
            return basis, ["principal direction 1", "principal direction 2"]
    names = coordinate_names(dim, dim < problem.dim)
    basis = (np.arange(problem.dim)[:, None] == np.array(axes)).astype(float)
    return basis, [names[axis] for axis in axes]


def frame(
    problem: Problem,
    marginals: list[np.ndarray],
    agents: list[np.ndarray],
    basis: np.ndarray,
    obstacles: Sequence[Obstacle] = (),
) -> tuple[np.ndarray, np.ndarray]:
    """Corners round the points, but for outliers, and round the `obstacles` near them."""
    ends = np.vstack(marginals)
    size = float(np.ptp(ends, axis=0).max()) or math.sqrt(sum(problem.clock(2).variance))
    corners = []
    for cloud in marginals + agents:
        sane = cloud[(np.abs(cloud - ends[0]) < 100 * size).all(1)]
        corners += list(np.quantile(sane, [0.0005, 0.9995], axis=0)) if len(sane) else []
    size = max(size, float(np.ptp(corners, axis=0).max()))
    # A whole map is worth seeing, but in perspective a wide floor would dwarf all else.
    reach = {1: 2.5, 2: 2.5, 3: 0.8}.get(problem.positions, 0) * size
    middle = np.mean([np.min(corners, 0), np.max(corners, 0)], 0)
    shapes = Union(tuple(o.shape for o in obstacles)).parts if obstacles else ()
    for shape in shapes:
        if shape.bounds is not None:
            box = np.stack([array(corner) for corner in shape.bounds])
            box = box @ basis[: box.shape[1]]
            corners += list(box) if np.abs(box - middle).max() < reach else []
    low, high = np.min(corners, 0), np.max(corners, 0)
    size = max(size, float((high - low).max()))
    half = np.maximum((high - low) / 2 + 0.03 * size, 0.12 * size)
    return (low + high) / 2 - half, (low + high) / 2 + half
