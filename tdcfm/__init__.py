"""Move a population from one distribution to another at least cost."""

from importlib import import_module
from typing import Any

__version__ = "0.3.3"

# Names load on first use, so that the command line starts without importing torch.
_HOMES = {
    "Problem": "problem",
    "Game": "problem",
    "from_snapshots": "problem",
    "TerminalCost": "marginals",
    "Relaxed": "marginals",
    "gaussian": "marginals",
    "mixture": "marginals",
    "samples": "marginals",
    "uniform": "marginals",
    "Population": "density.population",
    "solve": "solvers",
    "FBSDESolver": "solvers.fbsde",
    "GridSolver": "solvers.grid",
    "distance_from_exact": "solvers.grid",
    "Solution": "solution",
    "Paths": "solution",
    "action": "solution.cost",
    "load": "solution.loading",
    "load_map": "geometry",
    "export_policy": "export",
    "plan_swarm": "swarm",
}
_MODULES = (
    *("couplings", "divergence", "geometry", "interactions", "interpolants", "losses"),
    *("marginals", "metrics", "nets", "plot", "presets", "sde", "solvers", "testing"),
)
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"tdcfm.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"tdcfm.{name}")
    raise AttributeError(f"module 'tdcfm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
