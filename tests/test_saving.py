import importlib
import json
import pkgutil
import re
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest
import torch
from make_fixtures import FOLDER, answers, interrupted, newest_jobs, with_code
from safetensors import safe_open
from torch import distributions

import tdcfm
from tdcfm.export import traceable_drift
from tdcfm.geometry import Box, Disc, FloorPlan, OccupancyMap, Polygon, Shape, SignedDistance
from tdcfm.interactions import Congestion, Entropy, Interaction, Obstacle, Pairwise, StateCost
from tdcfm.marginals import Marginal
from tdcfm.nets import ValueNet
from tdcfm.sde import Brownian, CosineSchedule, Dynamics, LinearDrift
from tdcfm.solution import Policy
from tdcfm.storage import catalogue, fingerprint, read, write
from tdcfm.support.groups import by_name

QUICK = {"stages": 0, "warm_up": 5, "pairs": 64, "batch": 64}
ENDS = tdcfm.gaussian([-2, 0], 0.3), tdcfm.gaussian([2, 0], 0.3)


def assert_same_behaviour(loaded, solution):
    for one, other in ((loaded, solution), (loaded.reversed(), solution.reversed())):
        for noise in (True, False):
            assert torch.equal(one.sample(9, noise, seed=1).x, other.sample(9, noise, seed=1).x)
    x = solution.sample(9, seed=2).x[3]
    assert torch.equal(loaded.log_density(0.4, x), solution.log_density(0.4, x))
    assert (loaded.history, loaded.diagnostics) == (solution.history, solution.diagnostics)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "solution.safetensors"


@pytest.mark.parametrize(
    "solver",
    [
        tdcfm.FBSDESolver(**QUICK),
        tdcfm.FBSDESolver(**QUICK, dtype="float64"),
        tdcfm.FBSDESolver.paper(stages=1, updates=2, pairs=32, paths=8),
        tdcfm.GridSolver(spacing=0.2),
    ],
    ids=["neural", "float64", "paper", "grid"],
)
def test_a_loaded_solution_draws_identical_samples(path, solver):
    source = distributions.MultivariateNormal(torch.tensor([-2.0, 0]), 0.1 * torch.eye(2))
    interaction = Obstacle(Disc([0, 0.2], 0.4)) + 0.2 * Entropy()
    solution = tdcfm.solve(tdcfm.Problem(source, ENDS[1], interaction, steps=12), solver)
    solution.save(path)
    state = torch.get_rng_state()
    loaded = tdcfm.load(path)
    assert torch.equal(torch.get_rng_state(), state)
    assert loaded.policy.problem is loaded.problem
    assert_same_behaviour(loaded, solution)


def built_in_problems():
    room = FloorPlan([Polygon([(-4, -3), (4, -3), (4, 3), (-4, 3)], [[(0, 0), (1, 0), (0, 1)]])])
    cells = OccupancyMap([[True], [False], [False]], 9.0, origin=(-15, -4), yaw=0.01)
    yield from (getattr(tdcfm.presets, name)() for name in ("gmm", "stunnel", "plaza", "opinion"))
    yield tdcfm.Problem(
        torch.tensor([[-2.0, 0], [-2, 1]]),
        tdcfm.uniform(Box([2, -1], [5, 1]), outside=room),
        Obstacle(room, clearance=0.1) + Obstacle(cells & ~Disc([0, 0], 1), 2) + Congestion(0.5),
        Brownian(CosineSchedule(1, 0.5), LinearDrift([[0, 1], [-1, 0]])),
    )


def test_built_in_problems_and_their_reversals_come_back_unchanged(path):
    problems = [each for problem in built_in_problems() for each in (problem, problem.reversed())]
    write(path, problems, "test")
    assert list(map(fingerprint, read(path, "test"))) == list(map(fingerprint, problems))


def test_every_built_in_part_is_in_the_catalogue():
    for module in pkgutil.walk_packages(tdcfm.__path__, "tdcfm."):
        importlib.import_module(module.name)
    kinds = [Shape, Marginal, Interaction, Dynamics, Policy, ValueNet]
    for kind in kinds:
        kinds.extend(kind.__subclasses__())
    ours = [k for k in kinds if re.match(r"tdcfm\.(?!export|swarm)", k.__module__)]
    parts = [k for k in ours if is_dataclass(k) or ValueNet in k.__mro__[1:]]
    assert [kind for kind in parts if catalogue.name_of(kind) is None] == []
    assert all(catalogue.name_of(catalogue.class_named(name)) == name for name in catalogue.PARTS)


class Headwind(Interaction):
    uses_population = False

    def __init__(self, strength):
        self.strength, self.calls = strength, 0

    def cost(self, t, x, population):
        self.calls += 1
        return self.strength * t * x[:, 1].square()


def own_problem(radius=0.4, strength=1.0, reach=1.0, pull=0.1, fade=0.2, weight=900, extra=0):
    wall = SignedDistance(lambda x: x.norm(dim=1) - radius)
    repulsion = Pairwise(lambda gap: (-gap.square().sum(-1) / reach).exp())
    interaction = Obstacle(wall, weight) + Headwind(strength) + repulsion
    dynamics = Brownian(lambda t: 1 - fade * t, lambda t, x: -pull * x)
    return tdcfm.Problem(*ENDS, interaction + extra * Entropy(), dynamics, steps=12)


@pytest.fixture(scope="module")
def own_solution():
    return tdcfm.solve(own_problem(), tdcfm.FBSDESolver(**QUICK))


