"""The paper's algorithm: alternating stages of IPF, TD and flow matching."""

from tdcfm.solvers.fbsde.policy import NeuralPolicy
from tdcfm.solvers.fbsde.solver import FBSDESolver

__all__ = ["FBSDESolver", "NeuralPolicy"]
