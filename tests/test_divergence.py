import itertools

import pytest
import torch
from torch import nn
from torch.autograd.functional import jacobian

from tdcfm.divergence import Exact, Gradient, Hutchinson, VarianceReduced, along_step
from tdcfm.divergence.perceptron import Perceptron

DOUBLE = {"dtype": torch.float64}


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.fixture
def closed_forms(monkeypatch):
    """The names of the closed forms that were used."""
    used = []
    for name in ("divergence", "gradient_and_laplacian"):
        method = getattr(Perceptron, name)
        monkeypatch.setattr(Perceptron, name, lambda net, m=method: used.append(m) or m(net))
    return used


def perceptron(*widths, activation=nn.SiLU):
    layers = [(nn.Linear(a, b), activation()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*list(itertools.chain(*layers))[:-1]).double()


def assert_exact(estimator, field, x, parameters):
    """Values, divergence and its gradients agree with the full Jacobian's."""
    x = x.clone().requires_grad_()
    expected = torch.einsum("nini->n", jacobian(field, x, create_graph=True))
    values, divergence = estimator(field, x)
    torch.testing.assert_close((values, divergence), (field(x), expected))
    with torch.no_grad():
        torch.testing.assert_close(estimator(field, x)[1], expected)
    gradients = [
        torch.autograd.grad(loss.square().sum(), [x, *parameters], materialize_grads=True)
        for loss in (divergence, expected)
    ]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("hidden", [(7,), (7, 6), (7, 6, 8), (7, 5, 8, 6)])
@pytest.mark.parametrize("dim", [4, 12])
@pytest.mark.parametrize("potential", [False, True])
def test_closed_forms_match_the_jacobian(hidden, dim, potential, closed_forms):
    net = perceptron(dim, *hidden, 1 if potential else dim)
    field = Gradient(net) if potential else net
    assert_exact(Exact(), field, torch.randn(3, dim, **DOUBLE), list(net.parameters()))
    assert closed_forms


@pytest.mark.parametrize("activation", [nn.Tanh, nn.GELU, nn.Softplus, nn.ReLU, nn.ELU])
def test_closed_forms_take_the_usual_activations(activation, closed_forms):
    net = perceptron(5, 7, 7, 1, activation=activation)
    assert_exact(Exact(), Gradient(net), torch.randn(3, 5, **DOUBLE), list(net.parameters()))
    assert closed_forms


def test_a_scaled_net_with_a_time_for_each_row():
    net = perceptron(6, 7, 7, 1)
    times, scale = torch.rand(3, 1, **DOUBLE), 1 + torch.rand(5, **DOUBLE)
    field = Gradient(lambda x: (2 * net(torch.cat([times, (times - x) / scale], 1)))[:, 0])
    assert_exact(Exact(), field, torch.randn(3, 5, **DOUBLE), list(net.parameters()))


class Doubled(torch.autograd.Function):
    """Its gradient is not that of the steps inside it."""

    generate_vmap_rule = True
    forward = staticmethod(lambda x: x.tanh())
    setup_context = staticmethod(lambda context, inputs, output: None)
    backward = staticmethod(lambda context, gradient: 2 * gradient)


def overwritten(net, x):
    hidden = net[0](x)
    hidden[:, 0] *= 3
    return net[1:](hidden)


NEAR_PERCEPTRONS = {
    "residual": lambda net, x: x + net(x),
    "gated": lambda net, x: net(x) * x.sum(1, keepdim=True),
    "scaled by row": lambda net, x: net(x) * torch.arange(3.0)[:, None],
    "subtracted": lambda net, x: 1 - net(x),
    "inverted": lambda net, x: torch.div(torch.tensor(1.0), 3 + net(x)),
    "weighted sum": lambda net, x: torch.add(torch.ones(5), net(x), alpha=3),
    "squashed": lambda net, x: net(x.sin()).tanh(),
    "bent first": lambda net, x: net(x.sin().tanh()),
    "permuted": lambda net, x: net(x.flip(1)),
    "normalised": lambda net, x: net(nn.functional.layer_norm(x, (5,))),
    "in place": lambda net, x: net[2:](nn.functional.silu(net[0](x), inplace=True)),
    "overwritten": overwritten,
    "own gradient": lambda net, x: net(Doubled.apply(x)),
}


@pytest.mark.parametrize("name", NEAR_PERCEPTRONS)
@pytest.mark.parametrize("chunk", [None, 1, 2])
@pytest.mark.parametrize("width", [3, 7])
def test_other_fields_are_exact_too(name, chunk, width):
    net = perceptron(5, 7, width, 5)
    x = torch.randn(3, 5, **DOUBLE)
    assert_exact(Exact(chunk), lambda x: NEAR_PERCEPTRONS[name](net, x), x, list(net.parameters()))


@pytest.mark.parametrize(("outputs", "wrap"), [(20, lambda net: net), (1, Gradient)])
def test_many_points_in_single_precision(outputs, wrap):
    net, x = perceptron(20, 64, 64, 64, outputs).float(), torch.randn(900, 20)
    closed, general = (Exact()(wrap(each), x) for each in (net, lambda x: net(x).clone()))
    torch.testing.assert_close(closed, general)


@pytest.mark.parametrize("chunk", [None, 1, 2])
def test_a_narrow_last_layer_saves_passes(chunk, monkeypatch):
    net = nn.Sequential(nn.LayerNorm(9), *perceptron(9, 3, 9)).double()
    heads, passes = [], Exact._by_passes
    monkeypatch.setattr(
        Exact, "_by_passes", lambda *given: heads.append(given[3]) or passes(*given)
    )
    assert_exact(Exact(chunk), net, torch.randn(4, 9, **DOUBLE), list(net.parameters()))
    assert heads[0] is net[-1].weight


def test_a_hook_rules_out_the_closed_form():
    net = perceptron(5, 7, 5)
    net[0].register_forward_hook(lambda layer, inputs, output: output**2)
    assert_exact(Exact(), net, torch.randn(3, 5, **DOUBLE), list(net.parameters()))


def test_as_many_probes_as_axes_are_exact():
    net = perceptron(5, 7, 5)
    assert_exact(VarianceReduced(5), net, torch.randn(3, 5, **DOUBLE), list(net.parameters()))


@pytest.mark.parametrize("kind", ["rademacher", "gaussian"])
def test_hutchinson_has_its_known_mean_and_variance(kind):
    matrix = torch.randn(6, 6, **DOUBLE) + torch.eye(6)
    _, estimates = Hutchinson(2, kind)(lambda x: x @ matrix, torch.zeros(50_000, 6, **DOUBLE))
    symmetric = (matrix + matrix.T) / 2
    seen = float(symmetric.square().sum() - (kind == "rademacher") * matrix.diag().square().sum())
    assert estimates.mean() == pytest.approx(float(matrix.trace()), abs=4 * (seen / 50_000) ** 0.5)
    assert estimates.var() == pytest.approx(seen, rel=0.05)


def test_variance_reduction_is_unbiased_in_a_tiny_batch(monkeypatch):
    net, x = perceptron(3, 7, 3), torch.randn(2, 3, **DOUBLE)
    signs = torch.tensor(list(itertools.product([-1, 1], repeat=6)), **DOUBLE).view(-1, 2, 3)
    draws = iter(signs)
    monkeypatch.setattr("tdcfm.divergence.estimators._signs_like", lambda _: next(draws))
    estimates = torch.stack([VarianceReduced()(net, x)[1] for _ in signs])
    torch.testing.assert_close(estimates.mean(0), Exact()(net, x)[1])


def test_variance_reduction_beats_hutchinson():
    net, x = perceptron(10, 32, 32, 10), torch.randn(2000, 10, **DOUBLE)
    exact = Exact()(net, x)[1]
    reduced, plain = ((one(net, x)[1] - exact).std() for one in (VarianceReduced(), Hutchinson()))
    assert reduced < 0.7 * plain


def test_a_step_sees_the_divergence_of_a_jump():
    x, noise = torch.randn(400_000, 1, **DOUBLE), 0.1 * torch.randn(400_000, 1, **DOUBLE)
    estimate = along_step(x.sign(), (x + noise).sign(), noise, 0.01).mean()
    assert estimate == pytest.approx(2 / (2 * torch.pi) ** 0.5, rel=0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Exact(chunk=0), "chunk"),
        (lambda: Hutchinson(probes=0), "probes"),
        (lambda: Hutchinson(kind="uniform"), "rademacher"),
        (lambda: Exact()(torch.sin, torch.zeros(3)), r"\(n, d\)"),
        (lambda: Exact()(lambda x: x.sum(1), torch.zeros(3, 5)), "Gradient"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
