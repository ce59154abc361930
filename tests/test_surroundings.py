"""Solving and sampling in threads, under inference mode, and in a caller's process group."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tdcfm
from tdcfm.geometry import SignedDistance
from tdcfm.interactions import Obstacle, StateCost
from tdcfm.marginals import Marginal
from tdcfm.sde import Brownian, Clock, MeanField, integrate
from tdcfm.support import processes

QUICK = tdcfm.FBSDESolver(stages=1, warm_up=5, updates=2, pairs=128, batch=64)


class Ambient(Marginal):
    dim = 1

    def sample(self, n):
        return torch.randn(n, 1, dtype=torch.float64)

    def log_prob(self, x):
        return -x[:, 0].square() / 2


def solve_and_sample(seed):
    costs = Obstacle(SignedDistance(lambda x: 9 - x[:, 0])) + StateCost(lambda t, x: x[:, 0] ** 2)
    problem = tdcfm.Problem(Ambient(), tdcfm.gaussian([2.0]), costs, steps=12)
    return tdcfm.solve(problem, QUICK, seed=seed).sample(200, seed=seed).x


def test_threads_get_what_a_lone_call_gets():
    alone, state = [solve_and_sample(seed) for seed in (0, 1)], torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(solve_and_sample, (0, 1)))
    assert all(map(torch.equal, alone, together, strict=True)) and not alone[0].equal(alone[1])
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.device("meta")])
def test_the_caller_s_modes_change_nothing(mode):
    with mode():
        x = solve_and_sample(0)
    assert x.equal(solve_and_sample(0))


def test_small_steps_far_from_the_origin_add_up():
    clock, start = Clock.of(lambda t: 1.0, 1.0, 30_000), torch.full((1, 1), 100.0)
    x = integrate(lambda t, x: torch.ones_like(x), start, clock, noise=False, times=[1.0, 0.25])
    assert x.flatten().tolist() == pytest.approx([101, 100.25], abs=1e-4)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda end: tdcfm.Problem(end, None), "target must be a distribution"),
        (
            lambda end: tdcfm.Problem(end, end, None, Brownian(lambda t, x: 1)),
            "must take t alone",
        ),
        (lambda end: tdcfm.Problem(end, end, None, Brownian(lambda t: [1, 2])), "one number"),
        (lambda end: Brownian(drift=lambda x: -x), r"function of \(t, x\)"),
        (lambda end: MeanField(drift=lambda t, x: -x), r"function of \(t, x, population\)"),
        (lambda end: StateCost(lambda x: x), r"function of \(t, x\)"),
    ],
)
def test_a_function_of_the_wrong_form_is_named(build, words):
    with pytest.raises(ValueError, match=words):
        build(tdcfm.gaussian([0.0]))


def test_annotations_may_name_what_only_a_type_checker_imports():
    def cost(x: OnlyForTypes, population: OnlyForTypes):  # noqa: F821
        return x.sum(1)

    assert tdcfm.TerminalCost(cost).uses_population


@pytest.mark.parametrize(
    ("config", "device"), [("meta:nccl", "meta"), ("cpu:gloo,meta:nccl", "cpu")]
)
def test_tensors_are_sent_from_a_device_that_the_group_has(monkeypatch, config, device):
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda: config)
    assert processes._sendable(torch.zeros(2)).device.type == device


def test_a_device_with_no_float64_is_refused(monkeypatch):
    def zeros(*shape, dtype=None, device=None):
        if dtype is torch.float64:
            raise TypeError("the MPS framework doesn't support float64")
        return torch.ones(1)

    monkeypatch.setattr(torch, "zeros", zeros)
    with pytest.raises(ValueError, match=r"'mps' cannot be used.*float64"):
        tdcfm.FBSDESolver(device="mps")
