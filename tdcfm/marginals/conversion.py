"""From what users pass as an end to a `Marginal`."""

from collections.abc import Sequence
from typing import Any

from torch.distributions import Distribution

from tdcfm.marginals.distributions import Marginal, Mixture, TorchDistribution
from tdcfm.marginals.empirical import Samples, as_points
from tdcfm.support.checks import as_point


def as_marginal(end: Any, name: str = "an end") -> Marginal:
    """Wrap a torch distribution or an (n, d) array of samples."""
    if isinstance(end, Marginal):
        return end
    if end is None or callable(end):
        raise ValueError(
            f"{name} must be a distribution or samples of shape (n, d), not {end!r}; for a free "
            "target, use tdcfm.TerminalCost(fn)"
        )
    if isinstance(end, Distribution):
        return TorchDistribution(end)
    return Samples(as_points(end, name)[0])


def mixture(parts: Sequence[Any], weights: Any = None) -> Mixture:
    """Several distributions as one, equally weighted unless `weights` says otherwise.

    >>> from tdcfm import gaussian
    >>> mixture([gaussian([-2]), gaussian([2])], weights=[1, 3]).weights.tolist()
    [0.25, 0.75]
    """
    marginals = tuple(as_marginal(part, "a mixture's part") for part in parts)
    if len(dims := {part.dim for part in marginals}) != 1:
        raise ValueError(f"a mixture needs parts of one dimension, not of dimensions {dims}")
    shares = as_point([1] * len(parts) if weights is None else weights, "a mixture's weights")
    if len(shares) != len(parts) or not (shares > 0).all():
        raise ValueError(f"a mixture of {len(parts)} parts needs {len(parts)} positive weights")
    return Mixture(marginals, shares / shares.sum())
