"""The distributions at the ends of a journey."""

from tdcfm.marginals.conversion import as_marginal, mixture
from tdcfm.marginals.distributions import Gaussian, Marginal, Mixture, TorchDistribution, gaussian
from tdcfm.marginals.empirical import Atoms, Samples, samples
from tdcfm.marginals.free import Relaxed, TerminalCost
from tdcfm.marginals.nearest import SquaredDistance
from tdcfm.marginals.regions import Uniform, uniform

__all__ = [
    "Atoms",
    "Gaussian",
    "Marginal",
    "Mixture",
    "Relaxed",
    "Samples",
    "SquaredDistance",
    "TerminalCost",
    "TorchDistribution",
    "Uniform",
    "as_marginal",
    "gaussian",
    "mixture",
    "samples",
    "uniform",
]
