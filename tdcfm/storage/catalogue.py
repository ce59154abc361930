"""The only classes that reading a file can build.

A file holds the names on the left, so they never change. When a class moves or is renamed, change
the right-hand side. A field added later needs a default, so that older files still open.
"""

from importlib import import_module

PARTS = {
    "Box": "tdcfm.geometry.Box",
    "Disc": "tdcfm.geometry.Disc",
    "FloorPlan": "tdcfm.geometry.FloorPlan",
    "OccupancyMap": "tdcfm.geometry.OccupancyMap",
    "Polygon": "tdcfm.geometry.Polygon",
    "Quadric": "tdcfm.geometry.Quadric",
    "SignedDistance": "tdcfm.geometry.SignedDistance",
    "Complement": "tdcfm.geometry.shape.Complement",
    "Cylinder": "tdcfm.geometry.cylinder.Cylinder",
    "Union": "tdcfm.geometry.shape.Union",
    "Gaussian": "tdcfm.marginals.Gaussian",
    "Mixture": "tdcfm.marginals.Mixture",
    "Samples": "tdcfm.marginals.Samples",
    "Relaxed": "tdcfm.marginals.Relaxed",
    "SquaredDistance": "tdcfm.marginals.SquaredDistance",
    "TerminalCost": "tdcfm.marginals.TerminalCost",
    "TorchDistribution": "tdcfm.marginals.TorchDistribution",
    "Uniform": "tdcfm.marginals.Uniform",
    "Congestion": "tdcfm.interactions.Congestion",
    "DensityCost": "tdcfm.interactions.DensityCost",
    "Entropy": "tdcfm.interactions.Entropy",
    "Obstacle": "tdcfm.interactions.Obstacle",
    "Pairwise": "tdcfm.interactions.Pairwise",
    "StateCost": "tdcfm.interactions.StateCost",
    "ReversedInteraction": "tdcfm.interactions.base.ReversedInteraction",
    "OnPositions": "tdcfm.interactions.base.OnPositions",
    "Sum": "tdcfm.interactions.base.Sum",
    "ReversedMotion": "tdcfm.interactions.obstacle.ReversedMotion",
    "Brownian": "tdcfm.sde.Brownian",
    "Clock": "tdcfm.sde.Clock",
    "CosineSchedule": "tdcfm.sde.CosineSchedule",
    "LinearDrift": "tdcfm.sde.LinearDrift",
    "LinearSchedule": "tdcfm.sde.LinearSchedule",
    "MeanField": "tdcfm.sde.MeanField",
    "Opinion": "tdcfm.sde.Opinion",
    "SecondOrder": "tdcfm.sde.SecondOrder",
    "ReversedDynamics": "tdcfm.sde.dynamics.ReversedDynamics",
    "Problem": "tdcfm.problem.Problem",
    "Game": "tdcfm.problem.Game",
    "Timeline": "tdcfm.density.timeline.Timeline",
    "Frame": "tdcfm.nets.Frame",
    "GuidedNet": "tdcfm.nets.GuidedNet",
    "MixtureBridge": "tdcfm.nets.potentials.MixtureBridge",
    "MixturePotential": "tdcfm.nets.potentials.MixturePotential",
    "KnotMixture": "tdcfm.nets.knots.KnotMixture",
    "PlainNet": "tdcfm.nets.PlainNet",
    "NeuralPlan": "tdcfm.solvers.fbsde.policy.NeuralPolicy",
    "GridPlan": "tdcfm.solvers.grid.policy.GridPolicy",
    "Layout": "tdcfm.solvers.grid.layout.Layout",
    "Mesh": "tdcfm.solvers.grid.mesh.Mesh",
    "MeshMarginal": "tdcfm.solvers.grid.crowd.MeshMarginal",
    "LinearMap": "tdcfm.solvers.whitening.parts.LinearMap",
    "MappedCost": "tdcfm.solvers.whitening.parts.MappedCost",
    "MappedDynamics": "tdcfm.solvers.whitening.parts.MappedDynamics",
    "MappedMarginal": "tdcfm.solvers.whitening.parts.MappedMarginal",
    "MappedTerminalCost": "tdcfm.solvers.whitening.parts.MappedTerminalCost",
    "MappedMotion": "tdcfm.solvers.whitening.obstacles.MappedMotion",
    "MappedOutline": "tdcfm.solvers.whitening.obstacles.MappedOutline",
    "MappedShape": "tdcfm.solvers.whitening.obstacles.MappedShape",
    "Widened": "tdcfm.solvers.whitening.obstacles.Widened",
    "MappedPolicy": "tdcfm.solvers.whitening.policy.MappedPolicy",
    "Legs": "tdcfm.solution.legs.Legs",
    "Solution": "tdcfm.solution.Solution",
}

# Arguments that older files hold under another name.
RENAMED = {"Solution": {"plan": "policy"}, "Layout": {"heat": "temperature"}}

# Fields that a class gained after checkpoints of it were released. At their defaults they count for
# nothing in a fingerprint, so that those checkpoints resume.
ADDED = {
    "Clock": ("mixing",),
    "Congestion": ("of",),
    "Frame": ("knots", "mixing"),
    "GridPolicy": ("end",),
    "Layout": ("blur",),
    "Pairwise": ("of",),
    "Problem": ("others",),
    "StateCost": ("sees_velocities",),
}

# For each torch distribution: the arguments that rebuild it.
DISTRIBUTIONS = {
    "Beta": ("concentration1", "concentration0"),
    "Categorical": ("probs",),
    "Cauchy": ("loc", "scale"),
    "Dirichlet": ("concentration",),
    "Exponential": ("rate",),
    "Gamma": ("concentration", "rate"),
    "Gumbel": ("loc", "scale"),
    "HalfNormal": ("scale",),
    "Independent": ("base_distribution", "reinterpreted_batch_ndims"),
    "Laplace": ("loc", "scale"),
    "LogNormal": ("loc", "scale"),
    "LowRankMultivariateNormal": ("loc", "cov_factor", "cov_diag"),
    "MixtureSameFamily": ("mixture_distribution", "component_distribution"),
    "MultivariateNormal": ("loc", "scale_tril"),
    "Normal": ("loc", "scale"),
    "StudentT": ("df", "loc", "scale"),
    "Uniform": ("low", "high"),
    "VonMises": ("loc", "concentration"),
}

_NAMES = {location.rpartition(".")[2]: name for name, location in PARTS.items()}


def name_of(kind: type) -> str | None:
    """The name that files use for exactly this class; None for a user's, subclasses included."""
    if kind.__module__.startswith("torch.distributions.") and kind.__name__ in DISTRIBUTIONS:
        return f"torch.{kind.__name__}"
    name = _NAMES.get(kind.__name__)
    return name if name and class_named(name) is kind else None


def class_named(name: str) -> type:
    """The class that a file means by `name`."""
    if name in PARTS:
        module, _, attribute = PARTS[name].rpartition(".")
    elif name.startswith("torch.") and name.removeprefix("torch.") in DISTRIBUTIONS:
        module, attribute = "torch.distributions", name.removeprefix("torch.")
    else:
        raise ValueError(f"it holds a {name!r}, which this tdcfm does not know: upgrade tdcfm")
    return getattr(import_module(module), attribute)
