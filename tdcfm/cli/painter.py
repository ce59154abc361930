"""Draws a run's pictures in a second process, while the first measures its report."""

import gc
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

_LOADED_ON_USE = ("scipy.sparse.csgraph", "scipy.spatial", "shapely", "tdcfm.solvers.grid")
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; import tdcfm.cli.painter as p; p.serve()"


@dataclass(frozen=True)
class Painter:
    """A process that has been loading its libraries since the command began."""

    process: subprocess.Popen[str]

    def begin(self, solution: Path, folder: Path, threads: int) -> None:
        """Start on the pictures of a saved solution."""
        order = json.dumps([str(solution), str(folder), threads])
        with suppress(BrokenPipeError):  # `finish` tells why it died
            print(order, file=self.process.stdin, flush=True)

    def finish(self) -> list[str]:
        """Wait for the pictures, and return their names."""
        names, errors = self.process.communicate()
        if self.process.returncode:
            cause = (errors.splitlines() or ["its process was stopped"])[-1]
            raise RuntimeError(f"the solution is saved, but its pictures failed: {cause}")
        return list(json.loads(names))


@contextmanager
def painter() -> Iterator[Painter]:
    """A painter that ends with the block, whatever happens in it."""
    # Unlike torch's, NumPy's threads are counted as it loads, and would stall beside the painter.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with subprocess.Popen(
        [sys.executable, "-c", _PROGRAM, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        env=os.environ | {"MPLBACKEND": "agg", "WORLD_SIZE": "1"},  # no part of `torchrun`'s group
    ) as process:
        try:
            yield Painter(process)
        finally:
            process.kill()


def serve() -> None:
    """The painter's side: load the libraries, then draw what is ordered."""
    gc.disable()  # it makes few cycles, and does not live long
    import torch

    from tdcfm import load, plot
    from tdcfm.cli.options import without_autograd

    for module in _LOADED_ON_USE:
        import_module(module)
    for line in sys.stdin:
        solution, folder, threads = json.loads(line)
        torch.set_num_threads(threads)
        with without_autograd(solved := load(solution)):
            print(json.dumps([file.name for file in plot.save_all(solved, folder)]), flush=True)
    os._exit(0)  # the command is waiting, and unloading torch takes long
