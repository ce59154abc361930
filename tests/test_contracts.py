"""Every built-in part keeps its contract, and the contract test catches parts that do not."""

from functools import partial
from inspect import isabstract

import pytest
import torch
from torch import nn

import tdcfm
from tdcfm import couplings, interactions, interpolants, losses, nets, sde
from tdcfm.geometry import Disc
from tdcfm.testing import check

BUILT_IN = [
    sde.Brownian(sde.CosineSchedule(1, 2), sde.LinearDrift(-1.0)),
    sde.Brownian(),
    sde.MeanField(drift=lambda t, x, crowd: t * (crowd.particles.mean(0) - x)),
    sde.Brownian([[1.0, 2.0], [0.5, 1.0], [0.0, 0.0]], sde.LinearDrift(-1.0)),
    sde.Opinion(),
    sde.SecondOrder(3, [1.0, 0.0, 2.0], drag=0.2, force=lambda t, x: -t * x),
    tdcfm.TerminalCost(lambda x, crowd: crowd.of("others").log_density(x)),
    interactions.Congestion(of="others"),
    interactions.Congestion(),
    interactions.DensityCost(torch.sqrt),
    interactions.Entropy(),
    interactions.Obstacle(Disc([0, 0], 1.0), motion=lambda t: [t, 0]),
    interactions.Pairwise(lambda gap: gap.square().sum(1)),
    interactions.StateCost(lambda t, x: (t > 0.3) * x[:, 0]),
    couplings.Entropic(),
    couplings.ExactOT(),
    couplings.Independent(),
    interpolants.BrownianBridge(),
    interpolants.Linear(),
    interpolants.TrajectoryOptimised(),
    losses.FlowMatching(),
    losses.IPF(),
    losses.TD(),
    nets.GuidedNet,
    nets.PlainNet,
    partial(nets.PlainNet, actor=True, flow=True),
]


@pytest.mark.parametrize("part", BUILT_IN, ids=lambda p: getattr(p, "__name__", type(p).__name__))
def test_built_in_parts_keep_their_contracts(part):
    check(part)


def test_no_built_in_part_is_left_out():
    bases = (sde.Dynamics, interactions.Interaction, couplings.Coupling, interpolants.Interpolant)
    bases += (losses.Loss, nets.ValueNet)
    modules = (sde, interactions, couplings, interpolants, losses, nets)
    kinds = {kind for module in modules for kind in vars(module).values() if isinstance(kind, type)}
    public = {kind for kind in kinds if issubclass(kind, bases) and not isabstract(kind)}
    assert public - {nets.ValueNet} <= {p if isinstance(p, type) else type(p) for p in BUILT_IN}


def test_reversed_parts_and_crowds_in_many_dimensions_take_a_tensor_of_times():
    costs = interactions.StateCost(lambda t, x: t * x[:, 0]) + interactions.Congestion()
    ends = [tdcfm.gaussian([0] * 5)] * 2
    back = tdcfm.Problem(*ends, costs + interactions.Entropy(), sde.Opinion(5)).reversed()
    check(back.interaction, dim=5)
    check(back.dynamics, dim=5)


def subclass(base, **members):
    return type("Own", (base,), members)


def test_a_subclass_of_a_built_in_part_is_given_floats():
    seen = []

    def cost(self, t, x, population):
        seen.append((type(t), x.ndim, population.particles.ndim))
        return x[:, 0]

    check(subclass(interactions.Congestion, cost=cost)())
    assert set(seen) == {(float, 2, 2)}


def own_cost(cost, **members):
    return subclass(interactions.Interaction, cost=lambda self, *given: cost(*given), **members)()


class Normalised(nets.ValueNet):
    def __init__(self, frame):
        super().__init__(frame)
        self.layer = nn.Linear(frame.dim, 2)

    def forward(self, t, x):
        return self.layer(x - x.mean(0)).square()


class Unnamed(nets.PlainNet):
    def __init__(self, frame, units=9):
        super().__init__(frame, width=units)


def too_slow(self, scene, x0, x1):
    x = interpolants.Linear().connect(scene, x0, x1).x
    return interpolants.Bridges(x, velocity=(x1 - x0).expand_as(x))


def own_loss(value):
    return subclass(losses.Loss, uses=("bridges",), __call__=lambda self, batch: value(batch))()


@pytest.mark.parametrize(
    ("part", "words"),
    [
        (own_cost(lambda t, x, crowd: x), "must have shape"),
        (own_cost(lambda t, x, crowd: x.mul_(2)[:, 0]), "in place"),
        (own_cost(lambda t, x, crowd: torch.rand(len(x))), "two calls"),
        (own_cost(lambda t, x, crowd: x[:, 0].sign(), smooth=True), "smooth is True"),
        (own_cost(lambda t, x, crowd: crowd.log_density(x), uses_population=False), "reads it"),
        (sde.Brownian(drift=lambda t, x: x - x.mean(0)), "other rows"),
        (subclass(sde.Dynamics, drift=lambda self, t, x, _: x, has_drift=False)(), "not zero"),
        (subclass(sde.SecondOrder, drift=lambda self, t, x, _: -x)(1), "with the velocities"),
        (subclass(sde.Brownian, positions=1)(), "noise off the positions"),
        (subclass(sde.Brownian, mixing=torch.ones(2, 2))(), "full rank"),
        (tdcfm.TerminalCost(lambda x: x[:, 0] - x[:, 0].mean()), "other rows"),
        (subclass(couplings.Coupling, pair=lambda self, a, b, _: (a, b * 0 + b[0]))(), "target"),
        (subclass(interpolants.Interpolant, connect=too_slow)(), "per unit time"),
        (own_loss(lambda batch: batch.bridges.net.value), "shape"),
        (own_loss(lambda batch: batch.bridges.target.sum()), "no gradient"),
        (own_loss(lambda batch: batch.replay.cost.sum()), "names in `uses`"),
        (Normalised, "other rows"),
        (Unnamed, "by name"),
    ],
)
def test_a_broken_promise_is_named(part, words):
    with pytest.raises(AssertionError, match=words):
        check(part)


def test_a_class_is_not_a_part():
    with pytest.raises(ValueError, match="an instance of"):
        check(losses.IPF)