@pytest.mark.parametrize("backward", [False, True])
def test_user_code_is_passed_in_again(path, own_solution, backward):
    solution = own_solution.reversed() if backward else own_solution
    solution.save(path)
    with pytest.raises(ValueError, match=r"your own code.*tdcfm\.load\(path, problem\)"):
        tdcfm.load(path)
    loaded = tdcfm.load(path, own_problem())
    assert loaded.backward == backward
    assert_same_behaviour(loaded, solution)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"radius": 0.41}, "obstacle number 1"),
        ({"strength": 1.01}, "cost number 1"),
        ({"reach": 1.1}, "cost number 2"),
        ({"pull": 0.11}, "the drift"),
        ({"fade": 0.21}, "sigma"),
        ({"weight": 901}, "weight"),
        ({"extra": 1}, "interaction"),
    ],
)
def test_another_problem_is_refused(path, own_solution, change, named):
    own_solution.save(path)
    with pytest.raises(ValueError, match=f"solves another problem: .*{named}"):
        tdcfm.load(path, own_problem(**change))


def test_a_problem_of_another_make_is_refused(path, own_solution):
    own_solution.save(path)
    for other in (tdcfm.presets.vneck(), tdcfm.Problem(*ENDS, StateCost(lambda t, x: x[:, 0]))):
        with pytest.raises(ValueError, match="solves another problem"):
            tdcfm.load(path, other)


class Tiny(ValueNet):
    def __init__(self, frame, width=4):
        super().__init__(frame, width=width)
        self.first, self.last = torch.nn.Linear(frame.dim, width), torch.nn.Linear(width, 2)

    def forward(self, t, x):
        return self.last((self.first(x) + t[:, None]).tanh())


def test_a_net_of_the_users_own_comes_through_net(path):
    solver = tdcfm.FBSDESolver(**QUICK, net=lambda frame: Tiny(frame, width=7))
    solution = tdcfm.solve(tdcfm.Problem(*ENDS, steps=12), solver)
    solution.save(path)
    with pytest.raises(ValueError, match="net=MyNet"):
        tdcfm.load(path)
    with pytest.raises(ValueError, match="cannot be loaded"):
        tdcfm.load(path, net=tdcfm.nets.PlainNet)
    assert_same_behaviour(tdcfm.load(path, net=Tiny), solution)


def test_a_file_is_never_replaced_unasked(path, own_solution):
    path.write_text("precious")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        own_solution.save(path)
    assert path.read_text() == "precious"
    own_solution.save(path, overwrite=True)
    assert tdcfm.load(path, own_problem()).steps == 12


@pytest.mark.parametrize("kind", newest_jobs())
def test_every_kind_resumes_saves_reverses_and_is_traceable(path, kind):
    problem, solver = newest_jobs()[kind]
    checkpoint, kept = path.with_name("run.safetensors"), {}

    def keep_the_first_stage(news):
        if news.done == 2:
            kept.update({file: file.read_bytes() for file in path.parent.iterdir()})

    solved = tdcfm.solve(problem, solver, checkpoint=checkpoint, callback=keep_the_first_stage)
    resumed = solved
    if kind.startswith("neural"):
        for file in path.parent.iterdir():
            file.write_bytes(kept[file]) if file in kept else file.unlink()
        done = read(checkpoint, "checkpoint")["history"]
        resumed = tdcfm.solve(problem, solver, checkpoint=checkpoint)
        assert 0 < len(done) < len(read(checkpoint, "checkpoint")["history"])
    resumed.save(path)
    for name, loaded in by_name(tdcfm.load(path, problem)).items():
        loaded.reversed().save(path, overwrite=True)
        solution, times = by_name(solved)[name], loaded.clock.times
        for one, other in ((loaded, solution), (tdcfm.load(path), solution.reversed())):
            x = one.sample(9, seed=1).x
            assert torch.equal(x, other.sample(9, seed=1).x)
            for k in (1, len(times) - 2):
                t = one.clock.times[k]
                assert torch.equal(one.velocity(t, x[k]), other.velocity(t, x[k]))
                traced = traceable_drift(one)(torch.tensor(t), x[k])
                torch.testing.assert_close(traced, other.drift(t, x[k]), rtol=2e-3, atol=2e-3)


def test_fields_that_the_last_release_did_not_save_are_listed_as_added():
    for file in FOLDER.glob("*-v2.safetensors"):
        with safe_open(file, "pt") as opened:
            parts = json.loads(opened.metadata()["tdcfm"])["parts"]
        for part in parts:
            if is_dataclass(kind := catalogue.class_named(part["class"])):
                added = {f.name for f in fields(kind) if f.init} - set(part["arguments"])
                assert added == set(catalogue.ADDED.get(kind.__name__, ()))


@pytest.mark.parametrize("name", sorted(file.stem for file in FOLDER.glob("*.json")))
def test_files_of_every_release_still_open(name):
    expected = json.loads(Path(FOLDER, f"{name}.json").read_text())
    problem = with_code() if "code" in name else None
    found = answers(tdcfm.load(FOLDER / f"{name}.safetensors", problem))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_a_checkpoint_of_the_last_release_resumes(path):
    path.write_bytes((FOLDER / "checkpoint-v2.safetensors").read_bytes())
    done = read(path, "checkpoint")["history"]
    history = tdcfm.solve(*interrupted(), checkpoint=path).history
    assert done
    assert history[: len(done)] == done != history
