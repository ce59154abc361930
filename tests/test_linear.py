"""The pieces that serve matrix noise and open ends, each against a law known by another route."""

import numpy as np
import pytest
import torch
from linear_quadratic import transitions
from test_chains import distance

from tdcfm import Problem, TerminalCost, gaussian
from tdcfm.geometry import Box, Disc
from tdcfm.interactions import Obstacle, StateCost
from tdcfm.interactions.braking import safety_filter
from tdcfm.interpolants import Scene
from tdcfm.interpolants.chains import Chains
from tdcfm.interpolants.journeys import Journeys
from tdcfm.interpolants.linear_action import LinearAction
from tdcfm.interpolants.pairing import paired
from tdcfm.sde import Brownian, LinearDrift, SecondOrder, integrate
from tdcfm.sde.noise import factorise
from tdcfm.sde.reference import whole_transition

STEPS, PATHS = 12, 4000
TIMES = np.linspace(0, 1, STEPS + 1)
CART, PUSH = [[0, 1], [0, -0.5]], [[0], [2]]
HERE = gaussian([0, 0])


def on_clock(problem, steps=STEPS):
    return Scene(problem, problem.clock(steps), steps)


def cart(interaction=None):
    return on_clock(Problem(HERE, HERE, interaction, SecondOrder(1, 2.0, drag=0.5)))


def free_paths(starts):
    """The cart's (instants, 2, n), from states (n, 2)."""
    carry, spread = (table[1] for table in transitions(CART, PUSH, TIMES))
    x = [starts.T.double()]
    for _ in range(STEPS):
        x.append(carry @ x[-1] + torch.linalg.cholesky(spread) @ torch.randn_like(x[0]))
    return torch.stack(x)


def weighted_bridges(cost):
    """From (-1, 1) to (1, 0): free paths, conditioned on that end and resampled by their cost."""
    carry, spread = transitions(CART, PUSH, TIMES)
    x = free_paths(torch.tensor([-1.0, 1]).expand(20 * PATHS, 2))
    x += spread @ carry.flip(0).mT @ spread[-1].inverse() @ (torch.eye(2)[:, :1] - x[-1])
    paid = sum(cost(t, row[:1].T) for t, row in zip(TIMES[1:-1], x[1:-1], strict=True)) / STEPS
    return x[..., (-paid).softmax(0).multinomial(PATHS, replacement=True)].float()


@pytest.mark.parametrize("shape", [(3,), (3, 1), (3, 3), (3, 5)])
def test_factored_noise_has_the_same_covariance(shape):
    sigma = torch.rand(shape, dtype=torch.float64)
    level, mixing = factorise(sigma)
    matrix = sigma.diag() if sigma.ndim == 1 else sigma
    assert torch.allclose(level**2 * mixing @ mixing.T, matrix @ matrix.T)
    assert mixing.shape[1] == min(matrix.shape)


@pytest.mark.parametrize("case", ["turning", "rank one", "schedule"])
def test_the_reference_agrees_with_an_integration_of_its_moments(case):
    def level(t):
        return 1 + t * (case == "schedule")

    if case == "schedule":  # a third coordinate that stays at 1 carries the offset
        matrix, noise = np.array([[0, 1, 0], [-3, -0.5, 2], [0, 0, 0]]), [[0], [1], [0]]
        dynamics = SecondOrder(1, level, drag=0.5, force=lambda t, x: 2 - 3 * x)
    else:
        matrix = np.array([[-0.3, -2, 1], [2, 0.4, -1], [0, 0, 0]])
        noise = np.array([[1, 0.4], [0, 0.5], [0, 0]])[:, : 2 if case == "turning" else 1]
        dynamics = Brownian(noise[:2], LinearDrift(matrix[:2, :2], matrix[:2, 2]))
    reference = on_clock(Problem(HERE, HERE, dynamics=dynamics), 100).reference
    early, now, late = torch.tensor([[20], [50], [90]])
    carry, spread = transitions(matrix, noise, [0.2, 0.5, 0.9], level)
    found, spread = reference.between(early, late), spread[:, :2, :2]
    assert torch.allclose(torch.cat([found.carry, found.shift], 2), carry[2, :2], atol=1e-5)
    assert torch.allclose(found.covariance, spread[2], atol=1e-4)

    seen = spread[1] @ (carry[2] @ carry[1].inverse())[:2, :2].T
    gain, bridge = seen @ spread[2].inverse(), reference.bridge(early, now, late)
    expected = torch.cat([carry[1, :2] - gain @ carry[2, :2], gain, spread[1] - gain @ seen.T], 1)
    found = torch.cat([bridge.left, bridge.offset, bridge.right, bridge.covariance], 2)
    assert torch.allclose(found, expected, atol=3e-4)


