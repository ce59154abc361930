"""How unlikely a path is, beyond what Brownian motion already charges for it.

Paths here are (instants, d, n): with the long axis last, torch works on them much faster.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from tdcfm.density.population import Population
from tdcfm.geometry.shape import length
from tdcfm.interactions import Obstacle
from tdcfm.interactions.safety import TIGHT, margin
from tdcfm.interpolants.base import Scene

SMOOTH_INSTANTS = 18
STIFFNESS = 16.0  # nats for each step noise by which a step ends inside a wall's margin
SLACK = 0.3  # step noises by which bridges press into that margin
FORBIDDEN = 1e5  # nats for a step that touches a wall


class Action:
    """The integral of F, and Girsanov's term for f, on some of the scene's instants."""

    def __init__(self, scene: Scene, instants: Sequence[int], like: Tensor) -> None:
        self.scene, self.problem, self.instants = scene, scene.problem, list(instants)
        times = scene.clock.times
        self.times = [times[k] for k in instants]
        self.elapsed = scene.elapsed(like)[self.instants]
        self.variance = self.elapsed.diff()[:, None, None]
        self.dt = like.new_tensor(self.times).diff()[:, None]
        self.crowds: list[Any] = [scene.crowds and scene.crowds[k] for k in instants]
        noise = (like.new_tensor(scene.clock.variance) * scene.clock.steps / scene.steps).sqrt()
        self.step_noise = noise[self.instants[:-1], None]
        self.smooth = all(term.smooth for term in self.problem.fields.parts)
        self.smooth &= not self.problem.dynamics.has_drift
        # The trapezoid rule for F; a smooth F needs no more than a few of the instants.
        stride = max(len(self.dt) // SMOOTH_INSTANTS, 1) if self.smooth else 1
        self.sampled = list(range(stride, len(self.dt), stride))
        marks = like.new_tensor([self.times[k] for k in (0, *self.sampled, -1)])
        self.shares = ((marks[2:] - marks[:-2]) / 2)[:, None]
        self.has_fields = bool(self.problem.fields.parts) or self.problem.dynamics.has_drift

    def watch(self, crowd: list[Tensor]) -> None:
        """Take these particles (n, d), one set an instant, as the crowd from now on."""
        self.crowds = [Population(*pair) for pair in zip(crowd, self.crowds, strict=True)]

    def obstacles(self, x: Tensor) -> Tensor:
        """What each step (steps, n) pays to the obstacles."""
        total = torch.zeros_like(x[1:, 0])
        for obstacle in self.problem.obstacles:
            room = obstacle.distance(self.times, x.mT)
            total += self._crossing(obstacle, x[:-1], x[1:], room[:-1], room[1:])
            if obstacle.is_wall(self.problem.horizon):
                depth = self._depth(obstacle, room)
                zero = depth.new_zeros(()).expand_as(depth)
                total += STIFFNESS * huber_loss(depth, zero, reduction="none")
        return total

    def way_out(self, x: Tensor) -> Tensor:
        """The shift (steps, d, n) that takes the start of each step out of the walls' margins."""
        total = torch.zeros_like(x[:-1])
        for wall in self.problem.walls:
            room, normal = wall.distance_and_normal(self.times, x.mT)
            total += (self._depth(wall, room) * self.step_noise)[:, None] * normal[:-1].mT
        return total

    def fields(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """What each step (steps, n) pays to F and f, and the sum's gradient (instants, d, n)."""
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            total = torch.zeros_like(x[1:, 0])
            if self.problem.fields.parts:
                cost = self._at(self.sampled, self.problem.field_cost, x)
                total[self.sampled] = cost * self.shares
            if self.problem.dynamics.has_drift:
                total = total + self._girsanov(self.drift(x), x.diff(dim=0))
            if not total.requires_grad:
                return total, torch.zeros_like(x)
            (slope,) = torch.autograd.grad(total.sum(), x, materialize_grads=True)
        return total.detach(), slope.nan_to_num_(0, 0, 0)

    def drift(self, x: Tensor) -> Tensor:
        """f at the start of each step, (steps, d, n)."""
        return self._at(list(range(len(x) - 1)), self.problem.base_drift, x).mT

    def rewiring(self, x: Tensor, partner: Tensor) -> Tensor:
        """What each step (steps, n) costs more if it ends where its `partner`'s does."""
        starts, ends = x[:-1], x[1:]
        others = ends.gather(2, partner[:, None].expand_as(ends))
        if self.problem.dynamics.has_drift:
            starts = starts + self.drift(x) * self.dt[..., None]
        gaps = (others - starts).square() - (ends - starts).square()
        extra = gaps.sum(1) / (2 * self.variance[:, 0])
        for obstacle in self.problem.obstacles:
            room = obstacle.distance(self.times, x.mT)
            extra += self._crossing(
                obstacle, x[:-1], others, room[:-1], room[1:].gather(1, partner)
            )
            extra -= self._crossing(obstacle, x[:-1], ends, room[:-1], room[1:])
        return extra

    def _depth(self, wall: Obstacle, room: Tensor) -> Tensor:
        """How many step noises inside the wall's margin each step (steps, n) starts."""
        wanted = margin(wall, self.problem.horizon / self.scene.steps)
        wanted = SLACK + wanted * (1 if wall.weight is None else TIGHT)
        return (wanted - room[:-1] / self.step_noise).clamp_min_(0)

    def _at(self, rows: list[int], function: Any, x: Tensor) -> Tensor:
        each = zip(rows, x[rows].mT.contiguous(), strict=True)
        return torch.stack([function(self.times[k], points, self.crowds[k]) for k, points in each])

    def _girsanov(self, drift: Tensor, move: Tensor) -> Tensor:
        carried = drift * self.dt[..., None]
        return (carried * (carried / 2 - move) / self.variance).sum(1)

    def _crossing(
        self, obstacle: Obstacle, a: Tensor, b: Tensor, room_a: Tensor, room_b: Tensor
    ) -> Tensor:
        """The price of the time that straight steps spend inside, however thin the obstacle."""
        span = length((b - a).mT)
        # Only where the free balls round a step's ends do not overlap can it meet the surface.
        if obstacle.weight is None or obstacle.is_wall(self.problem.horizon):
            return self._trespass(obstacle, a, b, room_a.relu() + room_b.relu() <= span)
        k, i = (room_a.abs() + room_b.abs() < span).nonzero().unbind(1)
        inside = (room_a < 0).to(a)
        if len(k):
            finest, rooms = float(self.step_noise.min()) / 2, (room_a[k, i], room_b[k, i])
            inside[k, i] = _share_inside(
                obstacle, *self._seen(obstacle, a, b, k, i), *rooms, finest
            )
        return inside * (obstacle.weight * self.dt)

    def _trespass(self, wall: Obstacle, a: Tensor, b: Tensor, doubtful: Tensor) -> Tensor:
        """Touching the shape itself is dearer still than touching its clearance."""
        price, (k, i) = torch.zeros_like(a[:, 0]), doubtful.nonzero().unbind(1)
        if len(k):
            ends = self._seen(wall, a, b, k, i)
            price[k, i] = FORBIDDEN * wall.shape.touches(*ends).to(a)
            if wall.clearance:
                price[k, i] += FORBIDDEN / 100 * wall.shape.touches(*ends, wall.clearance)
        return price

    def _seen(
        self, obstacle: Obstacle, a: Tensor, b: Tensor, k: Tensor, i: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The two ends of step k of path i, as the obstacle at rest sees them."""
        starts, ends = obstacle.local(self.times[:-1], a.mT), obstacle.local(self.times[1:], b.mT)
        return starts[k, i], ends[k, i]


def _share_inside(
    obstacle: Obstacle, a: Tensor, b: Tensor, room_a: Tensor, room_b: Tensor, finest: float
) -> Tensor:
    """An upper bound on the share of each segment (m, d) inside, found by halving it."""
    span = length(b - a).clamp_min(finest / 1e3)
    share, owner = torch.zeros_like(span), torch.arange(len(a), device=a.device)
    halvings = min(max(math.ceil(math.log2(float(span.mean()) / finest)), 1), 6)
    for halving in range(1, halvings + 1):
        middle = (a + b) / 2
        room = obstacle.shape.distance(middle) - obstacle.clearance
        owner, span = owner.repeat(2), span.repeat(2) / 2
        a, b = torch.cat([a, middle]), torch.cat([middle, b])
        room_a, room_b = torch.cat([room_a, room]), torch.cat([room, room_b])
        part = (1 - (room_a.clamp_min(0) + room_b.clamp_min(0)) / span).clamp_min(0)
        doubtful = (room_a.abs() + room_b.abs() < span) & (halving < halvings)
        share.index_add_(0, owner, part.masked_fill(doubtful, 0) / 2**halving)
        keep = doubtful.nonzero()[:, 0]
        if not len(keep):
            break
        owner, span, a, b, room_a, room_b = (v[keep] for v in (owner, span, a, b, room_a, room_b))
    return share
