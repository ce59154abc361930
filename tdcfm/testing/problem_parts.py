"""The contracts of dynamics, interactions and terminal costs."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Population, Surrounded
from tdcfm.interactions import Interaction
from tdcfm.interactions.obstacle import is_plain_obstacle
from tdcfm.marginals import TerminalCost
from tdcfm.sde import Clock, Dynamics
from tdcfm.support.times import at_times
from tdcfm.testing.promises import close, expect, expect_array, expect_pointwise

TIMES = (0.0, 0.4, 1.0)
POINTS, PARTICLES = 96, 512


def check_dynamics(dynamics: Dynamics, dim: int) -> None:
    """Positive noise, and a drift (n, d) that is zero, or begins with velocities, if it says so."""
    Clock.of(dynamics.noise, 1.0, 1)
    mixing, positions = dynamics.mixing, dynamics.positions
    dim = 2 * positions if positions else dim if mixing is None else len(mixing)
    if mixing is not None:
        expect_array(mixing, (dim, mixing.shape[-1]), "mixing")
        expect(torch.linalg.matrix_rank(mixing) == mixing.shape[1], "mixing must have full rank")
    x, drift = _check_field(dynamics.drift, dynamics.uses_population, dim, (dim,), "the drift")
    expect(dynamics.has_drift or not drift.any(), "has_drift is False, but the drift is not zero")
    if positions:
        quiet = mixing is not None and not mixing[:positions].any()
        expect(quiet, "positions is set, so mixing must keep the noise off the positions")
        moves = close(drift[..., :positions], x[..., positions:])
        expect(moves, "positions is set, so the drift must begin with the velocities")


def check_interaction(interaction: Interaction, dim: int) -> None:
    """Of each term: a cost (n,) whose gradient autograd gives, if it says so."""
    for _, term in interaction.terms():
        field = partial(_distance, term) if is_plain_obstacle(term) else term.cost
        _check_field(field, term.uses_population, dim, (), "the cost")
        if term.smooth:
            x, crowd = _points(term.cost, dim)
            _check_smooth(term, x[1], crowd[1])


def check_terminal_cost(end: TerminalCost, dim: int) -> None:
    """A cost (n,) for each agent by itself."""
    _check_field(lambda t, x, crowd: end.cost(x, crowd), True, dim, (), "the terminal cost")


def _distance(obstacle: Any, t: Any, x: Tensor, population: Any) -> Tensor:
    """What solvers read of an obstacle, whose cost may be infinite."""
    return obstacle.distance_and_normal(t, x)[0]


def _points(field: Callable[..., Any], dim: int) -> tuple[Tensor, Population]:
    """Points and a crowd at each of the times, in float64 if the field refuses float32."""
    x, particles = torch.randn(len(TIMES), POINTS + PARTICLES, dim, dtype=torch.float32).split(
        [POINTS, PARTICLES], 1
    )
    with suppress(RuntimeError):
        field(0.0, x[0].clone(), _in_a_game(particles[0]))
        return x, _in_a_game(particles)
    return x.double(), _in_a_game(particles.double())


def _in_a_game(particles: Tensor) -> Population:
    """A crowd, beside which a group of any name has another."""
    others = Population(particles + 0.5)
    return Surrounded(Population(particles), lambda name: others)


def _check_field(
    field: Callable[..., Any], uses_population: bool, dim: int, shape: tuple[int, ...], name: str
) -> tuple[Tensor, Tensor]:
    """The points that the field was tried at, and its values there."""
    x, crowd = _points(field, dim)

    def at(k: int, population: Any, x: Tensor) -> Any:
        return field(TIMES[k], x, population)

    instants = range(len(TIMES))
    each = [
        expect_pointwise(partial(at, k, crowd[k]), x[k], (POINTS, *shape), name) for k in instants
    ]
    together = at_times(field, torch.tensor(TIMES, dtype=torch.float64), x, crowd)
    expect_array(together, (len(TIMES), POINTS, *shape), f"{name} at a tensor of times")
    expect(close(together, torch.stack(each)), f"{name} differs when it is given a tensor of times")
    if not uses_population:
        try:
            at(1, None, x[1])
        except (AttributeError, TypeError) as error:
            raise AssertionError(f"uses_population is False, but {name} reads it") from error
    return x, together


def _check_smooth(term: Interaction, x: Tensor, crowd: Population) -> None:
    """Autograd's gradient, summed along short lines, must give the cost's change along them."""
    nodes = torch.linspace(0, 1, 65, dtype=x.dtype)[:, None, None]
    stride = torch.randn_like(x) / (2 * x.shape[1] ** 0.5)
    line = (x + nodes * stride).requires_grad_()
    values = torch.as_tensor(term.cost(TIMES[1], line.flatten(0, 1), crowd)).reshape(line.shape[:2])
    slope = torch.zeros_like(line)
    if values.requires_grad:
        (slope,) = torch.autograd.grad(values.sum(), line, materialize_grads=True)
    change = (values[-1] - values[0]).detach()
    missed = change - torch.trapezoid((slope * stride).sum(-1), nodes.flatten(), dim=0)
    expect(
        missed.abs().mean() <= 0.05 * change.abs().mean(),
        "smooth is True, but the cost jumps, or autograd cannot follow it",
    )
