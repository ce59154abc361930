import io
import json
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import tdcfm
from tdcfm.cli import main, solving
from tdcfm.storage import fingerprint
from tdcfm.support.groups import by_name

EXAMPLES = Path(__file__).parent.parent / "examples"
PROBLEM = """
steps = 20
source = { kind = "gaussian", mean = [-2, 0], std = 0.5 }
target = { kind = "gaussian", mean = [2, 0], std = 0.5 }
solver = { kind = "neural", stages = 1, warm_up = 4, updates = 2, pairs = 64, paths = 16 }
"""
SOLVE = "solve problem.toml --out run --no-pictures"


def run(command):
    with pytest.raises(SystemExit) as stop:
        main(command.split())
    return stop.value.code


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("problem.toml").write_text(PROBLEM)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    problem = tmp_path_factory.mktemp("finished") / "problem.toml"
    problem.write_text(PROBLEM)
    folder = problem.with_name("run")
    assert run(f"solve {problem} --out {folder} --solver grid --set spacing=0.1") == 0
    return folder


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def test_help_loads_nothing_heavy():
    script = (
        "import atexit, sys, tdcfm.cli\n"
        "atexit.register(lambda: print({'torch', 'numpy'} & set(sys.modules)))\n"
        "tdcfm.cli.main(['solve', '--help'])"
    )
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "vneck-entropy" in shown
    assert shown.endswith("set()\n")


def test_solve_leaves_a_solution_a_report_and_pictures(finished, capsys):
    files = contents(finished)
    assert {name for name in files if not name.endswith(".png")} == {
        "solution.safetensors",
        "report.json",
    }
    assert files["paths.png"].startswith(b"\x89PNG")
    assert run(f"report {finished} --json") == 0
    assert json.loads(capsys.readouterr().out) == json.loads(files["report.json"])


def test_sample_writes_what_python_would_draw(finished):
    solution = tdcfm.load(finished / "solution.safetensors")
    assert run(f"sample {finished} --agents 5 --seed 3 --time 0.5 --time 1 --out a.npz") == 0
    assert np.array_equal(np.load("a.npz")["x"], solution.sample(5, seed=3, times=[0.5, 1]).x)
    Path("starts.csv").write_text("day;east;north\n1;2,5;1\n")
    options = "--starts starts.csv --columns east,3 --backward --no-noise"
    assert run(f"sample {finished} {options} --out b.csv") == 0
    expected = solution.reversed().sample([[2.5, 1]], noise=False).x[:, 0]
    assert np.allclose(np.loadtxt("b.csv", delimiter=",", skiprows=1)[:, 2:], expected)


def test_a_command_says_what_it_read_on_any_console(finished, monkeypatch):
    Path("starts.csv").write_text("frame,id,x,y\n0,1,9,9\n0,2,9,8\n5,1,-2,0\n5,2,-2,1\n")
    console = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    assert run(f"sample {finished} --starts starts.csv --snapshot 5 --out 路径.npz") == 0
    assert np.load("路径.npz")["x"][0].tolist() == [[-2, 0], [-2, 1]]
    told = b"starts.csv: 2 points in 2-D, from rows 4 to 5 and columns x, y, at frame 5"
    assert told in console.buffer.getvalue()


def test_swarm_keeps_bodies_apart(finished):
    Path("starts.csv").write_text("-2,0\n-2,0.5\n-1.5,0\n")
    assert run(f"swarm {finished} --starts starts.csv --radius 0.2 --out swarm.npz") == 0
    x = torch.from_numpy(np.load("swarm.npz")["x"])
    assert min(torch.pdist(now).min() for now in x) >= 0.4
    assert (x[-1, :, 0] > 0.5).all()


