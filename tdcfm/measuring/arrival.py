"""Decides whether a final crowd matches its target, in the target's own units.

One distance cannot decide it: a missing mode or one narrow axis hardly moves it. So several things
are compared, each against a tolerance and its sampling error added in quadrature. Whatever is
fitted, cells or directions, is fitted on one half of the points and judged on the other.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tdcfm.density.clusters import clustered
from tdcfm.marginals import Atoms
from tdcfm.metrics import match_quantiles

MOST_STRAYS = 0.025  # share of agents that end far from every part of the target
MOST_STARVED = 0.03  # share of the target that gets under a third of its agents
MOST_OFF_GOAL = 0.02  # share that ends on none of a target's points
GOAL_TOLERANCE = 0.15  # relative error in a point's share
SHARE_TOLERANCE = 0.25  # relative error in a mode's share
SHIFT_TOLERANCE = 0.25  # W1 along a direction, in the target's standard deviations
SPREAD_TOLERANCE = 0.12  # log of the ratio of standard deviations along a direction
FEWEST = 16  # points from which a spread or a cell is estimated


def compare(
    crowd: np.ndarray, target: np.ndarray, grain: float, seed: int = 0
) -> tuple[float, list[str]]:
    """Return the share of `crowd` (n, d) that reached `target` (m, d), and the ways it missed.

    `grain` is a length well below the target's finest structure.
    """
    random = np.random.default_rng(seed)
    middle = np.median(target, 0)
    x, y = (random.permutation(points - middle) / grain for points in (crowd, target))
    cells = _Cells.fit(y[: (len(y) + 1) // 2], random)
    (cell_x, away_x), (cell_y, away_y) = cells.nearest(x), cells.nearest(y)

    reach = np.full(len(cells.centres), np.median(away_y))
    np.maximum.at(reach, cell_y, away_y)
    near = away_x <= 2 * reach[cell_x] + math.sqrt(x.shape[1]) + 4
    arrived = float(near.mean())
    if clearly_above(1 - arrived, MOST_STRAYS, min(len(x), len(y))):
        return arrived, [f"{1 - arrived:.0%} of the agents end far from the target"]
    x, cell_x = x[near], cell_x[near]
    misses = list(_share_misses(cells, cell_x, cell_y[len(y) // 2 :]))
    misses = misses or list(_shape_misses("the final crowd", x, y, random))
    misses = misses or list(_mode_misses(x, y, cells.mode[cell_x], cells.mode[cell_y], random))
    return arrived, misses[:2]


def compare_with_goals(crowd: Tensor, goals: Atoms, within: float) -> tuple[float, list[str]]:
    """The same for a target of points, each of which must be reached to `within` that distance."""
    nearest, n = goals.nearest(crowd), len(crowd)
    near = (crowd - goals.points[nearest]).norm(dim=1) <= within
    arrived = float(near.double().mean())
    if clearly_above(1 - arrived, MOST_OFF_GOAL, n):
        return arrived, [f"{1 - arrived:.0%} of the agents end over {within:.2g} from every point"]
    got, due = nearest[near].bincount(minlength=len(goals.shares)) / near.sum(), goals.shares
    error = _sigmas(len(due)) * (got.maximum(due) * (1 - due) / n).sqrt()
    excess, worst = ((got - due).abs() - error.hypot(GOAL_TOLERANCE * due)).max(0)
    where = ", ".join(f"{number:.4g}" for number in goals.points[worst, :6].tolist())
    miss = f"the point ({where}) is due {due[worst]:.1%} of the agents and gets {got[worst]:.1%}"
    return arrived, [miss] if excess > 0 else []


def clearly_above(share: float, allowed: float, n: int) -> bool:
    """Whether a share of n is above what is allowed by more than sampling explains."""
    return share > allowed + 2.5 * math.sqrt(allowed / n) + 0.5 / n


@dataclass(frozen=True)
class _Cells:
    """The target cut up by k-means. Cells with no gap between them have the same `mode`."""

    centres: np.ndarray
    mode: np.ndarray

    @classmethod
    def fit(cls, y: np.ndarray, random: np.random.Generator) -> _Cells:
        centres, gaps = y[:1], np.square(y - y[0]).sum(1)
        while len(centres) < min(96, len(y) // FEWEST) and gaps.max() > 1:
            centres = np.vstack([centres, y[random.choice(len(y), p=gaps / gaps.sum())]])
            to_newest = _squared_distances(y, centres[-1:])[:, 0]
            gaps = np.minimum(gaps, to_newest)
        members, means = clustered(torch.from_numpy(y), torch.from_numpy(centres))
        centres = means[members.any(1)].numpy()
        if len(centres) == 1:
            return cls(centres, np.zeros(1, int))

        distances = _squared_distances(y, centres)
        own, other = np.argsort(distances)[:, :2].T
        rows = np.arange(len(y))
        margin = distances[rows, other] - distances[rows, own]
        on_border = margin < 0.5 * _squared_distances(centres, centres)[own, other]
        joined = np.eye(len(centres))
        joined[own[on_border], other[on_border]] = 1
        reached = np.linalg.matrix_power(joined + joined.T, len(centres)) > 0
        return cls(centres, np.unique(reached.argmax(1), return_inverse=True)[1])

    def nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's cell, and its distance from that cell's centre."""
        distances = _squared_distances(points, self.centres)
        return distances.argmin(1), np.sqrt(distances.min(1))


