"""Arguments and exit statuses that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from tdcfm.files.point_table import PointTable

NOT_CONVERGED = 1
BAD_INPUT = 2

Run = Annotated[Path, Argument(help="A folder that `tdcfm solve` wrote, or a saved solution.")]
Seed = Annotated[int, Option(min=0, help="One seed gives one result.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is already there.")]
Backward = Annotated[bool, Option("--backward", help="Go from the target to the source.")]
PathsFile = Annotated[Path, Option(metavar="FILE", help="Where the paths go: a .csv or .npz file.")]
Agents = Annotated[int | None, Option(min=1, help="How many to draw from the source.")]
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
) -> "PointTable":
    """The points that --starts and its options name. It prints what it read."""
    from tdcfm.files.columns import Selection
    from tdcfm.files.points import read_table

    def column(text: str) -> str | int:
        return int(text) if text.strip().isdecimal() else text.strip()

    chosen = [column(name) for name in columns.split(",")] if columns else None
    times = column(time_column) if time_column else None
    table = read_table(file, Selection(chosen, decimal, header, snapshot, times, first=first))
    print(f"Read {table}", flush=True)
    return table
