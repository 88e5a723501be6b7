"""A 1,000-row solve as a whole process, beside a SciPy script that does the same."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import scipy.io
from measuring import medians, show

from ipusim.solvers import Poisson

SCIPY_SCRIPT = """
import sys, numpy, scipy.io, scipy.sparse.linalg
A = scipy.io.mmread(sys.argv[1]).tocsr()
scipy.sparse.linalg.bicgstab(A, A @ numpy.ones(A.shape[0]), rtol=1e-9)
"""


def timed(cache: str, *arguments: str) -> float:
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], env=os.environ | {"XDG_CACHE_HOME": cache}, check=True, capture_output=True
    )
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        matrix = str(Path(folder, "matrix.mtx"))
        scipy.io.mmwrite(matrix, Poisson(10, 10, 10).tocsr())
        command = ("-m", "ipusim", "solve", "mpir", "-m", matrix, "-t", "16")
        timed(folder, *command)
        seconds = medians(
            {
                "warm": lambda: timed(folder, *command),
                "cold": lambda: timed(tempfile.mkdtemp(dir=folder), *command),
                "scipy": lambda: timed(folder, "-c", SCIPY_SCRIPT, matrix),
            }
        )
    show("1,000-row solve", seconds["warm"], seconds["scipy"], "s", "SciPy", "under 2 s")
    show("The same with a cold kernel cache", seconds["cold"], seconds["scipy"], "s", "SciPy", "under 4 s")


if __name__ == "__main__":
    main()
