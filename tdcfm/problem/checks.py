"""Early errors for a problem whose parts do not fit together."""

import warnings
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import pad

from tdcfm.marginals import Samples
from tdcfm.marginals.constraint import Constraint, coordinates, name_row
from tdcfm.support.checks import MAX_DIM, as_count
from tdcfm.support.randomness import seeded

if TYPE_CHECKING:
    from tdcfm.problem.problem import Problem

MOST_IN_WALLS = 0.1  # of a density; a smaller share is cut off
WAYS_OUT = "move it, or give the obstacle a small weight so that it can be entered"


def check_dimensions(problem: Problem) -> None:
    """The ends, the shapes and sigma must all describe one space."""
    dim, positions, dynamics = problem.dim, problem.positions, problem.dynamics
    as_count(dim, "the dimension", most=MAX_DIM)
    for end in problem.marginals:
        if end.marginal.dim in (dim, positions):
            continue
        if dynamics.positions:
            raise ValueError(
                f"the {end.name} has dimension {end.marginal.dim}; give it {positions} coordinates "
                f"for positions alone, or {dim} for positions and then velocities"
            )
        raise ValueError(
            f"the source has dimension {dim} and the {end.name} {end.marginal.dim}; "
            "give them the same coordinates"
        )
    for obstacle in problem.spatial_obstacles:
        if obstacle.shape.dim not in (None, positions):
            raise ValueError(
                f"an obstacle has dimension {obstacle.shape.dim} and the ends {positions}; "
                "give them the same coordinates"
            )
    sigma = torch.as_tensor(1.0 if callable(dynamics.sigma) else dynamics.sigma)
    if sigma.numel() > 1 and len(sigma) != positions:
        raise ValueError(
            f"sigma has {len(sigma)} rows and the ends {positions} coordinates; give it one number "
            "or one row for each"
        )


@seeded(0)
@torch.no_grad()
def check_problem(problem: Problem) -> None:
    """Try the functions at every end, the ends on the walls, and the control on every direction."""
    try:
        for end in problem.marginals:
            _check_end(problem, end)
        problem.try_terms(problem.constraints[-1], problem.probes(64).to(problem.dtype))
    except (RuntimeError, IndexError) as error:
        if problem.positions == problem.dim:
            raise
        raise ValueError(
            f"a function of the problem failed ({error}). With momentum, a TerminalCost gets "
            f"{problem.dim} coordinates, positions and then velocities; a StateCost gets the "
            f"{problem.positions} positions, unless it has sees_velocities=True"
        ) from error
    mixing = problem.dynamics.mixing
    if mixing is None or mixing.shape[1] == problem.dim:
        return
    if (direction := problem.affine_drift.unreached(mixing)) is not None:
        raise ValueError(
            "the target cannot be reached: no control moves an agent along "
            f"{coordinates(direction.round(decimals=3) + 0.0)}, since sigma has no part there and "
            "the drift carries none there; give sigma a column in that direction, or drop it"
        )


def name_blocked(problem: Problem, t: float, points: Tensor, name: str) -> str | None:
    """Words for the first of the points (n, d) that is inside a wall, if any is."""
    rows = problem.blocked(t, points).nonzero()[:, 0].tolist()
    if not rows:
        return None
    others = f" (and {len(rows) - 1:,} more after it)" if rows[1:] else ""
    return f"{name_row(points, rows[0], name)} lies inside a wall or outside the map{others}"


def _check_end(problem: Problem, end: Constraint) -> None:
    t, marginal, name = end.time, end.marginal, end.name
    points = marginal.sample(512)
    if not points.isfinite().all():
        raise ValueError(f"the {name} draws NaN or infinite samples; check its parameters")
    problem.try_terms(end, pad(points, (0, problem.dim - marginal.dim)).to(problem.dtype))
    given = end.end.points if problem.walls and isinstance(end.end, Samples) else points[:0]
    if len(given) and end.atoms:
        problem.refuse_blocked(t, given, name)
    most = MOST_IN_WALLS if end.is_hard else 1 - MOST_IN_WALLS  # the crowd pays for the rest
    if (share := float(problem.blocked(t, points).double().mean())) > most:
        raise ValueError(f"{share:.0%} of the {name} lies inside a wall; {WAYS_OUT}")
    if len(given) and (fault := name_blocked(problem, t, given, name)):
        warnings.warn(f"{fault}; samples of a density are cut off at walls", stacklevel=7)
