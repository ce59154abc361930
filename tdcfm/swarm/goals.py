"""Where the bodies park: the flow's ends, spread until the bodies fit on the target."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from tdcfm.marginals import Samples
from tdcfm.marginals.constraint import Constraint
from tdcfm.problem import Problem
from tdcfm.swarm.arrays import Array, Mask, capped, close_pairs, norm, unit
from tdcfm.swarm.body import Body
from tdcfm.swarm.limits import SafetyLimits
from tdcfm.swarm.walls import Walls

_SPILL = 2.0  # radii by which a centre may lie outside the target
_ROUNDS, _WIDENING = 900, 500  # in all, and until the whole spill is allowed
_MOMENTUM = 0.8
_BLOCK = 2048  # the most points matched exactly at once


def target_points(problem: Problem, end: Constraint, bodies: int) -> Array | None:
    """The positions (m, d) of a target or waypoint, or enough of them to place that many bodies.

    An end that is free or relaxed has none: the flow says where bodies go.
    """
    if not end.is_hard:
        return None
    count, given = max(2048, 4 * bodies), end.marginal
    if isinstance(given, Samples) and not given.bandwidth and len(given.points) <= count:
        return given.points[:, : problem.positions].numpy()
    return np.unique(problem.draw(end, count)[:, : problem.positions].numpy(), axis=0)


def matched(points: Array, others: Array) -> Array:
    """`others` in the order of least squared distance from `points`; roughly, for many."""
    if len(points) <= _BLOCK:
        return others[linear_sum_assignment(cdist(points, others, "sqeuclidean"))[1]]
    axis, partners = others.var(0).argmax(), np.empty_like(points)
    halves = (np.array_split(v[:, axis].argsort(), 2) for v in (points, others))
    for ours, theirs in zip(*halves, strict=True):
        partners[ours] = matched(points[ours], others[theirs])
    return partners


def same_points(a: Array, b: Array) -> bool:
    """Whether two sets of points (n, d) are one, but for their order and for rounding."""
    return len(a) == len(b) and KDTree(a).query(b)[0].max() <= 1e-9 * np.abs(a).max()


def choose_goals(
    ends: Sequence[Array],
    targets: Sequence[Array | None],
    walls: Walls,
    limits: SafetyLimits,
    rng: np.random.Generator,
) -> Array:
    """Goals (n, d) for all, near each group's `ends` of the flow, given points of its target.

    A target of one point for each body is a formation, and each point gets a body.
    """
    body, chosen, roomy = Body(limits.radius, limits.radius), [], []
    for x, given in zip(ends, targets, strict=True):
        target, room = walls.ease(x if given is None else given, body.margin)
        target = target[room > body.radius]
        if given is not None or not len(target):
            _check_capacity(len(x), target, body.radius)
        if given is not None and len(given) == len(target) == len(x):
            x = matched(x, target)
        elif given is not None and _misses(x, target, rng):
            x = matched(x, _even_choice(target, len(x)))
        chosen.append(x)
        roomy.append(target)
    bound = np.repeat([given is not None for given in targets], list(map(len, ends)))
    return _spread(chosen, roomy, bound, walls, limits, rng)


def _too_small(count: int, radius: float) -> ValueError:
    return ValueError(
        f"The target is too small for {count} bodies of radius {radius:g}: they do not fit within "
        "a diameter of it. Use fewer or smaller bodies, or a wider target."
    )


def _check_capacity(count: int, target: Array, radius: float) -> None:
    """Refuse at once what cannot fit by volume, before any search among crowded points."""
    side = 2 * (_SPILL + 1) * radius
    cells = len(np.unique(np.floor(target / side), axis=0))
    if count > cells * (side / radius) ** target.shape[1]:
        raise _too_small(count, radius)


def _misses(ends: Array, target: Array, rng: np.random.Generator) -> bool:
    """Whether the ends are clearly further from the target than a sample of it would be."""
    directions = unit(rng.standard_normal((16, ends.shape[1]))).T
    ranks = ((np.arange(len(ends)) + 0.5) / len(ends) * len(target)).astype(int)
    quantiles = np.sort(target @ directions, 0)[ranks]
    samples = np.concatenate([ends[None], rng.choice(target, (16, len(ends)))])
    error = np.abs(np.sort(samples @ directions, 1) - quantiles).mean((1, 2))
    return bool(error[0] > 1.5 * error[1:].max())


def _even_choice(points: Array, count: int) -> Array:
    """`count` of the points, each from the middle of an equal share of them."""
    if count == 1 or len(points) == 1:
        return points[[norm(points - points.mean(0)).argmin()] * count]
    points, half = points[points[:, points.var(0).argmax()].argsort()], count // 2
    cut = max(len(points) * half // count, 1)
    return np.vstack([_even_choice(points[:cut], half), _even_choice(points[cut:], count - half)])


def _spread(
    groups: list[Array],
    targets: list[Array],
    bound: Mask,
    walls: Walls,
    limits: SafetyLimits,
    rng: np.random.Generator,
) -> Array:
    """Push goals apart and off the walls. Those that are `bound` to their group's target stay
    within a rim round it that slowly widens.
    """
    radius, body, sizes = limits.radius, Body(limits.radius, limits.radius), list(map(len, groups))
    trees = [KDTree(target) for target in targets]
    gaps = [np.median(t.query(t.data, 2)[0][:, 1]) if t.n > 1 else 0.0 for t in trees]
    x, grain = np.vstack(groups), np.repeat(gaps, sizes)

    def towards_target(x: Array) -> tuple[Array, Array]:
        parts = zip(trees, np.split(x, np.cumsum(sizes)[:-1]), strict=True)
        nearest = np.vstack([tree.data[tree.query(part)[1]] for tree, part in parts])
        return norm(nearest - x) * bound, nearest

    off, nearest = towards_target(x)
    astray = (off > radius + 4 * grain) | (walls.room(x) < 0.5 * radius)
    x = np.where(astray[:, None], nearest, x)
    i, _ = close_pairs(x, 1e-3 * radius)
    x[i] += 0.1 * radius * rng.standard_normal(x[i].shape)  # equal points have no way apart

    velocity, roomy, enough = np.zeros_like(x), body.spacing + 0.04 * radius, body.spacing
    for done in range(_ROUNDS):
        x[:, -1] = np.maximum(x[:, -1], limits.floor)
        i, j = close_pairs(limits.squashed(x), roomy)
        offset = limits.squashed(x[i] - x[j])
        distance = norm(offset)
        room, normal = walls.probe(x)
        off, nearest = towards_target(x)
        if (distance >= enough).all() and (room >= min(body.margin, 1.1 * radius)).all():
            break
        push = unit(offset) * (roomy - distance)[:, None]
        force = normal * np.maximum(1.02 * body.margin - room, 0)[:, None] * 2
        np.add.at(force, i, push)
        np.add.at(force, j, -push)
        spring = np.maximum(off - grain - _SPILL * radius * min(done / _WIDENING, 1), 0)
        force += unit(nearest - x) * spring[:, None]
        velocity = capped(_MOMENTUM * velocity + 0.3 * force, 0.4 * radius)
        x = x + velocity
    x[:, -1] = np.maximum(x[:, -1], limits.floor)
    fits = (distance > 2.02 * radius).all() and (room > 1.01 * radius).all()
    if not fits or (off > _SPILL * radius + 4 * grain).any():
        raise _too_small(len(x), radius)
    return x
