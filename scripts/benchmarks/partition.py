"""The default partitioner beside METIS, and the modelled time of a product on a grid in each orientation.

    python scripts/benchmarks/partition.py [MATRIX_FILE...]

Files are partitioned as in a solve with no config. Without any, the benchmark makes its own matrices.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import medians, show
from problems import elasticity
from scipy import sparse
from scipy.spatial import Delaunay

import ipusim
from ipusim.solvers import Poisson
from ipusim.solvers.files import read_matrix
from ipusim.solvers.front.automatic import default_tiles
from ipusim.solvers.tiling.partition import partition_rows

MACHINE = ipusim.Machine.load()


def coupled(first: np.ndarray, second: np.ndarray) -> sparse.csr_array:
    rows = max(first.max(), second.max()) + 1
    one_way = sparse.csr_array((np.ones(len(first)), (first, second)), (rows, rows))
    return sparse.csr_array(one_way + one_way.T + sparse.eye_array(rows))


def triangles(rows: int) -> sparse.csr_array:
    corners = Delaunay(np.random.default_rng(0).random((rows, 2))).simplices
    return coupled(corners.ravel(), np.roll(corners, 1, axis=1).ravel())


def power_law(rows: int) -> sparse.csr_array:
    later = np.repeat(np.arange(1, rows), 3)
    return coupled(later, (later * np.random.default_rng(0).random(len(later)) ** 2).astype(int))


def halo(A: sparse.csr_array, owners: np.ndarray) -> int:
    readers = np.repeat(owners.astype(np.int64), np.diff(A.indptr))
    crossing = readers != owners[A.indices]
    return len(np.unique(readers[crossing] * len(owners) + A.indices[crossing]))


def cpu_seconds() -> float:
    """Of this process and its children."""
    return sum(os.times()[:4])


def compare(name: str, A: sparse.csr_array, suffix: str = "") -> None:
    tiles = default_tiles(A, MACHINE)
    owners = {}
    cpu = {}

    def seconds(method: str) -> float:
        start = time.perf_counter()
        used = cpu_seconds()
        owners[method] = partition_rows(A, method + suffix, tiles, MACHINE.tiles_per_ipu)
        cpu[method] = cpu_seconds() - used
        return time.perf_counter() - start

    ours = medians({"fast": lambda: seconds("fast")}, runs=3)["fast"]
    # A second run of METIS would come from the cache.
    show(f"{name}, {A.shape[0]:,} rows on {tiles:,} tiles", ours, seconds("metis"), "s", "METIS")
    show("    CPU time", cpu["fast"], cpu["metis"], "s", "METIS")
    print(f"    halo values: ratio {halo(A, owners['fast']) / halo(A, owners['metis']):.2f} (target 1.15)")


def orientations() -> None:
    grids = [Poisson(*np.roll([200, 100, 100], turn).tolist()) for turn in range(3)]
    results = [ipusim.solve(A, config="spmv", tiles=16 * MACHINE.tiles_per_ipu, runtime="inline") for A in grids]
    cycles = [result.cycles for result in results]
    print(f"A 2:1:1 grid on 16 IPUs, turned: {cycles} cycles; ratio {max(cycles) / min(cycles):.2f} (target 1.1)")


def main() -> None:
    for file in sys.argv[1:]:
        compare(Path(file).name, read_matrix(file), "-weighted")
    if not sys.argv[1:]:
        compare("Seven-point stencil", Poisson(100, 100, 100).tocsr())
        compare("Elasticity", elasticity(30))
        compare("Triangles, numbered at random", triangles(300_000))
        compare("Power law", power_law(300_000))
        orientations()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        main()
