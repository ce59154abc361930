"""A pytest-benchmark suite: time and error of each divergence estimator, value and gradient.

Run it with `python -m benchmarks.divergence`, or choose cases with pytest's `-k`.
"""

import functools
import itertools

import pytest
import torch
from torch import nn
from torch.func import jacrev, vmap

from tdcfm.divergence import Exact, Gradient, Hutchinson, VarianceReduced, along_step
from tdcfm.support.randomness import seeded

WIDTH = 128
BY_DIM = [(dim, 64) for dim in (2, 10, 50, 200, 1000)]
BY_BATCH = [(10, batch) for batch in (16, 64, 512, 4096)]
STEP_VARIANCE = 1e-3


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def perceptron(*widths):
    layers = [(nn.Linear(a, b), nn.SiLU()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*list(itertools.chain(*layers))[:-1])


FIELDS = {
    "2 hidden layers": lambda dim: perceptron(dim, WIDTH, WIDTH, dim),
    "3 hidden layers": lambda dim: perceptron(dim, WIDTH, WIDTH, WIDTH, dim),
    "gradient of 3 hidden layers": lambda dim: perceptron(dim, WIDTH, WIDTH, WIDTH, 1),
    "residual net": lambda dim: nn.Sequential(
        nn.Linear(dim, WIDTH), Residual(*perceptron(WIDTH, WIDTH, WIDTH)), nn.Linear(WIDTH, dim)
    ),
}


def autograd_loop(field, x):
    training = torch.is_grad_enabled()
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        values = field(x)
        columns = [
            torch.autograd.grad(column.sum(), x, create_graph=training, retain_graph=True)[0]
            .select(1, axis)
            .clone()
            for axis, column in enumerate(values.unbind(1))
        ]
    return values, sum(columns)


def mapped_jacobians(field, x):
    jacobians, values = vmap(jacrev(lambda point: (field(point),) * 2, has_aux=True))(x)
    return values, jacobians.diagonal(dim1=1, dim2=2).sum(1)


def one_step(field, x):
    noise, values = STEP_VARIANCE**0.5 * torch.randn_like(x), field(x)
    return values, along_step(values, field(x + noise), noise, STEP_VARIANCE)


METHODS = {
    "autograd loop": autograd_loop,
    "vmap(jacrev)": mapped_jacobians,
    "Exact": Exact(),
    "Hutchinson": Hutchinson(),
    "Hutchinson, Gaussian": Hutchinson(kind="gaussian"),
    "VarianceReduced": VarianceReduced(),
    "along_step": one_step,
}
EXACT_METHODS = ("autograd loop", "vmap(jacrev)", "Exact")


def evaluate(method, net, x, output):
    """The divergence at each point, or the gradient of its mean in the net's weights."""
    field = Gradient(net) if net[-1].out_features == 1 else net
    with torch.set_grad_enabled(output == "gradient"):
        divergence = METHODS[method](field, x)[1]
    if output == "value":
        return divergence
    parts = torch.autograd.grad(divergence.mean(), list(net.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


@functools.lru_cache(maxsize=1)
def case(field, dim, batch, output):
    with seeded(0):
        net, x = FIELDS[field](dim), torch.randn(batch, dim)
    return net, x, evaluate("Exact", net, x, output)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("output", ["value", "gradient"])
@pytest.mark.parametrize(("dim", "batch"), sorted({*BY_DIM, *BY_BATCH}))
@pytest.mark.parametrize("field", FIELDS)
def test_divergence(benchmark, field, dim, batch, output, method):
    net, x, exact = case(field, dim, batch, output)
    rounds = max(2, min(25, 100_000 // (batch * (dim if method in EXACT_METHODS else 8))))
    results = []
    with seeded(1):
        benchmark.pedantic(
            lambda: results.append(evaluate(method, net, x, output)), rounds=rounds, iterations=1
        )
    error = float(
        (torch.stack(results) - exact).square().mean().sqrt() / exact.square().mean().sqrt()
    )
    benchmark.extra_info["error"] = error
    assert error < (1e-3 if method in EXACT_METHODS else 100)
