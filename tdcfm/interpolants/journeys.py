"""Whole paths of one group, through all its constraints, by Markov chain Monte Carlo.

A hard constraint keeps its points, which paths trade by swapping tails. All else moves: velocities
that a constraint leaves open, and the state at a relaxed or a free end.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from tdcfm.density.population import Population, Surrounded
from tdcfm.density.timeline import Timeline
from tdcfm.geometry.shape import length
from tdcfm.interpolants.base import Scene
from tdcfm.interpolants.joints import DEAREST, Joint
from tdcfm.interpolants.optimised import SWAPPING_DIMS
from tdcfm.interpolants.pairing import paired
from tdcfm.interpolants.routes import find_routes
from tdcfm.interpolants.sampler import Sampler, first_paths
from tdcfm.interpolants.terminal import SCALES, Destinations
from tdcfm.marginals import Samples, TerminalCost
from tdcfm.problem import Problem
from tdcfm.sde.reference import whole_transition

TIMELINE_STEPS = 96
SEARCH_EVERY = 16  # sweeps, after which a crowd's modes are looked for again

Crowds = Mapping[str, Timeline]


class Journeys:
    """`states` (constraints, n, d) start the chains. `scene_of` puts a leg on a clock."""

    def __init__(
        self, name: str, problem: Problem, states: Tensor, scene_of: Callable[[Problem], Scene]
    ) -> None:
        self.name, self.problem = name, problem
        self.legs, self.levels = list[Sampler](), list[list[list[int]]]()
        swapping = problem.positions <= SWAPPING_DIMS
        for leg, (x0, x1) in zip(pinned_to(problem, states).legs, pairwise(states), strict=True):
            scene = scene_of(leg)
            levels, first = first_paths(scene, x0, x1)
            self.legs.append(Sampler(scene, levels[0], first, swapping, whole=True))
            self.legs[-1].begin()
            self.levels.append(levels[1:])
        self.joints = {
            k: Joint(problem, end)
            for k, end in enumerate(problem.constraints)
            if end.held < problem.dim
        }
        self._crowds: list[Population | None] = [None] * len(self.legs)

    @property
    def states(self) -> Tensor:
        """At each constraint: (constraints, n, d)."""
        paths = [leg.parts[0].x for leg in self.legs]
        return torch.stack([*(x[0].T for x in paths), paths[-1][-1].T])

    def summary(self) -> Tensor:
        """Numbers (k, n) about each path, whose means stop changing once the chains have mixed."""
        paths = [leg.parts[0].x for leg in self.legs]
        x = torch.cat([path[row] for path in paths for row in (0, len(path) // 2, -1)])
        return torch.cat([x, (x - x.mean(1, True)).square()])

    def timeline(self) -> Timeline:
        """The crowd over the whole horizon."""
        pairs = list(zip(self.problem.constraints, self.legs, strict=False))
        known = torch.cat([end.time + leg.action.times for end, leg in pairs])
        x = torch.cat(
            [leg.scene.crowd_sample(leg.parts[0].x.mT)[:, : self._size] for _, leg in pairs]
        )
        times = torch.linspace(0, self.problem.horizon, TIMELINE_STEPS + 1, dtype=torch.float64)
        row = torch.bucketize(times, known).clamp(1, len(known) - 1)
        share = ((times - known[row - 1]) / (known[row] - known[row - 1])).nan_to_num(0, 0, 0)
        return Timeline(times, x[row - 1].lerp(x[row], share.to(x)[:, None, None]))

    def refine(self) -> None:
        """Move each leg that has one to its next finer clock."""
        for k, (leg, levels) in enumerate(zip(self.legs, self.levels, strict=True)):
            if levels:
                leg.refine(levels.pop(0))
                self._crowds[k] = None

    def sweep(self, number: int, crowds: Crowds) -> None:
        """Move every leg and every joint once, among the other groups' `crowds`."""
        for k, leg in enumerate(self.legs):
            if leg.scene.problem.uses_population:
                times = self.problem.constraints[k].time + leg.action.times[leg.action.crowd_rows]
                self._crowds[k] = own = Population(leg.draft().x, self._crowds[k])
                leg.feel(Surrounded(own, partial(self._other, crowds, times)))
            if len(leg.action.instants) > 2:
                ends = leg.move(number, len(leg.action.instants) - 1, hopping=True)
                if ends is not None:
                    for later in self.legs[k + 1 :]:
                        later.parts[0].reorder(ends)
        for k, joint in self.joints.items():
            sides = [(k - 1, -1), (k, 0)]
            joint.sides = [
                (self.legs[i].parts[0], row) for i, row in sides if 0 <= i < len(self.legs)
            ]
            others = partial(self._other, crowds, joint.end.time)
            joint.feel(joint.x[: 4 * self._size].contiguous(), others, number % SEARCH_EVERY == 0)
            joint.langevin(share=0.25 if number % 3 == 2 and self.problem.obstacles else 1.0)
            if not joint.end.is_hard and self.problem.positions <= SWAPPING_DIMS:
                joint.jump()

    @property
    def _size(self) -> int:
        return min(leg.scene.crowd_size for leg in self.legs)

    def _other(self, crowds: Crowds, t: Tensor | float, name: str) -> Population | None:
        return None if name == self.name or name not in crowds else crowds[name].at(t)