def test_swarm_flies_a_show_from_a_problem_file(capsys):
    drones = [f"  cf{k}: {{enabled: true, initial_position: [{k}, 0, 0]}}\n" for k in (1, 2, 3)]
    Path("crazyflies.yaml").write_text("robots:\n" + "".join(drones))
    Path("show.toml").write_text("""
        horizon = 12
        steps = 20
        source = { kind = "points", file = "crazyflies.yaml" }
        target = { kind = "points", file = "crazyflies.yaml" }
        waypoint = [{ time = 6, kind = "points", points = [[1, 1, 2], [2, 1, 3], [3, 1, 2]] }]
        dynamics = { sigma = 0.1 }
        swarm = { radius = 0.1, max_acceleration = 9, downwash = 2, floor = 0 }
    """)
    outputs = "--out a.npz --crazyswarm flight --skybrush a.zip --picture a.png"
    assert run(f"swarm show.toml --max-acceleration 1 {outputs}") == 0
    told = capsys.readouterr().out
    assert "3 points in 3-D, from rows cf1 to cf3" in told and "3 of 3" in told
    t, x = np.load("a.npz").values()
    assert np.abs(x - [2, 1, 3]).max(-1).min() < 0.05 and x[..., 2].min() > -1e-9
    assert np.linalg.norm(np.diff(x, 2, axis=0), axis=-1).max() <= 1.001 * t[1] ** 2
    assert len(contents("flight")) == len(zipfile.ZipFile("a.zip").namelist()) == 3
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    assert run("swarm show.toml --crazyswarm flight") == run("swarm show.toml --radius 0.6") == 2
    assert "rows cf1 and cf2 of crazyflies.yaml" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("solve gmn --out run", "did you mean 'gmm'"),
        ("solve gmm --dim 3 --out run", "takes no --dim"),
        ("solve missing.toml --out run", "missing.toml: No such file"),
        ("solve problem.toml --entropy 1 --out run", "is for presets"),
        (f"{SOLVE} --set stage=1", "did you mean 'stages'"),
        (f"{SOLVE} --set stages=many", "stages must be a whole number"),
        (f"{SOLVE} --dtype float7", "float32"),
        (f"{SOLVE} --device nowhere", "nowhere"),
        ("solve gmm --out problem.toml", "is a file"),
        ("solve gmm --out .", "is not empty"),
        ("solve gmm --out {run}", "holds an earlier run"),
        ("report .", "holds no finished run"),
        ("report problem.toml", "not a tdcfm file"),
        ("plot {run} --out {run}", "holds pictures"),
        ("swarm {run} --radius 1", "with --starts"),
        ("swarm {examples}/office/problem.toml --skybrush a.zip", "need a problem in 3-D"),
        ("swarm {run} --starts {examples}/office/robots.csv", "--radius"),
        ("sample {run} --out a.csv", "either --agents"),
        ("sample {run} --agents 1 --out a.txt", "must end in .csv or .npz"),
        ("sample {run} --agents 1000000000 --out a.csv", "past the limit"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(finished, capsys, command, message):
    before = contents(finished), contents(".")
    assert run(command.format(run=finished, examples=EXAMPLES)) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("tdcfm: error: ") and message in line
    assert (contents(finished), contents(".")) == before


def test_presets_take_their_parameters():
    presets = tdcfm.presets
    for name, parameters, expected in [
        ("vneck-entropy", {}, presets.vneck(3)),
        ("vneck", {"entropy": 0.5}, presets.vneck(0.5)),
        ("Opinion", {"dim": 4}, presets.opinion(4)),
    ]:
        assert fingerprint(solving._job(name, parameters).problem) == fingerprint(expected)


def test_a_missed_target_is_written_and_exits_with_one(capsys):
    settings = "--set stages=1 --set updates=1 --set pairs=32 --set paths=8"
    assert run(f"{SOLVE} --solver paper {settings}") == 1
    assert "NOT CONVERGED" in capsys.readouterr().out
    assert json.loads(Path("run/report.json").read_text())["converged"] is False


def interrupt(monkeypatch, command):
    def press_control_c(progress):
        if progress.done == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(tdcfm, "solve", partial(tdcfm.solve, callback=press_control_c), raising=False)
        assert run(command) == 130


def drawn(folder):
    return tdcfm.load(f"{folder}/solution.safetensors").sample(5, seed=0).x


def test_an_interrupted_run_resumes_and_ends_as_an_unbroken_one(monkeypatch, capsys):
    run(SOLVE.replace("run", "unbroken"))
    interrupt(monkeypatch, SOLVE)
    left = contents("run")
    assert run(f"{SOLVE} --seed 1") == run(f"{SOLVE} --solver grid") == 2
    assert "unfinished run of another problem" in capsys.readouterr().err
    assert contents("run") == left
    run(SOLVE)
    assert "Resuming" in capsys.readouterr().err
    assert torch.equal(drawn("run"), drawn("unbroken"))
    assert set(contents("run")) == {"solution.safetensors", "report.json"}


def test_overwriting_keeps_the_old_solution_until_the_new_one_is_ready(
    finished, monkeypatch, capsys
):
    shutil.copytree(finished, "run")
    interrupt(monkeypatch, f"{SOLVE} --overwrite")
    assert torch.equal(drawn("run"), drawn(finished))
    checkpoint = Path("run/checkpoint.safetensors")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-9])
    assert run(SOLVE) == 2
    assert "start again with --overwrite" in capsys.readouterr().err
    run(f"{SOLVE} --overwrite")
    assert tdcfm.load("run/solution.safetensors").solver == "FBSDESolver"
    assert set(contents("run")) == {"solution.safetensors", "report.json"}


