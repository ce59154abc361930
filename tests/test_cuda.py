"""Where there is a CUDA device, it must give what the processor gives."""

import pytest
import torch

import tdcfm
from tdcfm.geometry import Disc
from tdcfm.interactions import Congestion, Entropy, Obstacle
from tdcfm.sde import Brownian, LinearDrift, SecondOrder

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

ENDS = tdcfm.gaussian([-3, 0], 0.5), tdcfm.gaussian([3, 0], 0.5)
PROBLEMS = {
    "free": (*ENDS,),
    "points": (ENDS[0], [[3.0, 1], [3, -1]], Obstacle(Disc([0, 0], 0.5))),
    "a crowd": (*ENDS, Obstacle(Disc([0, 0], 0.7), 1500) + Entropy() + Congestion()),
    "a drift": (*ENDS, None, Brownian(1.0, LinearDrift(-1.0))),
    "six dimensions": (tdcfm.gaussian([0] * 6), tdcfm.gaussian([1] * 6), Entropy()),
    "matrix noise": (*ENDS, None, Brownian([[1, 0.4], [0, 0.5]])),
    "momentum": (*ENDS, Obstacle(Disc([0, 0.3], 0.7)), SecondOrder(2), 3.0),
    "a waypoint": (*ENDS, None, Brownian(), 1.0, None, {0.5: tdcfm.gaussian([0, 2])}),
    "a relaxed end": (ENDS[0], tdcfm.Relaxed(ENDS[1], 2)),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_solution_trained_there_converges_and_opens_on_the_processor(name, tmp_path):
    solution = tdcfm.solve(tdcfm.Problem(*PROBLEMS[name]), tdcfm.FBSDESolver(device="cuda"))
    assert solution.report().converged
    x = solution.sample(100, seed=0, times=[0.5]).x[0]
    solution.save(tmp_path / "solution")
    on_processor = tdcfm.load(tmp_path / "solution").drift(0.5, x.cpu())
    assert x.is_cuda and torch.allclose(solution.drift(0.5, x).cpu(), on_processor, atol=0.02)


def test_a_game_there_has_the_equilibrium_of_the_grid():
    def crowd(source, target, other):
        return tdcfm.Problem(source, target, 3 * Congestion(of=other))

    game = tdcfm.Game({"east": crowd(*ENDS, "west"), "west": crowd(*reversed(ENDS), "east")})
    found, exact = (
        tdcfm.solve(game, solver)["east"]
        for solver in (tdcfm.FBSDESolver(device="cuda"), tdcfm.GridSolver())
    )
    assert tdcfm.distance_from_exact(found, exact).kl < 0.2
