"""The potential of an end of points, in closed form, for the steps that no mesh resolves."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tdcfm.marginals.empirical import Atoms
from tdcfm.solvers.grid.mesh import NOTHING
from tdcfm.solvers.grid.reader import Reader


@dataclass(frozen=True)
class AtomPotential:
    """log sum_j exp(g_j - |x - y_j|^2 / 2v), where v is the variance of the noise still to come.

    The y_j are `points`, and g_j (`log_weights`) is the log of y_j's share less the other potential
    there. The sum takes only points in sight: those marked in row `nearest[node]` of `visible`.
    """

    points: Tensor
    log_weights: Tensor
    nearest: Tensor
    visible: Tensor

    @classmethod
    def of(cls, atoms: Atoms, reader: Reader, is_target: bool) -> AtomPotential:
        chain, points = reader.bridge.chain, atoms.points.numpy()
        domain, count = chain.domain, len(points)
        other = ("y_hat", chain.layout.steps, 1.0) if is_target else ("y", 0, 1.0)
        log_weights = atoms.shares.log() - torch.from_numpy(reader.value([other], points))

        owner = np.full(chain.mesh.size, -1)
        owner[domain.node_of(points)] = np.arange(count)
        lengths, nearest = domain.ways(owner >= 0)
        near = lengths <= chain.layout.reach * chain.mesh.spacing * chain.mesh.dim**0.5
        nearest = np.where(near, owner[nearest], count)
        nearest[near] += (count - nearest[near]) * domain.separates(
            points[nearest[near]], near.nonzero()[0]
        )

        visible = np.zeros((count + 1, count), bool)  # the last row is for nodes that see none
        gaps = np.linalg.norm(points[:, None] - points, axis=-1)
        a, b = (gaps <= 2 * chain.layout.reach * chain.mesh.spacing).nonzero()
        visible[a, b] = ~domain.crosses(points[a], points[b]) | (a == b)
        return cls(atoms.points, log_weights, torch.from_numpy(nearest), torch.from_numpy(visible))

    def slope(self, x: Tensor, node: Tensor, variance: Tensor | float, elsewhere: Tensor) -> Tensor:
        """The gradient at float64 points (n, d) beside `node`; `elsewhere` if none is in sight."""
        nearest, centre = self.nearest[node], self.points[0]
        x, points = x - centre, self.points - centre
        logits = self.log_weights + (x @ points.T - points.square().sum(1) / 2) / variance
        aim = torch.where(self.visible[nearest], logits, NOTHING).softmax(1) @ points
        return torch.where(nearest[:, None] < len(points), (aim - x) / variance, elsewhere)
