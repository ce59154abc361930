"""Our edge index and Sinkhorn beside shapely's and POT's: `python -m benchmarks.libraries`."""

import time

import numpy as np
import ot
import shapely
import torch

from tdcfm.couplings import _reduced_cost, _sinkhorn
from tdcfm.geometry import OccupancyMap
from tdcfm.geometry.outline import EdgeIndex

TOLERANCE = 0.002  # share of misplaced mass, which is Entropic's default


def milliseconds(function, *arguments, **options) -> str:
    function(*arguments, **options)
    start = time.process_time()
    function(*arguments, **options)
    return f"{1000 * (time.process_time() - start):.0f} ms"


def main() -> None:
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    for size in (32, 256):
        edges = OccupancyMap(random.random((size, size)) < 0.1).edges.numpy()
        x, starts = size * random.random((100_000, 2)), edges[:, :2]
        tree = shapely.STRtree(shapely.linestrings(np.stack([starts, starts + edges[:, 2:]], 1)))
        ours, theirs = (
            milliseconds(EdgeIndex(edges).nearest, x),
            milliseconds(tree.nearest, shapely.points(x)),
        )
        print(f"Nearest of {len(edges):,} edges to {len(x):,} points: {ours}; STRtree {theirs}")
    for n, dim, noise in ((256, 2, 0.01), (2048, 16, 1.0)):
        x, y = torch.from_numpy(random.normal(size=(2, n, dim)))
        cost, even = _reduced_cost(x, 2 * y), np.full(n, 1 / n)
        ours = milliseconds(_sinkhorn, cost, noise, TOLERANCE, 5000)
        options = {"method": "sinkhorn_stabilized", "stopThr": 2.5 * TOLERANCE / n**0.5}
        theirs = milliseconds(ot.sinkhorn, even, even, cost.numpy(), noise, **options)
        print(f"Sinkhorn on {n:,} points at noise {noise}: {ours}; POT {theirs}")


if __name__ == "__main__":
    main()
