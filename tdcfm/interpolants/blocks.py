"""The Gaussian law of paths between pinned instants, about which Metropolis moves are made.

Paths are (instants, d, n).
"""

from itertools import pairwise

import torch
from torch import Tensor

from tdcfm.sde.reference import LinearReference, root


class Blocks:
    """A clock cut at `pins`, which stay where they are while Brownian bridges between them move.

    `elapsed` is the integral of sigma² up to each instant.
    """

    def __init__(self, pins: list[int], elapsed: Tensor) -> None:
        self.pins = torch.tensor(pins, device=elapsed.device)
        instants = torch.arange(len(elapsed), device=elapsed.device)
        self.block = (torch.bucketize(instants, self.pins, right=True) - 1).clamp_max(len(pins) - 2)
        self.left, self.right = self.pins[self.block], self.pins[self.block + 1]
        before, after = elapsed[self.left], elapsed[self.right]
        self.lengths = self.pins.diff()[:, None]
        self.share = ((elapsed - before) / (after - before))[:, None, None]
        self.variance = elapsed.diff()[:, None, None]

    def line(self, x: Tensor) -> Tensor:
        """The bridges' means, given the pins of x."""
        return x.index_select(0, self.left).lerp_(x.index_select(0, self.right), self.share)

    def shifted(self, moves: Tensor) -> Tensor:
        """How the means move when the pins do."""
        return self.line(moves)

    def total(self, each: Tensor) -> Tensor:
        """Values (steps, n) summed over each block."""
        blocks = each.new_zeros(len(self.pins) - 1, each.shape[1])
        return blocks.index_add_(0, self.block[:-1], each)

    def crank_nicolson(self, x: Tensor, fresh: Tensor, kept: Tensor) -> Tensor:
        """The move that keeps a share (n,) of each bend from the mean, and adds `fresh` noise."""
        move = torch.empty_like(x).normal_()
        move[1:] *= self.variance.sqrt()
        move = _running_sum(move).mul_(fresh).addcmul_(x, kept - 1)
        return move.sub_(self.line(move))

    def smoothed(self, slope: Tensor) -> Tensor:
        """The bridges' covariance, times `slope`."""
        rise = torch.zeros_like(slope)
        rise[1:] = _running_sum(slope[:-1].clone()) * -self.variance
        return _running_sum(rise).sub_(self.line(rise))


class LinearBlocks(Blocks):
    """The same for any linear reference, of whose instants the paths hold `instants`."""

    def __init__(
        self, pins: list[int], elapsed: Tensor, reference: LinearReference, instants: Tensor
    ) -> None:
        super().__init__(pins, elapsed)
        left, right = instants[self.left.cpu()], instants[self.right.cpu()]
        mean = reference.bridge(left, instants, right)
        self._left, self._right, self._offset = (table.to(elapsed) for table in mean[:3])
        # Each instant given the one before: a recursion in which nothing cancels.
        step = reference.bridge(instants[:-1], instants[1:], right[:-1])
        moving = (instants[1:] != right[:-1])[:, None, None]
        self._carry = (step.left * moving).to(elapsed)
        self._root = (root(step.covariance) * moving).to(elapsed)

    def line(self, x: Tensor) -> Tensor:
        return self.shifted(x).add_(self._offset).index_copy_(0, self.pins, x[self.pins])

    def shifted(self, moves: Tensor) -> Tensor:
        before, after = moves.index_select(0, self.left), moves.index_select(0, self.right)
        shift = (self._left @ before).baddbmm_(self._right, after)
        return shift.index_copy_(0, self.pins, moves[self.pins])

    def crank_nicolson(self, x: Tensor, fresh: Tensor, kept: Tensor) -> Tensor:
        noise = self._coloured(torch.empty_like(x[1:]).normal_())
        return noise.mul_(fresh).addcmul_(x - self.line(x), kept - 1)

    def smoothed(self, slope: Tensor) -> Tensor:
        rows = slope[1:].clone()
        for k in range(len(rows) - 1, 0, -1):
            rows[k - 1].addmm_(self._carry[k].T, rows[k])
        return self._coloured(self._root.mT @ rows)

    def _coloured(self, white: Tensor) -> Tensor:
        """Bridges from zero to zero, out of standard noise (steps, d, n)."""
        path = torch.cat([torch.zeros_like(white[:1]), self._root @ white])
        for carry, (before, row) in zip(self._carry, pairwise(path.unbind()), strict=True):
            row.addmm_(carry, before)
        return path


def _running_sum(x: Tensor) -> Tensor:
    """cumsum over the first axis, in place; on a processor, torch's own does not vectorise."""
    if x.device.type != "cpu":
        return x.cumsum_(0)
    rows = x.unbind()
    for before, row in pairwise(rows):
        row += before
    return x
