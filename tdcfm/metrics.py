"""Distances between two samples, each beside its sampling floor, and the energy of paths.

Samples are (n, d) and (m, d) arrays or tensors, or vectors in one dimension. The second is the
reference: a floor is what the distance would read if both samples came from its law.
"""

import math
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tdcfm.couplings import LARGEST_BATCH, optimal_assignment

NUMBERS_AT_ONCE = 2**20
PAIRS_IN_FULL = 2**26  # the energy distance uses every pair up to this many


class Distance(NamedTuple):
    """A measured distance, and its typical size between two samples of one law."""

    value: float
    floor: float

    def __str__(self) -> str:
        return f"{self.value:.3g} (sampling floor {self.floor:.2g})"


def wasserstein2(x: Any, y: Any, *, points: int = 2048, seed: int = 0) -> Distance:
    """W₂ = √(min over couplings of E|x − y|²), by exact transport.

    Above one dimension, a sample of more than `points` is cut to that many at random. The floor is
    W₂ between disjoint parts of y; it reads up to √2 high if y is too small to give two full parts.

    >>> wasserstein2([[0, 0], [1, 0]], [[1, 2], [0, 2]]).value
    2.0
    """
    if not 2 <= points <= LARGEST_BATCH:
        raise ValueError(f"points must lie between 2 and {LARGEST_BATCH}, not {points}.")
    x, y, random = _prepare(x, y, seed)
    kept = points if x.shape[1] > 1 else max(len(x), len(y))
    x, y = x[random.permutation(len(x))[:kept]], y[random.permutation(len(y))[: 2 * kept]]
    part = min(len(x), len(y) // 2)
    return Distance(_exact_w2(x, y[:kept]), _exact_w2(y[:part], y[part : part + kept]))


def sliced_wasserstein(x: Any, y: Any, *, directions: int = 128, seed: int = 0) -> Distance:
    """Sliced W₁: the mean, over random directions θ, of W₁ between θ·x and θ·y.

    The floor is the mean of that for one law, √(2/π) √(1/n + 1/m) ∫ √(F(1 − F)), with F from y.

    >>> sliced_wasserstein([0, 1], [3, 4]).value
    3.0
    """
    if directions < 1:
        raise ValueError(f"directions must be at least 1, not {directions}.")
    x, y, random = _prepare(x, y, seed)
    dim = x.shape[1]
    axes = random.normal(size=(directions if dim > 1 else 1, dim))
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    in_x, in_y, mass = match_quantiles(len(x), len(y))
    below = np.arange(1, len(y)) / len(y)
    wobble = np.sqrt(2 / math.pi * (1 / len(x) + 1 / len(y)) * below * (1 - below))
    value = floor = 0.0
    block = max(1, NUMBERS_AT_ONCE // len(mass))
    for first in range(0, len(axes), block):
        along_x, along_y = (np.sort(axes[first : first + block] @ sample.T) for sample in (x, y))
        value += float((np.abs(along_x[:, in_x] - along_y[:, in_y]) @ mass).sum())
        floor += float((np.diff(along_y) @ wobble).sum())
    return Distance(value / len(axes), floor / len(axes))


def energy_distance(x: Any, y: Any, *, seed: int = 0) -> Distance:
    """E|x − y| − ½E|x − x′| − ½E|y − y′|, without bias, so it can fall a little below zero.

    Past 8,192 points, pairs are taken within random blocks, which keeps the time linear. The floor
    is the estimate's standard deviation for one law.

    >>> energy_distance([0, 2], [10, 12]).value
    8.0
    """
    x, y, random = _prepare(x, y, seed)
    most, fewest = max(len(x), len(y)), min(len(x), len(y))
    block = most if most**2 <= PAIRS_IN_FULL else max(128, PAIRS_IN_FULL // (4 * most))
    count = max(1, fewest // block)
    kept = max(2 * block * count, math.isqrt(PAIRS_IN_FULL))  # the smaller sample sets the error
    first, second = (torch.from_numpy(z[random.permutation(len(z))[:kept]]) for z in (x, y))
    value = 0.0
    for a, b in zip(first.tensor_split(count), second.tensor_split(count), strict=True):
        value += _mean_distance(a, b) - (_mean_distance(a, a) + _mean_distance(b, b)) / 2

    pairs = torch.cdist(second[:1024], second[:1024])
    centred = pairs - pairs.mean(0) - pairs.mean(1, keepdim=True) + pairs.mean()
    variance = float(centred.fill_diagonal_(0).square().sum()) / (pairs.numel() - len(pairs))
    floor = (1 / len(first) + 1 / len(second)) * math.sqrt(count * variance / 2)
    return Distance(value / count, floor)


def path_energy(t: Any, x: Any) -> float:
    """E ∫ ½|dx/dt|² dt for times t (steps + 1) and paths x (steps + 1, n, d), straight in between.

    It is meant for noise-free paths: noise adds σ²d/2 at every step, however fine the clock.

    >>> path_energy([0.0, 1.0, 2.0], [[[0.0]], [[3.0]], [[6.0]]])
    9.0
    """
    gaps = np.diff(_array(t).astype(float).ravel())
    x = _array(x)
    if x.ndim != 3 or x.size == 0 or len(x) != len(gaps) + 1:
        raise ValueError(f"x must be ({len(gaps) + 1}, n, d), a row for each time, not {x.shape}.")
    if not (gaps > 0).all():
        raise ValueError("The times must increase.")
    moves = (np.subtract(x[k + 1], x[k], dtype=float) for k in range(len(gaps)))
    total = sum(np.vdot(move, move) / gap for move, gap in zip(moves, gaps, strict=True))
    return float(total / (2 * x.shape[1]))


def match_quantiles(n: int, m: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The optimal plan between n and m sorted numbers: an index into each, and that pair's mass."""
    # n × m can pass 2³¹, where the default integers of NumPy 1 end on Windows.
    ends = np.concatenate([np.arange(a, n * m + 1, a, dtype=np.int64) for a in (m, n)])
    ends.sort()
    mass = np.diff(ends, prepend=0) / (n * m)
    ends = ends[mass > 0] - 1
    return ends // m, ends // n, mass[mass > 0]


def _exact_w2(x: np.ndarray, y: np.ndarray) -> float:
    if x.shape[1] == 1:
        in_x, in_y, mass = match_quantiles(len(x), len(y))
        return math.sqrt(np.square(np.sort(x[:, 0])[in_x] - np.sort(y[:, 0])[in_y]) @ mass)
    if len(x) == len(y):
        partners = optimal_assignment(torch.from_numpy(x), torch.from_numpy(y)).numpy()
        return math.sqrt(np.square(x - y[partners]).sum(1).mean())
    import ot

    cost = ot.dist(x, y)
    unit = cost.max() or 1.0  # the solver's tolerances are absolute
    return math.sqrt(unit * ot.emd2([], [], cost / unit, numItermax=10**9))


def _mean_distance(a: Tensor, b: Tensor) -> float:
    """Over all pairs of rows; over pairs of different rows if b is a."""
    total = 0.0
    for (i, rows), (j, columns) in product(enumerate(a.split(512)), enumerate(b.split(512))):
        if b is not a:
            total += float(torch.cdist(rows, columns).sum())
        elif i == j:
            total += float(torch.cdist(rows, rows).fill_diagonal_(0).sum())
        elif i < j:
            total += 2 * float(torch.cdist(rows, columns).sum())
    return total / (len(a) * (len(b) - (b is a)))


def _array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)


def _prepare(x: Any, y: Any, seed: int) -> tuple[np.ndarray, np.ndarray, np.random.Generator]:
    """Both samples as matrices of doubles about y's mean, so that a far origin costs no digits."""
    samples = []
    for name, values in (("x", x), ("y", y)):
        sample = _array(values).astype(float, copy=False)
        sample = sample[:, None] if sample.ndim == 1 else sample
        if sample.ndim != 2 or len(sample) < 2 or sample.size == 0:
            raise ValueError(f"{name} must be (n, d) with at least 2 points, not {sample.shape}.")
        if not np.isfinite(sample).all():
            raise ValueError(f"{name} holds NaN or infinity; remove those rows.")
        samples.append(sample)
    x, y = samples
    if x.shape[1] != y.shape[1]:
        raise ValueError(f"x and y must have one dimension, not {x.shape[1]} and {y.shape[1]}.")
    middle = y.mean(0)
    return x - middle, y - middle, np.random.default_rng(seed)
