"""Positions of agents over time, and their export."""

import io
from dataclasses import dataclass
from os import PathLike

import numpy as np
import torch
from torch import Tensor

from tdcfm.storage import write_atomically


@dataclass(frozen=True, eq=False)
class Paths:
    """Times `t` (steps + 1,) and positions `x` (steps + 1, n, d)."""

    t: Tensor
    x: Tensor

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Write one row for each agent and time, agent by agent, with every digit kept.

        The columns are `agent`, `time`, then `x`, `y`, `z`, or `x0`, `x1`, ... above 3-D.
        """
        x = self.x.detach().cpu()
        dim = x.shape[-1]
        axes = list("xyz"[:dim]) if dim <= 3 else [f"x{axis}" for axis in range(dim)]
        point = (",%r" if x.dtype == torch.float64 else ",%.9g") * dim
        # One format string for an agent's whole path is several times quicker than one a row.
        rows = "".join(f"#,{t!r}{point}\n" for t in self.t.tolist())
        text = io.BytesIO()
        text.write(",".join(["agent", "time", *axes]).encode() + b"\n")
        for agent, way in enumerate(x.unbind(1)):
            text.write((rows.replace("#", str(agent)) % tuple(way.flatten().tolist())).encode())
        write_atomically(path, text.getvalue())

    def to_npz(self, path: str | PathLike[str]) -> None:
        """Write the arrays `t` and `x` for `numpy.load`."""
        archive = io.BytesIO()
        np.savez(archive, t=self.t.numpy(force=True), x=self.x.numpy(force=True))
        write_atomically(path, archive.getvalue())
