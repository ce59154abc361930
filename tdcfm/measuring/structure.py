"""The finest structure of an end, which the steps of a clock must resolve."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tdcfm.density.diagonal import DiagonalMixture
from tdcfm.density.product import EndDensity, fit_density
from tdcfm.marginals import Samples
from tdcfm.marginals.constraint import Constraint
from tdcfm.problem import Problem
from tdcfm.support.devices import Device

DRAWS, DRAWN_NUMBERS = 2**13, 2**22
FLAT = 1e-9  # of an end's variance: a component that is thinner has no thickness at all
THINNEST_SHARE = 0.1  # of an end: the finest structure that counts holds at least this much
SPACINGS = 2.0  # widths between points that can be told apart


@dataclass(frozen=True)
class Structure:
    """Standard deviations across an end's `typical` and `finest` parts.

    A `singular` end is made of points, or is flat. No noisy step can end exactly on it, and its
    widths are those of the gaps between the points, or of the directions that are not flat.
    Where sigma is a matrix, a whole state's widths are in the noise's own coordinates.
    """

    typical: float
    finest: float
    singular: bool
    components: int  # of its density; for points, their number
    density: EndDensity | None  # None for points

    @classmethod
    def of(
        cls, problem: Problem, end: Constraint, draws: int = DRAWS, device: Device = "cpu"
    ) -> Structure:
        """Measure one of the problem's ends, on that many draws unless it is given as samples."""
        if end.atoms:
            width = end.atoms.spacing / SPACINGS
            return cls(width, width, True, len(end.atoms.shares), None)
        if isinstance(end.marginal, Samples):
            density = end.marginal.fitted_density(device)
        else:
            points = problem.draw(end, min(draws, DRAWN_NUMBERS // problem.dim))
            density = fit_density(points, device=device)
        found = cls._of_density(density)
        if problem.is_brownian or end.marginal.dim < problem.dim:
            return found
        driven = cls._of_density(fit_density(problem.clock(1).unmixed(problem.draw(end, 2048))))
        return replace(found, typical=driven.typical, finest=driven.finest)

    @classmethod
    def of_free_end(cls) -> Structure:
        """Nothing is asked there, so there is nothing to resolve."""
        return cls(math.inf, math.inf, False, 1, None)

    @classmethod
    def _of_density(cls, density: EndDensity) -> Structure:
        parts = _variances(density)
        least = FLAT * max(float(weights @ variances.amax(1)) for weights, variances in parts)
        typical = finest = math.inf
        for weights, variances in parts:
            widths, order = variances.masked_fill(variances < least, math.inf).amin(1).sqrt().sort()
            levels = weights.new_tensor([0.5, THINNEST_SHARE])
            middle, thin = widths[torch.searchsorted(weights[order].cumsum(0), levels)].tolist()
            typical, finest = min(typical, middle), min(finest, thin)
        flat = any(
            weights @ (v < least).any(1).to(weights) > THINNEST_SHARE for weights, v in parts
        )
        components = math.prod(len(weights) for weights, _ in parts)
        return cls(typical, finest, flat, components, density)


def distinct_draws(problem: Problem, end: Constraint, most: int) -> Tensor:
    """Points of an end. Samples of a density are hardly repeated, which would hide their error."""
    given = end.marginal
    if isinstance(given, Samples) and not given.atoms and not given.bandwidth:
        most = min(most, round(1 / float(given.shares.square().sum())))
    return problem.draw(end, most)


def _variances(density: EndDensity) -> list[tuple[Tensor, Tensor]]:
    """For each factor, its components' weights (k,) and their variances along their axes (k, m)."""
    if isinstance(density, DiagonalMixture):
        return [(density.log_weights.exp(), density.variances)]
    return [(f.log_weights.exp(), torch.linalg.eigvalsh(f.covariances)) for f in density.factors]
