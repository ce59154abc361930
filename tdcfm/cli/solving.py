"""`tdcfm solve`."""

import inspect
import math
import os
import sys
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import tdcfm
from tdcfm.cli.options import (
    BAD_INPUT,
    NOT_CONVERGED,
    FileSeed,
    Overwrite,
    given,
    tell_tables,
    without_autograd,
)
from tdcfm.cli.painter import Painter, painter

if TYPE_CHECKING:
    from tdcfm.files import Job
    from tdcfm.files.run_folder import RunFolder
    from tdcfm.solution import Solution
    from tdcfm.solution.equilibrium import Equilibrium
    from tdcfm.solution.report import GameReport, Report
    from tdcfm.solvers import Solver

# Each preset's function in `tdcfm.presets`, and the arguments that it is given.
PRESETS: dict[str, tuple[str, dict[str, float]]] = {
    "gmm": ("gmm", {}),
    "vneck": ("vneck", {}),
    "vneck-entropy": ("vneck", {"entropy": 3.0}),
    "plaza": ("plaza", {}),
    "stunnel": ("stunnel", {}),
    "opinion": ("opinion", {}),
}


def solve(
    problem: Annotated[str, Argument(help=f"A .toml file, or one of: {', '.join(PRESETS)}.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for this run.")],
    seed: FileSeed = None,
    solver: Annotated[
        str | None, Option(metavar="NAME", help="auto, neural, paper or grid.")
    ] = None,
    device: Annotated[str | None, Option(metavar="NAME", help="Such as cpu or cuda.")] = None,
    dtype: Annotated[str | None, Option(metavar="NAME", help="float32 or float64.")] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting of the solver. May be repeated."),
    ] = None,
    entropy: Annotated[float | None, Option(help="vneck: the weight of the entropy cost.")] = None,
    dim: Annotated[int | None, Option(help="opinion: the number of dimensions.")] = None,
    pictures: Annotated[bool, Option(help="Whether to draw the pictures.")] = True,
    overwrite: Overwrite = False,
) -> None:
    """Solve a problem, and write its solution, report and pictures.

    Repeat the command to resume a run that was cut short. The exit status is 1 if the solution
    has not converged.
    """
    parameters = given(entropy=entropy, dim=dim)
    changes = _parse(settings or []) | given(kind=solver, device=device, dtype=dtype)
    draws = pictures and os.environ.get("RANK", "0") == "0"
    with painter() if draws else nullcontext() as artist:
        job = _job(problem, parameters)
        seed = job.seed if seed is None else seed
        chosen = job.solver(**changes)
        with _threads(share=0 if isinstance(chosen, tdcfm.GridSolver) else 1):  # it works in NumPy
            solution = _solve_in(out, job, chosen, seed, overwrite)
        if solution is not None and not _write(out, solution, artist).converged:
            raise Exit(NOT_CONVERGED)


def _solve_in(
    out: Path, job: Job, solver: Solver, seed: int, overwrite: bool
) -> Solution | Equilibrium | None:
    """Claim the folder, and solve or resume. Only the leading process gets the solution."""
    from tdcfm.files.point_table import rows_in_files
    from tdcfm.files.run_folder import RunFolder
    from tdcfm.storage import fingerprint
    from tdcfm.support.processes import ProcessGroup

    folder, leads = RunFolder(out), ProcessGroup.current().leads
    if leads:
        tell_tables(job)
    _begin(folder, fingerprint((job.problem, solver, seed)), overwrite)
    if leads and folder.checkpoint.exists():
        print(f"Resuming from {folder.checkpoint}", file=sys.stderr)
    try:
        with rows_in_files(job.tables):
            solution = tdcfm.solve(
                job.problem, solver, seed=seed, progress=True, checkpoint=folder.checkpoint
            )
    except BaseException:
        if leads and folder.checkpoint.exists():
            print("Stopped. Repeat the command to resume from the checkpoint.", file=sys.stderr)
        elif leads:
            folder.withdraw()
        raise
    return solution if leads else None


def _write(
    out: Path, solution: Solution | Equilibrium, artist: Painter | None
) -> Report | GameReport:
    """Save the solution; then measure its report while its pictures are drawn."""
    import torch

    from tdcfm.files.run_folder import RunFolder

    folder = RunFolder(out)
    folder.keep(solution)
    if artist:
        artist.begin(folder.solution, out, max(1, torch.get_num_threads() // 2))
    with _threads(share=0.5 if artist else 1), without_autograd(solution):
        report = solution.report()
    folder.keep_report(report)
    print(report, flush=True)
    drawn = artist.finish() if artist else []
    folder.finish()
    print(f"Wrote to {out}: {', '.join([folder.solution.name, folder.report.name, *drawn])}")
    return report


@contextmanager
def _threads(share: float) -> Iterator[None]:
    """Use that share of torch's threads, or one. They stall if the painter holds their core."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(max(math.ceil(share * threads), 1))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _job(name: str, parameters: dict[str, Any]) -> Job:
    from tdcfm.files import Job, read_job
    from tdcfm.files.tables import unknown

    if name.lower() not in PRESETS:
        if not Path(name).suffix and not Path(name).exists():
            raise unknown("preset", name, PRESETS)
        if parameters:
            raise ValueError(f"--{min(parameters)} is for presets: state it in {name} instead")
        return read_job(name)
    function, arguments = PRESETS[name.lower()]
    preset = getattr(tdcfm.presets, function)
    if foreign := parameters.keys() - inspect.signature(preset).parameters.keys():
        raise ValueError(f"the preset {name} takes no --{min(foreign)}")
    return Job(preset(**arguments | parameters))


def _parse(settings: list[str]) -> dict[str, Any]:
    parsed = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise ValueError(f"--set takes KEY=VALUE, not {setting!r}")
        name = key.lower().replace("-", "_")
        try:
            parsed[name] = tomllib.loads(f"value = {text.lower()}")["value"]
        except tomllib.TOMLDecodeError:  # a word with no quotes
            parsed[name] = text
    return parsed


def _begin(folder: RunFolder, job: str, overwrite: bool) -> None:
    """The leading process claims the folder. The others wait for that, and stop if it cannot."""
    import torch

    from tdcfm.support.processes import ProcessGroup

    processes, claimed = ProcessGroup.current(), torch.zeros(1)
    try:
        if processes.leads:
            folder.begin(job, overwrite)
            claimed += 1
    finally:
        processes.follow(claimed)
    if not claimed:
        raise Exit(BAD_INPUT)
