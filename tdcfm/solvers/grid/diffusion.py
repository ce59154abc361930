"""The heat kernel in the log domain, with absorbing walls.

Each line of the mesh falls into runs of open nodes, and each run into blocks. A block's
neighbourhood is shifted by its own maximum, exponentiated and multiplied by the kernel, so only
the variation across a few nodes has to fit the range of a float. A short run, such as one
across an aisle, is a single block with no neighbourhood.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch

from tdcfm.solvers.grid.mesh import NOTHING, Array, Mesh

_TOP, _BOTTOM = 650.0, -700.0  # the exponents in use, of the 709 to -708 that float64 has
_NUMBERS = 32_000  # handled at once: they stay in the cache, and torch wakes no threads for them

_Table = tuple[Array, Array]


class Diffusion:
    """Smooths fields of `mesh.size + 2` values along the runs of `open_nodes`.

    The two spare values stand for every closed node: one is read, the other written.
    """

    def __init__(self, mesh: Mesh, open_nodes: Array, reach: int) -> None:
        self.reach, self.block = reach, 16 if reach > 16 else 32
        self._tables = [self._tabulate(mesh, open_nodes, axis) for axis in range(mesh.dim)]

    def along(self, axis: int, field: Array, width: float) -> Array:
        """log(G * exp(field)) along one axis, for a Gaussian G of `width` nodes."""
        result = np.full_like(field, NOTHING)
        for read, write in self._tables[axis]:
            values = field.take(read, mode="clip")
            shift = values.max(0) - _TOP
            values -= shift
            values.clip(_BOTTOM, _TOP, out=values)
            values *= math.log2(math.e)
            torch.from_numpy(values).exp2_()  # NumPy's exp of float64 can take four times as long
            smooth = _kernel(width, self.reach, len(read), len(write)) @ values
            np.log(smooth, out=smooth)
            smooth += shift
            result[write] = smooth
        return result

    def _tabulate(self, mesh: Mesh, open_nodes: Array, axis: int) -> list[_Table]:
        """The nodes that blocks read and write: each has a column for every block."""
        lines = np.moveaxis(open_nodes.reshape(mesh.shape), axis, -1).reshape(-1, mesh.shape[axis])
        change = np.diff(lines, axis=1, prepend=False, append=False)
        line, place = (part.reshape(-1, 2) for part in change.nonzero())
        stride = mesh.strides[axis]
        first = line[:, 0] * (mesh.shape[axis] if stride == 1 else 1) + place[:, 0] * stride
        length = place[:, 1] - place[:, 0]

        def blocks(runs: Array, starts: Array, size: int, halo: int) -> Iterator[_Table]:
            offsets = np.arange(-halo, size + halo)[:, None]
            at_once = max(_NUMBERS // len(offsets), 1)
            for begin in range(0, len(runs), at_once):
                run, along = runs[begin:][:at_once], starts[begin:][:at_once] + offsets
                within = (along >= 0) & (along < length[run])
                read = np.where(within, first[run] + along * stride, mesh.size)
                write = read[halo : halo + size]
                yield read, write + (write == mesh.size)

        window = self.block + 2 * self.reach
        sizes = np.minimum(4 ** np.ceil(np.log2(length) / 2), window).astype(int)
        short, tables = length <= window, list[_Table]()
        for size in np.unique(sizes[short]):
            (runs,) = (short & (sizes == size)).nonzero()
            tables += blocks(runs, 0 * runs, int(length[runs].max()), 0)
        count = -(-length // self.block) * ~short
        runs = np.repeat(np.arange(len(count)), count)
        starts = (np.arange(len(runs)) - (count.cumsum() - count)[runs]) * self.block
        return [*tables, *blocks(runs, starts, self.block, self.reach)]


def padded(field: Array) -> Array:
    """A float64 copy with the two spare values."""
    return np.concatenate([field, (NOTHING, NOTHING)])


@lru_cache(maxsize=512)
def _kernel(width: float, reach: int, reads: int, writes: int) -> Array:
    gaps = np.arange(reads) - (reads - writes) // 2 - np.arange(writes)[:, None]
    weights = np.exp(np.maximum(-0.5 * (gaps / width) ** 2, _BOTTOM)) * (np.abs(gaps) <= reach)
    return weights / np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2).sum()
