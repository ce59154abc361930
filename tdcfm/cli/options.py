"""Arguments and exit statuses that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

NOT_CONVERGED = 1
BAD_INPUT = 2

Run = Annotated[Path, Argument(help="A folder that `tdcfm solve` wrote, or a saved solution.")]
Seed = Annotated[int, Option(min=0, help="One seed gives one result.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is already there.")]
Backward = Annotated[bool, Option("--backward", help="Go from the target to the source.")]
PathsFile = Annotated[Path, Option(metavar="FILE", help="Where the paths go: a .csv or .npz file.")]
Agents = Annotated[int | None, Option(min=1, help="How many to draw from the source.")]
Starts = Annotated[
    Path | None, Option(metavar="FILE", help="Starting points, one a row: a table or a .npy file.")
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
