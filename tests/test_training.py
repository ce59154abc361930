"""Seeds, checkpoints, users' own parts, awkward ends, and several processes."""

import os
import subprocess
import sys
import textwrap

import pytest
import torch

import tdcfm
from tdcfm.divergence import Hutchinson
from tdcfm.geometry import Disc
from tdcfm.interactions import Congestion, Entropy, Obstacle
from tdcfm.interpolants import BrownianBridge, TrajectoryOptimised
from tdcfm.losses import FlowMatching, Loss
from tdcfm.solvers.fbsde import budget

HERE, THERE = tdcfm.gaussian([-3, 0], std=0.5), tdcfm.gaussian([3, 0], std=0.5)
PROBLEM = tdcfm.Problem(HERE, THERE, Obstacle(Disc([0, 0], 0.7)) + Congestion(), steps=24)
NO_CROWD = tdcfm.Problem(HERE, THERE, Obstacle(Disc([0, 0], 0.7)), steps=24)
FEW_MOVES = TrajectoryOptimised(0.1)  # for tests that ask nothing of the answer's quality
BRIEFLY = {"warm_up": 10, "updates": 5, "pairs": 600}


def paths_of(solution):
    return solution.sample(50, seed=1).x


def test_one_seed_gives_one_result_whatever_torchs_state(quick):
    state = torch.get_rng_state()
    solver = quick(interpolant=FEW_MOVES, **BRIEFLY)
    fitted = tdcfm.Problem(HERE, THERE, Obstacle(Disc([0, 0], 0.7)) + Entropy(), steps=8)
    first = paths_of(tdcfm.solve(fitted, solver))
    assert torch.equal(state, torch.get_rng_state())
    torch.manual_seed(5)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            assert torch.equal(first, paths_of(tdcfm.solve(fitted, solver)))
    finally:
        torch.set_default_dtype(torch.float32)
    assert not torch.equal(first, paths_of(tdcfm.solve(fitted, solver, seed=1)))


@pytest.mark.parametrize(
    "changes", [{"interpolant": FEW_MOVES}, {"rounds": 2, "interpolant": BrownianBridge()}]
)
def test_a_run_that_is_stopped_after_every_task_ends_as_an_unbroken_one(quick, tmp_path, changes):
    solver, file, seen = quick(**BRIEFLY | changes), tmp_path / "checkpoint", [0]

    def interrupt(progress):
        if progress.done not in seen:
            seen.append(progress.done)
            raise KeyboardInterrupt

    for _ in range(2 + changes.get("rounds", 1)):
        with pytest.raises(KeyboardInterrupt):
            tdcfm.solve(PROBLEM, solver, checkpoint=file, callback=interrupt)
    resumed = tdcfm.solve(PROBLEM, solver, checkpoint=file, callback=interrupt)
    assert torch.equal(paths_of(resumed), paths_of(tdcfm.solve(PROBLEM, solver)))
    with pytest.raises(ValueError, match="checkpoint of another problem"):
        tdcfm.solve(PROBLEM.reversed(), solver, checkpoint=file)


@pytest.mark.parametrize("done", [3, 7])
def test_a_checkpoint_keeps_the_stages_that_it_began_with(tmp_path, monkeypatch, done):
    problem, file = tdcfm.Problem(HERE, THERE, Congestion(), steps=24), tmp_path / "checkpoint"
    solver = tdcfm.FBSDESolver(interpolant=FEW_MOVES, pairs=256, batch=64, tolerance=50)

    def interrupt(progress):
        if progress.done == done:
            raise KeyboardInterrupt

    monkeypatch.setattr(budget, "WARM_UP", 10)
    monkeypatch.setattr(budget, "LONE_UPDATES", 5)
    with monkeypatch.context() as earlier, pytest.raises(KeyboardInterrupt):
        earlier.setattr(budget, "STAGES", 4)
        tdcfm.solve(problem, solver, checkpoint=file, callback=interrupt)
    history = tdcfm.solve(problem, solver, checkpoint=file).history
    assert next(row["stage"] for row in history if "gap" in row) == 3


def test_float64_and_an_explicit_divergence(quick):
    solution = tdcfm.solve(
        PROBLEM, quick(dtype=torch.float64, divergence=Hutchinson(), interpolant=FEW_MOVES)
    )
    x = solution.sample(1000, seed=0).x
    assert x.dtype == torch.float64 and abs(x[-1, :, 0].mean() - 3) < 0.1
    assert solution.drift(0.5, x[12].float()).dtype == torch.float32


