"""What one bridge tells of the next: a start, the nodes worth computing, a larger box."""

import itertools
import math
from dataclasses import replace

import numpy as np

from tdcfm.solvers.grid.bridge import Bridge, Guess
from tdcfm.solvers.grid.chain import Chain, Steps
from tdcfm.solvers.grid.diffusion import Diffusion, padded
from tdcfm.solvers.grid.ends import TAIL, bulk
from tdcfm.solvers.grid.iteration import Tell, balance
from tdcfm.solvers.grid.layout import Layout
from tdcfm.solvers.grid.mesh import Array, alive
from tdcfm.solvers.grid.survey import Survey

_THIN = 20.0  # nats below the peak, from where the crowd is left out
_WORTH_NARROWING = 1e6  # nodes times instants
_SPELLS = 12  # runs of steps that share their nodes
_MOST_TRIES = 3  # the last of them on all the nodes
_NOTICEABLE = 1e-3  # of the crowd


def first_guess(chain: Chain, earlier: Bridge | None) -> Guess:
    """What the bridge of an earlier layout suggests."""
    layout, reacts = chain.layout, chain.reacts
    field = chain.blank_field() if reacts else chain.fixed_field
    if earlier is None:
        return Guess(np.zeros(chain.mesh.size), field)
    before = earlier.chain.layout
    nodes, weights = earlier.chain.domain.around(chain.mesh.points.numpy())
    cooling = before.temperature / layout.temperature
    y = _cooled(earlier, cooling)
    y = y[before.mesh.nearest_of(alive(y))]
    if reacts and field is not None and earlier.field is not None:
        weights = weights.astype(np.float32)
        for k, t in enumerate(layout.times[:-1]):
            rates = sum(
                earlier.field[j] * (share / _units(before, j, field.shape[1]))
                for j, share in before.between(t, 1, before.steps - 1)
            )
            field[k] = (np.take(rates, nodes, 1) * weights).sum(1) * _units(
                layout, k, len(field[k])
            )
        field[-1, 0] = (earlier.field[-1, 0, nodes] * weights).sum(0) * cooling
    return Guess((y[nodes] * weights).sum(0), field)


def _cooled(earlier: Bridge, factor: float) -> Array:
    """Y at the first instant, for noise of `factor` times less variance.

    Y is a potential over that variance, plus half the log of the source as the noise blurs it.
    """
    if factor == 1:
        return earlier.first_y
    chain, blurred = earlier.chain, padded(earlier.chain.ends[0])
    width = max(math.sqrt(sum(chain.layout.variance)) / 2 / chain.mesh.spacing, 1.0)
    diffusion = Diffusion(chain.mesh, chain.domain.open, math.ceil(6 * width))
    for axis in range(chain.mesh.dim):
        blurred = diffusion.along(axis, blurred, width)
    half = np.maximum(blurred[:-2], blurred[:-2].max() - 2 * TAIL) / 2
    return factor * (earlier.first_y - half) + half


def _units(layout: Layout, k: int, channels: int) -> Array:
    """What a cost of 1 and a drift of 1 come to in a field."""
    move = (layout.times[k + 1] - layout.times[k]) / math.sqrt(layout.variance[k])
    return np.array([layout.spans[k] / layout.temperature] + [move] * (channels - 1), np.float32)[
        :, None
    ]


def balanced(
    chain: Chain, guess: Guess, earlier: Bridge | None, tolerance: float, tell: Tell
) -> Bridge:
    """Iterate only where the crowd is; the sweeps over all nodes then show if that was enough."""
    y, field = guess
    for tries in range(_MOST_TRIES, 0, -1):
        steps = _near(chain, earlier) if earlier and tries > 1 else None
        earlier = bridge = Bridge.of(chain, balance(chain, y, field, steps, tolerance, tell), field)
        if bridge.miss < 2 * tolerance:
            break
        y = bridge.first_y
    return bridge


def _near(chain: Chain, earlier: Bridge) -> Steps | None:
    """Steps that leave out the nodes where `earlier` has next to nobody at the time, if it pays."""
    from scipy.ndimage import maximum_filter

    layout, before = chain.layout, earlier.chain.layout
    if chain.moving or chain.mesh.dim == 1 or layout.work < _WORTH_NARROWING:
        return None
    nearest = earlier.chain.domain.nearest_open[before.mesh.closest(chain.mesh.points.numpy())]
    cuts = np.linspace(0, layout.steps, min(_SPELLS, layout.steps) + 1).astype(int).tolist()
    diffusions = []
    for a, b in itertools.pairwise(cuts):
        first, last = before.between(layout.times[a])[0][0], before.between(layout.times[b])[-1][0]
        masses = (earlier.free_log_mass(k) for k in range(first, last + 1))
        used = np.any([mass > mass.max() - _THIN for mass in masses], 0)
        used = maximum_filter(used.reshape(before.mesh.shape), 3).ravel()[nearest]
        for end, is_now in zip(chain.ends, (a == 0, b == layout.steps), strict=True):
            used |= is_now and alive(bulk(end))
        diffusions += [chain.diffusion(used & chain.domain.open)] * (b - a)
    return diffusions.__getitem__


def outgrown(bridge: Bridge, survey: Survey) -> Survey | None:
    """A more generous survey, if the crowd presses on the box or moves as fast as it can."""
    chain, layout, mesh = bridge.chain, bridge.chain.layout, bridge.chain.mesh
    band = max(round(min(survey.pad, 2 * math.sqrt(survey.variance)) / 2 / mesh.spacing), 2)
    pressure, hurried = np.zeros((2, mesh.dim)), 0.0
    free = [] if chain.problem.constraints[1].is_hard else [layout.steps]
    for k in np.linspace(1, layout.steps - 2, 7).astype(int).clip(0).tolist() + free:
        mass = bridge.mass(k)
        for axis in range(mesh.dim):
            lines, opened = (
                np.moveaxis(a.reshape(mesh.shape), axis, 0) for a in (mass, chain.domain.open)
            )
            sides = (lines[:band] * opened[0]).sum(), (lines[-band:] * opened[-1]).sum()
            pressure[:, axis] = np.maximum(pressure[:, axis], sides)
        if k in free:
            break
        width = chain.widths[k]
        move = mesh.gradient(bridge.y[k]) * (width**2 * mesh.spacing)
        if bridge.field is not None and bridge.field.shape[1] > 1:
            move += bridge.field[k, 1:] * width
        hurried = max(hurried, mass @ (np.abs(move).max(0) + 3.5 * width > layout.reach))
    if max(pressure.max(), hurried / 5) < _NOTICEABLE:
        return None
    growth = (pressure > _NOTICEABLE / 4) * np.maximum(pressure, 0.3)
    lower, higher = growth * (survey.high - survey.low)
    length = survey.length
    if hurried > 5 * _NOTICEABLE:
        length = 1.5 * length + 2 * layout.noise * layout.steps
    return replace(survey, low=survey.low - lower, high=survey.high + higher, length=length)