def pinned_to(problem: Problem, states: Tensor) -> Problem:
    """With the laws of `states` (constraints, n, d) wherever its own are not whole and hard."""
    ends = zip(problem.constraints, states.to("cpu", torch.float64), strict=True)
    return problem.pinned([e.marginal if e.held == problem.dim else Samples(x) for e, x in ends])


def first_states(problem: Problem, points: list[Tensor], effort: float) -> Tensor:
    """States (constraints, n, d) that suit the reference, from `points` of each marginal."""
    last = problem.constraints[-1]
    points = [*points, points[0][:, :0]][: len(problem.constraints)]
    legs = [whole_transition(leg.affine_drift, leg.clock) for leg in _stand_ins(problem)]
    states = paired(points, legs, effort)
    if not isinstance(last.end, TerminalCost):
        return states
    # The first crowd is anyone's guess, so it only sets a broad price.
    broad = states[-1] + max(SCALES) ** 0.5 * states[-1].std(0) * torch.randn_like(states[-1])
    crowd = Surrounded(Population(broad), lambda name: None)

    def cost(x: Tensor, in_wall: float = DEAREST) -> Tensor:
        paid = problem.end_cost(last, x, crowd)
        return paid.where(~problem.blocked(last.time, x), paid + in_wall)

    destinations = Destinations(states[-2], legs[-1], cost)
    if not problem.fields.parts and problem.affine_drift.exact:  # else those may hold agents back
        destinations.refuse_endless_fall(partial(cost, in_wall=math.inf))
    states[-1] = destinations.draw()
    if problem.is_brownian and problem.free_space.still.walls:
        states[-1] = _nearest_by_route(problem, states, destinations, cost)
    return states


def _stand_ins(problem: Problem) -> tuple[Problem, ...]:
    """The legs, whose dynamics alone are of use."""
    anywhere = Samples(problem.probes(64))
    return problem.pinned([anywhere] * len(problem.constraints)).legs


def _nearest_by_route(
    problem: Problem, states: Tensor, destinations: Destinations, cost: Callable[[Tensor], Tensor]
) -> Tensor:
    """Of a few ends for each agent, one by the length of the way round the walls."""
    leg, starts = _stand_ins(problem)[-1], states[-2]
    scene = Scene(leg, leg.clock(100), leg.steps or 100)
    ends = torch.stack([states[-1], *map(destinations.draw, (8, 64, 512))])
    corners = find_routes(scene, starts.repeat(len(ends), 1), ends.flatten(0, 1), strict=False)
    way = length(corners.diff(dim=0)).sum(0)
    stuck = leg.free_space.still.touches(0.0, corners[:-1], 0.0, corners[1:]).any(0)
    nats = (
        way.square() / (2 * sum(scene.clock.variance)) + cost(ends.flatten(0, 1)) + DEAREST * stuck
    )
    chosen = (nats + torch.empty_like(nats).exponential_().log()).reshape(len(ends), -1).argmin(0)
    return ends[chosen, torch.arange(len(starts))]
