"""Time `read_matrix` beside `scipy.io.mmread` on a Matrix Market file of about 100 MB."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.io
from scipy import sparse

from ipusim.solvers.files import read_matrix

GRID_SIDE = 75
RUNS = 5


def write_sample(path: Path) -> None:
    """A seven-point stencil with random values in full precision, column by column as SuiteSparse orders its files."""
    rows = GRID_SIDE**3
    offsets = [0, 1, -1, GRID_SIDE, -GRID_SIDE, GRID_SIDE**2, -(GRID_SIDE**2)]
    diagonals = np.random.default_rng(0).standard_normal((len(offsets), rows))
    scipy.io.mmwrite(path, sparse.dia_array((diagonals, offsets), shape=(rows, rows)).tocsc(), symmetry="general")


def measure() -> dict[str, float]:
    """Median seconds of alternating runs. `read_matrix` also converts to CSR; `mmread` stops at triplets."""
    readers: dict[str, Callable[[Path], object]] = {"ipusim": read_matrix, "mmread": scipy.io.mmread}
    seconds: dict[str, list[float]] = {name: [] for name in readers}
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "sample.mtx"
        write_sample(path)
        for _ in range(RUNS):
            for name, read in readers.items():
                start = time.perf_counter()
                read(path)
                seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


if __name__ == "__main__":
    medians = measure()
    ratio = medians["ipusim"] / medians["mmread"]
    print(f"ipusim {medians['ipusim']:.3f} s, mmread {medians['mmread']:.3f} s, ratio {ratio:.2f}")
