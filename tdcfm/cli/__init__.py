"""The `tdcfm` command. Each command imports what it needs, so that `--help` loads no torch."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from tdcfm import __version__
from tdcfm.cli import saved, solving, swarm
from tdcfm.cli.options import BAD_INPUT

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (solving.solve, saved.sample, swarm.swarm, saved.report, saved.plot, saved.export):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tdcfm {__version__}")
        raise typer.Exit


@app.callback()
def _commands(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Move a crowd from one distribution to another, round obstacles, at least cost.

    Start with: tdcfm solve gmm --out run
    """


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command, and exit with its status. A foreseeable failure is told in one line."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack the letters of a file's name
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:  # the process is ours: do not comb the libraries' objects for cycles
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="tdcfm")
    except (ValueError, OSError, RuntimeError, MemoryError) as error:
        message = str(error) or "out of memory: ask for fewer agents or steps"
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        print(f"tdcfm: error: {message}", file=sys.stderr)
        sys.exit(BAD_INPUT)
