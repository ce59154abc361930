"""Ways that lie far from the direct one, against Sinkhorn's iteration on a long line."""

import pytest
import torch

import tdcfm
from tdcfm.interactions import StateCost

END, STEPS = tdcfm.gaussian([0.0], 0.3), 100


def reward(t, x):
    return -138 * (-(x[:, 0] - 4.5).square() / 0.8).exp()


def share_in_the_well(cost):
    """At half time."""
    x = torch.linspace(-3, 9, 400, dtype=torch.float64)[:, None]
    toll, mass = (-cost(0, x) / STEPS / 2).exp(), END.log_prob(x).exp()
    step = toll[:, None] * (-(x - x.T).square() * STEPS / 2).softmax(1) * toll
    half = torch.linalg.matrix_power(step, STEPS // 2)
    first = last = torch.ones_like(mass)
    for _ in range(200):
        first = mass / (half @ (half @ last))
        last = mass / (first @ half @ half)
    crowd = (first @ half) * (half @ last)
    return float(crowd[x[:, 0] > 3].sum() / crowd.sum())


@pytest.mark.parametrize("on_a_grid", [True, False])
def test_a_reward_that_no_direct_path_feels_is_found(quick, on_a_grid):
    problem = tdcfm.Problem(END, END, StateCost(reward), steps=STEPS)
    solver = tdcfm.GridSolver() if on_a_grid else quick(stages=0, warm_up=200, pairs=2048)
    halfway = tdcfm.solve(problem, solver).sample(2000, seed=0, times=[0.5]).x
    exact = share_in_the_well(reward)
    assert 0.3 < exact < 0.9
    assert float((halfway > 3).double().mean()) == pytest.approx(exact, abs=0.12)


@pytest.mark.parametrize("on_a_grid", [True, False])
def test_a_cost_need_have_no_value_far_from_the_crowd(quick, on_a_grid):
    """Its slope is nearly 1, and the mean sags by an eighth of that."""
    ends = (tdcfm.gaussian([place], 0.2) for place in (8.0, 12.0))
    problem = tdcfm.Problem(*ends, StateCost(lambda t, x: 10 * x[:, 0].log()), steps=50)
    solution = tdcfm.solve(problem, tdcfm.GridSolver() if on_a_grid else quick(stages=0))
    halfway = solution.sample(2000, seed=0, times=[0.5]).x
    assert float(halfway.mean()) == pytest.approx(10 - 1 / 8, abs=0.05)
