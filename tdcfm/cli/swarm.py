"""`tdcfm swarm`."""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import tdcfm
from tdcfm.cli import options
from tdcfm.cli.options import check_output, given, load_run, tell_tables, write_paths

if TYPE_CHECKING:
    from tdcfm.files import Job
    from tdcfm.problem import Problem
    from tdcfm.solution import Solution
    from tdcfm.solvers import Solver
    from tdcfm.swarm import SwarmPaths

_SHORT_TRAINING = {"stages": 0, "warm_up": 100, "pairs": 512}


def _file(about: str, metavar: str = "FILE") -> Any:
    return Option(metavar=metavar, help=about)


def swarm(
    run: Annotated[
        Path, Argument(metavar="PROBLEM", help="A .toml file, or what `tdcfm solve` wrote.")
    ],
    radius: Annotated[float | None, Option(help="Of each body.")] = None,
    max_speed: Annotated[float | None, Option(help="No body goes faster.")] = None,
    max_acceleration: Annotated[
        float | None, Option(help="With this limit, paths are smooth and from rest to rest.")
    ] = None,
    downwash: Annotated[
        float | None, Option(help="To each other, bodies are so many times as tall as wide.")
    ] = None,
    floor: Annotated[float | None, Option(help="The least height of a body's centre.")] = None,
    hurry: Annotated[bool | None, Option(help="Go at --max-speed, ahead of the timetable.")] = None,
    out: Annotated[Path | None, _file("Write the paths as a .csv or .npz file.")] = None,
    crazyswarm: Annotated[Path | None, _file("Write a CSV for each Crazyflie.", "DIR")] = None,
    skybrush: Annotated[Path | None, _file("Write a .zip file for Skybrush Studio.")] = None,
    picture: Annotated[Path | None, _file("Draw the plan as a .png file.")] = None,
    animation: Annotated[Path | None, _file("Draw the motion as a .gif file.")] = None,
    backward: options.Backward = False,
    seed: options.FileSeed = None,
    starts: options.Starts = None,
    columns: options.Columns = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    snapshot: options.Snapshot = None,
    time_column: options.TimeColumn = None,
    first: options.First = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Plan paths for bodies that touch neither each other nor a wall.

    Without --starts, there is a body at each point of the source. Options win over the [swarm]
    table of a problem file.
    """
    files = [(out, (".csv", ".npz")), (skybrush, (".zip",)), (picture, (".png",))]
    for file, suffixes in [*files, (animation, (".gif",))]:
        if file:
            check_output(file, suffixes, overwrite)
    if crazyswarm and crazyswarm.exists() and any(crazyswarm.iterdir()) and not overwrite:
        raise ValueError(f"{crazyswarm} is not empty: choose another folder, or pass --overwrite")
    from tdcfm.files import Job, read_job
    from tdcfm.files.point_table import rows_in_files

    solution = None if run.suffix.lower() == ".toml" else load_run(run)
    job = Job(solution.problem) if solution else read_job(run)
    tell_tables(job)
    seed, end = job.seed if seed is None else seed, job.problem.constraints[-1 if backward else 0]
    reading = (columns, decimal, header, snapshot, time_column, first)
    tables = [options.read_starts(starts, *reading)] if starts else job.tables.get(end.name, [])
    points = tables[0].points if starts else _points_of(end.marginal)[:first]
    bodies = job.swarm | given(radius=radius, max_speed=max_speed, downwash=downwash, floor=floor)
    bodies |= given(max_acceleration=max_acceleration, hurry=hurry)
    _check_job(job.problem, bodies, flies=bool(crazyswarm or skybrush))

    if solution is None:
        with rows_in_files(job.tables):
            solution = tdcfm.solve(job.problem, _solver(job, len(points)), seed=seed, progress=True)
    solution = solution.reversed() if backward else solution
    named = {"starts": tables} | ({} if backward else job.tables)
    with rows_in_files(named), warnings.catch_warnings(record=True) as notes:
        paths = tdcfm.plan_swarm(solution, points, **bodies, seed=seed, progress=True)
    for note in notes:
        print(f"tdcfm: warning: {note.message}", file=sys.stderr)
    print(paths.summary, flush=True)
    _write_flights(paths, crazyswarm, skybrush)
    if out:
        write_paths(paths, out)
    _draw(solution, paths, bodies["radius"], picture, animation)


def _solver(job: "Job", bodies: int) -> "Solver":
    """The file's solver. Between exact formations and mere walls, a short training is enough.

    The planner then takes from the flow only which way to go round a wall.
    """
    problem, solver = job.problem, job.solver()
    exact = all(len(getattr(c.marginal, "points", ())) == bodies for c in problem.constraints)
    untuned = not job.settings and isinstance(solver, tdcfm.FBSDESolver)
    if exact and problem.has_only_walls and untuned:
        return job.solver(**_SHORT_TRAINING)
    return solver


def _points_of(source: Any) -> Any:
    if not isinstance(source, tdcfm.marginals.Samples):
        raise ValueError("the source is no list of points: say where bodies stand with --starts")
    return source.points


def _check_job(problem: "Problem", bodies: dict[str, Any], flies: bool) -> None:
    """Refuse what would otherwise fail only after the work."""
    if "radius" not in bodies:
        raise ValueError("give the bodies' --radius, or radius in the problem file's [swarm] table")
    if flies and (problem.dim != 3 or "max_acceleration" not in bodies):
        raise ValueError("files for flight need a problem in 3-D, and --max-acceleration")


def _write_flights(paths: "SwarmPaths", crazyswarm: Path | None, skybrush: Path | None) -> None:
    drones = f"{paths.x.shape[1]:,} drones, numbered from 0 in the order of the starts"
    for write, place in ((paths.to_crazyswarm, crazyswarm), (paths.to_skybrush, skybrush)):
        if place:
            write(place)
            print(f"Wrote {place}: {drones}")


def _draw(
    solution: "Solution",
    paths: "SwarmPaths",
    radius: float,
    picture: Path | None,
    animation: Path | None,
) -> None:
    if picture:
        from tdcfm.plot.folder import write_png

        if solution.problem.dim == 3:
            figure = tdcfm.plot.formations(solution, paths)
        else:
            figure = tdcfm.plot.paths(solution, paths, radius=radius)
        print(f"Wrote {write_png(figure, picture)}")
    if animation:
        print(f"Wrote {tdcfm.plot.animate(solution, animation, paths, radius=radius)}")
