"""Positions of agents over time, and their export."""

import io
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike

import numpy as np
import torch
from torch import Tensor

from tdcfm.storage import write_atomically


@dataclass(frozen=True, eq=False)
class Paths:
    """Times `t` (steps + 1,) and states `x` (steps + 1, n, d).

    If it `has_velocities`, they are the second half of each state. For the agents of a game,
    `groups` holds how many belong to each name, in their order in `x`.
    """

    t: Tensor
    x: Tensor
    _: KW_ONLY
    has_velocities: bool = False
    groups: Mapping[str, int] = field(default_factory=dict)

    @staticmethod
    def joined(groups: Mapping[str, Paths]) -> Paths:
        """The paths of several groups as one. They need the same times and coordinates."""
        (name, first), *others = groups.items()
        for other, paths in others:
            form = [(each.x.shape[-1], each.has_velocities) for each in (first, paths)]
            if form[0] != form[1] or not first.t.equal(paths.t):
                raise ValueError(
                    f"the paths of {name!r} and {other!r} differ in their times or coordinates; "
                    "take one group at a time"
                )
        x = torch.cat([paths.x for paths in groups.values()], 1)
        sizes = {name: paths.x.shape[1] for name, paths in groups.items()}
        return Paths(first.t, x, has_velocities=first.has_velocities, groups=sizes)

    def by_group(self) -> dict[str, Paths]:
        """The paths of each group. Agents of no group have the empty name."""
        sizes = self.groups or {"": self.x.shape[1]}
        parts = zip(sizes, self.x.split(list(sizes.values()), 1), strict=True)
        return {name: Paths(self.t, x, has_velocities=self.has_velocities) for name, x in parts}

    def to_csv(self, path: str | PathLike[str]) -> None:
        """Write one row for each agent and time, agent by agent, with every digit kept.

        The columns are `agent`, `time`, then `x`, `y`, `z`, or `x0`, `x1`, ... above 3-D; then any
        velocities, as `vx` and so on; then any `group`.
        """
        x = self.x.detach().cpu()
        names = coordinate_names(x.shape[-1] // (1 + self.has_velocities), self.has_velocities)
        point = (",%r" if x.dtype == torch.float64 else ",%.9g") * x.shape[-1]
        # One format string for an agent's whole path is several times quicker than one a row.
        rows = "".join(f"#,{t!r}{point}\n" for t in self.t.tolist())
        text, groups = io.BytesIO(), self._group_of_each()
        text.write(",".join(["agent", "time", *names, *["group"] * bool(groups)]).encode() + b"\n")
        for agent, way in enumerate(x.unbind(1)):
            lines = rows.replace("#", str(agent)) % tuple(way.flatten().tolist())
            if groups:
                lines = lines.replace("\n", ',"{}"\n'.format(groups[agent].replace('"', '""')))
            text.write(lines.encode())
        write_atomically(path, text.getvalue())

    def to_npz(self, path: str | PathLike[str]) -> None:
        """Write the arrays `t` and `x` for `numpy.load`; for a game, each agent's `group` too."""
        archive, arrays = (
            io.BytesIO(),
            {"t": self.t.numpy(force=True), "x": self.x.numpy(force=True)},
        )
        if self.groups:
            arrays["group"] = np.array(self._group_of_each())
        np.savez(archive, **arrays)  # type: ignore[arg-type]
        write_atomically(path, archive.getvalue())

    def _group_of_each(self) -> list[str]:
        return [name for name, size in self.groups.items() for _ in range(size)]


def coordinate_names(positions: int, velocities: bool) -> list[str]:
    """What files and pictures call the coordinates of a state.

    >>> coordinate_names(2, True), coordinate_names(4, False)
    (['x', 'y', 'vx', 'vy'], ['x0', 'x1', 'x2', 'x3'])
    """
    names = list("xyz"[:positions]) if positions <= 3 else [f"x{k}" for k in range(positions)]
    return names + [f"v{name}" for name in names] * velocities
