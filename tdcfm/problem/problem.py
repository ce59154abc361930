"""What is to be solved: mathematics only, with no solver settings."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from tdcfm.density.population import Population, Surrounded
from tdcfm.density.timeline import Timeline
from tdcfm.interactions.base import Interaction, OnPositions, Sum
from tdcfm.interactions.free_space import FreeSpace, joined
from tdcfm.interactions.mirror import mirrored
from tdcfm.interactions.motion import steps_to_follow
from tdcfm.interactions.obstacle import Obstacle, is_plain_obstacle
from tdcfm.marginals import Marginal, Relaxed, TerminalCost
from tdcfm.marginals.constraint import Constraint, as_end, as_waypoints
from tdcfm.problem.checks import WAYS_OUT, check_dimensions, check_problem, name_blocked
from tdcfm.sde import Brownian, Clock, Dynamics, LinearSchedule, integrate
from tdcfm.sde.linear import AffineDrift
from tdcfm.support.checks import MAX_STEPS, as_count, as_positive, checked_output, settle
from tdcfm.support.randomness import seeded
from tdcfm.support.times import Time, at_times


@dataclass(frozen=True, eq=False)
class Problem:
    """Carry `source` to `target` along dX = (f + sigma Z) dt + sigma dW at the least
    E integral of |Z|^2 / 2 + F.

    Each end is a `tdcfm.gaussian`, any torch distribution or an (n, d) array of samples.
    `interaction` gives F, and `dynamics` gives f and sigma. `steps=None` lets the solver choose.
    `waypoints` maps times inside the horizon to marginals that the crowd must pass through.
    The target may be a `TerminalCost`, and it or a waypoint `Relaxed`. `others` is filled in by the
    solver: the crowds of a `Game`'s groups that this one takes as given, with None for its own.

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
    others: Mapping[str, Timeline | None] | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        self._settle()
        check_problem(self)

    @classmethod
    def restored(cls, **fields: Any) -> Problem:
        """A problem whose marginals were tried on its costs and walls when it was first stated."""
        problem = cls.__new__(cls)
        settle(problem, **fields)
        problem._settle()
        return problem

    @property
    def dim(self) -> int:
        """The number of coordinates of the state."""
        return self.positions * (2 if self.dynamics.positions else 1)

    @property
    def positions(self) -> int:
        """How many of those are positions: all, unless velocities follow."""
        return self.dynamics.positions or int(self.source.dim)

    @cached_property
    def constraints(self) -> tuple[Constraint, ...]:
        """The source, the waypoints and the target, in order of time."""
        waypoints = (self.waypoints or {}).items()
        return (
            Constraint(0.0, self.source, "source"),
            *(Constraint(t, marginal, f"waypoint at t = {t:g}") for t, marginal in waypoints),
            Constraint(self.horizon, self.target, "target"),
        )

    @property
    def marginals(self) -> tuple[Constraint, ...]:
        """The `constraints` that can be drawn from: all but a terminal cost."""
        return tuple(each for each in self.constraints if not isinstance(each.end, TerminalCost))

    @property
    def is_pinned(self) -> bool:
        """Whether every constraint gives the law of the whole state."""
        return all(each.held == self.dim for each in self.constraints)

    @cached_property
    def obstacles(self) -> tuple[Obstacle, ...]:
        """The obstacles, hard and soft, each with its full weight, for points of the state."""
        return tuple(each.on_states(self.dynamics.positions) for each in self.spatial_obstacles)

    @cached_property
    def spatial_obstacles(self) -> tuple[Obstacle, ...]:
        """The same, for positions."""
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
        return Sum.of([(w, self.on_states(t)) for w, t in self.terms if not is_plain_obstacle(t)])

    @property
    def uses_population(self) -> bool:
        """Whether F or f reads a crowd."""
        return self.dynamics.uses_population or any(t.uses_population for t in self.fields.parts)

    @cached_property
    def reacts_to(self) -> frozenset[str]:
        """The groups of a game that the costs or the drift name."""
        names: set[str] = set()
        with seeded(0), torch.no_grad():
            for end in self.constraints:
                self.try_terms(end, self.probes(64).to(self.dtype), names)
        return frozenset(names)

    @property
    def is_brownian(self) -> bool:
        """Whether the noise is alike along every axis."""
        return self.dynamics.mixing is None

    @cached_property
    def affine_drift(self) -> AffineDrift:
        """The part of f about which paths are Gaussian."""
        with seeded(0), torch.no_grad():
            x, mixing = self.probes(max(128, 2 * self.dim)), self.dynamics.mixing
            x = (x + 2 * x.std(0) * torch.randn_like(x)).to(self.dtype)
            crowd = Surrounded(Population(x[::2]), lambda name: None)
            mixing = torch.eye(self.dim, dtype=torch.float64) if mixing is None else mixing
            found = AffineDrift.fit(
                lambda t, x: self.base_drift(t, x, crowd), self.horizon, x, mixing
            )
        return found._replace(exact=found.exact and not self.dynamics.uses_population)

    @property
    def is_free(self) -> bool:
        """Whether agents are Brownian and pay nothing but their effort."""
        return self.is_brownian and not (self.terms or self.dynamics.has_drift)

    @property
    def is_gaussian(self) -> bool:
        """Whether sigma is a matrix, f is affine, and agents pay nothing but their effort."""
        return not (self.is_brownian or self.terms) and self.affine_drift.exact

    @property
    def has_only_walls(self) -> bool:
        """Whether agents are Brownian and free but for walls, so that shortest routes are best."""
        more = self.fields.parts or self.soft_obstacles or self.dynamics.has_drift
        return self.is_brownian and not more

    @cached_property
    def steps_for_motion(self) -> int:
        """The fewest steps that follow every moving obstacle; 1 if none moves."""
        noise = sum(self.clock(1).variance)
        return max((steps_to_follow(o, self.horizon, noise) for o in self.obstacles), default=1)

    @cached_property
    def dtype(self) -> torch.dtype:
        """float32, unless the problem's numbers or the user's functions need float64."""
        with seeded(0), torch.no_grad():
            ends = self.probes(64)
            if ends.abs().max() > 1e4 * min(self.clock(self.steps or 100).variance) ** 0.5:
                return torch.float64
            try:
                self.try_terms(self.constraints[-1], ends.float())
            except RuntimeError:  # a user's function multiplies x by a float64 matrix
                return torch.float64
        return torch.float32

    def field_cost(self, t: Time, x: Tensor, population: Any) -> Tensor:
        """F without the obstacles: (n,) at one time, or (b, m) at times (b,) and x (b, m, d)."""
        return self.fields.cost(t, x, self.surrounded(t, population))

    def base_drift(self, t: Time, x: Tensor, population: Any) -> Tensor:
        """f, checked: (n, d) at one time, or (b, m, d) at times (b,)."""
        drift = at_times(self.dynamics.drift, t, x, self.surrounded(t, population))
        return checked_output(drift, x.shape, x, f"the drift of {type(self.dynamics).__name__}")

    def end_cost(self, end: Constraint, x: Tensor, population: Any) -> Tensor:
        """What agents at points (n, d) pay (n,) to a constraint; nothing if it is hard."""
        if isinstance(end.end, Marginal):
            return torch.zeros_like(x[:, 0])
        return end.end.cost(x, self.surrounded(end.time, population))

    def surrounded(self, t: Time, population: Any) -> Any:
        """The agents' own crowd at time t, from which the `others` can be reached."""
        if (others := self.others) is None or isinstance(population, Surrounded):
            return population
        return Surrounded(population, lambda name: (crowd := others[name]) and crowd.at(t))

    def on_states(self, term: Interaction) -> Interaction:
        """A term of F, for points of the state."""
        positions = self.dynamics.positions
        if isinstance(term, Obstacle) and is_plain_obstacle(term):
            return term.on_states(positions)
        return term if positions is None or term.sees_velocities else OnPositions(term, positions)

    def probes(self, n: int) -> Tensor:
        """n states from each marginal, to try functions at. Velocities left open are made up."""
        states = []
        for each in self.marginals:
            x = each.marginal.sample(n)
            states.append(x if x.shape[1] == self.dim else torch.cat([x, self._jitter(x)], 1))
        x = torch.cat(states)
        return x + self._jitter(x) * (x.std(0) == 0)

    def try_terms(self, end: Constraint, points: Tensor, names: set[str] | None = None) -> None:
        """Call every function at an end's time, and note the `names` of groups asked for."""
        points, others = points.tensor_split(2)
        crowd = Surrounded(Population(others), (set() if names is None else names).add)
        self.field_cost(end.time, points, crowd)
        self.base_drift(end.time, points, crowd)
        if isinstance(end.end, TerminalCost):
            self.end_cost(end, points, crowd)
        for obstacle in self.obstacles:
            obstacle.distance_and_normal(end.time, points)

    def clock(self, steps: int) -> Clock:
        """The horizon in equal steps."""
        clock = Clock.of(self.dynamics.noise, self.horizon, steps)
        return replace(clock, mixing=self.dynamics.mixing)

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
        if fault := name_blocked(self, t, points, name):
            raise ValueError(f"{fault}; {WAYS_OUT}")

    def left_alone(self, n: int = 2000, seed: int = 0) -> Tensor:
        """Where n agents (n, d) end up if nobody steers them."""
        with seeded(seed):
            starts = self.draw(self.constraints[0], n).to(self.dtype)
            starts = pad(starts, (0, self.dim - starts.shape[1]))  # at rest, unless it says
            return integrate(
                lambda t, x: self.base_drift(t, x, Population(x)),
                starts,
                self.clock(self.steps or 100),
                times=[self.horizon],
            )[0]

    def changed(self, **fields: Any) -> Problem:
        """A copy with other fields, which are taken on trust."""
        return Problem.restored(**{name: getattr(self, name) for name in _FIELDS} | fields)

    def pinned(self, marginals: Sequence[Marginal]) -> Problem:
        """With these laws of the whole state in place of the `constraints`."""
        source, *between, target = marginals
        waypoints = dict(zip(self.waypoints or (), between, strict=True))
        return self.changed(source=source, target=target, waypoints=waypoints)

    def reversed(self) -> Problem:
        """The journey from target to source, on the clock s = horizon - t."""
        if not self.constraints[-1].is_hard:
            raise ValueError("a free target cannot be a source; solve, and reverse the solution")
        waypoints = {self.horizon - t: end for t, end in (self.waypoints or {}).items()}
        return self._mirrored(
            [self.horizon], source=self.target, target=self.source, waypoints=waypoints
        )

    @cached_property
    def legs(self) -> tuple[Problem, ...]:
        """The problems between each constraint and the next, each on a clock that starts at 0.

        The state is Markov, so where the problem `is_pinned` the legs are independent.
        """
        if not self.waypoints:
            return (self,)
        return tuple(self._leg(start, end) for start, end in pairwise(self.constraints))

    def _leg(self, start: Constraint, end: Constraint) -> Problem:
        span, steps = end.time - start.time, self.steps
        if steps:
            first, last = (round(steps * each.time / self.horizon) for each in (start, end))
            steps = max(last - first, 2)
        mirrors = [end.time, span] if start.time else []  # two reflections make a shift
        ends = {"source": start.marginal, "target": end.end, "waypoints": None}
        leg = self._mirrored(mirrors, **ends, horizon=span, steps=steps)
        settle(leg, constraints=(start._replace(time=0.0), end._replace(time=span)))
        return leg

    def _mirrored(self, times: list[float], **fields: Any) -> Problem:
        """With other `fields`, after reflecting the clock as s = time - t for each of `times`."""
        interaction, dynamics, others = self.interaction, self.dynamics, self.others
        for time in times:
            interaction, dynamics = mirrored(interaction, dynamics, time)
            others = others and {name: c and c.mirrored(time) for name, c in others.items()}
        return self.changed(interaction=interaction, dynamics=dynamics, others=others, **fields)

    def _jitter(self, x: Tensor) -> Tensor:
        return torch.randn_like(x) * sum(self.clock(1).variance) ** 0.5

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
        settle(self, source=as_end(self.source, "source"))
        settle(self, target=as_end(self.target, "target", Relaxed, TerminalCost))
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
        check_dimensions(self)
        self.clock(2)


_FIELDS = tuple(Problem.__dataclass_fields__)
