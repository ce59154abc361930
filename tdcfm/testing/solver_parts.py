"""The contracts of couplings, interpolants, losses and nets."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tdcfm.couplings import Coupling
from tdcfm.interpolants import BrownianBridge, Interpolant, Scene
from tdcfm.losses import FlowMatching, Loss
from tdcfm.marginals import gaussian
from tdcfm.nets import Frame, ValueNet
from tdcfm.problem import Problem
from tdcfm.solvers import solve
from tdcfm.solvers.fbsde import FBSDESolver
from tdcfm.support.randomness import seeded
from tdcfm.testing.promises import close, expect, expect_array, expect_pointwise

PAIRS, STEPS = 256, 16


def check_coupling(coupling: Coupling, dim: int) -> None:
    """Pairs of the points that it was given, with both marginals kept, and one result a seed."""
    ends = _ends(dim)
    pairs, again = (_seeded(coupling.pair, *(end.clone() for end in ends), 1.0) for _ in range(2))
    for side, end, repeat, name in zip(pairs, ends, again, ("source", "target"), strict=True):
        expect_array(side, end.shape, f"the {name}'s side of the pairs")
        expect(side.dtype == end.dtype, f"the pairs must keep the {name}'s dtype")
        expect(side.equal(repeat), "the pairs differ under one seed; draw from torch's generator")
        _expect_same_law(side, end, f"the pairs do not keep the {name}'s distribution")


def check_interpolant(interpolant: Interpolant, dim: int) -> None:
    """Paths between the given ends, whose targets are their own mean displacements."""
    problem, ends = _problem(dim), _ends(dim)
    interpolant.check(problem)
    scene = Scene(problem, problem.clock(STEPS), STEPS)
    first, again = (_seeded(interpolant.connect, scene, *ends) for _ in range(2))
    expect(first.x.equal(again.x), "the paths differ under one seed; draw from torch's generator")
    for bridges in (first, interpolant.reconnect(scene, first.x.clone())):
        x = expect_array(bridges.x, (STEPS + 1, PAIRS, dim), "the bridges' x")
        for found, end, name in zip((x[0], x[-1]), ends, ("x0", "x1"), strict=True):
            _expect_same_law(found, end, f"the bridges do not keep the ends {name}")
        noisy = bridges.forward is not None and bridges.backward is not None
        expect(noisy or bridges.velocity is not None, "give forward and backward, or velocity")
        targets = {"forward": (slice(-1), 1), "backward": (slice(1, None), -1)}
        journey = (x[-1] - x[0]).mean(0)
        for name, (steps, sign) in (targets if noisy else {"velocity": (slice(-1), 1)}).items():
            target = getattr(bridges, name)
            expect(target.shape == x.shape, f"{name} must have the shape of x")
            covered = sign * problem.horizon * target[steps].mean((0, 1))
            expect(
                (covered - journey).norm() < 0.1 * journey.norm(),
                f"{name} does not add up to the bridges' own displacement; it is per unit time",
            )


def check_loss(loss: Loss, dim: int) -> None:
    """Of each term: a finite scalar with a gradient, from no more of a batch than it `uses`."""
    for _, term in loss.terms():
        seen = _Watched(term)
        solve(_problem(dim), _solver(loss=seen))
        expect(seen.calls, f"{type(term).__name__} is never called; see what it names in `uses`")


def check_net(build: Callable[[Frame], ValueNet], dim: int) -> None:
    """Rows that are independent, weights that learn, and settings that rebuild it."""
    solution = solve(_problem(dim), _solver(loss=FlowMatching(), net=build))
    net, x = solution.policy.net, _ends(dim)[0]  # type: ignore[attr-defined]
    expect(not solution.diagnostics.get("diverged"), "training diverged in a few updates")
    expect(list(net.parameters()), "the net has no weights")
    for field, shape in ((solution.drift, x.shape), (solution.log_density, x.shape[:1])):
        result = expect_pointwise(lambda x, field=field: field(0.5, x), x, shape, "the net")  # type: ignore[misc]
        each = field(torch.full((len(x),), 0.5), x)
        expect(close(each, result), "the net differs when it is given a time for each row")
    try:
        rebuilt = solution.policy.to("cpu")
    except (TypeError, RuntimeError) as error:
        raise AssertionError(f"pass every setting to ValueNet.__init__ by name: {error}") from error
    expect(
        close(rebuilt.drift(0.5, x, False), solution.drift(0.5, x)),
        "the net's settings and state_dict do not rebuild it, so it cannot be saved",
    )


class _Watched(Loss):
    def __init__(self, loss: Loss) -> None:
        self.loss, self.uses, self.calls = loss, loss.uses, 0

    def __call__(self, batch: Any) -> Tensor:
        name = type(self.loss).__name__
        try:
            value = expect_array(self.loss(batch), (), f"the value of {name}")
        except AttributeError as error:
            raise AssertionError(f"{name} reads more than it names in `uses`: {error}") from error
        expect(value.requires_grad, f"{name} has no gradient in the net's weights")
        self.calls += 1
        return value


def _problem(dim: int) -> Problem:
    source, target = (gaussian([side] * dim, 0.5) for side in (-1, 1))
    return Problem(source, target, horizon=2.0, steps=STEPS)


def _ends(dim: int) -> list[Tensor]:
    return [each.marginal.sample(PAIRS).float() for each in _problem(dim).constraints]


def _solver(**parts: Any) -> FBSDESolver:
    sizes: dict[str, Any] = {"stages": 1, "warm_up": 4, "updates": 4, "rounds": 1, "batch": 64}
    return FBSDESolver(interpolant=BrownianBridge(), pairs=PAIRS, paths=32, **sizes, **parts)


def _seeded(function: Callable[..., Any], *arguments: Any) -> Any:
    with seeded(1), torch.no_grad():
        return function(*arguments)


def _expect_same_law(found: Tensor, given: Tensor, otherwise: str) -> None:
    """Along each axis, the quantiles may differ by no more than resampling would make them."""
    gaps = (found.sort(0).values - given.sort(0).values).abs().mean(0)
    expect((gaps < 4 * given.std(0) / len(given) ** 0.5).all(), otherwise)