def _share_misses(cells: _Cells, cell_x: np.ndarray, cell_y: np.ndarray) -> Iterator[str]:
    def shares(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        got, due = (
            np.bincount(labels[c], minlength=len(labels)) / len(c) for c in (cell_x, cell_y)
        )
        pooled = (len(cell_x) * got + len(cell_y) * due) / (len(cell_x) + len(cell_y))
        error = np.sqrt(pooled * (1 - pooled) * (1 / len(cell_x) + 1 / len(cell_y)))
        return got, due, _sigmas(labels.max() + 1) * error

    got, due, error = shares(cells.mode)
    excess = np.abs(got - due) - np.hypot(SHARE_TOLERANCE * due, error) - 0.003
    if excess.max() > 0:
        worst = excess.argmax()
        yield f"a mode with {due[worst]:.1%} of the target gets {got[worst]:.1%} of the agents"
        return
    got, due, error = shares(np.arange(len(cells.mode)))
    starved = (got < due / 3) & (due - got > error)
    if due[starved].sum() > MOST_STARVED:
        got, due = got[starved].sum(), due[starved].sum()
        yield f"a region with {due:.1%} of the target gets {got:.1%} of the agents"


def _mode_misses(
    x: np.ndarray,
    y: np.ndarray,
    mode_x: np.ndarray,
    mode_y: np.ndarray,
    random: np.random.Generator,
) -> Iterator[str]:
    """Compare each mode alone, and all of them laid on top of each other."""
    modes = [(x[mode_x == mode], y[mode_y == mode]) for mode in np.unique(mode_y)]
    modes = [(ours, theirs) for ours, theirs in modes if min(len(ours), len(theirs)) >= FEWEST]
    if len(modes) < 2:
        return
    centred = [(ours - theirs.mean(0), theirs - theirs.mean(0)) for ours, theirs in modes]
    x, y = (random.permutation(np.concatenate(side)) for side in zip(*centred, strict=True))
    yield from _shape_misses("the crowd in each mode", x, y, random)
    for ours, theirs in modes:
        yield from _line_misses("the crowd in one mode", ours.T, theirs.T, slack=1.5)


def _shape_misses(
    who: str, x: np.ndarray, y: np.ndarray, random: np.random.Generator
) -> Iterator[str]:
    """Compare along the axes, and then along the directions that look worst."""
    misses = list(_line_misses(who, x.T, y.T))
    yield from misses
    dim = x.shape[1]
    if misses or dim == 1:
        return
    (learn_x, test_x), (learn_y, test_y) = np.array_split(x, 2), np.array_split(y, 2)
    # The more directions there are to choose from, the more small errors add up along the worst.
    slack = max(1, dim / 8) ** 0.25
    scale = np.sqrt(learn_y.var(0) + 1)
    correlated = len(learn_y) > 2 * dim
    if correlated:
        root = np.linalg.inv(np.linalg.cholesky(np.cov(learn_y.T) + np.eye(dim)))

    white = (learn_x - learn_y.mean(0)) @ root.T if correlated else learn_x / scale
    shift = white.mean(0) - (0 if correlated else learn_y.mean(0) / scale)
    by_spread = np.linalg.svd(white - white.mean(0), full_matrices=False).Vh
    directions = np.vstack([shift, by_spread[:2], by_spread[-2:], random.normal(size=(8, dim))])
    directions = directions @ root if correlated else directions / scale
    directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-300)
    along_x, along_y = directions @ test_x.T, directions @ test_y.T
    yield from _line_misses(who, along_x, along_y, slack, axes=False)


def _line_misses(
    who: str,
    x: np.ndarray,
    y: np.ndarray,
    slack: float = 1.0,
    axes: bool = True,
) -> Iterator[str]:
    """Compare rows (k, n) with rows (k, m), by their spreads and then by their quantiles."""
    (lines, n), m = x.shape, y.shape[1]
    x, y = (np.sort(np.ascontiguousarray(rows)) for rows in (x, y))
    low, high = y[:, [m // 200]], y[:, [-1 - m // 200]]
    for rows in (x, y):  # a few outliers must not decide a standard deviation
        rows.clip(low - (high - low) / 4, high + (high - low) / 4, out=rows)

    def where(line: np.intp) -> str:
        return f"along axis {line}" if axes else "along one direction"

    sampling, spread = _sigmas(lines) * math.sqrt(1 / n + 1 / m), y.std(1).clip(1e-300)
    ratio = x.std(1).clip(1e-300) / spread
    deviations = np.square((y - y.mean(1, keepdims=True)) / spread[:, None])
    error = sampling * np.maximum(deviations.std(1) / 2, 0.5 if m > 256 else 1.0)
    excess = np.abs(np.log(ratio)) / np.hypot(slack * SPREAD_TOLERANCE, error)
    if excess.max() > 1:
        worst = excess.argmax()
        yield f"{who} is {ratio[worst]:.3g} times as wide as the target {where(worst)}"
        return

    in_x, in_y, mass = match_quantiles(n, m)
    gaps = x[:, in_x] - y[:, in_y]
    shift = abs(gaps) @ mass / spread
    if shift.max() > math.hypot(slack * SHIFT_TOLERANCE, 1.2 * sampling):
        worst = shift.argmax()
        yield f"{who} is displaced by {shift[worst]:.2g} standard deviations {where(worst)}"


def _sigmas(comparisons: int) -> float:
    """How many standard errors the worst of so many comparisons seldom reaches by chance."""
    return math.sqrt(2 * math.log(500 * comparisons))


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    lengths = np.einsum("ij,ij->i", a, a)[:, None] + np.einsum("ij,ij->i", b, b)
    return (lengths - 2 * (a @ b.T)).clip(0)
