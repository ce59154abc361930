"""Arguments that several commands share, and what is done with them."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import tdcfm

if TYPE_CHECKING:
    from tdcfm.files.point_table import PointTable
    from tdcfm.files.problem_file import Job
    from tdcfm.solution import Paths

NOT_CONVERGED = 1
BAD_INPUT = 2

Run = Annotated[Path, Argument(help="A folder that `tdcfm solve` wrote, or a saved solution.")]
Seed = Annotated[int, Option(min=0, help="One seed gives one result.")]
FileSeed = Annotated[int | None, Option(min=0, help="0, unless the file gives another.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is already there.")]
Backward = Annotated[bool, Option("--backward", help="Go from the target to the source.")]
Group = Annotated[str | None, Option(metavar="NAME", help="One group of a game.")]
Starts = Annotated[
    Path | None,
    Option(metavar="FILE", help="Starting points: a table, .npy, .npz, .scen or Crazyswarm .yaml."),
]
Columns = Annotated[
    str | None, Option(metavar="LIST", help="The coordinates in --starts, as x,y or 2,3.")
]
Decimal = Annotated[
    str | None, Option(metavar="MARK", help="The decimal mark in --starts, if it is in doubt.")
]
Header = Annotated[
    bool | None, Option(help="Whether a first row of numbers in --starts names the columns.")
]
Snapshot = Annotated[
    str | None, Option(metavar="TIME", help="The time or frame to read of --starts, or all.")
]
TimeColumn = Annotated[
    str | None, Option(metavar="NAME", help="The times in --starts, unless named time, t or frame.")
]
First = Annotated[int | None, Option(min=1, help="Read only so many points of --starts.")]


def read_starts(
    file: Path,
    columns: str | None,
    decimal: str | None,
    header: bool | None,
    snapshot: Any,
    time_column: str | None,
    first: int | None,
    velocities: bool = False,
) -> PointTable:
    """The points that --starts and its options name. It prints what it read."""
    from tdcfm.files.columns import Selection
    from tdcfm.files.points import read_table

    def column(text: str) -> str | int:
        return int(text) if text.strip().isdecimal() else text.strip()

    chosen = [column(name) for name in columns.split(",")] if columns else None
    times = column(time_column) if time_column else None
    wanted = Selection(chosen, decimal, header, snapshot, times, first=first, velocities=velocities)
    table = read_table(file, wanted)
    print(f"Read {table}", flush=True)
    return table


def given(**options: Any) -> dict[str, Any]:
    """The options that were not left out."""
    return {name: value for name, value in options.items() if value is not None}


def tell_tables(job: Job) -> None:
    """Print what was read of a problem's point files."""
    for line in dict.fromkeys(str(table) for tables in job.tables.values() for table in tables):
        print(f"Read {line}", flush=True)


def load_run(run: Path, backward: bool = False, group: str | None = None) -> Any:
    """The solution or the equilibrium in a run's folder or file, or one `group` of that."""
    from tdcfm.files.run_folder import RunFolder

    solved = tdcfm.load(RunFolder(run).saved_solution())
    if group is not None:
        if not isinstance(solved, Mapping):
            raise ValueError(f"{run} solves no game: leave --group out")
        if group not in solved:
            raise ValueError(f"there is no group {group!r}: choose from {listed(solved)}")
        solved = solved[group]
    return turned(solved) if backward else solved


def without_autograd(solved: Any) -> AbstractContextManager[None]:
    """Inference mode, unless a net's fields need autograd. On a grid it saves a fifth of the time.

    What a solution caches there can never carry gradients, so this is only for commands.
    """
    import torch

    from tdcfm.support.groups import by_name

    legs = [leg for solution in by_name(solved).values() for leg in solution.legs]
    return (
        nullcontext() if any(leg.policy.differentiable for leg in legs) else torch.inference_mode()
    )


def turned(solved: Any) -> Any:
    """A solution, or each of an equilibrium's, from its target to its source."""
    from tdcfm.solution.equilibrium import Equilibrium

    if isinstance(solved, Equilibrium):
        return Equilibrium({name: each.reversed() for name, each in solved.items()})
    return solved.reversed()


def one_group(solved: Any, purpose: str) -> Any:
    """`solved`, unless it is a whole game's."""
    if isinstance(solved, Mapping):
        raise ValueError(f"{purpose} is for one group: give --group, from {listed(solved)}")
    return solved


def listed(groups: Iterable[str]) -> str:
    """The names of groups, for a message."""
    return ", ".join(map(repr, groups))


def check_output(file: Path, suffixes: tuple[str, ...], overwrite: bool) -> None:
    """Refuse a name of the wrong kind, or one that is taken."""
    if file.suffix.lower() not in suffixes:
        raise ValueError(f"the name {file} must end in {' or '.join(suffixes)}")
    if file.exists() and not overwrite:
        raise ValueError(f"{file} exists: choose another name, or pass --overwrite")


def write_paths(paths: Paths, file: Path) -> None:
    """Write paths in the format that the suffix names, and say so."""
    write = paths.to_csv if file.suffix.lower() == ".csv" else paths.to_npz
    write(file)
    print(f"Wrote {file}: {paths.x.shape[1]:,} paths, until t = {float(paths.t[-1]):g}")