@pytest.mark.parametrize(
    "cost",
    [lambda t, x: 25 * (x[:, 0] - t) ** 2 / 2, lambda t, x: 30.0 * (x[:, 0] > 2 * t - 0.9)],
    ids=["smooth", "with a jump"],
)
@pytest.mark.parametrize("move", ["long blocks", "short blocks", "hop"])
def test_a_move_keeps_the_law_of_bridges_with_momentum(cost, move):
    before, other = weighted_bridges(cost), weighted_bridges(cost)
    chains = Chains(LinearAction(cart(StateCost(cost)), range(STEPS + 1), before), before.clone())
    for _ in range(20):
        chains.hop() if move == "hop" else chains.langevin_in_blocks(12 if "long" in move else 4)
    assert (chains.x != before).any(0).any(0).double().mean() > 0.8
    assert distance(chains.x[:, 0], other[:, 0]) < 0.012
    assert distance(weighted_bridges(lambda t, x: 0 * x[:, 0])[:, 0], other[:, 0]) > 0.05


def test_gradual_swaps_bring_shuffled_ends_back_to_the_reference_s_coupling():
    x = free_paths(HERE.sample(PATHS)).float()
    exact = torch.cat([x[0], x[-1]]).cov()
    action = LinearAction(cart(), range(STEPS + 1), x)
    blocks, line = action.blocks([0, STEPS]), x.clone()
    line[-1] = x[-1].roll(1, 1)
    chains = Chains(action, x - blocks.line(x) + blocks.line(line))
    for _ in range(150):
        chains.swap_tails()
    assert torch.allclose(torch.cat([chains.x[0], chains.x[-1]]).cov(), exact, atol=0.08)
    assert torch.allclose(chains.x[-1, 0].sort().values, x[-1, 0].sort().values)


def test_pairing_finds_the_joint_law_from_shuffled_positions():
    """The reference is the bridge through its own marginals."""
    states = free_paths(HERE.sample(PATHS))[:: STEPS // 2].mT
    points = [states[0], *(x[torch.randperm(PATHS), :1] for x in states[1:])]
    half = cart().problem.changed(horizon=0.5)
    found = paired(points, [whole_transition(half.affine_drift, half.clock)] * 2)
    assert torch.allclose(found[1, :, 0].sort().values, states[1, :, 0].sort().values, atol=1e-5)
    laws = (x.mT.flatten(0, 1).corrcoef() for x in (found, states))
    assert torch.allclose(*laws, atol=0.05)


def swept(problem, states, sweeps):
    journeys = Journeys("", problem, states, on_clock)
    with torch.no_grad():
        for sweep in range(sweeps):
            journeys.sweep(sweep, {})
    return journeys.states


def test_open_velocities_settle_on_the_natural_spline_s():
    places = [[[0.0]], [[1.0]], [[0.0]]]
    problem = Problem(places[0], places[2], None, SecondOrder(1), 2.0, waypoints={1: places[1]})
    states = torch.cat([torch.tensor(places), torch.zeros(3, 1, 1)], 2).repeat(1, PATHS, 1)
    velocities = swept(problem, states, 40)[..., 1]
    assert velocities.mean(1).tolist() == pytest.approx([1.5, 0, -1.5], abs=0.04)
    precision = torch.tensor([[4.0, 2, 0], [2, 8, 2], [0, 2, 4]])
    assert torch.allclose(velocities.cov(), precision.inverse(), atol=0.02)


def test_a_free_end_settles_in_both_wells_of_its_cost():
    """A constant slope in F tilts the end's law by half of itself."""

    def wells(x):
        return 6 * (x[:, 0] ** 2 - 1) ** 2

    problem = Problem([[0.0]], TerminalCost(wells), StateCost(lambda t, x: x[:, 0]))
    states = torch.cat([torch.zeros(1, PATHS, 1), torch.randn(1, PATHS, 1) + 1])
    y = torch.linspace(-3, 3, 2001)
    shares = (-(y**2) / 2 - y / 2 - wells(y[:, None])).softmax(0).cumsum(0)
    exact = y[torch.searchsorted(shares, (torch.arange(PATHS) + 0.5) / PATHS)]
    assert distance(swept(problem, states, 60)[1].T, exact[None]) < 0.04


@pytest.mark.parametrize(
    "wall",
    [
        Obstacle(Box([3, -50], [3.01, 50])),
        Obstacle(Disc([4, 0], 1)),
        Obstacle(Disc([6, 0], 1), motion=lambda t: [-t, 0]),
    ],
    ids=["thin", "round", "oncoming"],
)
def test_a_body_brakes_in_time_at_any_speed(wall):
    problem = Problem(*[gaussian([-9, 0])] * 2, wall, SecondOrder(2, 0.5), horizon=3.0)
    clock = problem.clock(300)
    safety, starts = safety_filter(problem, clock), 0.1 * torch.randn(300, 4)
    starts[:, 2] = torch.linspace(0, 20, 300)

    def onwards(t, x):
        return torch.cat([x[:, 2:], torch.tensor([5.0, 0]).expand(len(x), 2)], 1)

    def touching(drift):
        x, t = integrate(drift, starts, clock), torch.tensor(clock.times, dtype=torch.float64)
        return problem.free_space.touches(t[:-1], x[:-1], t[1:], x[1:]).any(0).double().mean()

    assert touching(onwards) > 0.9
    assert touching(lambda t, x: safety.drift(t, x, onwards(t, x))) < 0.02  # noise, while pressed
    near = torch.tensor([[2.8, 0, 9, 0], [2.8, 0, -9, 0]])
    change = safety.drift(2.0, near, onwards(0, near)) - onwards(0, near)
    assert change[0, 2] < 0 and not change[:, :2].any() and not change[1].any()
