"""How far the mean field is from settled."""

import torch
from torch import Tensor

from tdcfm.density.population import Population
from tdcfm.solvers.fbsde.policy import NeuralPolicy

INSTANTS = 16


@torch.no_grad()
def unsettled(policy: NeuralPolicy, paths: Tensor) -> dict[str, float]:
    """Compare the crowd that the policy assumes with the one that its own paths make.

    The residual is what the difference does to a path's cost, in nats, with some sampling noise;
    the scale is how much the crowd's part of that cost varies between agents.
    """
    problem, residual, scale = policy.problem, 0.0, 0.0
    for share in ((k + 0.5) / INSTANTS for k in range(INSTANTS)):
        row = round(share * (len(paths) - 1))
        t, x = problem.horizon * row / (len(paths) - 1), paths[row]
        assumed, made = policy.population(t), Population(x)
        before, after = (problem.field_cost(t, x, crowd) for crowd in (assumed, made))
        residual += float((after - before - (after - before).mean()).abs().mean())
        scale += float((after - after.mean()).abs().mean())
        if problem.dynamics.uses_population:
            # The two halves of the crowd have their own noise, which cancels in a product.
            crowds = (assumed, *map(Population, x.tensor_split(2)))
            before, one, other = (problem.base_drift(t, x, crowd) for crowd in crowds)
            price = 1 / (2 * problem.dynamics.noise(t) ** 2 * len(x))
            residual += price * max(float(((one - before) * (other - before)).sum()), 0.0)
            scale += price * float(before.square().sum())
    dt = problem.horizon / INSTANTS
    return {"mean_field_residual": residual * dt, "mean_field_scale": scale * dt}
