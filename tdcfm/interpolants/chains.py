"""Metropolis moves on many paths at once. Each leaves Brownian motion times exp(-action) as is."""

import math

import torch
from torch import Tensor

from tdcfm.interpolants.action import FORBIDDEN, Action, FieldAction
from tdcfm.interpolants.blocks import Blocks
from tdcfm.interpolants.hops import FEWEST_PATHS, redrawn_bends
from tdcfm.interpolants.pairing import neighbourly

ACCEPTANCE = 0.5  # that the size of moves adapts to
BLIND_ACCEPTANCE = 0.35  # the same, for moves that use no gradient
HARMONICS = 5  # a delay has fewer half-waves than this
PRESSED = 0.05  # share of paths well inside a margin, from which they are lifted out


class Chains:
    """Paths x (instants, d, n) and the moves that they make."""

    def __init__(self, action: Action, x: Tensor) -> None:
        self.action, self.x = action, x
        self.step_sizes: dict[int, float] = {}  # by length of block
        self.stretch = 0.1  # the most by which `retime` changes a path's pace
        self.forget()

    def forget(self, obstacles: bool = True) -> None:
        """Drop the remembered costs, once the paths or the crowd have changed."""
        self._fields: FieldAction | None = None
        if obstacles:
            self._obstacles: Tensor | None = None

    def langevin_in_blocks(self, length: int, leniency: float = 1.0) -> None:
        """Move blocks of that many steps, with a step size that adapts to the acceptance."""
        steps, step_size = len(self.x) - 1, self.step_sizes.get(length, 1.0)
        first = int(torch.randint(1, length + 1, ())) if length < steps else steps
        blocks = self.action.blocks([0, *range(first, steps, length), steps])
        accepted = self.langevin(blocks, step_size, leniency)
        self.step_sizes[length] = min(_adapted(step_size, accepted, ACCEPTANCE), 4)

    def langevin(self, blocks: Blocks, step_size: float, leniency: float = 1.0) -> float:
        """A preconditioned Crank-Nicolson-Langevin (pCNL) move of each block; the share accepted.

        About the line between the pins, x' = ρ x + √(1 − ρ²) ξ − (1 − ρ) C ∇Φ, where ξ is a
        Brownian bridge, C its covariance and Φ the action (Cotter et al. 2013).
        A `leniency` above 1 divides the log-odds, which makes the move inexact: only for burn-in.
        """
        x, action = self.x, self.action
        # Paths against a wall need smaller moves than the rest, so sizes are mixed.
        fresh = (step_size * x.new_empty(x.shape[2]).uniform_(-1.5, 0.5).exp()).clamp_max(1)
        kept = (1 - fresh.square()).sqrt()
        move = blocks.crank_nicolson(x, fresh, kept)
        before, fields = self._costs()
        if fields is not None:
            slope = fields.slope
            pull = blocks.smoothed(slope)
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
            back = new_slope * (old - kept * new + (1 - kept) / 2 * blocks.smoothed(new_slope))
            odds = new_fields.cost - fields.cost + (back - there)[:-1].sum(1) / (1 + kept)
            extra = (extra + blocks.total(odds)).masked_fill_(wild, math.inf)
        accepted = accept(extra / leniency).to(x)
        chosen = accepted.index_select(0, blocks.block)
        self.x = move.mul_(chosen[:, None]).add_(x)
        self._obstacles = before.lerp_(after, chosen[:-1])
        self._fields = fields and fields.updated(new_fields, chosen[:-1])
        return float(accepted.mean())

    def swap_tails(self) -> Tensor:
        """Let neighbours swap their futures, which is how ends re-pair; whose end (n,) each has."""
        if not self.action.problem.is_brownian:
            return self._swap_gradually()
        x = self.x
        steps, dim, n = len(x) - 1, *x.shape[1:]
        order = (x[:-1] * x.new_empty(steps, dim, 1).normal_()).sum(1).argsort(1)
        ranks = torch.arange(n, device=x.device)
        mates = torch.where((ranks ^ 1) < n, ranks ^ 1, ranks)
        partner = torch.empty_like(order).scatter_(1, order, order[:, mates])
        extra = self.action.rewiring(x, partner)
        accepted = accept(extra + extra.gather(1, partner)).gather(1, partner.minimum(ranks))
        links, rows = torch.where(accepted, partner, ranks), [ranks]
        for link in links:
            rows.append(link[rows[-1]])
        self.x = x.gather(2, torch.stack(rows)[:, None].expand_as(x))
        self.forget()
        return rows[-1]

    def _swap_gradually(self) -> Tensor:
        """A path with momentum cannot turn at once, so it joins its partner's over a window."""
        x, steps = self.x, len(self.x) - 1
        span = int(torch.randint(max(steps // 3, 1), steps + 1, ()))
        first = int(torch.randint(steps - span + 1, ()))
        order = neighbourly(x[first].T / x[first].std(1).clamp_min(1e-30))
        ranks = torch.arange(len(order), device=x.device)
        mates = ranks ^ (1 << int(torch.randint(max(len(order).bit_length() - 3, 1), ())))
        partner = torch.empty_like(order).scatter_(
            0, order, order[mates.where(mates < len(order), ranks)]
        )
        moves = x[..., partner] - x
        moves[: first + 1] = 0
        blocks = self.action.blocks([*range(first + 1), *range(first + span, steps + 1)])
        proposal = x + blocks.shifted(moves)
        extra = self._extra_cost(proposal)
        accepted = accept(extra + extra[partner])[partner.minimum(ranks)]
        proposal[-1] = x[-1][:, partner]
        self.x = torch.where(accepted, proposal, x)
        self.forget()
        return partner.where(accepted, ranks)

    def hop(self) -> None:
        """Carry whole paths from one typical route to another, over whatever lies between."""
        x, action = self.x, self.action
        if len(x) < 3 or x.shape[2] < FEWEST_PATHS:
            return
        bends = (x - action.blocks([0, len(x) - 1]).line(x))[1:-1]
        shift, odds = redrawn_bends(bends.flatten(0, 1).T, x[[0, -1]].flatten(0, 1).T)
        proposal = x.clone()
        proposal[1:-1] += shift.T.reshape(bends.shape)
        accepted = accept(self._extra_cost(proposal) + odds)
        self.x = torch.where(accepted, proposal, x)
        self.forget()

    def retime(self) -> None:
        """Let each path run earlier or later along its own track.

        At a sharp corner this is the one free direction, and no Gaussian proposal bends with it.
        The map is exp(± s(t) d/dt), which keeps volumes and is undone by the other sign.
        """
        x, steps = self.x, len(self.x) - 1
        waves = math.pi * int(HARMONICS ** float(x.new_empty(()).uniform_()))
        phase = torch.arange(1, steps).to(x) * (waves / steps)
        delay = phase.sin() * (self.stretch * steps / waves)
        flow = x.new_zeros(steps + 1, steps + 1)
        flow.diagonal(1)[1:], flow.diagonal(-1)[:-1] = delay / 2, -delay / 2
        gone, early = x - x[0], torch.rand_like(x[0, 0]) < 0.5
        ahead, behind = (
            ((sign * flow).matrix_exp() @ gone.flatten(1)).view_as(x) for sign in (1, -1)
        )
        proposal = ahead.where(early, behind).add_(x[0])
        proposal[-1] = x[-1]
        other = Chains(self.action, proposal)
        accepted = accept(self.dearer(other))
        self.adopt(other, accepted)
        share = float(accepted.to(x).mean())
        self.stretch = min(_adapted(self.stretch, share, BLIND_ACCEPTANCE), 0.5)

    def lift(self) -> bool:
        """Lift paths out of the walls' margins where that is cheaper; whether many were in them.

        Random moves do this too slowly at a tight corner. It only descends, so it is for burn-in.
        """
        x = self.x
        shifts = self.action.way_out(x)
        depth = (shifts.square().sum(1).sqrt() / self.action.step_noise)[1:]
        if (depth.amax(0) > 1).float().mean() < PRESSED:
            return False
        lifts = self._tents if self.action.problem.is_brownian else self._bumps
        proposal = x + lifts(1 + (depth * torch.rand_like(depth)).argmax(0), shifts)
        self.x = torch.where(self._extra_cost(proposal) < 0, proposal, x)
        self.forget()
        return True

    def _tents(self, peak: Tensor, shifts: Tensor) -> Tensor:
        """Moves of random widths that make each path's shift at its instant `peak` (n,)."""
        x, steps = self.x, len(self.x) - 1
        width = 2 * (steps / 4) ** torch.rand_like(x[0, 0])
        gap = torch.arange(steps + 1).to(x)[:, None] - peak
        tent = (1 + gap / width.minimum(peak)).minimum(1 - gap / width.minimum(steps - peak))
        return tent.clamp_min(0)[:, None] * shifts.gather(0, peak.expand_as(x[:1]))

    def _bumps(self, peak: Tensor, shifts: Tensor) -> Tensor:
        """The same for any noise: the cheapest such moves between two pins."""
        steps, push = len(shifts), torch.zeros_like(self.x)
        index = peak.expand_as(push[:1])
        shift = shifts.gather(0, index)
        width = max(round(steps ** float(torch.rand(()).sqrt())), 3)
        pins = range(int(torch.randint(1, width + 1, ())), steps, width) if width < steps else ()
        bump = self.action.blocks([0, *pins, steps]).smoothed(push.scatter_(0, index, shift))
        made = (bump.gather(0, index) * shift).sum(1)
        return bump * (shift.square().sum(1) / made).nan_to_num(0, 0, 0)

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

    def dearer(self, other: Chains) -> Tensor:
        """How much less likely each of the other's paths (n,) is, in nats."""
        (before, fields), (after, new_fields) = self._costs(), other._costs()
        extra = self.action.kinetic(other.x) - self.action.kinetic(self.x) + after - before
        if fields is not None and new_fields is not None:
            extra += new_fields.cost - fields.cost
        return extra.sum(0)

    def adopt(self, other: Chains, chosen: Tensor) -> None:
        """Take those of the other's paths that are `chosen` (n,)."""
        (before, fields), (after, new_fields) = self._costs(), other._costs()
        self.x, self._obstacles = other.x.where(chosen, self.x), after.where(chosen, before)
        if fields is not None and new_fields is not None:
            self._fields = fields.updated(new_fields, chosen.to(before).expand_as(before))

    def reorder(self, rows: Tensor) -> None:
        """Put the paths in that order (n,)."""
        self.x = self.x[..., rows]
        self.forget()

    def _extra_cost(self, proposal: Tensor) -> Tensor:
        return self.dearer(Chains(self.action, proposal))

    def _costs(self) -> tuple[Tensor, FieldAction | None]:
        if self._obstacles is None:
            self._obstacles = self.action.obstacles(self.x)
        if not self.action.has_fields:
            return self._obstacles, None
        self._fields = self._fields or self.action.fields(self.x)
        return self._obstacles, self._fields


def _adapted(size: float, accepted: float, wanted: float) -> float:
    """The next size for a move, so that the share accepted approaches that wanted."""
    return size * math.exp(2 * (accepted - wanted))


def accept(extra_cost: Tensor) -> Tensor:
    """Metropolis's rule."""
    return torch.rand_like(extra_cost).log_().neg_() > extra_cost
