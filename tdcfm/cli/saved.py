"""The commands that work on a saved run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

import tdcfm
from tdcfm.cli import options
from tdcfm.cli.options import Overwrite, Run, Seed, check_output, load_run, one_group, write_paths


def sample(
    run: Run,
    out: Annotated[Path, Option(metavar="FILE", help="Where the paths go: a .csv or .npz file.")],
    agents: Annotated[int | None, Option(min=1, help="How many to draw from the source.")] = None,
    starts: options.Starts = None,
    noise: Annotated[bool, Option(help="Without noise, agents follow the smooth flow.")] = True,
    time: Annotated[
        list[float] | None, Option(help="Keep only this time. May be repeated.")
    ] = None,
    group: options.Group = None,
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
    """Write the paths of fresh agents, or of agents at given starts.

    Of a game, every group has so many agents, unless --group chooses one.
    """
    from tdcfm.files.point_table import rows_in_files

    check_output(out, (".csv", ".npz"), overwrite)
    if (agents is None) == (starts is None):
        raise ValueError("give either --agents N or --starts FILE")
    solved, times = load_run(run, backward, group), time or None
    if starts:
        problem = one_group(solved, "--starts").problem
        reading = (columns, decimal, header, snapshot, time_column, first)
        table = options.read_starts(starts, *reading, velocities=problem.positions < problem.dim)
        with rows_in_files({"starts": [table]}):
            paths = solved.sample(table.points, noise, seed, times)
    elif isinstance(solved, Mapping):
        times = times or max((each.clock.times for each in solved.values()), key=len)
        numbered = enumerate(solved.items())
        paths = tdcfm.Paths.joined(
            {name: each.sample(agents, noise, seed + k, times) for k, (name, each) in numbered}
        )
    else:
        paths = solved.sample(agents, noise, seed, times)
    write_paths(paths, out)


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
    measured = load_run(run, backward).report(n=agents, seed=seed)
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
    solution = load_run(run)
    drawn = tdcfm.plot.save_all(solution, out)
    if animation:
        drawn.append(out / "animation.gif")
        tdcfm.plot.animate(solution, drawn[-1])
    print(f"Wrote to {out}: {', '.join(file.name for file in drawn)}")


def export(
    run: Run,
    out: Annotated[Path, Option(metavar="FILE", help="Where the policy goes: a .pt2 file.")],
    group: options.Group = None,
    backward: options.Backward = False,
    overwrite: Overwrite = False,
) -> None:
    """Write the drift as a torch.export program, which runs without tdcfm."""
    check_output(out, (".pt2",), overwrite)
    solution = one_group(load_run(run, backward, group), "a policy")
    tdcfm.export_policy(solution, out, overwrite)
    print(f"Wrote {out}: the drift at a time and at points of {solution.problem.dim} coordinates")
