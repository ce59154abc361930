"""What is to be solved: mathematics only, with no solver settings."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.interactions.base import Interaction, Sum
from tdcfm.interactions.free_space import FreeSpace, joined
from tdcfm.interactions.mirror import mirrored
from tdcfm.interactions.motion import steps_to_follow
from tdcfm.interactions.obstacle import Obstacle, is_plain_obstacle
from tdcfm.marginals import Samples, as_marginal
from tdcfm.marginals.constraint import Constraint, as_waypoints, name_row
from tdcfm.sde import Brownian, Clock, Dynamics, LinearSchedule, integrate
from tdcfm.support.checks import MAX_DIM, MAX_STEPS, as_count, as_positive, checked_output, settle
from tdcfm.support.randomness import seeded
from tdcfm.support.times import Time, at_times

MOST_IN_WALLS = 0.1  # of a density; a smaller share is cut off
_WAYS_OUT = "move it, or give the obstacle a small weight so that it can be entered"


@dataclass(frozen=True, eq=False)
class Problem:
    """Carry `source` to `target` along dX = (f + sigma Z) dt + sigma dW at the least
    E integral of |Z|^2 / 2 + F.

    Each end is a `tdcfm.gaussian`, any torch distribution or an (n, d) array of samples.
    `interaction` gives F, and `dynamics` gives f and sigma. `steps=None` lets the solver choose.
    `waypoints` maps times inside the horizon to marginals that the crowd must pass through.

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
    waypoints: Mapping[float, Any] | None = None

    def __post_init__(self) -> None:
        self._settle()
        with seeded(0), torch.no_grad():
            for constraint in self.constraints:
                self._check(constraint)

    @classmethod
    def restored(cls, **fields: Any) -> "Problem":
        """A problem whose marginals were tried on its costs and walls when it was first stated."""
        problem = cls.__new__(cls)
        settle(problem, **fields)
        problem._settle()
        return problem

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return int(self.source.dim)

    @cached_property
    def constraints(self) -> tuple[Constraint, ...]:
        """The source, the waypoints and the target, in order of time."""
        waypoints = (self.waypoints or {}).items()
        return (
            Constraint(0.0, self.source, "source"),
            *(Constraint(t, marginal, f"waypoint at t = {t:g}") for t, marginal in waypoints),
            Constraint(self.horizon, self.target, "target"),
        )

    @cached_property
    def obstacles(self) -> tuple[Obstacle, ...]:
        """The obstacles, hard and soft, each with its full weight."""
        return joined([pair for pair in self.terms if is_plain_obstacle(pair[1])], self.horizon)

    @cached_property
    def walls(self) -> tuple[Obstacle, ...]:
        """The obstacles that are in effect impassable."""
        return tuple(obstacle for obstacle in self.obstacles if obstacle.is_wall(self.horizon))

    @cached_property
    def soft_obstacles(self) -> tuple[Obstacle, ...]:
        """The obstacles that agents may pay to cross."""
        return tuple(obstacle for obstacle in self.obstacles if obstacle not in self.walls)

    @cached_property
    def free_space(self) -> FreeSpace:
        """The space between the walls."""
        return FreeSpace(self.walls)

    @property
    def terms(self) -> list[tuple[float, Any]]:
        """Every term of F, with its factor."""
        return self.interaction.terms() if self.interaction else []

    @cached_property
    def fields(self) -> Sum:
        """Every term of F but the obstacles."""
        return Sum.of([pair for pair in self.terms if not is_plain_obstacle(pair[1])])

    @property
    def uses_population(self) -> bool:
        """Whether agents react to each other."""
        return self.dynamics.uses_population or any(t.uses_population for t in self.fields.parts)

    @property
    def is_free(self) -> bool:
        """Whether agents are Brownian and pay nothing but their effort."""
        return not (self.terms or self.dynamics.has_drift)

    @property
    def has_only_walls(self) -> bool:
        """Whether agents are Brownian and free but for walls, so that shortest routes are best."""
        return not (self.fields.parts or self.soft_obstacles or self.dynamics.has_drift)

    @cached_property
    def steps_for_motion(self) -> int:
        """The fewest steps that follow every moving obstacle; 1 if none moves."""
        noise = sum(self.clock(1).variance)
        return max((steps_to_follow(o, self.horizon, noise) for o in self.obstacles), default=1)

    @cached_property
    def dtype(self) -> torch.dtype:
        """float32, unless the problem's numbers or the user's functions need float64."""
        with seeded(0), torch.no_grad():
            ends = torch.cat([each.marginal.sample(64) for each in self.constraints])
            if ends.abs().max() > 1e4 * min(self.clock(self.steps or 100).variance) ** 0.5:
                return torch.float64
            try:
                self._try_terms(0.0, ends.float())
            except RuntimeError:  # a user's function multiplies x by a float64 matrix
                return torch.float64
        return torch.float32

    def field_cost(self, t: Time, x: Tensor, population: Any) -> Tensor:
        """F without the obstacles: (n,) at one time, or (b, m) at times (b,) and x (b, m, d)."""
        return self.fields.cost(t, x, population)

    def base_drift(self, t: Time, x: Tensor, population: Any) -> Tensor:
        """f, checked: (n, d) at one time, or (b, m, d) at times (b,)."""
        drift = at_times(self.dynamics.drift, t, x, population)
        return checked_output(drift, x.shape, x, f"the drift of {type(self.dynamics).__name__}")

    def clock(self, steps: int) -> Clock:
        """The horizon in equal steps."""
        return Clock.of(self.dynamics.noise, self.horizon, steps)

    def draw(self, end: Constraint, n: int) -> Tensor:
        """n points of one of the `constraints` that are not inside a wall."""
        points = end.marginal.sample(n)
        redraw = self.blocked(end.time, points).nonzero()[:, 0]
        while len(redraw):
            points[redraw] = end.marginal.sample(len(redraw))
            redraw = redraw[self.blocked(end.time, points[redraw])]
        return points

    def blocked(self, t: Time, x: Tensor) -> Tensor:
        """`free_space.blocked`, in as many digits as the user's shapes can take."""
        return self.free_space.blocked(t, x.to(self._shape_dtype))

    def refuse_blocked(self, t: float, points: Tensor, name: str) -> None:
        """Raise a ValueError that names the first of the points (n, d) that is inside a wall."""
        if fault := self._name_blocked(t, points, name):
            raise ValueError(f"{fault}; {_WAYS_OUT}")

    def left_alone(self, n: int = 2000, seed: int = 0) -> Tensor:
        """Where n agents (n, d) end up if nobody steers them."""
        with seeded(seed):
            starts = self.draw(self.constraints[0], n).to(self.dtype)
            return integrate(
                lambda t, x: self.base_drift(t, x, Population(x)),
                starts,
                self.clock(self.steps or 100),
                times=[self.horizon],
            )[0]

    def reversed(self) -> "Problem":
        """The journey from target to source, on the clock s = horizon - t."""
        interaction, dynamics = mirrored(self.interaction, self.dynamics, self.horizon)
        waypoints = {self.horizon - t: end for t, end in (self.waypoints or {}).items()}
        ends = {"source": self.target, "target": self.source, "waypoints": waypoints}
        parts = {"interaction": interaction, "dynamics": dynamics}
        return Problem.restored(**ends, **parts, horizon=self.horizon, steps=self.steps)

    @cached_property
    def legs(self) -> tuple["Problem", ...]:
        """The problems between each constraint and the next, each on a clock that starts at 0.

        The state is Markov and a waypoint fixes its whole law, so the legs are independent.
        """
        if not self.waypoints:
            return (self,)
        return tuple(self._leg(start, end) for start, end in pairwise(self.constraints))

    def _leg(self, start: Constraint, end: Constraint) -> "Problem":
        span, steps = end.time - start.time, self.steps
        interaction, dynamics = self.interaction, self.dynamics
        for mirror in (end.time, span) if start.time else ():  # two reflections make a shift
            interaction, dynamics = mirrored(interaction, dynamics, mirror)
        if steps:
            first, last = (round(steps * each.time / self.horizon) for each in (start, end))
            steps = max(last - first, 2)
        ends = {"source": start.marginal, "target": end.marginal}
        parts = {"interaction": interaction, "dynamics": dynamics}
        leg = Problem.restored(**ends, **parts, horizon=span, steps=steps)
        settle(leg, constraints=(start._replace(time=0.0), end._replace(time=span)))
        return leg

    def _name_blocked(self, t: float, points: Tensor, name: str) -> str | None:
        rows = self.blocked(t, points).nonzero()[:, 0].tolist()
        if not rows:
            return None
        others = f" (and {len(rows) - 1:,} more after it)" if rows[1:] else ""
        return f"{name_row(points, rows[0], name)} lies inside a wall or outside the map{others}"

    @cached_property
    def _shape_dtype(self) -> torch.dtype:
        try:
            for wall in self.walls:
                wall.shape.distance(torch.zeros(1, self.dim, dtype=torch.float64, device="cpu"))
        except RuntimeError:  # a user's function multiplies x by a float32 matrix
            return torch.float32
        return torch.float64

    def _settle(self) -> None:
        """Convert the fields, and check all that needs no samples."""
        settle(self, source=as_marginal(self.source, "source"))
        settle(self, target=as_marginal(self.target, "target"))
        settle(self, horizon=as_positive(self.horizon, "horizon"))
        settle(self, waypoints=as_waypoints(self.waypoints, self.horizon))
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

    def _check_dimensions(self) -> None:
        as_count(self.dim, "the dimension", most=MAX_DIM)
        for _, marginal, name in self.constraints:
            if marginal.dim != self.dim:
                raise ValueError(
                    f"the source has dimension {self.dim} and the {name} {marginal.dim}; "
                    "give them the same coordinates"
                )
        for obstacle in self.obstacles:
            if obstacle.shape.dim not in (None, self.dim):
                raise ValueError(
                    f"an obstacle has dimension {obstacle.shape.dim} and the ends {self.dim}; "
                    "give them the same coordinates"
                )

    def _check(self, constraint: Constraint) -> None:
        t, marginal, name = constraint
        points = marginal.sample(512)
        if not points.isfinite().all():
            raise ValueError(f"the {name} draws NaN or infinite samples; check its parameters")
        self._try_terms(t, points.to(self.dtype))
        given = marginal.points if self.walls and isinstance(marginal, Samples) else points[:0]
        if len(given) and constraint.atoms:
            self.refuse_blocked(t, given, name)
        if (share := float(self.blocked(t, points).double().mean())) > MOST_IN_WALLS:
            raise ValueError(f"{share:.0%} of the {name} lies inside a wall; {_WAYS_OUT}")
        if len(given) and (fault := self._name_blocked(t, given, name)):
            warnings.warn(f"{fault}; samples of a density are cut off at walls", stacklevel=4)

    def _try_terms(self, t: float, points: Tensor) -> None:
        crowd = Population(points[len(points) // 2 :])
        points = points[: len(points) // 2]
        self.field_cost(t, points, crowd)
        self.base_drift(t, points, crowd)
        for obstacle in self.obstacles:
            obstacle.distance_and_normal(t, points)
