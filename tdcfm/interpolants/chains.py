"""Metropolis moves on many paths at once. Each leaves Brownian motion times exp(-action) as is."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from tdcfm.interpolants.action import FORBIDDEN, Action, FieldAction

ACCEPTANCE = 0.5  # that the size of moves adapts to
ROUTES = 8
PRESSED = 0.05  # share of paths well inside a margin, from which they are lifted out


class Blocks:
    """A clock cut at `pins`, which stay where they are while the instants between them move."""

    def __init__(self, pins: list[int], elapsed: Tensor) -> None:
        self.pins = torch.tensor(pins, device=elapsed.device)
        instants = torch.arange(len(elapsed), device=elapsed.device)
        self.block = (torch.bucketize(instants, self.pins, right=True) - 1).clamp_max(len(pins) - 2)
        self.left, self.right = self.pins[self.block], self.pins[self.block + 1]
        before, after = elapsed[self.left], elapsed[self.right]
        self.lengths = self.pins.diff()[:, None]
        self.share = ((elapsed - before) / (after - before))[:, None, None]

    def line(self, x: Tensor) -> Tensor:
        """Straight lines between the pins of x (instants, d, n)."""
        return x.index_select(0, self.left).lerp_(x.index_select(0, self.right), self.share)

    def total(self, each: Tensor) -> Tensor:
        """Values (steps, n) summed over each block."""
        blocks = each.new_zeros(len(self.pins) - 1, each.shape[1])
        return blocks.index_add_(0, self.block[:-1], each)


class Chains:
    """Paths x (instants, d, n) and the moves that they make."""

    def __init__(self, action: Action, x: Tensor) -> None:
        self.action, self.x = action, x
        self.step_sizes: dict[int, float] = {}  # by length of block
        self.forget()

    def forget(self, obstacles: bool = True) -> None:
        """Drop the remembered costs, once the paths or the crowd have changed."""
        self._fields: FieldAction | None = None
        if obstacles:
            self._obstacles: Tensor | None = None

    def langevin_in_blocks(self, length: int) -> None:
        """Move blocks of that many steps, with a step size that adapts to the acceptance."""
        steps, step_size = len(self.x) - 1, self.step_sizes.get(length, 1.0)
        first = int(torch.randint(1, length + 1, ())) if length < steps else steps
        blocks = Blocks([0, *range(first, steps, length), steps], self.action.elapsed)
        accepted = self.langevin(blocks, step_size)
        self.step_sizes[length] = min(step_size * math.exp(2 * (accepted - ACCEPTANCE)), 4)

    def langevin(self, blocks: Blocks, step_size: float) -> float:
        """A preconditioned Crank-Nicolson-Langevin (pCNL) move of each block; the share accepted.

        About the line between the pins, x' = ρ x + √(1 − ρ²) ξ − (1 − ρ) C ∇Φ, where ξ is a
        Brownian bridge, C its covariance and Φ the action (Cotter et al. 2013).
        """
        x, action = self.x, self.action
        # Paths against a wall need smaller moves than the rest, so sizes are mixed.
        fresh = (step_size * x.new_empty(x.shape[2]).uniform_(-1.5, 0.5).exp()).clamp_max(1)
        kept = (1 - fresh.square()).sqrt()
        move = torch.empty_like(x).normal_()
        move[1:] *= action.variance.sqrt()
        move = _running_sum(move).mul_(fresh).addcmul_(x, kept - 1)
        move -= blocks.line(move)
        before, fields = self._costs()
        if fields is not None:
            slope = fields.slope
            pull = self._smoothed(slope, blocks)
            move.addcmul_(pull, kept - 1)
            # A steep slope would throw a path to where f or F overflows. Such a move is rejected.
            wild = ~(blocks.total(move[:-1].abs().amax(1)) < action.reach * blocks.lengths)
            move.masked_fill_(wild.index_select(0, blocks.block)[:, None], 0)
        proposal = x + move
        after = action.obstacles(proposal)
        extra = blocks.total(after - before)
        if fields is not None:
            new_fields, old = action.fields(proposal), x - blocks.line(x)
            new, new_slope = old + move, new_fields.slope
            there = slope * (new - kept * old + (1 - kept) / 2 * pull)
            back = new_slope * (
                old - kept * new + (1 - kept) / 2 * self._smoothed(new_slope, blocks)
            )
            odds = new_fields.cost - fields.cost + (back - there)[:-1].sum(1) / (1 + kept)
            extra = (extra + blocks.total(odds)).masked_fill_(wild, math.inf)
        accepted = _accept(extra).to(x)
        chosen = accepted.index_select(0, blocks.block)
        self.x = move.mul_(chosen[:, None]).add_(x)
        self._obstacles = before.lerp_(after, chosen[:-1])
        self._fields = fields and fields.updated(new_fields, chosen[:-1])
        return float(accepted.mean())

    def swap_tails(self) -> None:
        """At every instant, let neighbours swap their futures. This is how ends re-pair."""
        x = self.x
        steps, dim, n = len(x) - 1, *x.shape[1:]
        order = (x[:-1] * x.new_empty(steps, dim, 1).normal_()).sum(1).argsort(1)
        ranks = torch.arange(n, device=x.device)
        mates = torch.where((ranks ^ 1) < n, ranks ^ 1, ranks)
        partner = torch.empty_like(order).scatter_(1, order, order[:, mates])
        extra = self.action.rewiring(x, partner)
        accepted = _accept(extra + extra.gather(1, partner)).gather(1, partner.minimum(ranks))
        links, rows = torch.where(accepted, partner, ranks), [ranks]
        for link in links:
            rows.append(link[rows[-1]])
        self.x = x.gather(2, torch.stack(rows)[:, None].expand_as(x))
        self.forget()

    def hop(self) -> None:
        """Carry whole paths from one typical route to another, over whatever lies between."""
        x, action = self.x, self.action
        bends = (x - Blocks([0, len(x) - 1], action.elapsed).line(x)).flatten(0, 1).T
        routes = bends[torch.randperm(len(bends))[:ROUTES]]
        for _ in range(3):
            members = torch.nn.functional.one_hot(_nearest(bends, routes), len(routes)).to(x).T
            routes = members @ bends / members.sum(1, keepdim=True).clamp_min(1)
        wanted = torch.randint(len(routes), (len(bends),), device=x.device)
        shift = routes[wanted] - routes[_nearest(bends, routes)]
        proposal = x + shift.T.reshape(x.shape)
        # The way back is only proposed from the route that the path was sent to.
        accepted = _accept(self._extra_cost(proposal)) & (_nearest(bends + shift, routes) == wanted)
        self.x = torch.where(accepted, proposal, x)
        self.forget()

    def lift(self) -> bool:
        """Lift paths out of the walls' margins where that is cheaper; whether many were in them.

        Random moves do this too slowly at a tight corner. It only descends, so it is for burn-in.
        """
        x, steps = self.x, len(self.x) - 1
        shifts = self.action.way_out(x)
        depth = (shifts.square().sum(1).sqrt() / self.action.step_noise)[1:]
        if (depth.amax(0) > 1).float().mean() < PRESSED:
            return False
        peak = 1 + (depth * torch.rand_like(depth)).argmax(0)
        width = 2 * (steps / 4) ** torch.rand_like(x[0, 0])
        gap = torch.arange(steps + 1).to(x)[:, None] - peak
        tent = (1 + gap / width.minimum(peak)).minimum(1 - gap / width.minimum(steps - peak))
        shift = shifts.gather(0, peak.expand_as(x[:1]))
        proposal = x + tent.clamp_min(0)[:, None] * shift
        self.x = torch.where(self._extra_cost(proposal) < 0, proposal, x)
        self.forget()
        return True

    def drop_trespassers(self) -> None:
        """Replace the few paths that are stuck through a wall by copies of others."""
        stuck = (self._costs()[0] >= FORBIDDEN).any(0)
        if stuck.any() and not stuck.all():
            others = torch.multinomial((~stuck).to(self.x), int(stuck.sum()), replacement=True)
            self.x[..., stuck] = self.x[..., others]
            self.forget()

    def slope(self) -> Tensor | None:
        """The gradient of the action's smooth part, if it has one."""
        fields = self._costs()[1]
        return None if fields is None else fields.slope

    def _extra_cost(self, proposal: Tensor) -> Tensor:
        """How much less likely each proposed path (n,) is, in nats."""
        action, (before, fields) = self.action, self._costs()
        speeds = proposal.diff(dim=0).square() - self.x.diff(dim=0).square()
        extra = (speeds / (2 * action.variance)).sum(1) + action.obstacles(proposal) - before
        if fields is not None:
            extra += action.fields(proposal).cost - fields.cost
        return extra.sum(0)

    def _costs(self) -> tuple[Tensor, FieldAction | None]:
        if self._obstacles is None:
            self._obstacles = self.action.obstacles(self.x)
        if not self.action.has_fields:
            return self._obstacles, None
        self._fields = self._fields or self.action.fields(self.x)
        return self._obstacles, self._fields

    def _smoothed(self, slope: Tensor, blocks: Blocks) -> Tensor:
        """The covariance of the blocks' Brownian bridges, times `slope`."""
        rise = torch.zeros_like(slope)
        rise[1:] = _running_sum(slope[:-1].clone()) * -self.action.variance
        return _running_sum(rise).sub_(blocks.line(rise))


def _running_sum(x: Tensor) -> Tensor:
    """cumsum over the first axis, in place; torch's own does not vectorise across the others."""
    rows = x.unbind()
    for before, row in pairwise(rows):
        row += before
    return x


def _accept(extra_cost: Tensor) -> Tensor:
    return torch.rand_like(extra_cost).log_().neg_() > extra_cost


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    return (centres.square().sum(1) - 2 * points @ centres.T).argmin(1)