def test_coordinates_far_from_the_origin(quick):
    problem = tdcfm.Problem(
        *(tdcfm.gaussian([5e6 + side, 4e5], std=0.5) for side in (0, 6)), steps=50
    )
    end = tdcfm.solve(problem, quick()).sample(2000, seed=0).x[-1]
    assert end.std(0).tolist() == pytest.approx([0.5, 0.5], rel=0.1)


def test_a_run_that_diverges_says_so(quick):
    class Explosive(Loss):
        def __call__(self, batch):
            return (batch.on_policy.after.control * 1e30).square().sum() * 1e30

    report = tdcfm.solve(
        NO_CROWD, quick(loss=FlowMatching() + Explosive(), interpolant=FEW_MOVES)
    ).report()
    assert not report.converged and "diverged" in str(report)


@pytest.mark.parametrize("known", [40, 200_000])
def test_new_starts_are_carried_from_flat_and_badly_scaled_samples(quick, known):
    def ground(n):
        return torch.randn(n, 3) * torch.tensor([30.0, 0.5, 0.0])

    sky = torch.randn(known, 3) * torch.tensor([5.0, 2.0, 0.5]) + torch.tensor([0, 0, 10.0])
    end = tdcfm.solve(tdcfm.Problem(ground(known), sky), quick()).sample(ground(3000), seed=0).x[-1]
    assert ((end.mean(0) - sky.mean(0)) / sky.std(0)).abs().max() < 0.4
    assert (end.std(0) / sky.std(0)).tolist() == pytest.approx(
        [1, 1, 1], abs=0.3 if known < 99 else 0.1
    )


def test_sampling_keeps_only_the_times_asked_for(quick):
    solution = tdcfm.solve(NO_CROWD, quick(interpolant=FEW_MOVES))
    whole, some = solution.sample(9, seed=3), solution.sample(9, seed=3, times=[1.0, 0.5])
    assert whole.x.shape == (25, 9, 2) and torch.equal(some.x, whole.x[[24, 12]])
    for call in (
        lambda: solution.drift(1.5, whole.x[0]),
        lambda: solution.sample(torch.ones(4, 3)),
    ):
        with pytest.raises(ValueError, match="must"):
            call()


SCRIPT = """
    import os, sys, torch, tdcfm
    from tdcfm.geometry import Disc
    from tdcfm.interactions import Congestion, Obstacle

    class Fatal(tdcfm.losses.IPF):
        def __call__(self, batch):
            if sys.argv[1] == "die" and os.environ["RANK"] == "1":
                os._exit(9)
            return super().__call__(batch)

    ends = (tdcfm.gaussian([side, 0], std=0.5) for side in (-3, 3))
    costs = None if sys.argv[1] == "die" else Obstacle(Disc([0, 0], 0.7)) + Congestion()
    problem = tdcfm.Problem(*ends, costs, steps=24)
    loss = tdcfm.losses.FlowMatching() + 0.05 * Fatal()
    sizes = dict(stages=1, warm_up=60, updates=20, pairs=1024, batch=256)
    moves = tdcfm.interpolants.TrajectoryOptimised(0.4)
    solver = tdcfm.FBSDESolver(loss, interpolant=moves, **sizes)
    solution = tdcfm.solve(problem, solver, checkpoint="checkpoint")
    solution.save("solution")
    kept = dict(solution.policy.net.state_dict(), paths=solution.sample(2000, seed=0).x)
    torch.save(kept, f"rank{os.environ['RANK']}.pt")
"""


def two_processes(folder, mode):
    (folder / "train.py").write_text(textwrap.dedent(SCRIPT))
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(
        [*command, "train.py", mode],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=180,
    )


def test_two_processes_agree_with_each_other_and_with_one(quick, tmp_path):
    result = two_processes(tmp_path, "live")
    assert result.returncode == 0, result.stderr
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    assert all(torch.equal(first[name], second[name]) for name in first)
    alone = tdcfm.solve(PROBLEM, quick(interpolant=TrajectoryOptimised(0.4))).sample(2000, seed=0).x
    assert (first["paths"].std(1) - alone.std(1)).abs().max() < 0.1
    assert (first["paths"][-1].mean(0) - torch.tensor([3, 0])).norm() < 0.1
    assert tdcfm.load(tmp_path / "solution").steps == 24


def test_the_death_of_one_process_ends_the_run_and_leaves_a_checkpoint(tmp_path):
    result = two_processes(tmp_path, "die")
    assert result.returncode != 0
    assert "lost contact" in result.stderr or "exitcode" in result.stderr
    assert (tmp_path / "checkpoint").exists() and not (tmp_path / "solution").exists()
