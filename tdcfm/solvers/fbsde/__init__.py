"""The paper's algorithm: alternating stages of IPF, TD and flow matching."""

from tdcfm.solvers.fbsde.plan import NeuralPlan
from tdcfm.solvers.fbsde.solver import FBSDESolver

__all__ = ["FBSDESolver", "NeuralPlan"]
