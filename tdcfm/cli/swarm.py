"""`tdcfm swarm`."""

import sys
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import tdcfm
from tdcfm.cli import options
from tdcfm.cli.options import check_output, given, listed, load_run, tell_tables, write_paths

if TYPE_CHECKING:
    from tdcfm.swarm import SwarmPaths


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
    starts: Annotated[
        list[str] | None,
        _file("Where bodies stand, as for `tdcfm sample`. For a game, GROUP=FILE for each group."),
    ] = None,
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
    from tdcfm.support.groups import by_name, in_group

    solved = None if run.suffix.lower() == ".toml" else load_run(run)
    job = Job(getattr(solved, "game", None) or solved.problem) if solved else read_job(run)
    tell_tables(job)
    seed, problems = job.seed if seed is None else seed, by_name(job.problem)
    named, points = {} if backward else dict(job.tables), {}
    reading = (columns, decimal, header, snapshot, time_column, first)
    for group, file in _files_of_starts(starts or [], problems).items():
        end = problems[group].constraints[-1 if backward else 0]
        tables = job.tables.get(in_group(end.name, group), [])
        tables = [options.read_starts(file, *reading)] if file else tables
        points[group] = tables[0].points if file else _points_of(end, group)[:first]
        named[in_group("starts", group)] = tables
    bodies = job.swarm | given(radius=radius, max_speed=max_speed, downwash=downwash, floor=floor)
    bodies |= given(max_acceleration=max_acceleration, hurry=hurry)
    _check_job(next(iter(problems.values())).positions, bodies, bool(crazyswarm or skybrush))

    if solved is None and (job.settings or backward):
        with rows_in_files(job.tables):
            solved = tdcfm.solve(job.problem, job.solver(), seed=seed, progress=True)
    subject = options.turned(solved) if backward else solved or job.problem
    with rows_in_files(named), warnings.catch_warnings(record=True) as notes:
        paths = tdcfm.plan_swarm(
            subject, points.get("", points), **bodies, seed=seed, progress=True
        )
    for note in notes:
        print(f"tdcfm: warning: {note.message}", file=sys.stderr)
    print(paths.summary, flush=True)
    _write_flights(paths, crazyswarm, skybrush)
    if out:
        write_paths(paths, out)
    _draw(subject, paths, bodies["radius"], picture, animation)


def _files_of_starts(starts: list[str], groups: Collection[str]) -> dict[str, Path | None]:
    """Each group's file, if it has one."""
    files: dict[str, Path | None] = dict.fromkeys(groups)
    for text in starts:
        fitting = [group for group in groups if text.startswith(f"{group}=") or not group]
        if not fitting:
            raise ValueError(f"give a game's --starts as GROUP=FILE, from {listed(groups)}")
        if files[group := max(fitting, key=len)]:
            raise ValueError("give --starts only once for a group of bodies")
        files[group] = Path(text[len(group) + 1 :] if group else text)
    return files


def _points_of(end: Any, group: str) -> Any:
    if not isinstance(end.end, tdcfm.marginals.Samples):
        of, option = (f" of {group!r}", f" {group}=FILE") if group else ("", "")
        raise ValueError(
            f"the {end.name}{of} is no list of points: say where bodies stand with --starts{option}"
        )
    return end.end.points


def _check_job(dim: int, bodies: dict[str, Any], flies: bool) -> None:
    """Refuse what would otherwise fail only after the work."""
    if "radius" not in bodies:
        raise ValueError("give the bodies' --radius, or radius in the problem file's [swarm] table")
    if flies and (dim != 3 or "max_acceleration" not in bodies):
        raise ValueError("files for flight need a problem in 3-D, and --max-acceleration")


def _write_flights(paths: SwarmPaths, crazyswarm: Path | None, skybrush: Path | None) -> None:
    drones = f"{paths.x.shape[1]:,} drones, numbered from 0 in the order of the starts"
    for write, place in ((paths.to_crazyswarm, crazyswarm), (paths.to_skybrush, skybrush)):
        if place:
            write(place)
            print(f"Wrote {place}: {drones}")


def _draw(
    subject: Any,
    paths: SwarmPaths,
    radius: float,
    picture: Path | None,
    animation: Path | None,
) -> None:
    if picture:
        from tdcfm.plot.folder import write_png

        if paths.x.shape[-1] == 3:
            figure = tdcfm.plot.formations(subject, paths)
        else:
            figure = tdcfm.plot.paths(subject, paths, radius=radius)
        print(f"Wrote {write_png(figure, picture)}")
    if animation:
        print(f"Wrote {tdcfm.plot.animate(subject, animation, paths, radius=radius)}")
