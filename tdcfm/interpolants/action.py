"""How unlikely a path is, beyond what Brownian motion already charges for it.

Paths here are (instants, d, n): with the long axis last, torch works on them much faster.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from tdcfm.geometry.shape import length
from tdcfm.interactions import Obstacle
from tdcfm.interactions.safety import TIGHT, margin, openness
from tdcfm.interpolants.base import Scene
from tdcfm.interpolants.blocks import Blocks
from tdcfm.interpolants.targets import drift_targets
from tdcfm.support.times import at_times

SMOOTH_INSTANTS = 18
STIFFNESS = 16.0  # nats for each step noise by which a step ends inside a wall's margin
SLACK = 0.3  # step noises by which bridges press into that margin
# In the open, a wall with a weight is cushioned instead. These bring the bridges' filtered drift
# nearest to the best drift beside a flat wall (benchmarks/cushion.py).
CUSHION, SOFTNESS = 1.9, 0.43  # step noises beyond half the margin; nats for each
PROBES = 500  # points from all along the paths, at which a function is tried at every instant
STEEPEST = 30.0  # nats for each step noise
FARTHEST = 8.0  # deviations of the whole noise, by which a proposal may move a point
FORBIDDEN = 1e5  # nats for a step that touches a wall


class FieldAction(NamedTuple):
    """What each step (steps, n) pays to F and f, and its gradients (steps, d, n) at both ends."""

    cost: Tensor
    leaving: Tensor
    arriving: Tensor | None
    steepest: float

    @property
    def slope(self) -> Tensor:
        """The gradient (instants, d, n) of the whole, tamed: beside a larger one, the running
        sums over a path would lose every other instant's. The moves stay exact all the same.
        """
        slope = torch.cat([self.leaving, torch.zeros_like(self.leaving[:1])])
        if self.arriving is not None:
            slope[1:] += self.arriving
        return slope.clamp_(-self.steepest, self.steepest)

    def updated(self, other: FieldAction, chosen: Tensor) -> FieldAction:
        """With the other's values in the steps (steps, n) that are `chosen`."""
        self.cost.lerp_(other.cost.nan_to_num_(0, 0, 0), chosen)
        for own, new in ((self.leaving, other.leaving), (self.arriving, other.arriving)):
            if own is not None and new is not None:
                own.lerp_(new, chosen[:, None])
        return self