def test_a_failure_to_draw_costs_neither_solution_nor_report(capsys):
    Path("run/setup.png").mkdir(parents=True)
    assert run("solve problem.toml --out run --overwrite --solver grid --set spacing=0.1") == 2
    assert "its pictures failed" in capsys.readouterr().err
    assert Path("run/report.json").exists() and run("report run") == 0


def test_the_example_files_read():
    for file in EXAMPLES.rglob("*.toml"):
        job = solving._job(str(file), {})
        dims = {problem.positions for problem in by_name(job.problem).values()}
        assert dims == {3 if file.parent.name == "show" else 2} and job.solver().device == "cpu"


GAME = """
horizon = 4
dynamics = { sigma = 0.5 }
solver = { kind = "grid", spacing = 0.15 }
[groups."../a b"]
source = { kind = "points", points = [[-2, 0], [-2, 1]] }
target = { kind = "free", near = { kind = "disc", center = [2, 0], radius = 1 }, weight = 9 }
[groups.b]
source = { kind = "gaussian", mean = [2, 0], std = 0.4 }
target = { kind = "gaussian", mean = [-2, 0], std = 0.4, relaxed = 9 }
interaction = [{ kind = "congestion", of = "../a b" }]
"""


def test_every_command_takes_a_game(capsys):
    Path("game.toml").write_text("steps = 20" + GAME)
    Path("b.csv").write_text("x,y\n2,0\n2,1\n")
    assert run("solve game.toml --out run --no-pictures") in (0, 1)
    assert list(json.loads(Path("run/report.json").read_text())["groups"]) == ["../a b", "b"]
    assert run("sample run --agents 50 --time 4 --out ends.npz") == 0
    _, (x,), groups = np.load("ends.npz").values()
    assert groups.tolist() == ["../a b"] * 50 + ["b"] * 50
    assert x[:50, 0].mean() > 0.7 and x[50:, 0].mean() < -1.2
    assert run("sample run --group b --starts b.csv --backward --out back.csv") == 0
    assert run("swarm run --radius 0.2 --starts b=b.csv --out swarm.npz") == 0
    x = np.load("swarm.npz")["x"]
    assert x[0].tolist() == [[-2, 0], [-2, 1], [2, 0], [2, 1]]
    assert np.sign(x[-1, :, 0]).tolist() == [1, 1, -1, -1]
    capsys.readouterr()
    for command, message in [
        ("export run --out a.pt2", "give --group, from '../a b', 'b'"),
        ("sample run --group c --agents 1 --out a.csv", "no group 'c'"),
        ("swarm run --radius 0.2 --starts b.csv", "GROUP=FILE"),
        ("swarm run --radius 0.2", "--starts b=FILE"),
        ("swarm run --radius 0.6 --starts b=b.csv", "rows 0 and 1 of the starts of '../a b'"),
    ]:
        assert run(command) == 2 and message in capsys.readouterr().err


def test_export_writes_the_drift(finished):
    assert run(f"export {finished} --backward --out policy.pt2") == 0
    solution = tdcfm.load(finished / "solution.safetensors").reversed()
    x = solution.sample(3, seed=0).x[5]
    drift = torch.export.load("policy.pt2").module()(x.new_tensor(0.25), x)
    torch.testing.assert_close(drift, solution.drift(0.25, x), atol=1e-3, rtol=1e-3)
