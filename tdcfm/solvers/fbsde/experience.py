"""From bridges and from the policy's paths to records, and from records to a loss's batch."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tdcfm.divergence import Divergence
from tdcfm.geometry.shape import dot
from tdcfm.interpolants import Bridges
from tdcfm.losses import Batch, Matches, Transitions
from tdcfm.losses.increments import net_increments
from tdcfm.nets import Fields, ValueNet
from tdcfm.sde import Clock, integrate
from tdcfm.solvers.fbsde.policy import NeuralPolicy
from tdcfm.solvers.fbsde.replay import Draw, Record

RECORD_NUMBERS = 2**23  # in the points of one record; its rows take about eight times as many


@dataclass(frozen=True, eq=False)
class Side:
    """A policy seen from one end, so that a half-stage is written once for both directions."""

    policy: NeuralPolicy
    clock: Clock  # of training, in forward time
    backward: bool
    divergence: Divergence | None = None

    @property
    def net(self) -> ValueNet:
        return self.policy.net

    def ordered(self, table: Tensor) -> Tensor:
        """A table over time, turned from forward time to this side's, or back."""
        return table.flip(0) if self.backward else table

    def oriented(self, fields: Fields) -> Fields:
        """Fields with this side's direction in column 0."""
        if not self.backward:
            return fields
        flow = None if fields.flow is None else -fields.flow
        return Fields(_swapped(fields.value), _swapped(fields.control), flow)

    def simulate(self, starts: Tensor) -> tuple[Tensor, Tensor]:
        """Paths from `starts`, and the drift of each step, on this side's clock."""
        horizon, drifts = self.clock.horizon, []

        def drift(s: float, x: Tensor) -> Tensor:
            drifts.append(self.policy.drift(horizon - s if self.backward else s, x, self.backward))
            return drifts[-1]

        paths = integrate(drift, starts, self.clock.reversed() if self.backward else self.clock)
        return paths, torch.stack(drifts)

    @torch.no_grad()
    def matches(self, bridges: Bridges, teach_both: bool, weighing: float = 1.0) -> Record:
        """A record of bridges, for the opposite direction alone unless their ends are both true."""
        kept = max(1, RECORD_NUMBERS // (1 if teach_both else 3) // bridges.x[:, 0].numel())
        pick = _Picker(bridges.x, kept)
        t, x = bridges.x.new_tensor(self.clock.times), pick(bridges.x)
        around, base, sigma = self._setting(t, x)
        if bridges.forward is not None and bridges.backward is not None:
            targets = [
                (pick(bridges.forward) - base) / sigma,
                (pick(bridges.backward) + base) / sigma,
            ]
            weight = torch.ones_like(x[..., :1]).repeat(1, 1, 2)
            weight[-1, :, 0] = weight[0, :, 1] = 0
            weight[..., int(self.backward)] *= teach_both
        elif bridges.velocity is not None:
            targets, weight = [(pick(bridges.velocity) - base) / sigma], torch.ones_like(x[..., :1])
        else:
            raise ValueError("an interpolant's Bridges need forward and backward, or velocity")
        return Record(self.net, t, x, around, torch.cat([*targets, weighing * weight], -1))

    @torch.no_grad()
    def transitions(self, paths: Tensor, drifts: Tensor) -> Record:
        """A record of the policy's steps, with their TD targets."""
        dt = self.clock.dt
        kept = max(1, RECORD_NUMBERS // 4 // paths[:, 0].numel())
        x, drifts = paths[:, :kept], drifts[:, :kept]
        t = self.ordered(x.new_tensor(self.clock.times))
        around, base, sigma = self._setting(t, x)
        base, sigma = (-base if self.backward else base).expand_as(x), sigma[:-1]
        cost, touched = self._costs(t.tolist(), x)
        weight = (touched.cumsum(0)[1:] == 0).to(x)
        move, control = (x.diff(dim=0) - base[:-1] * dt) / sigma, (drifts - base[:-1]) / sigma
        bend, cost = base.diff(dim=0) / sigma, cost[:-1]
        if self.backward:
            # Psi-hat is carried like a density, so running it backwards adds div f to the cost.
            cost = cost - dot(bend, move / dt - control)
        columns = x.new_zeros(*x.shape[:2], 3 * x.shape[2] + 4)
        columns[:-1, :, :-2] = torch.cat(
            [move, control, bend, cost[..., None], weight[..., None]], -1
        )
        record = Record(self.net, t, x, around, columns)
        record.table[:-1, :, -2:] = self._td_targets(record, x[0])
        return record

    def batch(self, drawn: dict[str, Draw]) -> Batch:
        """Run the net once on all that was drawn."""
        inputs = [part for d in drawn.values() for part in (d.inputs, d.later) if part is not None]
        fields = self.oriented(self.net.fields(torch.cat(inputs)))
        sizes = [len(part) for part in inputs]
        split = [[None] * len(sizes) if part is None else part.split(sizes) for part in fields]
        pieces = (Fields(*piece) for piece in zip(*split, strict=True))
        parts = {
            name: self._steps(next(pieces), next(pieces), draw)
            if draw.later is not None
            else self._matches(next(pieces), draw)
            for name, draw in drawn.items()
        }
        return Batch(self.clock.horizon, **parts)  # type: ignore[arg-type]

    def _matches(self, fields: Fields, draw: Draw) -> Matches:
        kinds = draw.columns.shape[1] // (self.net.frame.dim + 1)
        target, weight = (
            draw.columns[:, :-kinds].unflatten(1, (kinds, -1)),
            draw.columns[:, -kinds:],
        )
        if self.backward:
            target, weight = (_swapped(target) if kinds == 2 else -target), _swapped(weight)
        return Matches(fields, target, weight)

    def _steps(self, before: Fields, after: Fields, draw: Draw) -> Transitions:
        move, control, bend, cost, weight, target = draw.columns.split(
            [self.net.frame.dim] * 3 + [1, 1, 2], 1
        )
        estimator = (lambda steps: self._divergence(steps, *draw.raw)) if draw.raw else None
        known = (move, control, bend, cost[:, 0], weight[:, 0], target)
        return Transitions(before, after, *known, self.clock.dt, estimator)

    def _divergence(
        self, steps: Transitions, t: Tensor, x: Tensor, around: Tensor, later: Tensor
    ) -> Tensor:
        """div(sigma Z-hat - f). The surroundings may jump, so their part is differenced."""

        def control(x: Tensor, around: Tensor = around) -> Tensor:
            encoded = self.net.encode(t, x[:, None], around[:, None])[:, 0]
            return self.net.fields(encoded).control[:, int(not self.backward)]

        z_hat, divergence = self.divergence(control, x)  # type: ignore[misc]
        divergence = self.net.frame.at(self.net.frame.sigma, t) * divergence
        if not around.shape[1]:
            return divergence
        return divergence + dot(control(x, later) - z_hat - steps.bend, steps.noise) / steps.dt

    def _setting(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The surroundings, f and sigma along paths."""
        frame = self.net.frame
        around = torch.stack(
            [self.policy.surroundings(*pair) for pair in zip(t.tolist(), x, strict=True)]
        )
        base = around[..., : frame.dim] if frame.has_drift else x.new_zeros(())
        return around, base, frame.at(frame.sigma, t)[:, None, None]

    def _costs(self, times: list[float], x: Tensor) -> tuple[Tensor, Tensor]:
        """F along paths, and where they are in a wall. Keeping out is priced like a dear wall."""
        problem = self.policy.problem
        cost, touched = torch.zeros_like(x[..., 0]), torch.zeros_like(x[..., 0], dtype=torch.bool)
        if problem.fields.parts:
            for k, t in enumerate(times):
                cost[k] = problem.field_cost(t, x[k], self.policy.population(t))
        for obstacle in problem.obstacles:
            inside = obstacle.distance(times, x) < 0
            cost += inside * (15 / self.clock.dt if obstacle.weight is None else obstacle.weight)
            touched |= inside & (obstacle in problem.walls)
        return cost, touched

    def _td_targets(self, record: Record, starts: Tensor) -> Tensor:
        """log p0 - Y0 plus all increments of Y-hat, and log p0 plus all increments of both."""
        problem, paths = self.policy.problem, record.paths
        inputs, columns = record.rows[:, : record.inputs], record.rows[:-paths, record.inputs :]
        chunks = [self.net.fields(chunk)[:2] for chunk in inputs.split(4096)]
        fields = self.oriented(Fields(*(torch.cat(same) for same in zip(*chunks, strict=True))))
        before, after = (
            Fields(fields.value[s], fields.control[s]) for s in (slice(-paths), slice(paths, None))
        )
        own, other = (
            v.unflatten(0, (-1, paths)).cumsum(0)
            for v in net_increments(self._steps(before, after, Draw(inputs, columns)))
        )
        anchor = (problem.target if self.backward else problem.source).log_prob(starts)
        return torch.stack([anchor - fields.value[:paths, 0] + other, anchor + own + other], -1)


def _swapped(pairs: Tensor) -> Tensor:
    """With the two directions' columns exchanged; `flip` is five times slower at that."""
    return pairs.roll(1, 1)


class _Picker:
    """Picks the same few paths, different at each instant, from tables (instants, n, d)."""

    def __init__(self, x: Tensor, kept: int) -> None:
        self.index = None
        if kept < x.shape[1]:
            starts = torch.randint(x.shape[1], (len(x), 1), device=x.device)
            index = (starts + torch.arange(kept, device=x.device)) % x.shape[1]
            self.index = index[..., None].expand(-1, -1, x.shape[2])

    def __call__(self, table: Tensor) -> Tensor:
        return table.contiguous() if self.index is None else table.gather(1, self.index)
