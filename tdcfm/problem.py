"""What is to be solved: mathematics only, with no solver settings."""

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.geometry.shape import Union
from tdcfm.interactions.base import Interaction, ReversedInteraction, Sum
from tdcfm.interactions.obstacle import Obstacle
from tdcfm.marginals import Marginal, as_marginal
from tdcfm.sde import Brownian, Clock, Dynamics, LinearSchedule, integrate
from tdcfm.sde.dynamics import ReversedDynamics
from tdcfm.support.checks import MAX_DIM, MAX_STEPS, as_count, as_positive, checked_output, settle
from tdcfm.support.randomness import seeded

MOST_IN_WALLS = 0.1  # of an end; a smaller share is cut off


@dataclass(frozen=True, eq=False)
class Problem:
    """Carry `source` to `target` along dX = (f + sigma Z) dt + sigma dW at the least
    E integral of |Z|^2 / 2 + F.

    Each end is a `tdcfm.gaussian`, any torch distribution or an (n, d) array of samples.
    `interaction` gives F, and `dynamics` gives f and sigma. `steps=None` lets the solver choose.

    >>> from tdcfm import gaussian
    >>> Problem(gaussian([0, 0]), gaussian([5, 0]), horizon=2.0).dim
    2
    """

    source: Any
    target: Any
    interaction: Interaction | None = None
    dynamics: Dynamics = field(default_factory=Brownian)
    horizon: float = 1.0
    steps: int | None = None

    def __post_init__(self) -> None:
        settle(self, source=as_marginal(self.source, "source"))
        settle(self, target=as_marginal(self.target, "target"))
        settle(self, horizon=as_positive(self.horizon, "horizon"))
        if self.steps is not None:
            settle(self, steps=as_count(self.steps, "steps", least=2, most=MAX_STEPS))
        if not isinstance(self.interaction, Interaction | None):
            raise ValueError(
                "interaction must come from tdcfm.interactions: wrap a shape in Obstacle and a "
                "function in StateCost, and join several with +"
            )
        if not isinstance(self.dynamics, Dynamics):
            raise ValueError("dynamics must be a Dynamics, such as tdcfm.sde.Brownian(sigma=1.0)")
        sigma = self.dynamics.sigma
        if isinstance(sigma, LinearSchedule) and sigma.horizon is None:
            settle(self, dynamics=copy.copy(self.dynamics))
            settle(self.dynamics, sigma=replace(sigma, horizon=self.horizon))
        self._check_dimensions()
        self.clock(2)
        with seeded(0), torch.no_grad():
            self._check_end(self.source, "source", 0.0)
            self._check_end(self.target, "target", self.horizon)

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return int(self.source.dim)

    @cached_property
    def obstacles(self) -> tuple[Obstacle, ...]:
        """The obstacles, each with its full weight. Those alike but for shape are joined."""
        joined: dict[tuple[Any, ...], list[Obstacle]] = {}
        for weight, term in self._terms:
            if not isinstance(term, Obstacle):
                continue
            if term.weight is None and weight < 0:
                raise ValueError("an Obstacle to keep out of cannot have a negative factor")
            term = replace(term, weight=term.weight and term.weight * weight)
            # Where soft obstacles overlap their costs add, so they stay apart.
            apart = None if term.is_wall(self.horizon) else len(joined)
            key = (term.weight, term.clearance, id(term.motion), apart)
            joined.setdefault(key, []).append(term)
        return tuple(
            replace(alike[0], shape=Union(tuple(o.shape for o in alike))) if alike[1:] else alike[0]
            for alike in joined.values()
        )

    @cached_property
    def walls(self) -> tuple[Obstacle, ...]:
        """The obstacles that are in effect impassable."""
        return tuple(obstacle for obstacle in self.obstacles if obstacle.is_wall(self.horizon))

    @cached_property
    def fields(self) -> Sum:
        """Every term of F but the obstacles."""
        return Sum()._sum([pair for pair in self._terms if not isinstance(pair[1], Obstacle)])

    @property
    def uses_population(self) -> bool:
        """Whether agents react to each other."""
        return self.dynamics.uses_population or any(t.uses_population for t in self.fields.parts)

    def field_cost(self, t: float, x: Tensor, population: Any) -> Tensor:
        """F (n,) without the obstacles."""
        return self.fields.cost(t, x, population)

    def base_drift(self, t: float, x: Tensor, population: Any) -> Tensor:
        """f (n, d), checked."""
        drift = self.dynamics.drift(t, x, population)
        return checked_output(drift, x.shape, x, f"the drift of {type(self.dynamics).__name__}")

    def clock(self, steps: int) -> Clock:
        """The horizon in equal steps."""
        return Clock.of(self.dynamics.noise, self.horizon, steps)

    def draw(self, end: Marginal, n: int) -> Tensor:
        """n points of `self.source` or `self.target` that are not inside a wall."""
        t = 0.0 if end is self.source else self.horizon
        points = end.sample(n)
        redraw = self.blocked(t, points).nonzero()[:, 0]
        while len(redraw):
            points[redraw] = end.sample(len(redraw))
            redraw = redraw[self.blocked(t, points[redraw])]
        return points

    def blocked(self, t: float, x: Tensor) -> Tensor:
        """Whether each point (n, d) is inside a wall's own shape."""
        inside = torch.zeros(len(x), dtype=torch.bool, device=x.device)
        for wall in self.walls:
            inside |= wall.shape.contains(wall.local(t, x.to(self._shape_dtype)))
        return inside

    def left_alone(self, n: int = 2000, seed: int = 0) -> Tensor:
        """Where n agents (n, d) end up if nobody steers them."""
        with seeded(seed):
            starts, clock = self.draw(self.source, n).float(), self.clock(self.steps or 100)
            return integrate(
                lambda t, x: self.base_drift(t, x, Population(x)),
                starts,
                clock,
                True,
                [self.horizon],
            )[0]

    def reversed(self) -> "Problem":
        """The journey from target to source, on the clock s = horizon - t."""
        terms = [(weight, _reverse(term, self.horizon)) for weight, term in self._terms]
        dynamics = self.dynamics
        if isinstance(dynamics, ReversedDynamics):
            dynamics = dynamics.forward
        elif dynamics.has_drift or callable(dynamics.sigma):
            dynamics = ReversedDynamics(dynamics, self.horizon)
        interaction = Sum()._sum(terms) if terms else None
        return Problem(self.target, self.source, interaction, dynamics, self.horizon, self.steps)

    @cached_property
    def dtype(self) -> torch.dtype:
        """float32, unless the problem's numbers or the user's functions need float64."""
        with seeded(0), torch.no_grad():
            ends = torch.cat([self.source.sample(64), self.target.sample(64)])
            if ends.abs().max() > 1e4 * min(self.clock(self.steps or 100).variance) ** 0.5:
                return torch.float64
            try:
                self._try_terms(0.0, ends.float())
            except RuntimeError:  # a user's function multiplies x by a float64 matrix
                return torch.float64
        return torch.float32

    @cached_property
    def _shape_dtype(self) -> torch.dtype:
        try:
            for wall in self.walls:
                wall.shape.distance(torch.zeros(1, self.dim, dtype=torch.float64))
        except RuntimeError:  # a user's function multiplies x by a float32 matrix
            return torch.float32
        return torch.float64

    @property
    def _terms(self) -> list[tuple[float, Any]]:
        return self.interaction.terms() if self.interaction else []

    def _check_dimensions(self) -> None:
        as_count(self.dim, "the dimension", most=MAX_DIM)
        if self.target.dim != self.dim:
            raise ValueError(
                f"the source has dimension {self.dim} and the target {self.target.dim}; "
                "give both ends the same coordinates"
            )
        for obstacle in self.obstacles:
            if obstacle.shape.dim not in (None, self.dim):
                raise ValueError(
                    f"an obstacle has dimension {obstacle.shape.dim} and the ends {self.dim}; "
                    "give them the same coordinates"
                )

    def _check_end(self, end: Marginal, name: str, t: float) -> None:
        points = end.sample(512)
        if not points.isfinite().all():
            raise ValueError(f"the {name} draws NaN or infinite samples; check its parameters")
        self._try_terms(t, points.to(self.dtype))
        share = float(self.blocked(t, points).double().mean())
        if share > MOST_IN_WALLS:
            raise ValueError(
                f"{share:.0%} of the {name} lies inside a wall; move one of them, or give the "
                "obstacle a small weight so that it can be entered"
            )

    def _try_terms(self, t: float, points: Tensor) -> None:
        crowd = Population(points[len(points) // 2 :])
        points = points[: len(points) // 2]
        self.field_cost(t, points, crowd)
        self.base_drift(t, points, crowd)
        for obstacle in self.obstacles:
            obstacle.distance_and_normal(t, points)


def _reverse(term: Interaction, horizon: float) -> Interaction:
    if isinstance(term, Obstacle):
        return term.reversed(horizon)
    if isinstance(term, ReversedInteraction):
        return term.forward
    return ReversedInteraction(term, horizon)
