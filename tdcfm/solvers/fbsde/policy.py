"""A net as the answer to a problem."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.geometry.shape import nearer
from tdcfm.interactions import Obstacle
from tdcfm.interactions.safety import KEEP_OUT_MARGIN, SafetyFilter
from tdcfm.nets import Fields, ValueNet
from tdcfm.problem import Problem
from tdcfm.solution import Policy
from tdcfm.support.randomness import seeded


def obstacle_groups(problem: Problem) -> list[list[Obstacle]]:
    """The walls and the soft obstacles: a net is told of the nearest of each."""
    soft = [obstacle for obstacle in problem.obstacles if obstacle not in problem.walls]
    return [group for group in (list(problem.walls), soft) if group]


@dataclass(frozen=True, eq=False)
class NeuralPolicy(Policy):
    """`crowd` holds the particles (instants, n, d) that agents react to, if they do."""

    problem: Problem
    net: ValueNet
    steps: int
    crowd: Tensor | None = None

    @property
    def dtype(self) -> torch.dtype:
        return self.net.frame.center.dtype

    @property
    def device(self) -> torch.device:
        return self.net.frame.center.device

    def to(self, device: torch.device | str) -> "NeuralPolicy":
        with seeded(0):
            net = type(self.net)(**self.net.arguments | {"frame": self.net.frame.to(device)})
        net.to(device, self.dtype).requires_grad_(False).load_state_dict(self.net.state_dict())
        return replace(self, net=net, crowd=None if self.crowd is None else self.crowd.to(device))

    def drift(self, t: float, x: Tensor, backward: bool) -> Tensor:
        fields, base, sigma = self._evaluate(t, x)
        drift = sigma * fields.control[:, int(backward)] + (-base if backward else base)
        return self._filters[backward].drift(self.problem.horizon - t if backward else t, x, drift)

    def velocity(self, t: float, x: Tensor) -> Tensor:
        fields, base, sigma = self._evaluate(t, x)
        velocity = base + sigma / 2 * (fields.control[:, 0] - fields.control[:, 1])
        # Nearer to a wall than the bridges go, the net has learned nothing.
        return self._filters[0].velocity(t, x, velocity, berth=0.8 * KEEP_OUT_MARGIN)

    def log_density(self, t: float, x: Tensor) -> Tensor:
        return self._evaluate(t, x)[0].value.sum(1)

    def value(self, t: float, x: Tensor, backward: bool) -> Tensor:
        return self._evaluate(t, x)[0].value[:, int(backward)]

    def population(self, t: float) -> Population | None:
        if self.crowds is None:
            return None
        return self.crowds[round(t / self.problem.horizon * (len(self.crowds) - 1))]

    def surroundings(self, t: float, x: Tensor) -> Tensor:
        """f, if there is one, then the distance and normal of each group's nearest obstacle."""
        parts = [x[:, :0]]
        if self.problem.dynamics.has_drift:
            parts.append(self.problem.base_drift(t, x, self.population(t)))
        for group in self._groups:
            distance, normal = reduce(nearer, (o.distance_and_normal(t, x) for o in group))
            parts += [distance[:, None], normal]
        return torch.cat(parts, 1)

    def _evaluate(self, t: float, x: Tensor) -> tuple[Fields, Tensor | float, Tensor]:
        """The net's fields, f and sigma."""
        now, around, frame = x.new_zeros(1) + t, self.surroundings(t, x), self.net.frame
        fields = self.net.fields(self.net.encode(now, x[None], around[None])[0])
        base = around[:, : frame.dim] if frame.has_drift else 0.0
        return fields, base, frame.at(frame.sigma, now)

    @cached_property
    def _groups(self) -> list[list[Obstacle]]:
        return obstacle_groups(self.problem)

    @cached_property
    def crowds(self) -> list[Population] | None:
        """The crowd at each instant of training's clock."""
        return None if self.crowd is None else [Population(particles) for particles in self.crowd]

    @cached_property
    def _filters(self) -> tuple[SafetyFilter, SafetyFilter]:
        clock, walls = self.problem.clock(self.steps), self.problem.walls
        back = [wall.reversed(self.problem.horizon) for wall in walls]
        return SafetyFilter(walls, clock), SafetyFilter(back, clock.reversed())
