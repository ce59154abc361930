"""`tdcfm solve`."""

import inspect
import sys
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import tdcfm
from tdcfm.cli.options import BAD_INPUT, NOT_CONVERGED, Overwrite

if TYPE_CHECKING:
    from tdcfm.files import Job
    from tdcfm.files.run_folder import RunFolder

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
    seed: Annotated[int | None, Option(min=0, help="0, unless the file gives another.")] = None,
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
    from tdcfm.files.point_table import rows_in_files
    from tdcfm.files.run_folder import RunFolder
    from tdcfm.storage import fingerprint
    from tdcfm.support.processes import ProcessGroup

    job = _job(problem, _given(entropy=entropy, dim=dim))
    chosen = job.solver(**_parse(settings or []) | _given(kind=solver, device=device, dtype=dtype))
    seed = job.seed if seed is None else seed
    folder, leads = RunFolder(out), ProcessGroup.current().leads
    for name, tables in job.tables.items() if leads else ():
        for table in tables:
            print(f"Read the {name} from {table}", flush=True)
    _begin(folder, fingerprint((job.problem, chosen, seed)), overwrite)
    if leads and folder.checkpoint.exists():
        print(f"Resuming from {folder.checkpoint}", file=sys.stderr)
    try:
        with rows_in_files(job.tables):
            solution = tdcfm.solve(
                job.problem, chosen, seed=seed, progress=True, checkpoint=folder.checkpoint
            )
    except BaseException:
        if leads and folder.checkpoint.exists():
            print("Stopped. Repeat the command to resume from the checkpoint.", file=sys.stderr)
        elif leads:
            folder.withdraw()
        raise
    if not leads:
        return
    earlier = tdcfm.plot.__all__ if folder.solution.exists() else []
    report = folder.keep(solution, [f"{name}.png" for name in earlier])
    print(report)
    drawn = tdcfm.plot.save_all(solution, out) if pictures else []
    folder.finish()
    print(f"Wrote to {out}: {', '.join(f.name for f in (folder.solution, folder.report, *drawn))}")
    if not report.converged:
        raise Exit(NOT_CONVERGED)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _job(name: str, parameters: dict[str, Any]) -> "Job":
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


def _begin(folder: "RunFolder", job: str, overwrite: bool) -> None:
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
