"""The commands that work on a saved run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import tdcfm
from tdcfm.cli import options
from tdcfm.cli.options import Overwrite, Run, Seed

if TYPE_CHECKING:
    from tdcfm.solution import Paths, Solution


def sample(
    run: Run,
    out: options.PathsFile,
    agents: options.Agents = None,
    starts: options.Starts = None,
    noise: Annotated[bool, Option(help="Without noise, agents follow the smooth flow.")] = True,
    time: Annotated[
        list[float] | None, Option(help="Keep only this time. May be repeated.")
    ] = None,
    backward: options.Backward = False,
    seed: Seed = 0,
    columns: options.Columns = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    snapshot: options.Snapshot = None,
    time_column: options.TimeColumn = None,
    first: options.First = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the paths of fresh agents, or of agents at given starts."""
    from tdcfm.files.point_table import rows_in_files

    _check_output(out, (".csv", ".npz"), overwrite)
    if (agents is None) == (starts is None):
        raise ValueError("give either --agents N or --starts FILE")
    reading = (columns, decimal, header, snapshot, time_column, first)
    tables = [options.read_starts(starts, *reading)] if starts else []
    solution = _load(run, backward)
    with rows_in_files({"starts": tables}):
        paths = solution.sample(agents or tables[0].points, noise, seed, time or None)
    _write(paths, out)


def swarm(
    run: Run,
    out: options.PathsFile,
    radius: Annotated[float, Option(help="Of each body.")],
    starts: Annotated[
        Path, Option(metavar="FILE", help="Where the bodies stand, one a row: a table or .npy.")
    ],
    max_speed: Annotated[float | None, Option(help="No body goes faster.")] = None,
    hurry: Annotated[bool, Option("--hurry", help="Go at --max-speed, ahead of the plan.")] = False,
    animation: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw the bodies' motion, as a .gif file.")
    ] = None,
    backward: options.Backward = False,
    seed: Seed = 0,
    columns: options.Columns = None,
    decimal: options.Decimal = None,
    header: options.Header = None,
    snapshot: options.Snapshot = None,
    time_column: options.TimeColumn = None,
    first: options.First = None,
    overwrite: Overwrite = False,
) -> None:
    """Plan paths for bodies that touch neither each other nor a wall."""
    _check_output(out, (".csv", ".npz"), overwrite)
    if animation:
        _check_output(animation, (".gif",), overwrite)
    table = options.read_starts(starts, columns, decimal, header, snapshot, time_column, first)
    solution = _load(run, backward)
    paths = tdcfm.plan_swarm(solution, table.points, radius, max_speed, hurry=hurry, seed=seed)
    _write(paths, out)
    if animation:
        tdcfm.plot.animate(solution, animation, paths=paths, radius=radius)
        print(f"Wrote {animation}")


def report(
    run: Run,
    agents: Annotated[
        int | None, Option(help="How many to follow. More show smaller misses.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON, as in report.json.")] = False,
    backward: options.Backward = False,
    seed: Seed = 0,
) -> None:
    """Measure a solution on fresh paths.

    The exit status is 1 if the solution has not converged.
    """
    measured = _load(run, backward).report(n=agents, seed=seed)
    print(measured.to_json().rstrip() if as_json else measured)
    if not measured.converged:
        raise Exit(options.NOT_CONVERGED)


def plot(
    run: Run,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the pictures.")],
    animation: Annotated[bool, Option("--animation", help="Also draw animation.gif.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Draw a solution's pictures."""
    if not overwrite and any(file.suffix in (".png", ".gif") for file in out.glob("*")):
        raise ValueError(f"{out} holds pictures: choose another --out, or pass --overwrite")
    solution = _load(run)
    drawn = tdcfm.plot.save_all(solution, out)
    if animation:
        drawn.append(out / "animation.gif")
        tdcfm.plot.animate(solution, drawn[-1])
    print(f"Wrote to {out}: {', '.join(file.name for file in drawn)}")


def _load(run: Path, backward: bool = False) -> "Solution":
    from tdcfm.files.run_folder import RunFolder

    solution: Solution = tdcfm.load(RunFolder(run).saved_solution())
    return solution.reversed() if backward else solution


def _check_output(file: Path, suffixes: tuple[str, ...], overwrite: bool) -> None:
    if file.suffix.lower() not in suffixes:
        raise ValueError(f"the name {file} must end in {' or '.join(suffixes)}")
    if file.exists() and not overwrite:
        raise ValueError(f"{file} exists: choose another name, or pass --overwrite")


def _write(paths: "Paths", file: Path) -> None:
    write = paths.to_csv if file.suffix.lower() == ".csv" else paths.to_npz
    write(file)
    print(f"Wrote {file}: {paths.x.shape[1]:,} paths, until t = {float(paths.t[-1]):g}")
