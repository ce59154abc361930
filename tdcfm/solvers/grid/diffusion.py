"""Gaussian smoothing of logarithms, which neither underflows nor passes a closed node.

Each line of the mesh falls into runs of open nodes, and each run into blocks. A block's
neighbourhood is shifted by its own maximum, exponentiated and multiplied by the kernel, so only
the variation across a few nodes has to fit the range of a float.
"""

from functools import lru_cache

import numpy as np

from tdcfm.solvers.grid.mesh import NOTHING, Array, Mesh

_TOP, _BOTTOM = 650.0, -700.0  # the exponents in use, of the 709 to -708 that float64 has
_NUMBERS = 40_000  # handled at once, so that they stay in the cache


class Diffusion:
    """Smooths fields of `mesh.size + 2` values along the runs of `open_nodes`.

    The two spare values stand for every closed node: one is read, the other written.
    """

    def __init__(self, mesh: Mesh, open_nodes: Array, reach: int) -> None:
        self.reach, self.block = reach, 16 if reach > 16 else 32
        self._tables = [self._tabulate(mesh, open_nodes, axis) for axis in range(mesh.dim)]

    def along(self, axis: int, field: Array, width: float) -> Array:
        """log(G * exp(field)) along one axis, for a Gaussian G of `width` nodes."""
        kernel, result = _kernel(width, self.reach, self.block), np.full_like(field, NOTHING)
        for read, write in self._tables[axis]:
            values = field.take(read, mode="wrap")
            shift = values.max(0)
            values -= shift
            values += _TOP
            np.exp(np.maximum(values, _BOTTOM, out=values), out=values)
            smooth = kernel @ values
            np.log(smooth, out=smooth)
            smooth += shift - _TOP
            result[write] = smooth
        return result

    def _tabulate(self, mesh: Mesh, open_nodes: Array, axis: int) -> list[tuple[Array, Array]]:
        """The nodes that blocks read, (block + 2 reach, blocks), and write, (block, blocks)."""
        lines = np.moveaxis(open_nodes.reshape(mesh.shape), axis, -1).reshape(-1, mesh.shape[axis])
        change = np.diff(lines, axis=1, prepend=False, append=False)
        line, place = (part.reshape(-1, 2) for part in change.nonzero())
        stride = mesh.strides[axis]
        first = line[:, 0] * (mesh.shape[axis] if stride == 1 else 1) + place[:, 0] * stride
        length = place[:, 1] - place[:, 0]
        blocks = -(-length // self.block)
        run = np.repeat(np.arange(len(blocks)), blocks)
        start = (np.arange(len(run)) - (blocks.cumsum() - blocks)[run]) * self.block
        offsets = np.arange(-self.reach, self.block + self.reach)[:, None]
        tables, at_once = [], _NUMBERS // len(offsets)
        for begin in range(0, len(run), at_once):
            runs, along = run[begin : begin + at_once], start[begin : begin + at_once] + offsets
            within = (along >= 0) & (along < length[runs])
            read = np.where(within, first[runs] + along * stride, mesh.size)
            write = read[self.reach : -self.reach]
            tables.append((read, write + (write == mesh.size)))
        return tables


def padded(field: Array) -> Array:
    """A float64 copy with the two spare values."""
    return np.concatenate([field, (NOTHING, NOTHING)])


@lru_cache(maxsize=512)
def _kernel(width: float, reach: int, block: int) -> Array:
    gaps = np.arange(-reach, block + reach) - np.arange(block)[:, None]
    weights = np.exp(np.maximum(-0.5 * (gaps / width) ** 2, _BOTTOM)) * (np.abs(gaps) <= reach)
    return weights / weights[0].sum()
