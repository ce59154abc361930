"""From bridges and from the policy's paths to records, and from records to a loss's batch."""

from dataclasses import dataclass
from functools import cached_property, partial

import torch
from torch import Tensor

from tdcfm.divergence import Divergence
from tdcfm.geometry.shape import dot
from tdcfm.interpolants import Bridges
from tdcfm.losses import Batch, Matches, Transitions
from tdcfm.losses.increments import step_increments
from tdcfm.measuring.path_statistics import TOUCH
from tdcfm.nets import Fields, ValueNet
from tdcfm.sde import Clock, integrate
from tdcfm.solvers.fbsde.policy import NeuralPolicy
from tdcfm.solvers.fbsde.replay import Record, Rows

RECORD_NUMBERS = 2**23  # in the points of one record; its rows take about eight times as many
MATCHED_PATHS = 30  # for each dimension, from which matching moments hardly distorts the noise
INSTANTS = 16  # whose context is worked out at once, and stays in the cache
INPUTS = ("inputs", "next_inputs")


@dataclass(frozen=True, eq=False)
class Side:
    """A policy seen from one end, so that a half-stage is written once for both directions."""

    policy: NeuralPolicy
    clock: Clock  # of training, in forward time
    backward: bool
    divergence: Divergence | None = None
    numbers: int = RECORD_NUMBERS  # this process's share of them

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
        clock, drifts = self.clock.reversed() if self.backward else self.clock, []

        def velocity(s: float, x: Tensor) -> Tensor:
            t = clock.horizon - s if self.backward else s
            drifts.append(self.policy.drift(t, x, self.backward))
            noise = self.net.frame.driven(_matched_noise(x, self.net.frame.controls))
            return drifts[-1] + noise * (clock.step_noise(s, x) / clock.dt)

        return integrate(velocity, starts, clock, noise=False), torch.stack(drifts)

    @torch.no_grad()
    def matches(self, bridges: Bridges, teach_both: bool, weighing: float = 1.0) -> Record:
        """A record of bridges, for the opposite direction alone unless their ends are both true."""
        kept = max(1, self.numbers // (1 if teach_both else 3) // bridges.x[:, 0].numel())
        pick = _Picker(bridges.x, kept)
        times, x = self._times, pick(bridges.x)
        context, base, sigma = self._setting(times, x)
        if bridges.forward is not None and bridges.backward is not None:
            target = torch.stack([pick(bridges.forward) - base, pick(bridges.backward) + base], 2)
            weight = torch.full_like(target[..., 0], weighing)
            weight[-1, :, 0] = weight[0, :, 1] = 0
            weight[..., int(self.backward)] *= teach_both
        elif bridges.velocity is not None:
            target = (pick(bridges.velocity) - base)[:, :, None]
            weight = torch.full_like(target[..., 0], weighing)
        else:
            raise ValueError("an interpolant's Bridges need forward and backward, or velocity")
        target = self.clock.unmixed(target).div_(sigma[..., None])
        return Record(self.net, times.to(x), x, context, target=target, weight=weight)

    @torch.no_grad()
    def transitions(self, paths: Tensor, drifts: Tensor) -> Record:
        """A record of the policy's steps, with their TD targets."""
        dt, times = self.clock.dt, self.ordered(self._times)
        kept = max(1, self.numbers // 4 // paths[:, 0].numel())
        x, drifts = paths[:, :kept], drifts[:, :kept]
        context, base, sigma = self._setting(times, x)
        base, sigma = (-base if self.backward else base).expand_as(x), sigma[:-1]
        cost, touched = self._costs(times, x)
        weight = (touched.cumsum(0)[1:] == 0).to(x)
        move, control = (x.diff(dim=0) - base[:-1] * dt) / sigma, (drifts - base[:-1]) / sigma
        bend, cost = base.diff(dim=0) / sigma, cost[:-1]
        move, control, bend = map(self.clock.unmixed, (move, control, bend))
        if self.backward:
            # Psi-hat is carried like a density, so running it backwards adds div f to the cost.
            cost = cost - dot(bend, move / dt - control) - self._undriven
        steps = {"move": move, "control": control, "bend": bend, "cost": cost, "weight": weight}
        # No step starts at the last instant, so its row is never drawn.
        columns = {name: torch.cat([column, column[-1:]]) for name, column in steps.items()}
        record = Record(
            self.net, times.to(x), x, context, **columns, target=x.new_zeros(*x.shape[:2], 2)
        )
        record.columns["target"][:-1] = self._td_targets(record)
        return record

    def batch(self, drawn: dict[str, Rows]) -> Batch:
        """Run the net once on all that was drawn."""
        inputs = [rows[name] for rows in drawn.values() for name in INPUTS if name in rows]
        fields = self.oriented(self.net.fields(torch.cat(inputs)))
        sizes = [len(part) for part in inputs]
        split = [[None] * len(sizes) if part is None else part.split(sizes) for part in fields]
        pieces = (Fields(*piece) for piece in zip(*split, strict=True))
        parts = {
            name: self._matches(next(pieces), rows)
            if name == "bridges"
            else self._steps(next(pieces), next(pieces), rows)
            for name, rows in drawn.items()
        }
        return Batch(self.clock.horizon, **parts)  # type: ignore[arg-type]

    @property
    def _times(self) -> Tensor:
        return torch.tensor(self.clock.times, dtype=torch.float64, device="cpu")

    @cached_property
    def _undriven(self) -> float:
        """div f along the directions that get no noise, in this side's time. It is constant."""
        if (mixing := self.clock.mixing) is None:
            return 0.0
        matrix = self.policy.problem.affine_drift.matrix * (-1 if self.backward else 1)
        return float(matrix.trace() - (mixing.pinverse() @ matrix @ mixing).trace())

    def _matches(self, fields: Fields, rows: Rows) -> Matches:
        target, weight = rows["target"], rows["weight"]
        if self.backward:
            target = _swapped(target) if target.shape[1] == 2 else -target
            weight = _swapped(weight)
        return Matches(rows["t"], rows["x"], fields, target, weight)

    def _steps(self, before: Fields, after: Fields, rows: Rows) -> Transitions:
        known = {
            name: rows[name] for name in ("move", "control", "bend", "cost", "weight", "target")
        }
        estimator = partial(self._divergence, rows) if "context" in rows else None
        place = rows["t"], rows["x"]
        return Transitions(
            *place,
            before,
            after,
            **known,
            dt=self.clock.dt,
            estimator=estimator,
            undriven=self._undriven,
        )

    def _divergence(self, rows: Rows, steps: Transitions) -> Tensor:
        """div(sigma Z-hat - f). The context may jump, so its part is read from the step's noise."""

        def control(x: Tensor, context: Tensor = rows["context"]) -> Tensor:
            encoded = self.net.encode(steps.t, x[:, None], context[:, None])[:, 0]
            return self.net.fields(encoded).control[:, int(not self.backward)]

        push, divergence = self.divergence(  # type: ignore[misc]
            lambda x: self.net.frame.driven(control(x)), steps.x
        )
        divergence = self.net.frame.at(self.net.frame.sigma, steps.t) * divergence
        if not rows["context"].shape[1]:
            return divergence
        change = control(steps.x, rows["next_context"]) - self.clock.unmixed(push) - steps.bend
        return divergence + dot(change, steps.noise) / steps.dt

    def _setting(self, times: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The context, f and sigma along paths."""
        frame, policy = self.net.frame, self.policy
        if policy.takes_times:
            each = zip(times.split(INSTANTS), x.split(INSTANTS), strict=True)
            context = torch.cat([policy.surroundings(*pair) for pair in each])
        else:
            each = zip(times.tolist(), x, strict=True)
            context = torch.stack([policy.surroundings(*pair) for pair in each])
        base = context[..., : frame.dim] if frame.has_drift else x.new_zeros(())
        return context, base, frame.at(frame.sigma, times.to(x))[:, None, None]

    def _costs(self, times: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """F along paths, and where they are in a wall. Keeping out is priced like a dear wall."""
        problem = self.policy.problem
        cost, touched = torch.zeros_like(x[..., 0]), torch.zeros_like(x[..., 0], dtype=torch.bool)
        if problem.fields.parts:
            forward = problem.field_cost(self._times, self.ordered(x), self.policy.crowds)
            cost += self.ordered(forward)
        for obstacle in problem.obstacles:
            inside = obstacle.distance(times, x) < 0
            cost += inside * (TOUCH / self.clock.dt if obstacle.weight is None else obstacle.weight)
            touched |= inside & (obstacle in problem.walls)
        return cost, touched

    def _td_targets(self, record: Record) -> Tensor:
        """log p0 - Y0 plus all increments of Y-hat, and log p0 plus all increments of both."""
        paths, rows = record.paths, record.named(record.table)
        chunks = [self.net.fields(chunk)[:2] for chunk in rows["inputs"].split(4096)]
        fields = self.oriented(Fields(*(torch.cat(same) for same in zip(*chunks, strict=True))))
        before, after = (
            Fields(fields.value[s], fields.control[s]) for s in (slice(-paths), slice(paths, None))
        )
        steps = self._steps(before, after, record.named(record.table[:-paths]))
        changes = step_increments(steps, before.control[:, 0])
        own, other = (change.unflatten(0, (-1, paths)).cumsum(0) for change in changes)
        end, first = self.policy.problem.constraints[-self.backward], fields.value[:paths]
        # Points have no density, so there the net's own values are the anchor.
        anchor = first.sum(1) if end.atoms else end.marginal.log_prob(rows["x"][:paths])
        return torch.stack([anchor - first[:, 0] + other, anchor + own + other], -1)


def _matched_noise(x: Tensor, dim: int) -> Tensor:
    """Standard normal noise (n, dim) of sample mean 0 and covariance I, uncorrelated with x.

    Moment matching: a policy fitted to a few hundred paths would inherit their moments' errors.
    """
    n, noise = len(x), x.new_empty(len(x), dim).normal_()
    if n < MATCHED_PATHS * x.shape[1]:
        return noise
    q, r = torch.linalg.qr(torch.cat([torch.ones_like(x[:, :1]), x - x[0], noise], 1))
    return q[:, -dim:] * (r.diagonal()[-dim:].sign() * n**0.5)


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