class AtAllTimes:
    """Calls `function(times, x, crowd)`, in one call if it proves not to change with time.

    A user's function takes one time, and a call for each instant costs more than its sums.
    """

    def __init__(self, function: Callable[..., Tensor], *uses_population: bool) -> None:
        self.function = function
        self.steady: bool | None = False if any(uses_population) else None

    def __call__(self, times: Tensor, x: Tensor, crowd: Any) -> Tensor:
        points = x.flatten(0, 1)
        if self.steady is None:
            probes = points[:: 1 + len(points) // PROBES].detach()
            answers = self.function(times, probes.expand(len(times), -1, -1), None)
            self.steady = bool((answers == answers[0]).all())
        if not self.steady:
            return self.function(times, x, crowd)
        answers = torch.as_tensor(self.function(float(times[0]), points, None))
        return answers.unflatten(0, x.shape[:2])


class Action:
    """The integral of F, and Girsanov's term for f, on some of the scene's instants."""

    def __init__(self, scene: Scene, instants: Sequence[int], like: Tensor) -> None:
        self.scene, self.problem, self.instants = scene, scene.problem, list(instants)
        times = scene.clock.times
        self.times = torch.tensor([times[k] for k in instants], dtype=torch.float64, device="cpu")
        self.elapsed = scene.elapsed(like)[self.instants]
        self.variance = self.elapsed.diff()[:, None, None]
        self.dt = self.times.diff()[:, None].to(like)
        self.steepest = STEEPEST / float(self.variance.min()) ** 0.5
        self.reach = FARTHEST * float(self.elapsed[-1]) ** 0.5
        noise = (like.new_tensor(scene.clock.variance) * scene.clock.steps / scene.steps).sqrt()
        self.step_noise = noise[self.instants[:-1], None]
        self.smooth = all(term.smooth for term in self.problem.fields.parts)
        # The trapezoid rule for F; a smooth F needs no more than a few of the instants.
        stride = max(len(self.dt) // SMOOTH_INSTANTS, 1) if self.smooth else 1
        self.smooth &= not self.has_drift
        self.sampled = list(range(stride, len(self.dt), stride))
        marks = self.times[[0, *self.sampled, -1]].to(like)
        self.shares = ((marks[2:] - marks[:-2]) / 2)[:, None]
        #: The rule's weights at the first and the last instant, for ends that move.
        halves = marks.diff() / 2 * bool(self.problem.fields.parts)
        self.end_shares = float(halves[0]), float(halves[-1])
        self.has_fields = bool(self.problem.fields.parts) or self.has_drift
        #: The rows at which F or f may read the crowd, and the crowd at those instants.
        everywhere = self.problem.dynamics.uses_population
        self.crowd_rows = list(range(len(self.dt))) if everywhere else self.sampled
        self.crowd: Any = None
        self._field_cost = AtAllTimes(
            self.problem.field_cost, *(t.uses_population for t in self.problem.fields.parts)
        )
        self._drift = AtAllTimes(self._unchecked_drift, self.problem.dynamics.uses_population)

    @property
    def has_drift(self) -> bool:
        """Whether f has a part that the Gaussian proposals leave out."""
        return self.problem.dynamics.has_drift

    def blocks(self, pins: list[int]) -> Blocks:
        """The proposals' law between some of the rows."""
        return Blocks(pins, self.elapsed)

    def innovation(self, starts: Tensor, ends: Tensor) -> Tensor:
        """What the proposals' noise does in each step (steps, d, n)."""
        return ends - starts

    def weighed(self, vectors: Tensor) -> Tensor:
        """Vectors (steps, d, n) times the precision of that noise."""
        return vectors / self.variance

    def carried(self, starts: Tensor) -> Tensor:
        """How far f carries each step (steps, d, n), beyond the proposals' mean."""
        return self.drift(starts) * self.dt[..., None]

    def kinetic(self, x: Tensor) -> Tensor:
        """Minus the log-density (steps, n) of each step under the proposals' law."""
        noise = self.innovation(x[:-1], x[1:])
        return (noise * self.weighed(noise)).sum(1) / 2

    def targets(self, x: Tensor, slope: Tensor | None) -> tuple[Tensor, Tensor]:
        """Regression targets (instants, d, n) for the forward and the backward drift."""
        return drift_targets(self, x, slope)

    def obstacles(self, x: Tensor, pressing: bool = True) -> Tensor:
        """What each step (steps, n) pays to the obstacles, and for `pressing` on their margins."""
        total = torch.zeros_like(x[1:, 0])
        for obstacle in self.problem.obstacles:
            distance = obstacle.distance(self.times, x.mT)
            total += self._crossing(obstacle, x[:-1], x[1:], distance[:-1], distance[1:])
            if pressing and obstacle in self.problem.walls:
                total += self._pressing(obstacle, x, distance)
        return total

    def way_out(self, x: Tensor) -> Tensor:
        """The shift (steps, d, n) that takes the start of each step out of the walls' margins."""
        total = torch.zeros_like(x[:-1])
        for wall in self.problem.walls:
            distance, normal = wall.distance_and_normal(self.times, x.mT)
            total += (self._depth(wall, distance) * self.step_noise)[:, None] * normal[:-1].mT
        return total

    def fields(self, x: Tensor) -> FieldAction:
        """What F and f make of paths (instants, d, n)."""
        with torch.enable_grad():
            starts, arriving = x[:-1].detach().requires_grad_(), None
            cost = torch.zeros_like(starts[:, 0])
            if self.problem.fields.parts:
                rows, crowd = self.sampled, self.crowd
                crowd = crowd if crowd is None or self.crowd_rows is rows else crowd[rows]
                paid = self._field_cost(self.times[rows], starts[rows].mT, crowd)
                cost[rows] = paid * self.shares
            if self.has_drift:
                # Girsanov's theorem: the log-odds of a step without f against with it.
                carried = self.carried(starts)
                pull = self.weighed(carried)
                cost = cost + (pull * (carried / 2 - self.innovation(starts, x[1:]))).sum(1)
                arriving = pull.detach().neg().nan_to_num_(0, 0, 0)
            leaving = torch.zeros_like(starts)
            if cost.requires_grad:
                (leaving,) = torch.autograd.grad(cost.sum(), starts, materialize_grads=True)
        return FieldAction(cost.detach(), leaving.nan_to_num_(0, 0, 0), arriving, self.steepest)

    def drift(self, starts: Tensor) -> Tensor:
        """f at the start of each step, (steps, d, n). It is not checked, since a proposal at which
        it overflows is only a move to reject.
        """
        crowd = self.crowd if self.problem.dynamics.uses_population else None
        return self._drift(self.times[:-1], starts.mT, crowd).to(starts).mT

    def rewiring(self, x: Tensor, partner: Tensor) -> Tensor:
        """What each step (steps, n) costs more if it ends where its `partner`'s does."""
        starts, ends = x[:-1], x[1:]
        others = ends.gather(2, partner[:, None].expand_as(ends))
        if self.has_drift:
            starts = starts + self.carried(starts)
        gaps = (others - starts).square() - (ends - starts).square()
        extra = gaps.sum(1) / (2 * self.variance[:, 0])
        for obstacle in self.problem.obstacles:
            distance = obstacle.distance(self.times, x.mT)
            extra += self._crossing(
                obstacle, x[:-1], others, distance[:-1], distance[1:].gather(1, partner)
            )
            extra -= self._crossing(obstacle, x[:-1], ends, distance[:-1], distance[1:])
        return extra

    def _unchecked_drift(self, t: Any, x: Tensor, crowd: Any) -> Any:
        return at_times(self.problem.dynamics.drift, t, x, self.problem.surrounded(t, crowd))

    def _pressing(self, wall: Obstacle, x: Tensor, distance: Tensor) -> Tensor:
        """The price (steps, n) of starting each step so near to a wall."""
        price = STIFFNESS * _huber(self._depth(wall, distance))
        if wall.weight is None or not self.problem.is_brownian:
            return price
        depth = CUSHION + self._margin(wall) / 2 - distance[:-1] / self.step_noise
        k, i = (depth > 0).nonzero().unbind(1)
        if len(k):
            # In a narrow passage the filter leaves more of the keeping off to the drift.
            near, shape = wall.local(self.times[:-1], x[:-1].mT)[k, i], wall.shape
            seen = shape.distance_and_normal(near)
            free = openness(shape.distance, near, *seen, self.step_noise[k, 0])
            softness = SOFTNESS * self.scene.steps / self.scene.clock.steps
            price[k, i] = price[k, i].lerp(softness * _huber(depth[k, i]), free)
        return price

    def _depth(self, wall: Obstacle, distance: Tensor) -> Tensor:
        """How many step noises inside the wall's margin each step (steps, n) starts."""
        wanted = SLACK + self._margin(wall) * (1 if wall.weight is None else TIGHT)
        return (wanted - distance[:-1] / self.step_noise).clamp_min_(0)

    def _margin(self, wall: Obstacle) -> float:
        """That which the safety filter will keep, on the solution's own clock."""
        return margin(wall, self.problem.horizon / self.scene.steps)

    def _crossing(
        self, obstacle: Obstacle, a: Tensor, b: Tensor, distance_a: Tensor, distance_b: Tensor
    ) -> Tensor:
        """The price of the time that straight steps spend inside, however thin the obstacle."""
        span = length((b - a).mT)
        # Only where the free balls round a step's ends do not overlap can it meet the surface.
        if obstacle in self.problem.walls:
            return self._trespass(obstacle, a, b, distance_a.relu() + distance_b.relu() <= span)
        k, i = (distance_a.abs() + distance_b.abs() < span).nonzero().unbind(1)
        inside = (distance_a < 0).to(a)
        if len(k):
            finest = float(self.step_noise.min()) / 2
            halvings = min(max(math.ceil(math.log2(float(span[k, i].mean()) / finest)), 1), 6)
            ends = self._seen(obstacle, a, b, k, i)
            inside[k, i] = obstacle.shape.share_inside(*ends, obstacle.clearance, halvings)
        return inside * ((obstacle.weight or 0) * self.dt)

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


def _huber(depth: Tensor) -> Tensor:
    return huber_loss(depth, depth.new_zeros(()).expand_as(depth), reduction="none")


def stiffness(scene: Scene, paths: Tensor) -> float:
    """The fastest rate at which f pulls neighbours together or apart, between the paths' ends."""
    problem = scene.problem
    rough = problem.dynamics.has_drift and (problem.is_brownian or not problem.affine_drift.exact)
    if not rough or problem.dynamics.uses_population:
        return 0.0
    shares = torch.linspace(0, 1, 17, dtype=torch.float64, device="cpu")
    x = paths[0, :64].lerp(paths[-1, :64], shares.to(paths)[:, None, None])
    nudge = torch.randn_like(x) * math.sqrt(max(scene.clock.variance))
    here, there = (problem.base_drift(shares * problem.horizon, v, None) for v in (x, x + nudge))
    return float((length(there - here) / length(nudge)).quantile(0.9))
