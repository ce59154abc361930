"""A net as the answer to a problem."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.interactions import Obstacle
from tdcfm.interactions.braking import safety_filter
from tdcfm.interactions.free_space import FreeSpace
from tdcfm.interactions.safety import KEEP_OUT_MARGIN, SafetyFilter
from tdcfm.interpolants.routes import first_cut_off
from tdcfm.interpolants.splines import without_momentum
from tdcfm.marginals.constraint import name_row
from tdcfm.nets import Fields, ValueNet
from tdcfm.problem import Problem
from tdcfm.solution import Policy
from tdcfm.support.randomness import seeded
from tdcfm.support.times import Time, is_batch

SERVED = 512  # points of each end; a start that can reach one of them can reach the target


def obstacle_groups(problem: Problem) -> list[list[Obstacle]]:
    """The walls and the soft obstacles: a net is told of the nearest of each."""
    return [list(group) for group in (problem.walls, problem.soft_obstacles) if group]


@dataclass(frozen=True, eq=False)
class NeuralPolicy(Policy):
    """`crowd` holds the particles (instants, n, d) that agents react to, if they do."""

    problem: Problem
    net: ValueNet
    steps: int
    crowd: Tensor | None = None
    differentiable = True

    @property
    def takes_times(self) -> bool:
        # A drift that sees the crowd would need a copy of it for each row.
        return not self.problem.dynamics.uses_population

    @property
    def dtype(self) -> torch.dtype:
        return self.net.frame.center.dtype

    @property
    def device(self) -> torch.device:
        return self.net.frame.center.device

    def to(self, device: torch.device | str) -> NeuralPolicy:
        with seeded(0):
            net = type(self.net)(**self.net.arguments | {"frame": self.net.frame.to(device)})
        net.to(device, self.dtype).requires_grad_(False).load_state_dict(self.net.state_dict())
        return replace(self, net=net, crowd=None if self.crowd is None else self.crowd.to(device))

    def check_starts(self, x: Tensor, backward: bool) -> None:
        problem = self.problem
        if not problem.free_space.still.walls:
            return
        with seeded(0):
            served = torch.cat([problem.draw(end, SERVED) for end in problem.constraints])
            starts, served = (v[:, : problem.positions].to("cpu", self.dtype) for v in (x, served))
            plain = without_momentum(problem, served, served, self.net.frame.noise)
            row = first_cut_off(plain, starts, served)
        if row is not None:
            raise ValueError(
                f"walls cut {name_row(x, row, 'starts')} off from the target; "
                "move it, or open a way"
            )

    def drift(self, t: Time, x: Tensor, backward: bool) -> Tensor:
        fields, base, sigma = self._evaluate(t, x)
        drift = sigma * self.net.frame.driven(fields.control[:, int(backward)]) + (
            -base if backward else base
        )
        return self._filters[backward].drift(self.problem.horizon - t if backward else t, x, drift)

    def velocity(self, t: Time, x: Tensor) -> Tensor:
        fields, base, sigma = self._evaluate(t, x)
        velocity = base + sigma / 2 * self.net.frame.driven(
            fields.control[:, 0] - fields.control[:, 1]
        )
        if self.net.frame.controls < self.problem.dim:
            return velocity  # braking for the walls ahead would speed up those who go backwards
        # Nearer to a wall than the bridges go, the net has learned nothing.
        return self._filters[0].velocity(t, x, velocity, berth=0.8 * KEEP_OUT_MARGIN)

    def log_density(self, t: Time, x: Tensor) -> Tensor:
        return self._evaluate(t, x)[0].value.sum(1)

    def value(self, t: Time, x: Tensor, backward: bool) -> Tensor:
        return self._evaluate(t, x)[0].value[:, int(backward)]

    def population(self, t: Time) -> Population | None:
        if self.crowd is None or self.crowds is None:
            return None
        instant = t / self.problem.horizon * (len(self.crowd) - 1)
        return self.crowds[
            instant.round().long().tolist() if isinstance(instant, Tensor) else round(instant)
        ]

    def surroundings(self, t: Time, x: Tensor) -> Tensor:
        """f, if there is one, then the distance and normal of each group's nearest obstacle.

        Points are (n, d) at one time, or (b, m, d) at times (b,).
        """
        parts = [x[..., :0]]
        if self.problem.dynamics.has_drift:
            crowd = self.population(t) if self.problem.dynamics.uses_population else None
            parts.append(self.problem.base_drift(t, x, crowd))
        for group in self._groups:
            distance, normal = FreeSpace(tuple(group)).distance_and_normal(t, x)
            parts += [distance[..., None], normal]
        return torch.cat(parts, -1)

    def _evaluate(self, t: Any, x: Tensor) -> tuple[Fields, Tensor | float, Tensor]:
        """The net's fields, f and sigma, at one time or at a time (n,) for each row."""
        if is_batch(t):
            now, x = t.to(x), x[:, None]
            around = self.surroundings(t, x)
        else:
            now, around, x = x.new_zeros(1) + t, self.surroundings(t, x)[None], x[None]
        frame = self.net.frame
        fields = self.net.fields(self.net.encode(now, x, around).flatten(0, 1))
        base = around.flatten(0, 1)[:, : frame.dim] if frame.has_drift else 0.0
        return fields, base, frame.at(frame.sigma, now)[:, None]

    @cached_property
    def _groups(self) -> list[list[Obstacle]]:
        return obstacle_groups(self.problem)

    @cached_property
    def crowds(self) -> Any:
        """The `Population` at all the instants of training's clock, if agents react to it."""
        return None if self.crowd is None else Population(self.crowd)

    @cached_property
    def _filters(self) -> tuple[SafetyFilter, SafetyFilter]:
        clock = self.problem.clock(self.steps)
        return safety_filter(self.problem, clock), safety_filter(self.problem, clock, backward=True)
