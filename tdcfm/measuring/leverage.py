"""What a small miss of the target costs the paths, where the noise is too weak to hide it.

An agent's start nearly fixes its end if sigma is small beside the crowd. Moving the crowd's mean by
δ then takes δ² / 2σ²T nats, though the final crowds differ by only δ² / 2 Var X. In general, two
bridges from one source whose means of features φ(X_T) differ by Δ are at least ½ Δ' C⁻¹ Δ apart to
second order, where C = E Cov(φ | X₀) (the Cramér-Rao bound).
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

PATHS_PER_AXIS = 32
WIDEST = 4.0  # deviations, past which a point counts no further
CERTAIN = 2.0  # standard errors that are taken off, since sampling noise is levered too


def levered_miss(starts: Tensor, ends: Tensor, source: Tensor, target: Tensor) -> float:
    """Nats beyond the final crowd's own divergence, for paths from `starts` to `ends` (n, d).

    `source` and `target` are more points (m, d) of the true ends. The features are the first two
    powers along the target's principal axes.
    """
    start_axes, end_axes = (_whitening(x, len(starts) // PATHS_PER_AXIS) for x in (source, target))
    starts, source = (
        pad((x - source.mean(0)) @ start_axes, (0, 1), value=1) for x in (starts, source)
    )
    ends, target = ((x - target.mean(0)) @ end_axes for x in (ends, target))
    slope = _fit(starts, ends.clamp(-WIDEST, WIDEST))
    guessed, all_guessed = (pad(_powers(x @ slope), (0, 1), value=1) for x in (starts, source))
    reached, wanted = _powers(ends), _powers(target)
    # What the starts predict is a control variate, and the rest is what the noise did.
    weights = _fit(guessed, reached)
    left, expected = reached - guessed @ weights, all_guessed @ weights
    unit = _whitening(reached, reached.shape[1])
    spare = len(left) - guessed.shape[1] - starts.shape[1]
    free, axes = torch.linalg.eigh(unit.T @ left.T @ left @ unit / spare)
    expected, wanted = expected @ unit @ axes, wanted @ unit @ axes
    noise = free / len(left) + expected.var(0) / len(expected) + wanted.var(0) / len(wanted)
    lever = (1 / free.clamp_min(1e-12) - 1).clamp_min(0) / 2
    nats = lever @ ((expected.mean(0) - wanted.mean(0)).square() - noise)
    return max(float(nats - CERTAIN * math.sqrt(2) * (lever * noise).norm()), 0.0)


def _whitening(x: Tensor, most: int) -> Tensor:
    """The widest principal axes (d, k) of points (n, d), each over its deviation."""
    variances, axes = torch.linalg.eigh(torch.atleast_2d(x[:8192].T.cov()))
    kept = (variances > 1e-10 * variances[-1]).nonzero()[-max(most, 1) :, 0]
    return axes[:, kept] / variances[kept].sqrt()


def _powers(z: Tensor) -> Tensor:
    z = z.clamp(-WIDEST, WIDEST)
    return torch.cat([z, z.square()], 1)


def _fit(table: Tensor, values: Tensor) -> Tensor:
    return torch.linalg.lstsq(table, values, driver="gelsd").solution
